"""Fair CTL model checking: label each subformula with the reachable states that satisfy it.

All ten operators reduce to EX, EU and EG (Clarke, Emerson and Sistla, TOPLAS 1986). As in NuSMV, paths
are infinite and fair, and a formula holds if it does in each initial state that starts such a path.
A counterexample or witness is one path, which follows the formula's existential prefix.
"""

from collections.abc import Callable
from functools import cache

from cpsverify.engines.finite.state_space import StatePath, StateSet, StateSpace, search_breadth_first, trace_back_path
from cpsverify.engines.finite.temporal.fair_paths import compute_eu, compute_fair_eg, find_fair_lasso
from cpsverify.model.temporal import Temporal, TemporalFormula, iter_subformulas, make_temporal
from cpsverify.model.terms import TRUE, Term

_FormulaFactory = Callable[..., TemporalFormula]
_DUALS = {"AX": "EX", "AF": "EG", "AG": "EF", "AU": "ER", "AR": "EU"}


def _reduce_operator(make_formula: _FormulaFactory, op: str, *args: TemporalFormula) -> TemporalFormula:
    """The operator in terms of not, and, or, EX, EU and EG."""
    first, last = args[0], args[-1]
    if op in _DUALS:
        return make_formula(
            "not", _reduce_operator(make_formula, _DUALS[op], *(make_formula("not", arg) for arg in args))
        )
    match op:
        case "iff":
            return make_formula("or", make_formula("and", *args), make_formula("not", make_formula("or", *args)))
        case "EF":
            return make_formula("EU", TRUE, first)
        case "ER":
            return make_formula(
                "or", make_formula("EU", last, make_formula("and", first, last)), make_formula("EG", last)
            )
    return make_formula(op, *args)


class CtlChecker[S: StateSet]:
    """`fair` has the `reached` states that start a fair path. Labels are shared between formulas."""

    def __init__(self, space: StateSpace[S], reached: S, fair: S) -> None:
        self._space, self._reached, self._fair = space, reached, fair
        self._make_formula: _FormulaFactory = cache(make_temporal)
        self._labels: dict[TemporalFormula, S] = {}
        self._existential_subformulas: set[tuple[TemporalFormula, bool]] = set()

    def check_formula(self, ctl_formula: TemporalFormula) -> tuple[bool, StatePath[S] | None]:
        """Whether the formula holds, with a counterexample if not, or else a witness if it has one."""
        root, start = self._normalize_formula(ctl_formula), self._space.initial & self._fair
        pending = [root]
        while pending:
            subformula = pending.pop()
            if isinstance(subformula, Temporal) and subformula.op == "and":
                pending += reversed(subformula.args)
            elif (failing := self._find_failing_states(subformula, start)) != self._space.empty:
                return False, self._build_witness(subformula, False, failing)
        return True, self._build_witness(root, True, start) if (root, True) in self._existential_subformulas else None

    def _normalize_formula(self, ctl_formula: TemporalFormula) -> TemporalFormula:
        reduced: dict[TemporalFormula, TemporalFormula] = {}
        for subformula in iter_subformulas(ctl_formula):
            is_atom = isinstance(subformula, Term)
            reduced[subformula] = (
                subformula
                if is_atom
                else _reduce_operator(self._make_formula, subformula.op, *map(reduced.__getitem__, subformula.args))
            )
        for subformula in iter_subformulas(reduced[ctl_formula]):
            for polarity in (True, False) if isinstance(subformula, Temporal) else ():
                inherited = any(
                    (arg, polarity != (subformula.op == "not")) in self._existential_subformulas
                    for arg in subformula.args
                )
                if polarity if subformula.op[0] == "E" else inherited:
                    self._existential_subformulas.add((subformula, polarity))
        return reduced[ctl_formula]

    def _find_failing_states(self, subformula: TemporalFormula, start: S) -> S:
        """Return a subset of `start` that includes a violating state, or the empty set. `AG f` needs no preimage."""
        match subformula:
            case Temporal("not", (Temporal("EU", (left, goal)),)) if left is TRUE:
                return start if self._get_states(goal, True) & self._fair != self._space.empty else self._space.empty
        return start & self._get_states(subformula, False)

    def _get_states(self, root: TemporalFormula, polarity: bool) -> S:
        if root not in self._labels:
            for subformula in iter_subformulas(root):
                if subformula not in self._labels:
                    self._labels[subformula] = self._compute_label(subformula)
        return self._labels[root] if polarity else self._space.subtract_states(self._reached, self._labels[root])

    def _compute_label(self, subformula: TemporalFormula) -> S:
        space = self._space
        if isinstance(subformula, Term):
            return space.filter_states(self._reached, subformula)
        first, *others = (self._labels[arg] for arg in subformula.args)
        match subformula.op:
            case "not":
                return space.subtract_states(self._reached, first)
            case "EX":
                return space.compute_predecessors(first & self._fair, self._reached)
            case "EU":
                return compute_eu(space, others[0] & self._fair, first & self._fair)
            case "EG":
                return compute_fair_eg(space, first & self._fair)
        for other in others:
            first = first & other if subformula.op == "and" else first | other
        return first

    def _build_witness(self, subformula: TemporalFormula, polarity: bool, states: S) -> StatePath[S]:
        """Propagate state sets forwards, then pick single states backwards, so each segment is shortest."""
        space, frontiers = self._space, []
        while (
            isinstance(subformula, Temporal)
            and (subformula, polarity) in self._existential_subformulas
            and subformula.op != "EG"
        ):
            goal = subformula.args[-1]
            if subformula.op == "not":
                polarity = not polarity
            elif subformula.op == "EX":
                frontiers.append(states)
                states = space.compute_successors(states) & self._get_states(goal, True) & self._fair
            elif subformula.op == "EU":
                target = self._get_states(goal, True) & self._fair
                within = self._get_states(subformula.args[0], True) | target
                segment_frontiers, states = search_breadth_first(space, states, target, within)
                frontiers += segment_frontiers
            else:
                candidates = [arg for arg in subformula.args if states & self._get_states(arg, polarity) != space.empty]
                goal = next(
                    (arg for arg in candidates if (arg, polarity) in self._existential_subformulas), candidates[0]
                )
                states = states & self._get_states(goal, polarity)
            subformula = goal
        if polarity and subformula.op == "EG":
            suffix = find_fair_lasso(space, states, self._get_states(subformula, True))
        else:
            suffix = StatePath([(space.pick_state(states), TRUE)])
        return suffix.prepend_states(trace_back_path(space, frontiers, suffix.first_state))
