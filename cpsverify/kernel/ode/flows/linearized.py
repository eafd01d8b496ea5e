"""Flowpipes of nonlinear dynamics by conservative linearization (Althoff, Stursberg and Buss, 2008).

In each step the flow is enclosed, over a box, by an affine one with a further input for the difference. That suits
wide sets with large inputs, and needs no derivative, so sqrt may reach 0. If the resulting segment is strictly inside
the box, no solution leaves the box first. Only the runs that stay in the invariant are enclosed.

Each variable also keeps bounds of its own, which move no slower than the flow does on their face of the box
(differential inequalities; Mueller, 1927). For a monotone system these converge to the exact bounds.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval, to_midpoint_radius
from cpsverify.arithmetic.validated.matrices import Array, compute_gamma, round_up, sum_magnitudes
from cpsverify.arithmetic.validated.taylor_models import AffineAlgebra
from cpsverify.kernel.ode.conditions import Bounds, Case, conjoin_cases
from cpsverify.kernel.ode.flows.affine import AffineFlow
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.flows.vector_fields import AffineField, VectorField
from cpsverify.kernel.ode.regions import Space, intersect_boxes
from cpsverify.kernel.ode.state_sets import StateSet
from cpsverify.model.real_terms import to_term

_MAX_ENCLOSURE_ATTEMPTS = 5


class LinearizedFlow:
    def __init__(self, field: VectorField, states: StateSet, space: Space, invariant: Case) -> None:
        self._field, self._states, self._space, self._invariant = field, states, space, invariant
        self._growth_rates = np.zeros((len(states.matrix), 2))
        self._bounds = states.box
        self._rate_programs = [space.system.get_program([rate], space.inputs) for rate in field.rates]

    def enclose_step(self, duration: float) -> tuple[Segment, Callable[[], None]]:
        """Return the next segment, and a function that moves the flow to its end."""
        start = np.array(self._states.box)
        growth = self._growth_rates * duration
        for _ in range(_MAX_ENCLOSURE_ATTEMPTS):
            margin = 0.1 * sum_magnitudes(growth) + 0.005 * (start[:, 1] - start[:, 0]) + 1e-9 * sum_magnitudes(start)
            assumed = start + growth + np.outer(margin + 1e-60, [-1, 1])
            field, error = self._linearize_flow([(low, high) for low, high in assumed.tolist()])
            segment, _ = AffineFlow(field, self._states, self._space.advisor).enclose_step(duration)
            reached = np.array(segment.box)
            growth = reached - start
            if (assumed[:, 0] < reached[:, 0]).all() and (reached[:, 1] < assumed[:, 1]).all():
                break
        else:
            raise EnclosureError("the enclosure grows without bound")

        during, at_end = segment.box, segment.end_box
        # The second pass uses the bounds that the first has established.
        for _ in range(2):
            box = self._space.clip_box(during, self._invariant) or during + [(-1.0, 1.0)] * len(self._space.inputs)
            moved = [
                (-self._move_bound(index, -1, box, duration), self._move_bound(index, 1, box, duration))
                for index in range(len(start))
            ]
            hulls = [(min(old[0], new[0]), max(old[1], new[1])) for old, new in zip(self._bounds, moved, strict=True)]
            during, at_end = intersect_boxes(during, hulls), intersect_boxes(at_end, moved)

        def advance_state() -> None:
            end = segment.enclose_states(1.0, 1.0)
            case = conjoin_cases(self._invariant, self._to_cuts(at_end, segment.end_box))
            if case is not None and (region := self._space.intersect_case(end, case)):
                end = region.to_state_set().keep_variables(len(start))
            self._states, self._growth_rates = end.absorb_radius(self._space.advisor, True), growth / duration
            self._bounds = at_end

        cuts, step_error = self._to_cuts(during, segment.box), error * duration + segment.step_error
        return replace(segment, box=during, end_box=at_end, cuts=cuts, step_error=step_error), advance_state

    def _move_bound(self, index: int, sign: int, box: list[FloatInterval], duration: float) -> float:
        """Bound sign * variable at the end of the step, by a line that the flow within `box` cannot cross."""
        start, (low, high) = sign * self._bounds[index][sign > 0], sorted([sign * end for end in box[index]])
        reach = start, start
        for attempt in range(4):
            face = sorted([sign * min(max(end, low), high) for end in reach])
            rates = self._rate_programs[index].enclose_intervals([*box[:index], (face[0], face[1]), *box[index + 1 :]])
            speed = math.nextafter(sign * rates[0][sign > 0], math.inf)
            end = intervals.sum_products((start, start), [((speed, speed), (duration, duration))])
            if attempt and reach[0] <= end[0] and end[1] <= reach[1]:
                return end[1]
            reach = min(reach[0], end[0] + 0.2 * (end[0] - start)), max(reach[1], end[1] + 0.2 * (end[1] - start))
        return math.inf

    def _to_cuts(self, tight: list[FloatInterval], loose: list[FloatInterval]) -> Case:
        return {
            to_term(name): Bounds.from_ends(*inner)
            for name, inner, outer in zip(self._field.variables, tight, loose, strict=True)
            if inner[1] - inner[0] < 0.98 * (outer[1] - outer[0]) - 1e-9 * abs(outer[0])
        }

    def _linearize_flow(self, assumed: list[FloatInterval]) -> tuple[AffineField, Array]:
        """Return an affine inclusion that contains the flow within `assumed` and the invariant, and its error."""
        count = len(assumed)
        box = assumed + [(-1.0, 1.0)] * len(self._field.inputs)
        box = (self._space.clip_box(box, self._invariant) or box)[: len(box)]
        center, radius = np.array([to_midpoint_radius(interval) for interval in box]).T
        radius = np.maximum(radius, 1e-60)
        forms, error = self._field.program.enclose_models(
            AffineAlgebra(), np.column_stack([center, np.diag(radius)]), np.zeros(len(box)), box
        )
        slopes = forms[:, 1:] / radius
        offset = forms[:, 0] - slopes @ center
        error = round_up(error + compute_gamma(len(box)) * (sum_magnitudes(forms) + np.abs(slopes) @ np.abs(center)))
        matrix = np.column_stack([slopes[:, :count], offset, slopes[:, count:], np.diag(error)])
        return AffineField(matrix, np.zeros_like(matrix)), error
