"""Invariant bounds that follow syntactically from a network, such as that a clock is non-negative."""

from collections.abc import Iterable
from fractions import Fraction

from cpsverify.arithmetic.polyhedra import Polyhedron, make_polyhedron
from cpsverify.model.linear import (
    LE,
    Formula,
    LinearConstraint,
    get_conjuncts,
    make_constraint,
    to_inequalities,
    to_primed,
    to_unprimed,
)
from cpsverify.model.network import TIME, Mode, Network
from cpsverify.util.budget import Budget

Direction = tuple[str, int]
"""A variable, and 1 for up or -1 for down."""


def get_variable_bounds(formulas: Iterable[Formula]) -> dict[Direction, Fraction]:
    """Return the tightest bound in each direction among the single-variable constraints in `formulas`."""
    bounds: dict[Direction, Fraction] = {}
    for constraint in formulas:
        if isinstance(constraint, LinearConstraint) and len(constraint.terms) == 1:
            for ((name, weight),), _, bound in to_inequalities(constraint):
                direction, limit = (name, 1 if weight > 0 else -1), Fraction(bound, abs(weight))
                bounds[direction] = min(limit, bounds.get(direction, limit))
    return bounds


def _find_blocked_directions(network: Network) -> set[Direction]:
    """Return the directions in which no delay changes a variable."""
    blocked = {(name, sign) for name in network.discrete for sign in (1, -1)}
    for automaton in network.automata:
        flows = {mode.flow for mode in automaton.modes if not mode.urgent}
        by_flow = [
            {(to_unprimed(n), sign) for (n, sign), rate in get_variable_bounds(flow).items() if rate <= 0}
            for flow in flows
        ]
        blocked |= set.intersection(*by_flow) if by_flow else set()
    return blocked


def find_piecewise_constants(network: Network) -> set[str]:
    """Return the variables that only jumps change."""
    blocked = _find_blocked_directions(network)
    return {name for name, sign in blocked if (name, -sign) in blocked}


def infer_syntactic_bounds(network: Network) -> list[LinearConstraint]:
    """Return single-variable constraints that hold initially and that every step preserves."""
    blocked = _find_blocked_directions(network)
    bounds = {
        key: limit for key, limit in get_variable_bounds(get_conjuncts(network.initially)).items() if key in blocked
    }
    changes = {(j.update, j.writes) for automaton in network.automata for j in automaton.jumps if j.writes}
    for update, writes in changes:
        assigned = get_variable_bounds(update)
        for name, sign in bounds.keys() & {(name, sign) for name in writes for sign in (1, -1)}:
            if (limit := assigned.get((to_primed(name), sign))) is None:
                del bounds[name, sign]
            else:
                bounds[name, sign] = max(limit, bounds[name, sign])
    bounds[TIME, -1] = Fraction(0)
    return [make_constraint({name: sign}, LE, limit) for (name, sign), limit in bounds.items()]


def find_preserved_constraints(network: Network, budget: Budget) -> list[LinearConstraint]:
    """Return multi-variable invariant constraints that no jump affects and all modes preserve."""
    written = {name for automaton in network.automata for jump in automaton.jumps for name in jump.writes}
    rates: dict[tuple[LinearConstraint, ...], Polyhedron | None] = {}

    def is_preserved(mode: Mode, constraint: LinearConstraint) -> bool:
        if mode.urgent or constraint in mode.invariant:
            return True
        if mode.flow not in rates:
            budget.charge_work(len(mode.flow) / 5)
            rates[mode.flow] = make_polyhedron(mode.flow)
        flow = rates[mode.flow]
        return flow is None or flow.implies_constraint(
            LinearConstraint(tuple([(to_primed(n), w) for n, w in constraint.terms]), LE, 0)
        )

    return [
        constraint
        for automaton in network.automata
        for constraint in dict.fromkeys(constraint for mode in automaton.modes for constraint in mode.invariant)
        if len(constraint.terms) > 1 and written.isdisjoint(name for name, _ in constraint.terms)
        if all(is_preserved(mode, constraint) for mode in automaton.modes)
    ]
