"""Adaptive step sizes. Errors are measured against the range that each variable has covered so far."""

import math
from typing import NamedTuple

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.arithmetic.validated.matrices import Array, sum_magnitudes
from cpsverify.engines.ode.collocation import TIME_DEGREE, approximate_solution, has_kink
from cpsverify.engines.ode.sampling import get_evaluator
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.flows.segments import Segment
from cpsverify.kernel.ode.flows.vector_fields import VectorField
from cpsverify.kernel.ode.state_sets import StateSet

_MAX_CONSECUTIVE_REJECTIONS = 40
_MIN_STEP_RATIO = 1e-5


class StepSettings(NamedTuple):
    """Tolerances are relative to each variable's range."""

    interpolation_tolerance: float
    event_tolerance: float
    truncation_tolerance: float
    defect_tolerance: float
    """For the error of a nonlinear step, as far as a smaller step reduces it."""
    is_linearizing: bool
    min_step_count: int
    """The fewest steps to the deadline, for a flow with inputs."""
    max_step_count: int
    restart_factor: float
    """How many time constants a flow without a deadline runs before it is tested for a fixed point."""


class Ranges:
    """The hull of all boxes seen in one search."""

    def __init__(self, count: int) -> None:
        self._low, self._high = np.full(count, np.inf), np.full(count, -np.inf)

    def include_box(self, box: Array) -> None:
        count = len(self._low)
        self._low, self._high = np.minimum(self._low, box[:count, 0]), np.maximum(self._high, box[:count, 1])

    def get_widths(self, count: int) -> Array:
        """Return positive widths, padded with that of an input."""
        widths = self._high - self._low + 1e-7 * np.abs(self._high) + 1e-30
        return widths if count == len(widths) else np.append(widths, np.full(count - len(widths), 2.0))


