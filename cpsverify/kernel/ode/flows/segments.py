"""The enclosure of all solutions during one step, at every instant of it.

Between the ends of a step, exp(A s) z differs from its linear interpolant by at most
4 s (h - s) / h^2 times min(h^2 / 8 sup |exp|, h / 4 integral |exp|) |A^2 z|, by Green's function for d^2/ds^2.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cpsverify.arithmetic.validated.intervals import FloatInterval, to_midpoint_radius
from cpsverify.arithmetic.validated.matrices import Array, MatrixExponential, compute_gamma, round_up, sum_magnitudes
from cpsverify.arithmetic.validated.taylor_models import MonomialBasis, get_basis
from cpsverify.kernel.ode.conditions import Case
from cpsverify.kernel.ode.flows.vector_fields import LinearDynamics
from cpsverify.kernel.ode.state_sets import StateSet


@dataclass
class Segment:
    """The states during one step, as a polynomial in the step's time, scaled to [-1, 1].

    To `polynomial` are added: the zonotope `accumulated`; the effect of the inputs, whose generators at the two
    ends of the step are `input_ends`; the interpolation error `curvature`, at most `curvature_limit`; and `radius`.
    """

    duration: float
    basis: MonomialBasis
    polynomial: Array
    accumulated: Array
    input_ends: Array
    earlier_input_weight: float
    curvature: Array
    curvature_limit: Array
    radius: Array
    box: list[FloatInterval]
    end_box: list[FloatInterval]
    step_error: Array
    """The part of the overapproximation that this step adds for good. It only guides the step size."""
    cuts: Case = field(default_factory=dict)
    """Bounds that hold throughout the step, and that are tighter than those of `enclose`."""

    def enclose_states(self, start: float, end: float) -> StateSet:
        """Enclose the states from scaled time `start` to `end`. The first generator is that of time."""
        center, radius = to_midpoint_radius((start, end))
        basis, order = self.basis, len(self.polynomial)
        rescaling = get_basis(1, order - 1).build_rescaling(0, center, radius)
        powers = (rescaling.T @ self.polynomial.reshape(order, -1)).reshape(self.polynomial.shape)
        kept = basis.symbol_count + 1
        remainder = sum_magnitudes(powers[1, :, kept:]) + np.abs(powers[2:]).sum(axis=(0, 2))
        nearest = min(max(0.0, start), end)
        curvature = np.minimum(self.curvature * (1 - nearest * nearest + compute_gamma(0)), self.curvature_limit)
        # An input acts through the interpolant of `input_ends`, whose two weights integrate to these.
        fraction = (end + 1) / 2
        weights = np.array([fraction * (1 - fraction / 2), fraction * fraction / 2]) * self.duration
        inputs = self.input_ends * round_up(weights + np.array([self.earlier_input_weight, 0]))[:, None, None]
        matrix = np.hstack(
            [powers[0, :, : basis.size], powers[1, :, :kept], powers[0, :, basis.size :], self.accumulated, *inputs]
        )
        rounding = 4 * compute_gamma(order) * (self._norms + np.abs(inputs).sum(axis=(0, 2)))
        return StateSet(basis, matrix, round_up(self.radius + remainder + curvature + rounding))

    @cached_property
    def _norms(self) -> Array:
        norms: Array = np.abs(self.polynomial).sum(axis=(0, 2))
        return norms


def bound_interpolation(exponential: MatrixExponential, duration: float) -> Array:
    return np.minimum(exponential.supremum * (duration * duration / 8), exponential.integral * (duration / 4))


def bound_acceleration(dynamics: LinearDynamics, columns: Array, norms: Array, error: Array | None = None) -> Array:
    """Bound |A^2 z| for each z within `error` of the zonotope of `columns`, whose row norms are `norms`."""
    bound: Array = sum_magnitudes(dynamics.square @ columns) + dynamics.square_error @ norms
    if error is not None:
        bound += dynamics.square_bound @ error
    return bound
