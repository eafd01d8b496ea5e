"""Dead-variable elimination and max-constant extrapolation, which help forward reachability converge.

Each added state is simulated by an existing one, with respect to the observed formulas:

* a variable is dead where it is written before it is next read;
* a non-decreasing variable that is only compared with constants may take any value above the largest (Daws
  and Tripakis, "Model checking of real-time reachability properties using abstractions", 1998), and
  symmetrically for a non-increasing one;
* if only the horizon reads TIME, a state simulates the same state at any later time.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import Polyhedron, make_polyhedron, project_constraints
from cpsverify.model.linear import (
    EQ,
    LE,
    LT,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    get_disjuncts,
    get_variables,
    is_primed,
    iter_atoms,
    make_constraint,
    make_integer_constraint,
    negate_constraint,
    rename_variables,
    to_unprimed,
)
from cpsverify.model.network import TIME, Jump, Location, Network
from cpsverify.semantics.polyhedral import get_constraint_variables, to_auxiliary
from cpsverify.util.budget import Budget


def _iter_constraints(formulas: Iterable[Formula]) -> Iterator[LinearConstraint]:
    return (atom for formula in formulas for atom in iter_atoms(formula) if isinstance(atom, LinearConstraint))


class _JumpReads:
    """A jump's constraints. One that only defines a variable counts only if that variable is relevant."""

    def __init__(self, jump: Jump) -> None:
        self.jump = jump
        self._unconditional = list(_iter_constraints([jump.guard]))
        self._definitions: dict[str, LinearConstraint] = {}
        uses = Counter([name for constraint in (*self._unconditional, *jump.update) for name, _ in constraint.terms])
        for constraint in jump.update:
            primed_names = [name for name, _ in constraint.terms if is_primed(name)]
            is_definition = constraint.relation is EQ and len(primed_names) == 1 and uses[primed_names[0]] == 1
            if is_definition and to_unprimed(primed_names[0]) in jump.writes:
                self._definitions[to_unprimed(primed_names[0])] = constraint
            else:
                self._unconditional.append(constraint)

    def get_constraints(self, relevant: Collection[str]) -> list[LinearConstraint]:
        return [
            *self._unconditional,
            *[constraint for name, constraint in self._definitions.items() if name in relevant],
        ]

    def get_read_variables(self, relevant: Collection[str]) -> set[str]:
        names, writes = get_constraint_variables(self.get_constraints(relevant)), self.jump.writes
        return {to_unprimed(name) for name in names if not (is_primed(name) and to_unprimed(name) in writes)}


def _compute_liveness(jumps: Iterable[_JumpReads], live: list[set[str]], relevant: Collection[str]) -> list[set[str]]:
    """Extend `live`, the variables read in each mode, to those that may be read before they are written."""
    incoming: list[list[Jump]] = [[] for _ in live]
    for reads in jumps:
        jump = reads.jump
        live[jump.source] |= reads.get_read_variables(relevant)
        incoming[jump.target].append(jump)
    pending = set(range(len(live)))
    while pending:
        for jump in incoming[pending.pop()]:
            if added := live[jump.target] - jump.writes - live[jump.source]:
                live[jump.source] |= added
                pending.add(jump.source)
    return live


def _find_monotone_variables(network: Network) -> dict[str, int]:
    """Return the direction, 1 or -1, of each variable that is monotone under delays."""
    signs = {TIME: 1}
    for automaton in network.automata:
        directions = [
            {
                (to_unprimed(rate), sign)
                for constraint in mode.flow
                if len(constraint.terms) == 1
                for rate, weight in constraint.terms
                for sign in (1, -1)
                if (
                    sign * weight * constraint.bound >= 0
                    if constraint.relation is EQ
                    else sign * weight < 0 >= constraint.bound
                )
            }
            for mode in automaton.modes
            if not mode.urgent
        ]
        signs.update(sorted(set.intersection(*directions)) if directions else ())
    return signs