class AdaptiveSteps:
    """Steps end just past a clock's deadline, so that a jump there has no interpolation error."""

    def __init__(
        self, field: VectorField, states: StateSet, limits: Case, ranges: Ranges, settings: StepSettings
    ) -> None:
        self._field, self._ranges, self._settings = field, ranges, settings
        box = np.array(states.box)
        ranges.include_box(box)
        self._elapsed, self._deadline, self._deadline_margin = 0.0, math.inf, 0.0
        self._is_deadline_sharp = self._is_landing = False
        self._find_deadline(box, limits)
        count = len(box)
        point = np.append(states.matrix[:, 0], np.zeros(len(field.inputs)))
        rates, jacobian = get_evaluator(field.program).estimate_jacobian(point)
        eigenvalues = np.linalg.eigvals(jacobian[:, :count])
        fastest = float(np.abs(eigenvalues).max())
        decay_rates = -eigenvalues.real[eigenvalues.real < -1e-6 * fastest]
        time_constant = 1 / float(decay_rates.min()) if len(decay_rates) else 1 / fastest if fastest > 1e-6 else 1.0
        self._restart_time = settings.restart_factor * time_constant if self._deadline == math.inf else math.inf
        self._span = max(min(self._deadline, self._restart_time), 1e-12)
        # A variable that starts at rest has no range yet; a short Taylor expansion predicts one.
        lookahead = min(self._span / 8, 1 / fastest if fastest else math.inf)
        motion = np.column_stack(
            [np.nan_to_num(rates), jacobian[:, :count] @ states.matrix[:, 1:], jacobian[:, count:]]
        )
        self._scale_floor = np.zeros(count)
        for order in range(1, 5):
            motion = motion * (lookahead / order)
            self._scale_floor += sum_magnitudes(motion)
            motion = jacobian[:, :count] @ motion
        self._max_step = self._span / settings.min_step_count if field.inputs else self._span * 2
        if settings.is_linearizing and not field.is_affine:
            self._max_step = min(self._max_step, max(2 / (fastest + 1e-9), self._span / 20) / settings.min_step_count)
        self._step = min(self._max_step, 0.5 / fastest if fastest else math.inf)
        self._step_limit, self._largest_step = math.inf, 0.0
        self._rejection_count = self._step_count = 0
        self._truncation = self._accepted_defect_rate = 0.0
        self._rejected_defect_rate = math.inf
        self._step_error = np.zeros(count)
        self.is_linearizing = settings.is_linearizing

    def _find_deadline(self, box: Array, limits: Case) -> None:
        for name, rate, (low, high) in zip(self._field.variables, self._field.rates, box.tolist(), strict=True):
            bounds = (
                next((bounds for term, bounds in limits.items() if term.text == name), None) if rate.constant else None
            )
            if bounds and not rate.weights:
                speed = float(rate.constant)
                end = bounds.interval[speed > 0]
                deadline = (end - (low if speed > 0 else high)) / speed
                if deadline < self._deadline:
                    self._deadline = max(deadline, 0.0)
                    self._deadline_margin = 1e-10 * max(abs(end / speed), deadline) + 1e-30
                    self._is_deadline_sharp = (high - low) / abs(speed) <= 1e-6 * deadline + self._deadline_margin

    def _get_scale(self) -> Array:
        """A variable that stays at 0 holds only rounding noise, which must not shrink the steps."""
        scale = np.maximum(self._ranges.get_widths(len(self._scale_floor)), self._scale_floor)
        return scale + (0 if self._field.is_affine else 1e-14 * scale.max() / self._settings.truncation_tolerance)

    def propose_duration(self) -> float:
        step = min(self._step, self._max_step, self._step_limit)
        if self._field.is_affine:
            step = 2 ** (math.floor(2 * math.log2(step)) / 2)  # Few distinct steps, whose exponentials are cached.
        remaining = self._deadline - self._elapsed
        self._is_landing = remaining + self._deadline_margin <= step or (
            not self._rejection_count and remaining <= 1.2 * step
        )
        self._duration = abs(remaining) + self._deadline_margin if self._is_landing else step
        return self._duration

    def propose_solution(self, states: StateSet, duration: float) -> Array:
        tolerance = self._settings.truncation_tolerance * self._get_scale()
        if has_kink(self._field):
            # No polynomial fits a set that straddles a kink, so it need not be better than the defect already is.
            tolerance = np.maximum(tolerance, self._step_error.max() * self._get_scale() / 4)
        solution = approximate_solution(self._field, states, duration, tolerance / 100)
        highest = sum_magnitudes(solution[-1]) / tolerance
        # The last coefficient may vanish by chance, so the one before it counts too.
        previous = (sum_magnitudes(solution[-2]) / tolerance) ** 1.25 * self._settings.truncation_tolerance**0.25 / 4
        self._truncation = float(np.maximum(highest, previous).max())
        return solution

    def accept_segment(self, segment: Segment, is_near_event: bool) -> bool:
        settings, duration, box = self._settings, segment.duration, np.array(segment.box)
        scale = np.maximum(self._get_scale(), 1e3 * segment.radius if self._field.is_affine else 0)
        is_near_event &= not (self._is_landing and self._is_deadline_sharp)
        tolerance = settings.event_tolerance if is_near_event else settings.interpolation_tolerance
        curvature = np.minimum(segment.curvature, segment.curvature_limit)
        excess = math.sqrt((curvature / scale).max() / tolerance)
        if not self._field.is_affine:
            excess = 2 * excess if self.is_linearizing else self._truncation ** (1 / TIME_DEGREE)
            if excess <= 1.25:
                excess = max(excess, self._measure_defect(float((segment.step_error / scale).max()), duration))
        elif self._field.inputs:
            allowed = np.abs(segment.input_ends).sum(axis=(0, 2)) + scale / self._span
            excess = max(
                excess,
                math.sqrt((segment.step_error / allowed).max() / (2 * duration * settings.interpolation_tolerance)),
            )
        if excess > 1.25 and self._rejection_count < _MAX_CONSECUTIVE_REJECTIONS // 2:
            self._step = duration * max(0.9 / excess, 0.1)
            self._rejection_count += 1
            return False
        self._step = max(duration / max(excess, 0.5 if excess > 1e-3 else 0.1), self._step * self._is_landing)
        self._step_limit, self._step_error = self._step_limit * 1.1, segment.step_error / scale
        self._largest_step = max(self._largest_step, duration)
        self._elapsed += duration
        self._rejection_count, self._step_count = 0, self._step_count + 1
        if self._step_count > settings.max_step_count:
            raise EnclosureError(f"a flow needs more than {settings.max_step_count:,} steps")
        if not self._field.is_affine and not self._is_landing and duration < _MIN_STEP_RATIO * self._largest_step:
            raise EnclosureError("the enclosure grows without bound")
        self._ranges.include_box(box)
        return True

    def _measure_defect(self, error: float, duration: float) -> float:
        """Return the factor by which the step is too long. The part that the set's width causes is tolerated."""
        rate, tolerance = error / duration, self._settings.defect_tolerance
        if error > tolerance and 2 * self._accepted_defect_rate < rate < 0.7 * self._rejected_defect_rate:
            self._rejected_defect_rate = rate
            return 2.0
        # A step that had to be halved must not double again at once, nor a costly one keep growing.
        is_costly = error > tolerance / 4
        self._accepted_defect_rate = (
            min(rate, 1.2 * self._accepted_defect_rate)
            if self._rejected_defect_rate == math.inf and is_costly
            else rate
        )
        self._rejected_defect_rate = math.inf
        return 0.9 if is_costly else 0.0

    def report_failure(self, error: EnclosureError) -> None:
        self._rejection_count += 1
        self._step = self._step_limit = self._duration / 2
        if (
            self._rejection_count > _MAX_CONSECUTIVE_REJECTIONS
            or self._step < 100 * _MIN_STEP_RATIO * self._largest_step
        ):
            raise error

    def should_restart(self) -> bool:
        return self._elapsed >= self._restart_time
