"""Exact integer arithmetic on vectors of BDDs.

An integer is its lower bound plus an unsigned bit vector. Each result's interval is computed first and
determines the vector's width, so modular arithmetic never overflows.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cpsverify.solvers.bdd.manager import Bdd, BddManager


class BddInteger(NamedTuple):
    """`low` plus `bits`, least significant first. It is at most `high` while variables keep their domains."""

    low: int
    high: int
    bits: Sequence[Bdd] = ()


def get_bit_width(low: int, high: int) -> int:
    return (high - low).bit_length()


class BddArithmetic:
    def __init__(self, manager: BddManager) -> None:
        self._true, self._false = manager.true, manager.false

    def _resize_bits(self, bits: Sequence[Bdd], width: int) -> list[Bdd]:
        return [*bits[:width], *[self._false] * (width - len(bits))]

    def _add_bits(self, left: Sequence[Bdd], right: Sequence[Bdd], width: int) -> list[Bdd]:
        total, carry = [], self._false
        for a, b in zip(self._resize_bits(left, width), self._resize_bits(right, width), strict=True):
            half_sum = a ^ b
            total.append(half_sum ^ carry)
            carry = half_sum.ite(carry, a)
        return total

    def _add_constant(self, bits: Sequence[Bdd], constant: int, width: int) -> list[Bdd]:
        if not constant:
            return self._resize_bits(bits, width)
        addend = [self._true if constant >> bit_index & 1 else self._false for bit_index in range(width)]
        return self._add_bits(bits, addend, width) if bits else addend

    def _subtract_bits(self, left: Sequence[Bdd], right: Sequence[Bdd], width: int) -> list[Bdd]:
        return [~bit for bit in self._add_bits([~bit for bit in self._resize_bits(left, width)], right, width)]

    def get_offset_bits(self, number: BddInteger, base: int, width: int) -> list[Bdd]:
        """Return the lowest `width` bits of `number - base`."""
        return self._add_constant(number.bits, number.low - base, width)

    def _align_operands(self, left: BddInteger, right: BddInteger) -> tuple[int, int, list[tuple[Bdd, Bdd]]]:
        low, high = min(left.low, right.low), max(left.high, right.high)
        width = get_bit_width(low, high)
        return (
            low,
            high,
            list(zip(self.get_offset_bits(left, low, width), self.get_offset_bits(right, low, width), strict=True)),
        )

    def make_ite(self, condition: Bdd, then: BddInteger, otherwise: BddInteger) -> BddInteger:
        low, high, pairs = self._align_operands(then, otherwise)
        return BddInteger(low, high, [condition.ite(a, b) for a, b in pairs])

    def make_equal(self, left: BddInteger, right: BddInteger) -> Bdd:
        if left.high < right.low or right.high < left.low:
            return self._false
        result = self._true
        for a, b in self._align_operands(left, right)[2]:
            result &= a.equiv(b)
        return result

    def make_less_than(self, left: BddInteger, right: BddInteger) -> Bdd:
        result = self._false
        for a, b in self._align_operands(left, right)[2]:
            result = (a ^ b).ite(b, result)
        return result

    def make_sum(self, left: BddInteger, right: BddInteger) -> BddInteger:
        low, high = left.low + right.low, left.high + right.high
        return BddInteger(low, high, self._add_bits(left.bits, right.bits, get_bit_width(low, high)))

    def make_difference(self, left: BddInteger, right: BddInteger) -> BddInteger:
        low, high = left.low - right.high, left.high - right.low
        width = get_bit_width(low, high)
        minuend = self._add_constant(left.bits, right.high - right.low, width)
        return BddInteger(low, high, self._subtract_bits(minuend, right.bits, width))

    def make_product(self, left: BddInteger, right: BddInteger) -> BddInteger:
        corners = [a * b for a in left[:2] for b in right[:2]]
        low, high = min(corners), max(corners)
        width = get_bit_width(low, high)
        factor = self.get_offset_bits(left, 0, width)
        total = self._add_constant((), -low, width)
        for bit_index, bit in enumerate(self.get_offset_bits(right, 0, width)):
            if bit != self._false:
                total = self._add_bits(total, [self._false] * bit_index + [bit & other for other in factor], width)
        return BddInteger(low, high, total)

    def make_divmod(self, dividend: BddInteger, divisor: BddInteger) -> tuple[BddInteger, BddInteger]:
        """Return the Euclidean quotient and remainder; both are 0 where `divisor` is 0."""
        zero = BddInteger(0, 0)
        if divisor.low == divisor.high > 0 and divisor.low.bit_count() == 1:
            return self._divide_by_power_of_two(dividend, divisor.low.bit_length() - 1)
        if divisor.low > 0:
            return self._divide_by_positive(dividend, divisor)
        is_negative, is_zero = self.make_less_than(divisor, zero), self.make_equal(divisor, zero)
        magnitude = self.make_ite(
            is_zero, BddInteger(1, 1), self.make_ite(is_negative, self.make_difference(zero, divisor), divisor)
        )
        positive = BddInteger(1, magnitude.high, self.get_offset_bits(magnitude, 1, get_bit_width(1, magnitude.high)))
        quotient, remainder = self._divide_by_positive(dividend, positive)
        signed = self.make_ite(is_negative, self.make_difference(zero, quotient), quotient)
        return self.make_ite(is_zero, zero, signed), remainder

    def _divide_by_power_of_two(self, number: BddInteger, exponent: int) -> tuple[BddInteger, BddInteger]:
        """Return the quotient and remainder of `number` by 2**`exponent`, by splitting the bit vector."""
        low, high = number.low >> exponent, number.high >> exponent
        bits = self.get_offset_bits(number, low << exponent, exponent + get_bit_width(low, high))
        return BddInteger(low, high, bits[exponent:]), BddInteger(0, (1 << exponent) - 1, bits[:exponent])

    def _divide_by_positive(self, dividend: BddInteger, divisor: BddInteger) -> tuple[BddInteger, BddInteger]:
        # Add a multiple of `divisor` to make `dividend` non-negative, and subtract it from the quotient.
        multiples = max(0, -(dividend.low // divisor.low))
        shifted = self.make_sum(dividend, self.make_product(divisor, BddInteger(multiples, multiples)))
        digits = self.get_offset_bits(shifted, 0, shifted.high.bit_length())
        width = divisor.high.bit_length() + 1
        subtrahend = self.get_offset_bits(divisor, 0, width)
        quotient: list[Bdd] = []
        remainder: list[Bdd] = []
        for digit in reversed(digits):
            remainder = self._resize_bits([digit, *remainder], width)
            difference = self._subtract_bits(remainder, subtrahend, width + 1)
            borrow = difference.pop()
            remainder = [borrow.ite(restored, reduced) for restored, reduced in zip(remainder, difference, strict=True)]
            quotient.insert(0, ~borrow)
        max_quotient = shifted.high // divisor.low
        return (
            BddInteger(-multiples, max_quotient - multiples, quotient[: max_quotient.bit_length()]),
            BddInteger(0, divisor.high - 1, remainder[: (divisor.high - 1).bit_length()]),
        )
