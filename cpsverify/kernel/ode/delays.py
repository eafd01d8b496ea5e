"""One stay in a location: which exact facts persist, and when a condition may hold.

A bound that holds on entry persists while the term's Lie derivative points away from it. This shows what
rounding hides from an enclosure: that a constant keeps its value, or that a run leaves a boundary at once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from math import inf
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval, to_midpoint_radius
from cpsverify.arithmetic.validated.matrices import compute_gamma
from cpsverify.kernel.ode.conditions import (
    NULL,
    UNBOUNDED,
    UNIT,
    Bounds,
    Case,
    conjoin_cases,
    derive_bounds,
    get_exact_values,
    join_cases,
    restrict_case,
)
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.regions import Region, Space, enclose_union, intersect_boxes
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.kernel.ode.systems import Location, Transition
from cpsverify.model.real_terms import ZERO, RealTerm, to_term

_MAX_NARROWINGS = 5
_POSITIVE = Bounds(lower=(0, 1))


class Span(NamedTuple):
    """`region` encloses the states of `segment` that satisfy a case; their scaled time is in [start, end]."""

    segment: Segment
    start: float
    end: float
    region: Region


class Delay:
    """`facts` holds during the last segment, after a positive delay, given `invariant` throughout."""

    def __init__(self, location: Location, space: Space, entry_facts: Case, invariant: Case) -> None:
        self._location, self._space, self._invariant = location, space, invariant
        self._is_first, self._has_cuts = True, False
        self._monotone: dict[RealTerm, Bounds] = {}
        self._clocks: dict[RealTerm, tuple[Fraction, Fraction]] = {}
        self._bands: dict[RealTerm, tuple[Bounds, Bounds]] = {}
        permanent, inputs = {}, {to_term(name): UNIT for name in space.inputs}
        for term, bounds in entry_facts.items():
            if not term.variables.isdisjoint(space.inputs):
                continue  # An input may change at any time, so the term has no derivative.
            rate = location.get_derivative(term)
            if rate.is_affine and rate != ZERO and rate.variables.issubset(space.inputs):
                self._bands[term] = bounds, derive_bounds(rate, inputs)
            if rate.weights:
                self._monotone[term] = bounds
                continue
            sign = (rate.constant > 0) - (rate.constant < 0)
            permanent[term] = self._keep_sides(bounds, (sign, sign))
            if sign and bounds.point is not None:
                self._clocks[term] = Fraction(rate.constant), bounds.point
        self.permanent = self.facts = conjoin_cases(invariant, permanent)

    def _keep_sides(self, bounds: Bounds, rate: FloatInterval) -> Bounds:
        lower = bounds.lower if rate[0] >= 0 else UNBOUNDED.lower
        upper = bounds.upper if rate[1] <= 0 else UNBOUNDED.upper
        if self._is_first and rate[0] > 0:
            lower = lower[0], 1
        if self._is_first and rate[1] < 0:
            upper = upper[0], -1
        return bounds if (lower, upper) == (bounds.lower, bounds.upper) else Bounds(lower, upper)

    def advance_segment(self, segment: Segment) -> bool:
        """Update `facts` for the next segment. Return False if no run has a state in it after a positive delay."""
        assert self.permanent is not None
        box = self._space.clip_box(segment.box, self.permanent)
        previous = self._monotone
        kept: dict[RealTerm, Bounds] = {}
        # The second pass may use the bounds that the first has established, as x' = v may use v <= 0.
        for _ in range(2):
            if box is None:
                return False
            for term, bounds in previous.items():
                if kept.get(term) is not bounds:
                    kept[term] = self._keep_sides(bounds, self._enclose_rate(term, box))
            if all(kept[term] is bounds for term, bounds in previous.items()):
                break
            box = self._space.clip_box(box, kept)
        else:
            self._monotone = {term: bounds for term, bounds in kept.items() if bounds.interval != (-inf, inf)}
        if self._is_first or self._monotone is not previous or self._has_cuts or segment.cuts:
            self.facts = conjoin_cases(self.permanent, self._monotone)
            self.facts = self.facts and conjoin_cases(self.facts, segment.cuts)
        self._is_first, self._has_cuts = False, bool(segment.cuts)
        return self.facts is not None

    def _enclose_rate(self, term: RealTerm, box: Sequence[FloatInterval]) -> FloatInterval:
        try:
            return self._space.enclose_term(self._location.get_derivative(term), box)
        except EnclosureError:
            return -inf, inf

    def conjoin_facts(self, case: Case) -> Case | None:
        """Conjoin `case` with the facts, and with what its bounds on a clock imply for terms in rate bands."""
        restricted = None if self.facts is None else restrict_case(case, self.facts)
        if restricted is None or not self._clocks or len(self._bands) < 2:
            return restricted
        durations: Bounds | None = _POSITIVE
        for term, (rate, start) in self._clocks.items():
            durations = durations and durations.intersect_bounds(
                restricted[term].transform_affinely(1 / rate, -start / rate)
            )
        if durations is None:
            return None
        reached = {}
        for term, (entry, rates) in self._bands.items():
            slowest, fastest = (
                durations.transform_affinely(Fraction(end)) if end else NULL for end, _ in (rates.lower, rates.upper)
            )
            reached[term] = entry + slowest.join_bounds(fastest)
        return conjoin_cases(restricted, reached)

    def locate_case(self, segment: Segment, case: Case, start: float = -1.0, end: float = 1.0) -> Span | None:
        """Narrow [start, end] to the scaled times at which the restricted `case` may hold."""
        for attempt in range(_MAX_NARROWINGS):
            region = self._space.intersect_case(segment.enclose_states(start, end), case)
            if region is None:
                return None
            if not len(region.constraints) or attempt == _MAX_NARROWINGS - 1:
                break
            ((low, high),) = region.bound_rows(np.eye(1, region.constraints.shape[1], segment.basis.size), np.zeros(1))
            if low > min(high, 1) or high < -1:
                return None
            center, radius = to_midpoint_radius((start, end))
            narrowed = (
                max(start, center + radius * low - compute_gamma(0)),
                min(end, center + radius * high + compute_gamma(0)),
            )
            if narrowed[1] - narrowed[0] >= 0.7 * (end - start):
                break
            start, end = narrowed
        assert region is not None
        box = intersect_boxes(region.box, [*segment.box, *region.box[len(segment.box) :]])
        return Span(segment, start, end, replace(region, box=box))

    def find_overlap(self, segment: Segment, case: Case) -> Span | None:
        """Return None only if `case` holds nowhere in `segment`, bisecting its time where necessary."""
        restricted = self.conjoin_facts(case)
        pending = [(-1.0, 1.0, self._space.advisor.bisection_depth)]
        while pending and restricted is not None:
            start, end, depth = pending.pop()
            if span := self.locate_case(segment, restricted, start, end):
                if depth <= 0 or span.end - span.start < 1e-9:
                    return span
                middle = (span.start + span.end) / 2
                pending += [(middle, span.end, depth - 1), (span.start, middle, depth - 1)]
        return None

    def subdivide_span(self, span: Span, count: int) -> list[Span]:
        if count <= 1:
            return [span]
        cuts = np.linspace(span.start, span.end, count + 1).tolist()
        parts = [self.locate_case(span.segment, span.region.facts, *cuts[index : index + 2]) for index in range(count)]
        return [part for part in parts if part]


def take_transition(region: Region, transition: Transition, inputs: dict[str, RealTerm] | None = None) -> Region:
    """Apply the reset to `region`, for the given values of the inputs or for all."""
    reset = {name: term.substitute(inputs or {}) for name, term in transition.reset.items()}
    changed = {*reset, *transition.inputs}
    facts = {term: bounds for term, bounds in region.facts.items() if term.variables.isdisjoint(changed)}
    values, before = (
        get_exact_values(region.facts),
        {to_term(name): UNIT for name in transition.inputs} | {**region.facts},
    )
    facts |= {to_term(name): derive_bounds(term.substitute(values), before) for name, term in reset.items()}
    return region.apply_reset([reset.get(name) or to_term(name) for name in region.space.system.variables], facts)


def merge_regions(regions: Sequence[Region]) -> tuple[StateSet, Case]:
    """Enclose `regions`, which have no inputs, in one set. The facts include a bound on each variable."""
    states, facts = enclose_union(regions), dict(join_cases([region.facts for region in regions]))
    matrix, radius = states.matrix.copy(), states.radius.copy()
    boxes: Iterable[Sequence[FloatInterval]] = zip(*[region.tight_box for region in regions], strict=True)
    for index, (name, ranges) in enumerate(zip(regions[0].space.system.variables, boxes, strict=True)):
        bounds = facts.get(to_term(name), UNBOUNDED)
        if bounds.point is None:
            hull = Bounds.from_ends(min(low for low, _ in ranges), max(high for _, high in ranges))
            bounds = facts[to_term(name)] = bounds.intersect_bounds(hull) or bounds
        else:
            matrix[index] = 0
            matrix[index, 0], radius[index] = to_midpoint_radius(bounds.interval)
    return StateSet(states.basis, matrix, radius), facts


def is_identity(transition: Transition, facts: Case) -> bool:
    """Whether the reset changes no variable in a state that satisfies `facts`."""
    values = get_exact_values(facts)
    return all((term - to_term(name)).substitute(values) == ZERO for name, term in transition.reset.items())
