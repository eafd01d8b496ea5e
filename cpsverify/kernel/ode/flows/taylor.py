"""Flowpipes of nonlinear dynamics around a proposed polynomial solution p, in time and the set's symbols.

The kernel bounds the defect f(p) - p' with Taylor models. The error x - p then obeys a linear differential
inclusion, whose solutions are enclosed in a zonotope.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval
from cpsverify.arithmetic.validated.matrices import Array, compute_gamma, round_up, sum_magnitudes
from cpsverify.arithmetic.validated.taylor_models import get_algebra
from cpsverify.kernel.ode.advice import Advisor, StepController
from cpsverify.kernel.ode.flows.segments import Segment, bound_acceleration, bound_interpolation
from cpsverify.kernel.ode.flows.vector_fields import LinearDynamics, VectorField
from cpsverify.kernel.ode.state_sets import StateSet, to_box

_MAX_ENCLOSURE_ATTEMPTS = 4


@cache
def _get_chebyshev_conversion(order: int) -> Array:
    """Column k has the Chebyshev coefficients of t^k. They are dyadic, so exact, and they sum to 1."""
    conversion = np.zeros((order, order))
    for power in range(order):
        for index in range(power + 1):
            conversion[abs(power - 2 * index), power] += math.comb(power, index) / 2**power
    return conversion


class TaylorFlow:
    """The error e obeys e' = A e + B u + w, where w covers the defect and the Jacobian's deviation from (A, B).

    If the resulting bound on e is strictly inside the bound assumed for it, no solution leaves it first.
    """

    def __init__(self, field: VectorField, states: StateSet, advisor: Advisor, controller: StepController) -> None:
        self._controller = controller
        self._field, self._states, self._advisor = field, states, advisor
        self._growth: Array | float = 1.0

    def enclose_step(self, duration: float) -> tuple[Segment, Callable[[], None]]:
        """Return the next segment, and a function that moves the flow to its end."""
        field, states, basis = self._field, self._states, self._states.basis
        solution = np.array(self._controller.propose_solution(states, duration))
        order, count, _ = solution.shape
        rounding = compute_gamma(order) * np.abs(solution).sum(axis=(0, 2))
        start_polynomial = solution[::2].sum(axis=0) - solution[1::2].sum(axis=0)
        start_error = round_up(
            sum_magnitudes(states.matrix[:, : basis.size] - start_polynomial) + rounding + states.radius
        )
        center = solution[0, :, 0]
        spread = round_up(sum_magnitudes(solution[0, :, 1:]) + np.abs(solution[1:]).sum(axis=(0, 2)))
        defect = self._bound_defect(solution, duration, to_box(center - spread, center + spread))
        generators = states.generators
        norms = sum_magnitudes(generators)
        assumed = (norms + start_error + duration * defect) * self._growth * 1.1 + spread / 64
        for _ in range(_MAX_ENCLOSURE_ATTEMPTS):
            limit = round_up(spread + assumed)
            jacobian, deviation = field.enclose_jacobian(to_box(center - limit, center + limit))
            dynamics, input_matrix = LinearDynamics(jacobian[:, :count], None), jacobian[:, count:]
            exponential = dynamics.enclose_exponential(duration)
            interpolation = bound_interpolation(exponential, duration)
            moved, moved_inputs = exponential.value @ generators, exponential.value @ input_matrix
            curvature = round_up(interpolation @ bound_acceleration(dynamics, generators, norms))
            supremum = exponential.supremum @ norms
            radius = exponential.error @ norms + exponential.supremum @ start_error
            homogeneous = np.minimum(np.maximum(norms, sum_magnitudes(moved)) + curvature, supremum) + radius
            input_norms, forcing = sum_magnitudes(input_matrix), defect + sum_magnitudes(deviation[:, count:])
            base = round_up(homogeneous + exponential.integral @ (forcing + input_norms))
            feedback = exponential.integral @ deviation[:, :count]
            error = base
            for _ in range(3):
                error = base + feedback @ error
            error = round_up(error + feedback @ error / 4) * 1.01
            if not (round_up(base + feedback @ error) < error).all():
                raise EnclosureError("the enclosure grows without bound")
            if (error <= assumed).all():
                break
            assumed = np.maximum(assumed, error * 1.25)
        else:
            raise EnclosureError("the enclosure grows without bound")
        step_error = exponential.integral @ (forcing + deviation[:, :count] @ error)
        if field.inputs:
            acceleration = bound_acceleration(dynamics, input_matrix, input_norms)
            step_error += duration * (interpolation @ acceleration + exponential.error @ input_norms)
        radius = round_up(radius + step_error + compute_gamma(0) * (norms + supremum) + rounding)
        polynomial = np.zeros((order, count, states.matrix.shape[1]))
        polynomial[:, :, : basis.size] = solution
        polynomial[:2, :, basis.size :] = np.array([moved + generators, moved - generators]) / 2
        input_ends = np.array([input_matrix, moved_inputs])
        end = StateSet(basis, np.hstack([solution.sum(axis=0), moved, *(input_ends * round_up(duration / 2))]), radius)
        limit = round_up(spread + error)
        box = to_box(center - limit, center + limit)
        segment = Segment(
            duration,
            basis,
            polynomial,
            np.zeros((count, 0)),
            input_ends,
            0.0,
            curvature,
            round_up(2 * supremum + norms),
            radius,
            box,
            end.box,
            exponential.integral @ defect,
        )

        def advance_state() -> None:
            self._states = end.absorb_radius(self._advisor, True)
            self._growth = np.minimum(error / round_up(norms + start_error + duration * defect), 4)

        return segment, advance_state

    def _bound_defect(self, solution: Array, duration: float, box: list[FloatInterval]) -> Array:
        """Bound |f(p, 0) - p'| over the step, for the polynomial p with the coefficients `solution`."""
        order, count, size = solution.shape
        input_count = len(self._field.inputs)
        models = np.zeros((count + input_count, order + 1, size))
        models[:count, :order] = solution.transpose(1, 0, 2)
        rates, radius = self._field.program.enclose_models(
            get_algebra(self._states.basis, order),
            models.reshape(len(models), -1),
            np.zeros(len(models)),
            box + [(0.0, 0.0)] * input_count,
        )
        derivative = models[:count, 1:] * (np.arange(1, order + 1)[:, None] * 2 / duration)
        rounding = compute_gamma(order) * (sum_magnitudes(rates) + np.abs(derivative).sum(axis=(1, 2)))
        difference = rates.reshape(count, order + 1, size)
        difference[:, :order] -= derivative
        defect: Array = round_up(
            np.abs(_get_chebyshev_conversion(order + 1) @ difference).sum(axis=(1, 2)) + radius + rounding
        )
        return defect
