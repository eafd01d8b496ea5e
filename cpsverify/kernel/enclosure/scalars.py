"""Floating-point enclosures of real numbers: by their ends (Moore, 1966), or by a midpoint and a radius.

Invariant: a result contains the exact result for all arguments in the operands, or ArithmeticError is raised.
A sum of `Range`s, or a product of points, that is exact stays exact, so counters can be compared.
The C library's exp, log, sin and cos are assumed accurate to 16 units in the last place.
"""

import math
from dataclasses import dataclass

EPSILON = 2.0**-52
MAX_MAGNITUDE = 1e100
_UNDERFLOW = 1e-100
_INFLATION = 1 + 2.0**-36
_LIBM_ERROR = 2.0**-48


def round_down(value: float) -> float:
    return value - (abs(value) * EPSILON + _UNDERFLOW)


def round_up(value: float) -> float:
    return -round_down(-value)


def inflate(bound: float) -> float:
    """Return an upper bound of a nonnegative quantity that was computed with at most 2^16 roundings."""
    return bound * _INFLATION + _UNDERFLOW


def _add_down(left: float, right: float) -> float:
    total = left + right
    right_part = total - left
    error = (left - (total - right_part)) + (right - right_part)
    return total if error >= 0 else round_down(total)


@dataclass(frozen=True)
class Range:
    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def width(self) -> float:
        """Approximate."""
        return self.high - self.low

    def __neg__(self) -> Range:
        return Range(-self.high, -self.low)

    def __add__(self, other: Range) -> Range:
        return Range(_add_down(self.low, other.low), -_add_down(-self.high, -other.high))

    def __sub__(self, other: Range) -> Range:
        return self + -other

    def __mul__(self, other: Range) -> Range:
        first, second = self.low * other.low, self.low * other.high
        third, fourth = self.high * other.low, self.high * other.high
        low, high = min(min(first, second), min(third, fourth)), max(max(first, second), max(third, fourth))
        if self.low == self.high:
            is_exact = other.low == other.high and abs(low) > _UNDERFLOW and math.fma(self.low, other.low, -low) == 0
            if is_exact or abs(self.low) == 1:
                return create_range(low, high)
        # A bound of 0 stays, unless it may be an underflow.
        if low != 0 or (self.low < 0 < other.high) or (other.low < 0 < self.high):
            low = round_down(low)
        if high != 0 or min(self.high, other.high) > 0 or max(self.low, other.low) < 0:
            high = round_up(high)
        return create_range(low, high)

    def join(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))

    def meet(self, other: Range) -> Range:
        """Return the intersection. If that is empty, any range encloses it."""
        low = max(self.low, other.low)
        return Range(low, max(low, min(self.high, other.high)))

    def to_ball(self) -> Ball:
        midpoint = (self.low + self.high) / 2
        return Ball(midpoint, max(self.high - midpoint, midpoint - self.low) * _INFLATION)


def create_range(low: float, high: float) -> Range:
    if not -MAX_MAGNITUDE < low <= high < MAX_MAGNITUDE:
        raise ArithmeticError("the enclosure grows without bound")
    return Range(low, high)


def to_range(value: float) -> Range:
    return Range(value, value)


UNIT_RANGE = Range(-1.0, 1.0)


@dataclass(frozen=True)
class Ball:
    """Quicker than a Range, and wider. An overflow makes the radius infinite or NaN; `to_range` detects it."""

    midpoint: float
    radius: float

    @property
    def magnitude(self) -> float:
        return abs(self.midpoint) + self.radius

    def __neg__(self) -> Ball:
        return Ball(-self.midpoint, self.radius)

    def __add__(self, other: Ball) -> Ball:
        midpoint = self.midpoint + other.midpoint
        return Ball(midpoint, inflate(self.radius + other.radius + abs(midpoint) * EPSILON))

    def __mul__(self, other: Ball) -> Ball:
        midpoint = self.midpoint * other.midpoint
        spread = abs(self.midpoint) * other.radius + self.radius * other.magnitude
        return Ball(midpoint, inflate(spread + abs(midpoint) * EPSILON))

    def add_product(self, left: Ball, right: Ball) -> Ball:
        product = left.midpoint * right.midpoint
        midpoint = self.midpoint + product
        spread = abs(left.midpoint) * right.radius + left.radius * right.magnitude
        return Ball(midpoint, inflate(self.radius + (spread + (abs(product) + abs(midpoint)) * EPSILON)))

    def to_range(self) -> Range:
        return create_range(round_down(self.midpoint - self.radius), round_up(self.midpoint + self.radius))


ZERO_BALL = Ball(0.0, 0.0)


def enclose_quotient(numerator: int, denominator: int) -> Ball:
    return Ball(numerator / denominator, EPSILON * abs(numerator / denominator))


def enclose_absolute(value: Range) -> Range:
    return Range(max(value.low, -value.high, 0.0), value.magnitude)


def enclose_reciprocal(value: Range) -> Range:
    if value.low <= 0 <= value.high:
        raise ArithmeticError("a divisor may be 0")
    return create_range(round_down(1 / value.high), round_up(1 / value.low))


def enclose_root(value: Range) -> Range:
    if value.low < 0:
        raise ArithmeticError("the argument of sqrt may be negative")
    return Range(max(0.0, round_down(math.sqrt(value.low))), round_up(math.sqrt(value.high)))


def _add_libm_error(low: float, high: float) -> Range:
    return create_range(round_down(low - abs(low) * _LIBM_ERROR), round_up(high + abs(high) * _LIBM_ERROR))


def enclose_exponential(value: Range) -> Range:
    result = _add_libm_error(math.exp(min(value.low, 700.0)), math.exp(min(value.high, 700.0)))
    return Range(max(result.low, 0.0), result.high)


def enclose_logarithm(value: Range) -> Range:
    if value.low <= 0:
        raise ArithmeticError("the argument of log may not be positive")
    return _add_libm_error(math.log(value.low), math.log(value.high))


def enclose_sinusoid(value: Range, is_cosine: bool) -> Range:
    """The second derivative is at most 1, so the function stays within width^2 / 8 of its chord."""
    first = math.cos(value.low) if is_cosine else math.sin(value.low)
    last = math.cos(value.high) if is_cosine else math.sin(value.high)
    slope = math.sin(value.low) if is_cosine else math.cos(value.low)
    bulge = 0.0 if abs(slope) > value.width + 1e-9 else inflate(value.width * value.width / 8)
    return (_add_libm_error(min(first, last), max(first, last)) + Range(-bulge, bulge)).meet(UNIT_RANGE)
