"""Flowpipes of affine dynamics by the matrix exponential, without wrapping (Girard, Le Guernic and Maler, 2006)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cpsverify.arithmetic.validated.matrices import Array, compute_gamma, round_up, sum_magnitudes
from cpsverify.kernel.ode.advice import Advisor
from cpsverify.kernel.ode.flows.segments import Segment, bound_acceleration, bound_interpolation
from cpsverify.kernel.ode.flows.vector_fields import AffineField
from cpsverify.kernel.ode.state_sets import StateSet, center_squares, reduce_generators, to_box


@dataclass(frozen=True)
class _AffineState:
    """`transition` is within `error` of exp(A t). `columns` is its product with the initial set and with B."""

    transition: Array
    error: Array
    defects: Array
    supremum: Array
    columns: Array
    column_error: Array
    low: Array
    high: Array


class AffineFlow:
    """The states at time t are exp(A t) X plus the sum of exp(A s) B U ds, which is never multiplied again.

    The rounding error of exp(A t) is the sum of each step's defect times exp(A s) for some s <= t.
    """

    def __init__(self, field: AffineField, states: StateSet, advisor: Advisor) -> None:
        self._field, self._basis, self._advisor = field, states.basis, advisor
        count, self._width = states.matrix.shape
        initial = np.vstack([states.matrix, np.eye(1, self._width)])
        self._initial = np.hstack([initial, field.input_matrix])
        self._norms = np.column_stack([sum_magnitudes(initial), sum_magnitudes(field.input_matrix)])
        self._radii = np.column_stack([np.append(states.radius, 0), field.input_radius])
        zeros = np.zeros((count + 1, count + 1))
        self._state = self._build_state(np.eye(count + 1), zeros, zeros, np.eye(count + 1))
        self._buffer, self._used = np.empty((count, 64 * field.input_count)), 0
        self._input_weight = 0.0
        self._input_spread, self._input_error = np.zeros(count), np.zeros(count)

    def _build_state(self, transition: Array, error: Array, defects: Array, supremum: Array) -> _AffineState:
        absolute, columns = np.abs(transition), transition @ self._initial
        column_error = (error + compute_gamma(len(error)) * absolute) @ self._norms + (absolute + error) @ self._radii
        rows = center_squares(columns[:-1, : self._width], self._basis)
        spread = sum_magnitudes(rows[:, 1:])
        spread = round_up(
            spread + column_error[:-1, 0] + compute_gamma(self._basis.size) * (2 * spread + np.abs(rows[:, 0]))
        )
        return _AffineState(
            transition,
            error,
            defects,
            supremum,
            columns,
            round_up(column_error),
            rows[:, 0] - spread,
            rows[:, 0] + spread,
        )

    def enclose_step(self, duration: float) -> tuple[Segment, Callable[[], None]]:
        """Return the next segment, and a function that moves the flow to its end."""
        field, start, width = self._field, self._state, self._width
        exponential = field.get_exponential(duration)
        absolute = np.abs(start.transition)
        defects = round_up(start.defects + absolute @ exponential.error)
        supremum = np.maximum(start.supremum, round_up((absolute + start.error) @ exponential.supremum))
        end = self._build_state(start.transition @ exponential.value, round_up(defects @ supremum), defects, supremum)
        interpolation = bound_interpolation(exponential, duration)[:-1]
        first, last = start.columns[:-1, :width], end.columns[:-1, :width]
        norms = sum_magnitudes(start.columns[:, :width])
        acceleration = bound_acceleration(field.dynamics, start.columns[:, :width], norms, start.column_error[:, 0])
        curvature = round_up(interpolation @ acceleration)
        column_error = np.maximum(start.column_error, end.column_error)[:-1]
        input_ends = np.array([start.columns[:-1, width:], end.columns[:-1, width:]])
        input_error, input_spread, step_error = self._input_error, self._input_spread, np.zeros(len(first))
        if field.input_count:
            columns = start.columns[:, width:]
            acceleration = bound_acceleration(
                field.dynamics, columns, sum_magnitudes(columns), start.column_error[:, 1]
            )
            step_error = duration * (interpolation @ acceleration + column_error[:, 1])
            input_error = (input_error + step_error) * (1 + compute_gamma(len(norms)))
            input_spread = (input_spread + np.abs(input_ends).sum(axis=(0, 2)) * (duration / 2)) * (
                1 + compute_gamma(len(norms))
            )
        margin = round_up(input_spread + input_error)
        rounding = compute_gamma(0) * (norms[:-1] + sum_magnitudes(last))
        segment = Segment(
            duration,
            self._basis,
            np.array([last + first, last - first]) / 2,
            self._buffer[:, : self._used],
            input_ends,
            self._input_weight,
            curvature,
            curvature,
            round_up(column_error[:, 0] + input_error + rounding + compute_gamma(0) * input_spread),
            to_box(
                np.minimum(start.low, end.low) - (margin + curvature),
                np.maximum(start.high, end.high) + (margin + curvature),
            ),
            to_box(end.low - margin, end.high + margin),
            step_error,
        )

        def advance_state() -> None:
            self._state, self._input_error, self._input_spread = end, input_error, input_spread
            if field.input_count:
                self._accumulate_generators(input_ends[0] * round_up(self._input_weight + duration / 2))
                self._input_weight = duration / 2

        return segment, advance_state

    def _accumulate_generators(self, generators: Array) -> None:
        if self._used + generators.shape[1] > self._buffer.shape[1]:
            kept, error = reduce_generators(self._buffer[:, : self._used], self._advisor, False)
            self._used, self._input_error = kept.shape[1], round_up(self._input_error + error)
            self._buffer = np.hstack([kept, np.empty((len(kept), self._used + generators.shape[1]))])
        self._buffer[:, self._used : self._used + generators.shape[1]] = generators
        self._used += generators.shape[1]
