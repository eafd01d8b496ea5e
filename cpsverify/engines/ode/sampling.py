"""Plain floating-point evaluation of terms at many points, for simulation and approximation."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from cpsverify.arithmetic.validated.evaluation import Combination, TermProgram
from cpsverify.arithmetic.validated.matrices import Array

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "*": np.multiply,
    "abs": np.abs,
    "ramp": lambda values: np.maximum(values, 0),
    "step": lambda values: np.heaviside(values, 0.5),
    "sqrt": lambda values: np.sqrt(np.maximum(values, 0)),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
}


class PointEvaluator:
    """Maps an array with a row for each variable and a column for each point to a row for each output."""

    def __init__(self, program: TermProgram) -> None:
        self._weights = program.output_matrix[0]
        self._instructions = [
            (_FUNCTIONS.get(operator), exponent, list(map(self._to_row, operands)))
            for operator, exponent, operands in program.instructions
        ]

    def _to_row(self, operand: Combination) -> int | tuple[Array, list[int]]:
        if operand.is_copy:
            return operand.slots[0]
        return np.mean([*operand.weights, operand.constant], axis=1), [*operand.slots, -1]

    def __call__(self, points: Array) -> Array:
        table = np.empty((self._weights.shape[1], *points.shape[1:]))
        table[: len(points)], table[-1] = points, 1
        for slot, (function, exponent, operands) in enumerate(self._instructions, len(points)):
            values = [table[row] if isinstance(row, int) else row[0] @ table[row[1]] for row in operands]
            table[slot] = function(*values) if function else values[0] ** exponent
        outputs: Array = self._weights @ table
        return outputs

    def estimate_jacobian(self, point: Array) -> tuple[Array, Array]:
        """Return the value at `point` and the Jacobian there, by forward differences."""
        steps = 1e-7 * (np.abs(point) + 1e-3)
        values = self(point[:, None] + np.column_stack([np.zeros(len(point)), np.diag(steps)]))
        return values[:, 0], np.nan_to_num((values[:, 1:] - values[:, :1]) / steps, posinf=0, neginf=0)


get_evaluator = lru_cache(256)(PointEvaluator)
