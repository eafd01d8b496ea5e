"""Checks that an initial state exists, also at every value of the irrational unknowns, and so at their true one.

The engines treat an unknown as a constant that `initially` chooses from its enclosure. That is sound for
what must hold of every run, but not for the existence of a run. Here each group of conjuncts of `initially`
is projected onto the unknowns, and the projections must cover the box of their enclosures.
"""

from collections.abc import Iterator
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import intersect_formula, make_polyhedron, project_constraints, subtract_union
from cpsverify.kernel.offline.time_progress.enabledness import make_mode_test
from cpsverify.model.linear import (
    LE,
    Formula,
    InMode,
    LinearConstraint,
    get_conjuncts,
    is_satisfied,
    make_and,
    make_constraint,
    make_or,
    negate_formula,
    substitute_location,
)
from cpsverify.model.network import TIME, Location, Network
from cpsverify.model.results import KEEPS_RUNNING, URGENT_START_HINT, PropertyResult, State, Verdict
from cpsverify.semantics.polyhedral import TIME_IS_ZERO
from cpsverify.semantics.slicing import compute_support
from cpsverify.solvers.smt.linear_formulas import IntersectionSolver
from cpsverify.util.budget import Budget
from cpsverify.util.connected_components import find_connected_components

NO_INITIAL_STATE = "there is no initial state"


def make_intersection_solver(network: Network) -> IntersectionSolver:
    return IntersectionSolver([len(automaton.modes) for automaton in network.automata])


def _make_initial_condition(network: Network) -> Formula:
    modes = (InMode(index, frozenset(automaton.start)) for index, automaton in enumerate(network.automata))
    return make_and([*modes, network.initially, TIME_IS_ZERO])


def _iter_invariant_violations(network: Network) -> Iterator[tuple[str, Formula]]:
    for index, automaton in enumerate(network.automata):
        for mode_index in automaton.start:
            mode = automaton.modes[mode_index]
            for constraint in mode.invariant:
                yield (
                    f"{constraint} of {automaton.name}.{mode.name}",
                    make_and([make_mode_test(index, mode_index), negate_formula(constraint)]),
                )


def has_initial_state(network: Network, budget: Budget) -> bool:
    valid = make_and(negate_formula(violation) for _, violation in _iter_invariant_violations(network))
    return (
        make_intersection_solver(network).find_common_state(
            [], make_and([_make_initial_condition(network), valid]), budget
        )
        is not None
    )


def check_initial_states(network: Network, budget: Budget) -> PropertyResult | None:
    """Return `blocked` if `initially` allows no state, or one outside a start mode's invariant; else None."""
    solver, violations = make_intersection_solver(network), dict(_iter_invariant_violations(network))
    start = [solver.define_set(_make_initial_condition(network))]
    requested: list[int | str] = [*range(len(network.automata)), *network.variables, TIME]
    state = solver.find_common_state(start, make_or(violations.values()), budget, requested)
    if state is None:
        indices = range(len(network.automata) if network.unknowns else 0)
        if (state := solver.find_common_state(start, TIME_IS_ZERO, budget, indices)) is None:
            return PropertyResult(KEEPS_RUNNING, Verdict.BLOCKED, note=NO_INITIAL_STATE)
        location = tuple([int(state[index]) for index in indices])
        if network.unknowns and (unknowns := find_inconclusive_unknowns(network, location, budget)):
            note = f"an initial state exists for only some values near {', '.join(unknowns)}; leave a margin"
            return PropertyResult(KEEPS_RUNNING, Verdict.UNKNOWN, note=note)
        return None
    location = tuple([int(state[index]) for index in range(len(network.automata))])
    values = {name: state[name] for name in network.variables}
    violated_invariant = next(
        text for text in violations if is_satisfied(violations[text], location, {**values, TIME: 0})
    )
    modes = {
        automaton.name: automaton.modes[mode].name for automaton, mode in zip(network.automata, location, strict=True)
    }
    note = f"`initially` allows a state that breaks the invariant {violated_invariant}; {URGENT_START_HINT}"
    return PropertyResult(KEEPS_RUNNING, Verdict.BLOCKED, (State(Fraction(0), modes, values),), note)


def find_inconclusive_unknowns(network: Network, location: Location, budget: Budget) -> list[str]:
    """Return unknowns at some of whose values `initially` has no solution in `location`, or an empty list."""
    for formula in _group_conjuncts(network, location):
        variables = compute_support([formula]).variables
        if not (unknowns := sorted(variables & network.unknowns.keys())):
            continue
        bounds: list[LinearConstraint] = []
        for name in unknowns:
            enclosure = network.unknowns[name]
            bounds += [make_constraint({name: -1}, LE, -enclosure.low), make_constraint({name: 1}, LE, enclosure.high)]
        box = make_polyhedron(bounds)
        assert box is not None
        projections = []
        for piece in intersect_formula(box, formula, budget):
            if projection := project_constraints(piece.constraints, variables.difference(unknowns) | {TIME}, budget):
                projections.append(projection.constraints)
            if next(subtract_union(box, projections, budget), None) is None:
                break
        else:
            return unknowns
    return []


def _group_conjuncts(network: Network, location: Location) -> Iterator[Formula]:
    """Yield the conjuncts of the start condition in groups that share no variable but the unknowns."""
    parts = get_conjuncts(substitute_location(network.initially, location))
    indices_by_variable: dict[str, list[int]] = {}
    for index, part in enumerate(parts):
        for name in compute_support([part]).variables:
            if name not in network.unknowns:
                indices_by_variable.setdefault(name, []).append(index)
    for group in find_connected_components(range(len(parts)), indices_by_variable.values()):
        yield make_and([TIME_IS_ZERO, *(parts[index] for index in group)])
