"""An LTL formula as a symbolic Buchi automaton, of size linear in the formula's.

In negation normal form, each operator expands into a condition on the current instant and an obligation
on the next (Couvreur, "On-the-fly verification of linear temporal logic", FM 1999). Each obligation is a
state variable, and fairness forbids postponing an until for ever. For a past operator, the variable means
that its operand is not known to have held. The encoding is monotone: setting one more variable in the
next state never violates a transition constraint, and never enlarges the accepted language.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from cpsverify.model.temporal import Temporal, TemporalFormula, iter_subformulas, make_temporal
from cpsverify.model.terms import FALSE, TRUE, Term, and_, implies, make_next, not_, or_, var

_DUALS = {"and": "or", "X": "X", "U": "R", "Y": "Z", "S": "T"}
_DUALS |= {dual: op for op, dual in _DUALS.items()}
_ABBREVIATIONS = {"F": ("U", TRUE), "G": ("R", FALSE), "O": ("S", TRUE), "H": ("T", FALSE)}


@dataclass(frozen=True, slots=True)
class Observer:
    """An automaton composed synchronously with a system. It accepts the runs on which it has a fair run."""

    state: Sequence[Term]
    init: Term
    transitions: Sequence[Term]
    fairness: Sequence[Term]
    state_count: int = 0
    """If nonzero, the single state variable is an integer with this many values."""


def to_negation_normal_form(root: TemporalFormula) -> TemporalFormula:
    """In terms of and, or, X, U, R, Y, Z, S and T, with equal parts shared."""
    make_formula = cache(make_temporal)
    forms: dict[TemporalFormula, tuple[TemporalFormula, TemporalFormula]] = {}

    def make_dual_pair(
        op: str, *pairs: tuple[TemporalFormula, TemporalFormula]
    ) -> tuple[TemporalFormula, TemporalFormula]:
        return make_formula(op, *(pair[0] for pair in pairs)), make_formula(_DUALS[op], *(pair[1] for pair in pairs))

    for subformula in iter_subformulas(root):
        if isinstance(subformula, Term):
            forms[subformula] = subformula, not_(subformula)
            continue
        args = [forms[arg] for arg in subformula.args]
        if subformula.op == "not":
            forms[subformula] = args[0][::-1]
        elif subformula.op == "iff":
            forms[subformula] = make_dual_pair("or", make_dual_pair("and", *args), make_dual_pair("or", *args)[::-1])
        elif subformula.op == "W":
            forms[subformula] = make_dual_pair("R", args[1], make_dual_pair("or", *args))
        elif subformula.op in _ABBREVIATIONS:
            op, constant = _ABBREVIATIONS[subformula.op]
            forms[subformula] = make_dual_pair(op, (constant, not_(constant)), args[0])
        else:
            forms[subformula] = make_dual_pair(subformula.op, *args)
    return forms[root][0]


class _TableauBuilder:
    def __init__(self) -> None:
        self.expansions: dict[TemporalFormula, Term] = {}
        self.obligations: dict[tuple[str, TemporalFormula], Term] = {}

    def get_obligation(self, kind: str, subformula: TemporalFormula) -> Term:
        return self.obligations.setdefault((kind, subformula), var(f"obligation {len(self.obligations)}"))

    def expand_operator(self, subformula: Temporal) -> Term:
        args = [self.expansions[arg] for arg in subformula.args]
        match subformula.op:
            case "and":
                return and_(*args)
            case "or":
                return or_(*args)
            case "X":
                return make_next(self.get_obligation("next", subformula.args[0]))
            case "Y" | "Z":
                return not_(self.get_obligation(subformula.op, subformula.args[0]))
            case "U":
                return or_(args[1], and_(args[0], make_next(self.get_obligation("postponed", subformula))))
            case "R":
                return and_(args[1], or_(args[0], make_next(self.get_obligation("next", subformula))))
            case "S":
                return or_(args[1], and_(args[0], not_(self.get_obligation("Y", subformula))))
        return and_(args[1], or_(args[0], not_(self.get_obligation("Z", subformula))))


def build_tableau(ltl_formula: TemporalFormula) -> Observer:
    """Return an observer that accepts the runs on which `ltl_formula` holds."""
    root, builder = to_negation_normal_form(ltl_formula), _TableauBuilder()
    for subformula in iter_subformulas(root):
        builder.expansions[subformula] = (
            subformula if isinstance(subformula, Term) else builder.expand_operator(subformula)
        )
    root_obligation = builder.get_obligation("next", root)
    init, transitions, fairness = [], [], []
    for (kind, subformula), obligation in builder.obligations.items():
        init.append(obligation if obligation is root_obligation or kind == "Y" else not_(obligation))
        transitions.append(
            or_(make_next(obligation), builder.expansions[subformula])
            if kind in ("Y", "Z")
            else implies(obligation, builder.expansions[subformula])
        )
        if kind == "postponed":
            fairness.append(not_(obligation))
    return Observer(tuple(builder.obligations.values()), and_(*init), transitions, fairness)
