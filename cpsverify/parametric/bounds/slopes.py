"""Interval slope arithmetic on one cell of a line (Krawczyk and Neumaier, 1985), in the subset that `native` compiles.

A cell is the points at a distance t from its origin, for 0 <= t <= `width`. A form encloses a function f on it.
Invariant: f(0) is in `origin`, f(t) is in `bounds`, and f(t) - f(0) is in `slope` * t.
"""

from dataclasses import dataclass

from cpsverify.kernel.enclosure.scalars import (
    Range,
    enclose_exponential,
    enclose_logarithm,
    enclose_reciprocal,
    enclose_root,
    enclose_sinusoid,
    round_down,
    round_up,
)

ZERO_RANGE = Range(0.0, 0.0)
_MIN_ROOT = 1e-30


@dataclass(frozen=True)
class SlopeForm:
    origin: Range
    slope: Range
    bounds: Range

    @property
    def is_constant(self) -> bool:
        return self.slope.low == 0 and self.slope.high == 0

    def __add__(self, other: SlopeForm) -> SlopeForm:
        return SlopeForm(self.origin + other.origin, self.slope + other.slope, self.bounds + other.bounds)

    def __mul__(self, other: SlopeForm) -> SlopeForm:
        slope = self.slope * other.bounds + self.origin * other.slope
        return SlopeForm(self.origin * other.origin, slope, self.bounds * other.bounds)

    def scale_by(self, factor: Range) -> SlopeForm:
        return SlopeForm(self.origin * factor, self.slope * factor, self.bounds * factor)

    def tighten_bounds(self, width: float) -> SlopeForm:
        return SlopeForm(self.origin, self.slope, self.bounds.meet(self.origin + self.slope * Range(0.0, width)))


def create_constant(value: Range) -> SlopeForm:
    return SlopeForm(value, ZERO_RANGE, value)


def _select_maximum(left: Range, right: Range) -> Range:
    return Range(max(left.low, right.low), max(left.high, right.high))


def apply_maximum(left: SlopeForm, right: SlopeForm, width: float) -> SlopeForm:
    """The operand that is lower at the origin must make up its deficit before its slope counts."""
    if left.origin.low < right.origin.low:
        left, right = right, left
    if left.bounds.low >= right.bounds.high:
        return left
    slope, deficit = left.slope.join(right.slope), (left.origin - right.origin).low
    if deficit >= 0:
        overtaking = round_up(right.slope.high - max(round_down(deficit / width), 0.0))
        slope = Range(left.slope.low, max(left.slope.high, min(overtaking, right.slope.high)))
    return SlopeForm(_select_maximum(left.origin, right.origin), slope, _select_maximum(left.bounds, right.bounds))


def apply_reciprocal(operand: SlopeForm) -> SlopeForm:
    origin, bounds = enclose_reciprocal(operand.origin), enclose_reciprocal(operand.bounds)
    return SlopeForm(origin, -(operand.slope * origin * bounds), bounds)


def enclose_nonnegative_root(value: Range) -> Range:
    """The enclosure holds where the root is defined. A proof's guards exclude the rest."""
    return ZERO_RANGE if value.high <= 0 else enclose_root(Range(max(value.low, 0.0), value.high))


def has_root_slope(operand: SlopeForm) -> bool:
    """Return whether `apply_root` may be called: the slope of a square root is unbounded at 0."""
    return operand.is_constant or operand.bounds.low > _MIN_ROOT


def apply_root(operand: SlopeForm) -> SlopeForm:
    origin, bounds = enclose_nonnegative_root(operand.origin), enclose_nonnegative_root(operand.bounds)
    if operand.is_constant:
        return create_constant(bounds)
    return SlopeForm(origin, operand.slope * enclose_reciprocal(origin + bounds), bounds)


def apply_exponential(operand: SlopeForm) -> SlopeForm:
    bounds = enclose_exponential(operand.bounds)
    return SlopeForm(enclose_exponential(operand.origin), operand.slope * bounds, bounds)


def apply_logarithm(operand: SlopeForm) -> SlopeForm:
    bounds = enclose_logarithm(operand.bounds)
    return SlopeForm(enclose_logarithm(operand.origin), operand.slope * enclose_reciprocal(operand.bounds), bounds)


def apply_sinusoid(operand: SlopeForm, is_cosine: bool) -> SlopeForm:
    derivative = enclose_sinusoid(operand.bounds, not is_cosine)
    slope = operand.slope * (-derivative if is_cosine else derivative)
    return SlopeForm(enclose_sinusoid(operand.origin, is_cosine), slope, enclose_sinusoid(operand.bounds, is_cosine))