class Extrapolation:
    """Preserves the truth of the `observed` formulas and the values of the `exact_variables`."""

    def __init__(self, network: Network, observed: Sequence[Formula], exact_variables: Collection[str]) -> None:
        self._network = network
        self._dead: dict[Location, frozenset[str]] = {}
        by_automaton = [list(map(_JumpReads, automaton.jumps)) for automaton in network.automata]
        jumps = [reads for automaton_reads in by_automaton for reads in automaton_reads]
        tests = [
            *_iter_constraints(observed),
            *(constraint for a in network.automata for m in a.modes for constraint in m.invariant),
        ]
        relevant = get_constraint_variables(tests).union(exact_variables)
        while added := set().union(*(reads.get_read_variables(relevant) for reads in jumps)) - relevant:
            relevant |= added
        reads_by_mode = [
            [get_constraint_variables(mode.invariant) for mode in automaton.modes] for automaton in network.automata
        ]
        always_read = set(exact_variables)
        for disjunct in (disjunct for formula in observed for disjunct in get_disjuncts(formula)):
            test = next(
                (conjunct for conjunct in get_conjuncts(disjunct) if isinstance(conjunct, InMode) and conjunct.inside),
                None,
            )
            for names in [reads_by_mode[test.automaton][mode] for mode in test.modes] if test else [always_read]:
                names |= get_variables(disjunct)
        self._live = [
            _compute_liveness(*arguments, relevant) for arguments in zip(by_automaton, reads_by_mode, strict=True)
        ]
        has_horizon = network.horizon is not None
        self._always_live = frozenset([*always_read, *([TIME] if has_horizon else [])])
        self._only_horizon_reads_time = has_horizon and TIME not in relevant
        tests += dict.fromkeys(constraint for reads in jumps for constraint in reads.get_constraints(relevant))
        self._limits = self._compute_max_constants(tests, {*exact_variables, *([TIME] if has_horizon else [])})

    def _compute_max_constants(self, tests: Iterable[LinearConstraint], exact: set[str]) -> dict[str, LinearConstraint]:
        """Return, for each extrapolable variable, the constraint that it is beyond its maximal constant."""
        signs = _find_monotone_variables(self._network)
        limits: dict[str, Fraction] = {}
        for constraint in tests:
            if len(constraint.terms) > 1:
                exact.update(name for name, _ in constraint.terms)
            for name, weight in constraint.terms:
                if name in signs:
                    value = Fraction(signs[name] * constraint.bound, weight)
                    limits[name] = max(value, limits.get(name, value))
        return {name: make_constraint({name: -signs[name]}, LT, -limits[name]) for name in limits if name not in exact}

    def get_dead_variables(self, location: Location) -> frozenset[str]:
        if location not in self._dead:
            live = self._always_live.union(
                *(by_mode[mode] for by_mode, mode in zip(self._live, location, strict=True)),
            )
            self._dead[location] = frozenset([*self._network.variables, TIME]) - live
        return self._dead[location]

    def extrapolate_region(self, region: Polyhedron, split: bool, budget: Budget) -> list[Polyhedron]:
        """With `split`, a region that straddles a maximal constant is split there, adding regions."""
        regions = [self._close_time_upward(region, budget) if self._only_horizon_reads_time else region]
        for name, beyond_limit in self._limits.items():
            regions = [
                result
                for source in regions
                for result in _extrapolate_variable(source, name, beyond_limit, split, budget)
            ]
        return regions

    def _close_time_upward(self, region: Polyhedron, budget: Budget) -> Polyhedron:
        assert self._network.horizon is not None
        earlier = to_auxiliary(TIME)
        constraints = [
            *(
                rename_variables(constraint, lambda name: earlier if name == TIME else name)
                for constraint in region.constraints
            ),
            make_integer_constraint({earlier: 1, TIME: -1}, LE, 0),
            make_constraint({TIME: 1}, LE, self._network.horizon),
        ]
        return project_constraints(constraints, [earlier], budget) or region


def _extrapolate_variable(
    region: Polyhedron, name: str, beyond_limit: LinearConstraint, split: bool, budget: Budget
) -> list[Polyhedron]:
    with_variable = [
        constraint for constraint in region.constraints if any(other == name for other, _ in constraint.terms)
    ]
    if with_variable in ([], [beyond_limit]):
        return [region]
    if region.is_subset_of([beyond_limit]):
        below_limit = None
    elif not (
        split
        and any(len(constraint.terms) > 1 or constraint.relation is EQ for constraint in with_variable)
        and region.has_point_in([beyond_limit])
    ):
        return [region]
    else:
        below_limit = region.intersect_with(negate_constraint(beyond_limit))
    projection = project_constraints([*region.constraints, beyond_limit], [name], budget)
    assert projection is not None
    return [result for result in (below_limit, make_polyhedron([*projection.constraints, beyond_limit])) if result]
