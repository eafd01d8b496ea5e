"""Outward-rounded interval arithmetic on pairs of floats (Moore, 1966).

Invariant: each result contains the exact result for all arguments in the operand intervals. An endpoint
that is exactly 0 stays 0, so signs are preserved. The C library's exp, log, sin, cos and pow are assumed
accurate to 16 units in the last place.
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from math import inf, nextafter

type FloatInterval = tuple[float, float]

_LIBM_ERROR = 2.0**-48
_UNDERFLOW = 1e-300
MAX_MAGNITUDE = 1e100


class EnclosureError(ArithmeticError):
    """No finite enclosure exists: an argument may leave a function's domain, or a bound overflows."""


def enclose_rational(value: Fraction | int | float) -> FloatInterval:
    if isinstance(value, float):
        return value, value
    numerator, denominator = value.numerator, value.denominator
    if numerator.bit_length() - denominator.bit_length() > 1000:
        raise EnclosureError("a constant exceeds the floating-point range")
    nearest = numerator / denominator
    if nearest.as_integer_ratio() == (numerator, denominator):
        return nearest, nearest
    return nextafter(nearest, -inf), nextafter(nearest, inf)


def require_finite(low: float, high: float) -> FloatInterval:
    if not -MAX_MAGNITUDE < low <= high < MAX_MAGNITUDE:
        raise EnclosureError("the enclosure grows without bound")
    return low, high


def add_intervals(left: FloatInterval, right: FloatInterval) -> FloatInterval:
    low, high = left[0] + right[0], left[1] + right[1]
    return low and nextafter(low, -inf), high and nextafter(high, inf)


def multiply_intervals(left: FloatInterval, right: FloatInterval) -> FloatInterval:
    """Both operands must be finite."""
    (a, b), (c, d) = left, right
    products = a * c, a * d, b * c, b * d
    low, high = min(products), max(products)
    # A zero may be an underflow, unless the operands' signs exclude that side.
    if low or (a < 0 < d) or (c < 0 < b):
        low = nextafter(low, -inf)
    if high or (b > 0 and d > 0) or (a < 0 and c < 0):
        high = nextafter(high, inf)
    return low, high


def sum_products(start: FloatInterval, pairs: Iterable[tuple[FloatInterval, FloatInterval]]) -> FloatInterval:
    for left, right in pairs:
        start = add_intervals(start, multiply_intervals(left, right))
    return start


def to_midpoint_radius(value: FloatInterval) -> tuple[float, float]:
    midpoint = (value[0] + value[1]) / 2
    radius = max(value[1] - midpoint, midpoint - value[0])
    return midpoint, radius and nextafter(radius, inf)


def _add_libm_error(low: float, high: float) -> FloatInterval:
    return low - abs(low) * _LIBM_ERROR - _UNDERFLOW, high + abs(high) * _LIBM_ERROR + _UNDERFLOW


def enclose_power(base: FloatInterval, exponent: int) -> FloatInterval:
    low, high = base
    if exponent < 0:
        if low <= 0 <= high:
            raise EnclosureError("a divisor may be 0")
        low, high = nextafter(1 / high, -inf), nextafter(1 / low, inf)
        exponent = -exponent
    if exponent % 2 == 0:
        low, high = enclose_absolute((low, high))
    try:
        result = _add_libm_error(low**exponent, high**exponent)
    except OverflowError:
        result = -inf, inf
    return require_finite(
        max(result[0], 0.0) if low >= 0 else result[0], min(result[1], 0.0) if high <= 0 else result[1]
    )


def enclose_absolute(value: FloatInterval) -> FloatInterval:
    return max(value[0], -value[1], 0.0), max(-value[0], value[1])


def square_root(value: FloatInterval) -> FloatInterval:
    if value[0] < 0:
        raise EnclosureError("the argument of sqrt may be negative")
    low, high = map(math.sqrt, value)
    return low and nextafter(low, 0), high and nextafter(high, inf)


def enclose_exponential(value: FloatInterval) -> FloatInterval:
    low, high = _add_libm_error(math.exp(min(value[0], 700)), math.exp(min(value[1], 700)))
    return require_finite(max(low, 0.0), high)


def enclose_logarithm(value: FloatInterval) -> FloatInterval:
    if value[0] <= 0:
        raise EnclosureError("the argument of log may not be positive")
    return _add_libm_error(math.log(value[0]), math.log(value[1]))


def _enclose_wave(function: Callable[[float], float], peak: float, value: FloatInterval) -> FloatInterval:
    """`function` has period 2 pi, its maximum at `peak` turns, and its minimum half a turn later."""
    start, end = value[0] / math.tau - peak, value[1] / math.tau - peak
    slack = (1 + abs(start) + abs(end)) * 1e-14
    start, end = start - slack, end + slack
    low, high = _add_libm_error(*sorted(map(function, value)))
    has_minimum, has_maximum = math.ceil(start - 0.5) <= end - 0.5, math.ceil(start) <= end
    return -1.0 if has_minimum else max(low, -1.0), 1.0 if has_maximum else min(high, 1.0)


FUNCTIONS: dict[str, Callable[[FloatInterval], FloatInterval]] = {
    "abs": enclose_absolute,
    "ramp": lambda value: (max(value[0], 0.0), max(value[1], 0.0)),
    "step": lambda value: (float(value[0] > 0), float(value[1] >= 0)),
    "sqrt": square_root,
    "exp": enclose_exponential,
    "log": enclose_logarithm,
    "sin": lambda value: _enclose_wave(math.sin, 0.25, value),
    "cos": lambda value: _enclose_wave(math.cos, 0.0, value),
}


def enclose_taylor_coefficient(function: str, exponent: int, argument: FloatInterval, order: int) -> FloatInterval:
    """Enclose the derivative of that `order`, over `order` factorial, of a smooth function or a power."""
    factor = Fraction(1, math.factorial(order))
    if function in ("sin", "cos"):
        phase = order + (function == "cos")
        value = FUNCTIONS["cos" if phase % 2 else "sin"](argument)
        factor *= -1 if phase % 4 > 1 else 1
    elif function == "exp" or (function == "log" and order == 0):
        value = FUNCTIONS[function](argument)
    elif function == "log":
        value, factor = enclose_power(argument, -order), Fraction((-1) ** (order + 1), order)
    elif function == "sqrt":
        value = enclose_power(square_root(argument), 1 - 2 * order)
        factor *= math.prod([Fraction(1, 2) - index for index in range(order)])
    else:
        value = enclose_power(argument, exponent - order) if not 0 <= exponent <= order else (1.0, 1.0)
        factor *= math.prod(range(exponent, exponent - order, -1))
    return multiply_intervals(value, enclose_rational(factor))
