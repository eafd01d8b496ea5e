"""Over-approximates the reachable states by one template polyhedron per location.

A template is a bound in one direction, such as that of a comparison in the model. A step that violates it
relaxes it: first by an exact join, then by widening to the model's next threshold, and finally by dropping it
(Sankaranarayanan, Sipma and Manna, "Scalable analysis of linear systems using mathematical programming",
2005). Invariant: each step out of a location that is not pending stays within the polyhedra.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, permutations
from math import gcd

from cpsverify.arithmetic.polyhedra import LinearTerms, Polyhedron, make_minimal_polyhedron, project_constraints
from cpsverify.arithmetic.simplex import Optimum
from cpsverify.engines.hybrid.forward.extrapolation import Extrapolation
from cpsverify.engines.hybrid.forward.reachability import to_mode_tests
from cpsverify.model.linear import (
    LE,
    LT,
    Formula,
    LinearConstraint,
    is_primed,
    iter_atoms,
    make_and,
    make_constraint,
    make_or,
    negate_constraint,
    rename_variables,
    to_inequalities,
    to_unprimed,
)
from cpsverify.model.network import Location, Network
from cpsverify.semantics.polyhedral import PolyhedralSemantics, get_constraint_variables
from cpsverify.semantics.transitions import get_target_location
from cpsverify.util.budget import Budget

_EXACT_JOINS = 3
_MAX_DIFFERENCE_VARIABLES = 5


def _iter_conditions(network: Network) -> Iterator[Formula]:
    yield network.initially
    for automaton in network.automata:
        yield from (constraint for mode in automaton.modes for constraint in mode.invariant)
        yield from {id(jump.guard): jump.guard for jump in automaton.jumps}.values()
        yield from (constraint for jump in automaton.jumps for constraint in jump.update)


def collect_candidates(network: Network, bad: Formula) -> list[LinearConstraint]:
    """Return each comparison in the model and its negation, each also in non-strict form."""
    candidates: dict[LinearConstraint, None] = {}
    for atom in dict.fromkeys(chain.from_iterable(map(iter_atoms, [bad, *_iter_conditions(network)]))):
        if isinstance(atom, LinearConstraint) and len({is_primed(name) for name, _ in atom.terms}) == 1:
            for inequality in to_inequalities(rename_variables(atom, to_unprimed)):
                for candidate in (inequality, *negate_constraint(inequality)):
                    candidates[candidate] = candidates[candidate._replace(relation=LE)] = None
    return list(candidates)


def _iter_directional_bounds(constraints: Iterable[LinearConstraint]) -> Iterator[tuple[LinearTerms, Optimum]]:
    for terms, relation, bound in chain.from_iterable(map(to_inequalities, constraints)):
        scale = gcd(*[weight for _, weight in terms])
        yield tuple([(n, w // scale) for n, w in terms]), Optimum(Fraction(bound, scale), relation is LE)


def _make_bound_constraint(direction: LinearTerms, limit: Optimum) -> LinearConstraint:
    return make_constraint(dict(direction), LE if limit.attained else LT, limit.value)


class TemplatePolyhedraAnalysis:
    """`compute_fixpoint` is resumable after BudgetExceededError."""

    def __init__(self, network: Network, bad: Formula, budget: Budget) -> None:
        self.regions: dict[Location, Polyhedron] = {}
        self._semantics = PolyhedralSemantics(network)
        self._get_dead_variables = Extrapolation(network, [bad], ()).get_dead_variables
        self._starts = list(self._semantics.iter_initial_regions(budget))
        self._limits: dict[Location, dict[LinearTerms, Optimum]] = {}
        self._join_counts: dict[Location, int] = {}
        self._pending: dict[Location, None] = {}
        self._thresholds: dict[LinearTerms, list[Optimum]] = {}
        for direction, limit in sorted(_iter_directional_bounds(collect_candidates(network, bad))):
            self._thresholds.setdefault(direction, []).append(limit)

    def compute_fixpoint(self, budget: Budget) -> Formula:
        """Iterate to a fixpoint and return it as an inductive invariant."""
        semantics = self._semantics
        while self._starts:
            location, region = self._starts[-1]
            self._add_states(
                location,
                project_constraints(region.constraints, self._get_dead_variables(location), budget) or region,
                budget,
            )
            self._starts.pop()
        while self._pending:
            location = next(iter(self._pending))
            region = self.regions[location]
            self._add_states(location, region, budget)
            if self.regions[location] is not region:
                continue
            for step in semantics.iter_steps(location, region):
                budget.charge_work(2 + len(region.constraints) / 2)
                target = get_target_location(location, step)
                for image in semantics.compute_step_image(
                    location, region, step, budget, self._get_dead_variables(target)
                ):
                    if not (target in self.regions and image.is_subset_of(self.regions[target].constraints)):
                        self._add_states(target, image, budget)
            if self.regions[location] is region:
                del self._pending[location]
        return make_or(
            make_and([*to_mode_tests(location), *region.constraints]) for location, region in self.regions.items()
        )

    def _add_states(self, location: Location, region: Polyhedron, budget: Budget) -> None:
        budget.charge_work(2 + len(region.constraints))
        for delayed in self._semantics.compute_delay_image(location, region, budget):
            current = self.regions.get(location)
            if current is None:
                self.regions[location] = delayed
            elif not delayed.is_subset_of(current.constraints):
                budget.charge_work(len(self._thresholds) / 4 + len(current.constraints))
                self._join_region(location, current, delayed)
            else:
                continue
            self._pending[location] = None

    def _join_region(self, location: Location, current: Polyhedron, new: Polyhedron) -> None:
        join_count = self._join_counts[location] = self._join_counts.get(location, 0) + 1
        if join_count <= _EXACT_JOINS:
            limits = self._compute_template_hull(current, new)
        else:
            limits = dict(self._widen_bounds(self._limits[location], new))
        self._limits[location] = limits
        constraints = [_make_bound_constraint(direction, limit) for direction, limit in limits.items()]
        enlarged = make_minimal_polyhedron([*constraints, *self._semantics.get_invariant(location)])
        assert enlarged
        self.regions[location] = enlarged

    def _compute_template_hull(self, current: Polyhedron, new: Polyhedron) -> dict[LinearTerms, Optimum]:
        names = sorted(get_constraint_variables(current.constraints) & get_constraint_variables(new.constraints))
        directions = [
            *self._thresholds,
            *(direction for direction, _ in _iter_directional_bounds([*current.constraints, *new.constraints])),
        ]
        directions += [((name, sign),) for name in names for sign in (1, -1)]
        if len(names) <= _MAX_DIFFERENCE_VARIABLES:
            directions += [tuple(sorted([(a, 1), (b, -1)])) for a, b in permutations(names, 2)]
        return {
            direction: max(current_bound, new_bound)
            for direction in dict.fromkeys(directions)
            if (current_bound := current.get_supremum(direction)) and (new_bound := new.get_supremum(direction))
        }

    def _widen_bounds(
        self, limits: dict[LinearTerms, Optimum], new: Polyhedron
    ) -> Iterator[tuple[LinearTerms, Optimum]]:
        for direction, limit in limits.items():
            if supremum := new.get_supremum(direction):
                candidates = [limit, *self._thresholds.get(direction, ())]
                if threshold := next((candidate for candidate in candidates if candidate >= supremum), None):
                    yield direction, threshold
