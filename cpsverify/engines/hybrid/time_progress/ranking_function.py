"""Proves that time is bounded from a state, even on infinite (Zeno) runs, with a ranking function.

The function is linear in each location. It is non-negative, no jump increases it, and it decreases at least
as fast as time passes, so its value bounds the remaining time. Farkas' lemma makes these conditions linear in
its coefficients (Podelski and Rybalchenko, "A complete method for the synthesis of linear ranking functions",
2004). Invariant signs of variables serve as supporting invariants.
"""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import count

from cpsverify.arithmetic.polyhedra import intersect_formula, make_polyhedron
from cpsverify.model.linear import EQ, LE, LinearConstraint, to_primed
from cpsverify.model.network import TIME, Location, Network
from cpsverify.semantics.polyhedral import (
    PolyhedralSemantics,
    apply_frame_condition,
    get_constraint_variables,
    get_step_condition,
)
from cpsverify.semantics.transitions import get_target_location, get_written_variables
from cpsverify.solvers.smt.solver import Solver, format_value
from cpsverify.util.budget import Budget

_ONE = "@one"

SignInvariants = dict[Location, set[LinearConstraint]]


def prove_time_bounded(network: Network, start: Location, point: Mapping[str, Fraction], budget: Budget) -> bool:
    """Return True only if no run from the state reaches the horizon or, without one, diverges in time."""
    semantics = PolyhedralSemantics(network)
    signs = _infer_sign_invariants(semantics, start, point, budget)
    ranking = _RankingConstraints(signs, list(point))
    for location, location_signs in signs.items():
        if region := make_polyhedron([*location_signs, *semantics.get_invariant(location)]):
            function = ranking.get_function(location)
            ranking.require_non_negative(region.constraints, function)
            if flow := semantics.get_flow(location):
                rates = [*flow.rates.constraints, LinearConstraint(((to_primed(TIME), 1),), EQ, 1)]
                decrease_rate = {
                    to_primed(name): f"(- {function[name]})" for name in point if name not in network.discrete
                }
                ranking.require_non_negative(rates, {**decrease_rate, _ONE: "(- 1.0)"})
            for step in semantics.iter_steps(location):
                if (target := get_target_location(location, step)) in signs:
                    for guarded_region in intersect_formula(region, get_step_condition(location, step), budget):
                        ranking.require_non_increasing(
                            guarded_region.constraints,
                            function,
                            ranking.get_function(target),
                            get_written_variables(step),
                        )
    if network.horizon is not None:
        initial_function = ranking.get_function(start)
        initial_value = " ".join(f"(* {format_value(value)} {initial_function[name]})" for name, value in point.items())
        ranking.solver.add_assertions(
            f"(< (+ {initial_function[_ONE]} {initial_value}) {format_value(network.horizon - point[TIME])})"
        )
    return ranking.solver.check_sat(budget=budget)


def _infer_sign_invariants(
    semantics: PolyhedralSemantics, start: Location, point: Mapping[str, Fraction], budget: Budget
) -> SignInvariants:
    """Return the sign constraints that hold in each possibly reachable location."""
    candidates = {LinearConstraint(((name, sign),), LE, 0) for name in point for sign in (1, -1)}
    signs = {start: {constraint for constraint in candidates if constraint.is_satisfied_by(point)}}
    pending = {start: None}
    while pending:
        for target, location_signs in _iter_successor_signs(semantics, pending.popitem()[0], signs, candidates, budget):
            if target not in signs or not signs[target] <= location_signs:
                signs[target] = signs.get(target, location_signs) & location_signs
                pending[target] = None
    return signs


def _iter_successor_signs(
    semantics: PolyhedralSemantics,
    location: Location,
    signs: SignInvariants,
    candidates: set[LinearConstraint],
    budget: Budget,
) -> Iterator[tuple[Location, set[LinearConstraint]]]:
    if region := make_polyhedron([*signs[location], *semantics.get_invariant(location)]):
        images = [(location, image) for image in semantics.compute_delay_image(location, region, budget)]
        for step in semantics.iter_steps(location):
            images += [
                (get_target_location(location, step), successor)
                for successor in semantics.compute_step_image(location, region, step, budget)
            ]
        for target, image in images:
            budget.charge_work(len(candidates))
            yield target, set(filter(image.implies_constraint, candidates))


class _RankingConstraints:
    """A function maps each variable, and _ONE, to the SMT term of its unknown coefficient."""

    def __init__(self, signs: SignInvariants, names: Sequence[str]) -> None:
        self.solver = Solver()
        self._fresh_unknowns = (self.solver.declare_constant(f"u{index}") for index in count())
        self._functions = {
            location: {name: next(self._fresh_unknowns) for name in (*names, _ONE)} for location in signs
        }

    def get_function(self, location: Location) -> Mapping[str, str]:
        return self._functions[location]

    def require_non_negative(self, constraints: Sequence[LinearConstraint], function: Mapping[str, str]) -> None:
        """Require `function` to be a non-negative constant plus multiples of the slacks of `constraints`."""
        sums = {
            name: [function.get(name, "0.0")]
            for name in (*sorted(get_constraint_variables(constraints)), *function, _ONE)
        }
        for constraint in constraints:
            multiplier = next(self._fresh_unknowns)
            if constraint.relation is not EQ:
                self.solver.add_assertions(f"(>= {multiplier} 0.0)")
            for name, weight in (*constraint.terms, (_ONE, -constraint.bound)):
                sums[name].append(f"(* {format_value(Fraction(weight))} {multiplier})")
        for name, summands in sums.items():
            self.solver.add_assertions(f"({'>=' if name == _ONE else '='} (+ 0.0 {' '.join(summands)}) 0.0)")

    def require_non_increasing(
        self,
        constraints: Sequence[LinearConstraint],
        source_function: Mapping[str, str],
        target_function: Mapping[str, str],
        writes: frozenset[str],
    ) -> None:
        """Require no increase across a jump whose pre-state and post-state satisfy `constraints`."""
        decrease = {
            name: term if name in writes else f"(- {term} {target_function[name]})"
            for name, term in source_function.items()
        }
        decrease |= {to_primed(name): f"(- {target_function[name]})" for name in sorted(writes)}
        self.require_non_negative(apply_frame_condition(constraints, writes), decrease)
