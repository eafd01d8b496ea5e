"""Intersections of state sets with conditions, and enclosures of their unions.

A condition is linearized into equations `constraints @ (1, symbols) == 0`, with one slack symbol each.
Subtracting any multiple of them from a function leaves its values on the region unchanged, so every choice
of multipliers gives a valid bound (weak duality; Scott et al., "Constrained zonotopes", 2016).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval, to_midpoint_radius
from cpsverify.arithmetic.validated.matrices import Array, compute_gamma, require_bounded, round_up, sum_magnitudes
from cpsverify.arithmetic.validated.taylor_models import AffineAlgebra, get_basis
from cpsverify.kernel.ode.advice import Advisor, Frame
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.state_sets import StateSet, center_squares, to_box
from cpsverify.kernel.ode.systems import HybridSystem
from cpsverify.model.real_terms import RealTerm

# Constraints and contractions below these thresholds are not worth their cost. Omitting one is sound.
_MIN_CONTRACTION, _MIN_CUT, _NOISE = 0.02, 1e-6, 1e-13


@dataclass(frozen=True)
class Space:
    """The variables of a set: those of `system`, then `inputs`."""

    system: HybridSystem
    inputs: Sequence[str]
    advisor: Advisor

    def clip_box(self, box: Sequence[FloatInterval], case: Case) -> list[FloatInterval] | None:
        """Intersect `box` with the bounds that `case` puts on single variables. Missing inputs are added."""
        indices = self.system.indices
        clipped = [*box, *[(-1.0, 1.0)] * (len(indices) + len(self.inputs) - len(box))]
        for term, bounds in case.items():
            if (index := indices.get(term.text)) is not None:
                if bounds.excludes_values(clipped[index]):
                    return None
                (low, high), (other_low, other_high) = clipped[index], bounds.interval
                clipped[index] = max(low, other_low), min(high, other_high)
        return clipped

    def enclose_term(self, term: RealTerm, box: Sequence[FloatInterval]) -> FloatInterval:
        if (index := self.system.indices.get(term.text)) is not None:
            return box[index]
        return self.system.get_program([term], self.inputs).enclose_intervals(box)[0]

    def may_intersect(self, box: Sequence[FloatInterval], case: Case) -> bool:
        """An undefined term is an error only if no other constraint of `case` excludes the box."""
        clipped, failure = self.clip_box(box, case), None
        if clipped is None:
            return False
        for term, bounds in case.items():
            try:
                if bounds.excludes_values(self.enclose_term(term, clipped)):
                    return False
            except EnclosureError as error:
                failure = error
        if failure:
            raise failure
        return True

    def may_leave(self, box: Sequence[FloatInterval], case: Case) -> bool:
        """A heuristic test of whether `case` has several constraints, or an oblique one, that cut `box`."""
        padded, cut_count = self.clip_box(box, {}) or box, 0
        for term, bounds in case.items():
            low, high = self.enclose_term(term, padded) if term.is_affine else (-np.inf, np.inf)
            if low < bounds.interval[0] or bounds.interval[1] < high:
                cut_count += len(term.variables)
        return cut_count > 1

    def intersect_case(self, states: StateSet, case: Case) -> Region | None:
        """Return None only if no state satisfies `case`."""
        if not self.may_intersect(states.box, case):
            return None
        states = states.append_variables(
            [(-1.0, 1.0)] * (len(self.system.variables) + len(self.inputs) - len(states.matrix))
        )
        box = self.clip_box(states.box, case)
        if box is None:
            return None
        cuts = {}
        for term, bounds in case.items():
            low, high = self.enclose_term(term, states.box if term.is_affine else box)
            if low < bounds.interval[0] or bounds.interval[1] < high or not term.is_affine:
                cuts[term] = bounds
        region = Region(self, states, np.zeros((0, states.matrix.shape[1])), box, case)
        if not cuts:
            return region
        forms = region.enclose_forms(list(cuts))
        rows, slacks = [], []
        for index, (bounds, (low, high)) in enumerate(zip(cuts.values(), forms.box, strict=True)):
            if bounds.excludes_values((low, high)):
                return None
            limits = max(low, bounds.interval[0]), min(high, bounds.interval[1])
            if limits[1] - limits[0] < (high - low) * (1 - _MIN_CUT) - _NOISE * max(-low, high):
                center, radius = to_midpoint_radius(limits)
                row = forms.matrix[index].copy()
                row[0] -= center
                rows.append(row)
                slacks.append(round_up(radius + forms.radius[index] + compute_gamma(0) * abs(row[0])))
        if not rows:
            return region
        padded = np.hstack([states.matrix, np.zeros((len(states.matrix), len(rows)))])
        constraints = np.hstack([np.array(rows), np.diag(slacks)])
        region = Region(self, StateSet(states.basis, padded, states.radius), constraints, box, case)
        if len(rows) > 1:
            ranges = region.bound_rows(constraints, np.zeros(len(rows)), 1 - np.eye(len(rows)))
            if any(low > 0 or high < 0 for low, high in ranges):
                return None
        return region


@dataclass(frozen=True)
class Region:
    """The points of `states` that satisfy `constraints`. Those of interest also lie in `box` and satisfy `facts`."""

    space: Space
    states: StateSet
    constraints: Array
    box: Sequence[FloatInterval]
    facts: Case

    def enclose_forms(self, terms: Sequence[RealTerm]) -> StateSet:
        """Enclose `terms` as affine forms over the columns of `states`."""
        program = self.space.system.get_program(terms, self.space.inputs)
        matrix, radius = program.enclose_models(AffineAlgebra(), self.states.matrix, self.states.radius, self.box)
        return StateSet(self.states.basis, matrix, radius)

    def bound_rows(self, rows: Array, radius: Array, is_allowed: Array | None = None) -> list[FloatInterval]:
        """Bound each of `rows`, widened by `radius`. An interval with low > high shows that the region is empty."""
        basis, count = self.states.basis, len(rows)
        objectives = center_squares(np.vstack([rows, -rows]), basis)
        norms = np.tile(sum_magnitudes(rows), 2)
        if len(self.constraints):
            constraints = center_squares(self.constraints, basis)
            mask = None if is_allowed is None else np.vstack([is_allowed, is_allowed])
            multipliers = self.space.advisor.find_multipliers(objectives, constraints, mask)
            objectives = objectives - multipliers @ constraints
            norms += np.abs(multipliers) @ sum_magnitudes(self.constraints)
        spread = sum_magnitudes(objectives[:, 1:]) + np.tile(radius, 2)
        upper = objectives[:, 0] + round_up(spread + compute_gamma(basis.size + len(self.constraints)) * norms)
        return to_box(-upper[count:], upper[:count])

    @cached_property
    def tight_box(self) -> list[FloatInterval]:
        if not len(self.constraints):
            return list(self.box)
        return intersect_boxes(self.box, self.bound_rows(self.states.matrix, self.states.radius))

    def apply_reset(self, values: Sequence[RealTerm], facts: Case) -> Region:
        """Map each point to the `values` of the state variables. `facts` holds afterwards."""
        space = Space(self.space.system, (), self.space.advisor)
        changed = [index for index, name in enumerate(space.system.variables) if values[index].text != name]
        count = len(values)
        matrix, radius, box = (
            self.states.matrix[:count].copy(),
            self.states.radius[:count].copy(),
            list(self.box[:count]),
        )
        if changed:
            forms = self.enclose_forms([values[index] for index in changed])
            matrix[changed], radius[changed] = forms.matrix, forms.radius
            for index in changed:
                box[index] = self.space.enclose_term(values[index], self.box)
        return Region(space, StateSet(self.states.basis, matrix, radius), self.constraints, box, facts)

    def to_state_set(self) -> StateSet:
        """Drop the constraints, after using them to shrink the symbols' domains and to project the set."""
        count, basis = len(self.states.matrix), self.states.basis
        if not len(self.constraints):
            return self.states
        radius = np.concatenate([self.states.radius, np.zeros(len(self.constraints))])
        joint = StateSet(basis, np.vstack([self.states.matrix, self.constraints]), radius)
        for row in range(count, len(joint.matrix)):
            magnitudes = np.abs(joint.matrix[row])
            magnitudes[0] = magnitudes[basis.symbol_count + 1 : basis.size] = 0
            for column in np.argsort(-magnitudes)[:3].tolist():
                if magnitudes[column] > 0:
                    low, high = find_column_range(joint.matrix[row], float(joint.radius[row]), column)
                    if 0 <= high - low < 2 - _MIN_CONTRACTION:
                        joint = joint.restrict_column(column, low, high)
        matrix, constraints = joint.matrix[:count], joint.matrix[count:]
        multipliers = self.space.advisor.choose_projection(matrix, constraints)
        rounding = compute_gamma(len(constraints)) * joint.norms
        radius = joint.radius + rounding
        return StateSet(
            basis, matrix - multipliers @ constraints, round_up(radius[:count] + np.abs(multipliers) @ radius[count:])
        )


