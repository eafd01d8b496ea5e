"""Total interval arithmetic, rounded outward. `UNBOUNDED` stands for infinity, so no operation raises or gives NaN."""

import math

from cpsverify.kernel.enclosure.scalars import Range

UNBOUNDED = 1e100
WHOLE_LINE = Range(-UNBOUNDED, UNBOUNDED)
EMPTY = Range(4 * UNBOUNDED, -4 * UNBOUNDED)
_ROUNDING_ERROR = 2.0**-52
_LIBM_ERROR = 2.0**-48
_MAX_INTEGER_EXPONENT = 64
_MAX_LOGARITHM = 300.0
_MAX_ANGLE = 1e6


def round_outward(low: float, high: float) -> Range:
    return Range(low - abs(low) * _ROUNDING_ERROR, high + abs(high) * _ROUNDING_ERROR)


def saturate_range(low: float, high: float) -> Range:
    return round_outward(min(max(low, -UNBOUNDED), UNBOUNDED), max(min(high, UNBOUNDED), -UNBOUNDED))


def get_magnitude(value: Range) -> float:
    return max(-value.low, value.high)


def widen_range(value: Range, margin: float) -> Range:
    return saturate_range(value.low - margin, value.high + margin)


def join_ranges(left: Range, right: Range) -> Range:
    return Range(min(left.low, right.low), max(left.high, right.high))


def intersect_ranges(left: Range, right: Range) -> Range:
    """The result has `low > high` if it is empty."""
    return Range(max(left.low, right.low), min(left.high, right.high))


def is_subset(inner: Range, outer: Range) -> bool:
    return outer.low <= inner.low and inner.high <= outer.high


def add_ranges(left: Range, right: Range) -> Range:
    return round_outward(left.low + right.low, left.high + right.high)


def subtract_ranges(left: Range, right: Range) -> Range:
    return round_outward(left.low - right.high, left.high - right.low)


def multiply_ranges(left: Range, right: Range) -> Range:
    first = left.low * right.low
    second = left.low * right.high
    third = left.high * right.low
    fourth = left.high * right.high
    return saturate_range(min(min(first, second), min(third, fourth)), max(max(first, second), max(third, fourth)))


def enclose_reciprocal(value: Range) -> Range:
    if value.low <= 0 and value.high >= 0:
        return WHOLE_LINE
    return saturate_range(1 / value.high, 1 / value.low)


def enclose_absolute(value: Range) -> Range:
    return Range(max(max(value.low, -value.high), 0.0), get_magnitude(value))


def _add_libm_error(low: float, high: float) -> Range:
    return saturate_range(low - abs(low) * _LIBM_ERROR, high + abs(high) * _LIBM_ERROR)


def enclose_root(value: Range) -> Range:
    """Encloses the function on its domain, as `enclose_logarithm` does: no run of a safe model leaves it."""
    return round_outward(math.sqrt(max(value.low, 0.0)), math.sqrt(max(value.high, 0.0)))


def enclose_exponential(value: Range) -> Range:
    return _add_libm_error(math.exp(min(value.low, _MAX_LOGARITHM)), math.exp(min(value.high, _MAX_LOGARITHM)))


def enclose_logarithm(value: Range) -> Range:
    low = math.log(value.low) if value.low > 1 / UNBOUNDED else -UNBOUNDED
    return _add_libm_error(low, math.log(max(value.high, 1 / UNBOUNDED)))


def enclose_sinusoid(value: Range, is_cosine: bool) -> Range:
    """The second derivative is at most 1, so the function stays within width^2 / 8 of its chord."""
    if get_magnitude(value) > _MAX_ANGLE:
        return Range(-1.0, 1.0)
    first = math.cos(value.low) if is_cosine else math.sin(value.low)
    last = math.cos(value.high) if is_cosine else math.sin(value.high)
    width = min(value.high - value.low, 4.0)
    chord = Range(min(first, last), max(first, last))
    return intersect_ranges(widen_range(chord, width * width / 8 + _LIBM_ERROR), Range(-1.0, 1.0))


def enclose_power(base: Range, exponent: Range) -> Range:
    is_small_point = exponent.low == exponent.high and abs(exponent.low) <= _MAX_INTEGER_EXPONENT
    count = int(abs(exponent.low)) if is_small_point else -1
    if count != abs(exponent.low):
        if base.low < 0 and not is_small_point:
            return WHOLE_LINE
        return enclose_exponential(multiply_ranges(enclose_logarithm(base), exponent))
    factor = enclose_absolute(base) if count % 2 == 0 else base
    low = Range(1.0, 1.0)
    high = low
    for _ in range(count):
        low = multiply_ranges(low, Range(factor.low, factor.low))
        high = multiply_ranges(high, Range(factor.high, factor.high))
    return enclose_reciprocal(Range(low.low, high.high)) if exponent.low < 0 else Range(low.low, high.high)
