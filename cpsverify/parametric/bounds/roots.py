"""Exact real roots of polynomials in one variable, by Sturm sequences (Sturm, 1829).

A polynomial is a list of integers, highest degree first, whose first item is not 0.
"""

import math
from fractions import Fraction
from functools import total_ordering
from itertools import pairwise

type Coefficients = list[int]
type Number = Fraction | Root

_RELATIVE_WIDTH = 2.0**-44
_SHORT_DIGITS = 10


class AmbiguousOrderError(ArithmeticError):
    """The enclosure of a sign change that has no polynomial overlaps another number."""


@total_ordering
class Root:
    """The one root of the square-free `coefficients` between `low` and `high`, neither of which is a root.

    Without `coefficients`, it stands for all sign changes of one function from `low` to `high`. Treating them as a
    single root is exact as long as no other number is compared with it in that enclosure.
    """

    __slots__ = ("coefficients", "high", "low")

    def __init__(self, low: Fraction, high: Fraction, coefficients: Coefficients | None = None) -> None:
        self.low, self.high, self.coefficients = low, high, coefficients

    def __lt__(self, other: Number) -> bool:
        return self._compare_with(other) < 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fraction | Root) and self._compare_with(other) == 0

    def _compare_with(self, other: Number) -> int:
        if other is self:
            return 0
        low, high = get_enclosure(other)
        if self.high < low or high < self.low:
            return 1 if high < self.low else -1
        if self.coefficients is None:
            raise AmbiguousOrderError
        if not isinstance(other, Root):
            return get_sign(self.coefficients, other) * get_sign(self.coefficients, self.low)
        if other.coefficients is None:
            raise AmbiguousOrderError
        divisor = _compute_remainders(self.coefficients, other.coefficients)[-1]
        if get_sign(divisor, max(low, self.low)) != get_sign(divisor, min(high, self.high)):
            return 0
        while other.low <= self.high and self.low <= other.high:
            self.bisect_enclosure()
            other.bisect_enclosure()
        return 1 if other.high < self.low else -1

    def bisect_enclosure(self) -> None:
        assert self.coefficients is not None
        middle = _find_non_root(self.coefficients, self.low, self.high)
        if get_sign(self.coefficients, middle) == get_sign(self.coefficients, self.low):
            self.low = middle
        else:
            self.high = middle


def get_enclosure(number: Number) -> tuple[Fraction, Fraction]:
    return (number.low, number.high) if isinstance(number, Root) else (number, number)


def get_sign(coefficients: Coefficients, point: Fraction) -> int:
    numerator, denominator = point.as_integer_ratio()
    total, scale = 0, 1
    for coefficient in coefficients:
        total, scale = total * numerator + coefficient * scale, scale * denominator
    return (total > 0) - (total < 0)


def find_sign_changes(coefficients: Coefficients, low: Fraction, high: Fraction) -> tuple[list[Number], list[int]]:
    """Return (roots, signs): at least the roots from `low` to `high`, ascending, and the signs around them."""
    if len(coefficients) == 2:
        sign = 1 if coefficients[0] > 0 else -1
        return [Fraction(-coefficients[1], coefficients[0])], [-sign, sign]
    remainders = _compute_remainders(coefficients, _differentiate_polynomial(coefficients))
    square_free = coefficients if len(remainders[-1]) == 1 else _divide_polynomials(coefficients, remainders[-1])[0]
    while not get_sign(coefficients, low):
        low -= 1
    while not get_sign(coefficients, high):
        high += 1
    roots, signs = [], [get_sign(coefficients, low)]
    pending = [(low, _count_variations(remainders, low), high, _count_variations(remainders, high))]
    while pending:
        left, left_count, right, right_count = pending.pop()
        if left_count - right_count == 1:
            roots.append(_narrow_root(Root(left, right, square_free), square_free))
            signs.append(get_sign(coefficients, right))
        elif left_count != right_count:
            middle = _find_non_root(coefficients, left, right)
            middle_count = _count_variations(remainders, middle)
            pending += [(middle, middle_count, right, right_count), (left, left_count, middle, middle_count)]
    return roots, signs


def _narrow_root(root: Root, coefficients: Coefficients) -> Number:
    """Locate `root` in floating point, and confirm that exactly. A short decimal is returned as a Fraction."""
    largest, low_sign = max(map(abs, coefficients)), get_sign(coefficients, root.low)
    scaled = [low_sign * coefficient / largest for coefficient in coefficients]
    low, high = float(root.low), float(root.high)
    while low < (middle := (low + high) / 2) < high and high - low > _RELATIVE_WIDTH / 16 * abs(middle):
        total = 0.0
        for coefficient in scaled:
            total = total * middle + coefficient
        low, high = (middle, high) if total > 0 else (low, middle)
    short = Fraction(f"{middle:.{_SHORT_DIGITS}g}" if abs(middle) > _RELATIVE_WIDTH else 0)
    if not get_sign(coefficients, short) and root.low < short < root.high:
        return short
    left, right = (Fraction(middle + side * _RELATIVE_WIDTH * abs(middle)) for side in (-1, 1))
    if root.low <= left and right <= root.high and get_sign(coefficients, left) * get_sign(coefficients, right) < 0:
        return Root(left, right, coefficients)
    while root.high - root.low > _RELATIVE_WIDTH * max(abs(float(root.low)), _RELATIVE_WIDTH):
        root.bisect_enclosure()
    return root


def _find_non_root(coefficients: Coefficients, low: Fraction, high: Fraction) -> Fraction:
    middle = (low + high) / 2
    while not get_sign(coefficients, middle):
        middle = (low + middle) / 2
    return middle


def _differentiate_polynomial(coefficients: Coefficients) -> Coefficients:
    return [coefficient * (len(coefficients) - 1 - index) for index, coefficient in enumerate(coefficients[:-1])]


def _divide_polynomials(dividend: Coefficients, divisor: Coefficients) -> tuple[Coefficients, Coefficients]:
    """Return (quotient, remainder) of a positive multiple of `dividend`. A remainder of 0 is empty."""
    scale, sign = abs(divisor[0]), 1 if divisor[0] > 0 else -1
    quotient: Coefficients = []
    while len(dividend) >= len(divisor):
        factor = sign * dividend[0]
        quotient = [*(scale * coefficient for coefficient in quotient), factor]
        padded = divisor + [0] * (len(dividend) - len(divisor))
        dividend = [scale * left - factor * right for left, right in zip(dividend[1:], padded[1:], strict=True)]
    while dividend and not dividend[0]:
        dividend = dividend[1:]
    return quotient, dividend


def _compute_remainders(first: Coefficients, second: Coefficients) -> list[Coefficients]:
    """Return the signed remainder sequence, whose last item is the greatest common divisor."""
    sequence = [first, second]
    while len(sequence[-1]) > 1 and (remainder := _divide_polynomials(sequence[-2], sequence[-1])[1]):
        content = math.gcd(*remainder)
        sequence.append([-coefficient // content for coefficient in remainder])
    return sequence


def _count_variations(sequence: list[Coefficients], point: Fraction) -> int:
    signs = [sign for coefficients in sequence if (sign := get_sign(coefficients, point))]
    return sum(left != right for left, right in pairwise(signs))