def intersect_boxes(left: Sequence[FloatInterval], right: Sequence[FloatInterval]) -> list[FloatInterval]:
    """Where the intervals are disjoint the set is empty, so any result is valid: that of `left` is returned."""
    return [
        (max(low, other_low), min(high, other_high)) if other_low <= min(high, other_high) >= low else (low, high)
        for (low, high), (other_low, other_high) in zip(left, right, strict=True)
    ]


def find_column_range(constraint: Array, radius: float, column: int) -> FloatInterval:
    """Bound the symbol of `column` within [-1, 1], given that |constraint @ (1, symbols)| <= `radius`."""
    weight, others = float(constraint[column]), np.abs(constraint)
    others[column] = 0
    spread = round_up(float(others[1:].sum() + compute_gamma(0) * others[0]) + radius)
    if not weight or spread > 4 * abs(weight) + others[0]:
        return -1.0, 1.0
    center, spread = -float(constraint[0]) / weight, round_up(spread / abs(weight)) + compute_gamma(0)
    return max(-1.0, center - spread), min(1.0, center + spread)


def enclose_union(regions: Sequence[Region]) -> StateSet:
    """Enclose `regions` in the best of the advisor's frames."""
    if len(regions) == 1:
        return regions[0].to_state_set()
    advisor = regions[0].space.advisor
    frames = advisor.propose_frames(regions)
    basis, count = regions[0].states.basis, len(regions[0].states.matrix)
    bounds = []
    for region in regions:
        rows, radii = [], []
        for polynomial, normals in frames:
            if polynomial.shape[1] > 1 and (region.states.basis is not basis or polynomial.shape[1] != basis.size):
                raise ValueError("the frame's polynomial is not over a basis that all regions share")
            residual = region.states.matrix.copy()
            residual[:, : polynomial.shape[1]] -= polynomial
            rows.append(normals @ residual)
            radii.append(np.abs(normals) @ (region.states.radius + compute_gamma(count) * sum_magnitudes(residual)))
        bounds.append(region.bound_rows(np.vstack(rows), round_up(np.concatenate(radii))))
    ends = np.array(bounds).reshape(len(regions), len(frames), count, 2)
    lows, highs = ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)
    hulls = []
    for frame, low, high in zip(frames, lows, highs, strict=True):
        hull_basis = basis if frame.polynomial.shape[1] > 1 else get_basis(0, 1)
        hulls.append(StateSet(hull_basis, *_build_parallelotope(frame, low, high, regions)))
    return hulls[advisor.choose_hull(hulls)]


def _build_parallelotope(frame: Frame, low: Array, high: Array, regions: Sequence[Region]) -> tuple[Array, Array]:
    """Each residual y equals inverse @ (normals @ y) + (I - inverse @ normals) @ y, whatever `inverse` is."""
    count, inverse = len(low), np.linalg.inv(frame.normals)
    center, radius = (low + high) / 2, round_up(np.abs(high - low) / 2)
    matrix = np.hstack([frame.polynomial, inverse * radius])
    matrix[:, 0] += inverse @ center
    magnitudes = []
    for region in regions:
        offsets = region.states.matrix[:, 0] - frame.polynomial[:, 0]
        magnitudes.append(np.abs(offsets) + sum_magnitudes(region.states.matrix[:, 1:]) + region.states.radius)
    residual = np.max(magnitudes, axis=0) + sum_magnitudes(frame.polynomial[:, 1:])
    defect = np.abs(np.eye(count) - inverse @ frame.normals) + compute_gamma(count) * np.abs(inverse) @ np.abs(
        frame.normals
    )
    rounding = compute_gamma(count) * (np.abs(inverse) @ (np.abs(center) + radius) + np.abs(matrix[:, 0]))
    require_bounded(matrix)
    return matrix, round_up(defect @ residual + rounding)
