"""Rounding-error bounds for NumPy arrays, and the validated matrix exponential.

A float sum of `count` products differs from the exact sum by at most `gamma(count)` times the sum of the
products' magnitudes, in any order of summation and with or without fused operations (Higham, "Accuracy and
Stability of Numerical Algorithms", section 3.1). Bounds themselves are sums and products of nonnegative
floats; `round_up` covers their relative error for up to a million operations, and underflow.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.arithmetic.validated.intervals import MAX_MAGNITUDE, EnclosureError

type Array = NDArray[np.float64]
type Indices = NDArray[np.intp]

_TAYLOR_ORDER = 12
_MAX_SCALED_NORM = 0.25
_MAX_SQUARINGS = 60


def compute_gamma(count: int) -> float:
    return (count + 8) * 2.0**-52


def round_up[Bound: (Array, float, Any)](bound: Bound) -> Bound:
    return bound * (1 + 2.0**-32) + 2.0**-400


def sum_magnitudes(matrix: Array) -> Array:
    """Return the 1-norm of each row, without a bound on its rounding error."""
    norms: Array = np.abs(matrix).sum(axis=-1)
    return norms


def require_bounded(values: Array) -> None:
    if not np.abs(values).max(initial=0) < MAX_MAGNITUDE:
        raise EnclosureError("the enclosure grows without bound")


@dataclass(frozen=True, slots=True)
class MatrixExponential:
    """Entrywise bounds on exp(A s) for 0 <= s <= h, and on its integral over that interval."""

    value: Array
    """Approximates exp(A h)."""
    error: Array
    """Bounds |exp(A h) - value|, plus the relative rounding error of a product with `value`."""
    supremum: Array
    integral: Array


def enclose_exponential(matrix: Array, radius: Array | None, duration: float) -> MatrixExponential:
    """Enclose the exponential of every A within `radius` of `matrix`, by Taylor series and squaring."""
    size = len(matrix)
    magnitude = np.abs(matrix) if radius is None else np.abs(matrix) + radius
    norm = float(magnitude.sum(axis=1).max()) * duration
    if not norm < 2.0**_MAX_SQUARINGS:
        raise EnclosureError("the Jacobian grows without bound")
    squarings = max(0, math.frexp(norm / _MAX_SCALED_NORM)[1]) if norm else 0
    step = math.ldexp(duration, -squarings)
    scaled, identity = np.stack([matrix, magnitude]) * step, np.eye(size)
    series = identity + scaled / _TAYLOR_ORDER
    for order in range(_TAYLOR_ORDER - 1, 0, -1):
        series = identity + scaled @ series / order
    # The truncated terms have the factor `scaled` on both sides, so zero rows and columns stay exact.
    truncation = np.outer(scaled[1].sum(axis=1), scaled[1].max(axis=0)) * 1e-16
    value, supremum = series[0], round_up(series[1] + truncation)
    # Horner step k has relative error gamma(size + 3), and is scaled by 4^-k on its way to the result.
    error = truncation + 2 * compute_gamma(size) * (supremum @ supremum)
    if radius is not None:
        error += supremum @ (radius * step) @ supremum
    error, integral = round_up(error), supremum * step
    for _ in range(squarings):
        absolute = np.abs(value)
        upper = absolute + error
        supremum = np.maximum(supremum, round_up(upper @ supremum))
        integral = integral + upper @ integral
        error = round_up(upper @ error + (error + compute_gamma(size) * absolute) @ absolute)
        value = value @ value
    require_bounded(supremum + error)
    return MatrixExponential(value, round_up(error + compute_gamma(size) * np.abs(value)), supremum, round_up(integral))
