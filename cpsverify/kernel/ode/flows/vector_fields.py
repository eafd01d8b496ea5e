"""The right-hand side of an ODE with inputs in [-1, 1], and enclosures of its Jacobian."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import FloatInterval
from cpsverify.arithmetic.validated.matrices import (
    Array,
    MatrixExponential,
    compute_gamma,
    enclose_exponential,
    round_up,
)
from cpsverify.model.real_terms import ONE, RealTerm


class LinearDynamics:
    """The matrices A within `radius` of `matrix`."""

    def __init__(self, matrix: Array, radius: Array | None) -> None:
        self.matrix, self.radius = matrix, radius
        self.square = matrix @ matrix
        absolute = np.abs(matrix)
        error = compute_gamma(len(matrix)) * absolute @ absolute
        if radius is not None:
            error += radius @ (absolute + radius) + absolute @ radius
        self.square_bound = round_up(np.abs(self.square) + error)
        self.square_error = round_up(error + compute_gamma(len(matrix)) * self.square_bound)

    def enclose_exponential(self, duration: float) -> MatrixExponential:
        return enclose_exponential(self.matrix, self.radius, duration)


class AffineField:
    """The flow z' = A z + B u, where z is the state followed by the constant 1.

    `matrix` and its `radius` have a column for each variable, for the constant, and for each input.
    """

    def __init__(self, matrix: Array, radius: Array) -> None:
        size, last_row = len(matrix) + 1, np.zeros(matrix.shape[1])
        matrix, radius = np.vstack([matrix, last_row]), np.vstack([radius, last_row])
        self.dynamics = LinearDynamics(matrix[:, :size], radius[:, :size] if radius.any() else None)
        self.input_matrix, self.input_radius = matrix[:, size:], radius[:, size:].sum(axis=1)
        self.input_count = matrix.shape[1] - size
        self.get_exponential = lru_cache(64)(self.dynamics.enclose_exponential)


class VectorField:
    """`program` evaluates `rates` over `variables` and then `inputs`."""

    def __init__(
        self,
        rates: Sequence[RealTerm],
        variables: Sequence[str],
        inputs: Sequence[str],
        program: TermProgram,
        constants: Mapping[str, FloatInterval],
    ) -> None:
        self.rates, self.variables, self.inputs, self.program = rates, variables, inputs, program
        names = [*variables, *inputs]
        self._shape = len(variables), len(names)
        entries = {
            (row, column): RealTerm({}, rate.weights[name]) if rate.is_affine else rate.differentiate({name: ONE})
            for row, rate in enumerate(rates)
            for column, name in enumerate(names)
            if name in rate.variables
        }
        varying = {index: entry for index, entry in entries.items() if not entry.variables <= constants.keys()}
        fixed = {index: entry for index, entry in entries.items() if index not in varying}
        self._fixed_bounds = np.zeros((*self._shape, 2))
        origin = [(0.0, 0.0)] * len(names)
        for index, bounds in zip(
            fixed, TermProgram(list(fixed.values()), names, constants).enclose_intervals(origin), strict=True
        ):
            self._fixed_bounds[index] = bounds
        self._varying_indices = tuple(np.array(list(varying), dtype=np.intp).reshape(-1, 2).T)
        self._varying_program = TermProgram(list(varying.values()), names, constants)
        self.is_affine = not varying
        self.affine_form = None
        if self.is_affine:
            entry_bounds = np.insert(self._fixed_bounds, len(variables), program.enclose_intervals(origin), axis=1)
            self.affine_form = AffineField(*_to_midpoint_radius(entry_bounds))

    def enclose_jacobian(self, box: Sequence[FloatInterval]) -> tuple[Array, Array]:
        """Return the midpoint and radius of the generalized Jacobian in the variables and inputs, over `box`."""
        bounds = self._fixed_bounds.copy()
        bounds[self._varying_indices] = self._varying_program.enclose_intervals(
            [*box, *[(-1.0, 1.0)] * len(self.inputs)]
        )
        return _to_midpoint_radius(bounds)


def _to_midpoint_radius(bounds: Array) -> tuple[Array, Array]:
    low, high = bounds[..., 0], bounds[..., 1]
    midpoint = (low + high) / 2
    return midpoint, np.maximum(high - midpoint, midpoint - low) * (1 + compute_gamma(0))
