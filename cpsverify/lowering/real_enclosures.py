"""Exact arithmetic on parameter values, including irrational ones.

A rational result is exact unless it exceeds MAX_BITS. Any other result becomes a symbol, named after its defining
operation, with an enclosure from interval arithmetic (Moore, 1966). Values are polynomials in these symbols, so an
irrational value is the same unknown everywhere, and `exp(1) - exp(1)` is exactly 0. Invariant: the true value of every
symbol lies in its enclosure.
"""

from fractions import Fraction
from math import ceil, floor, isqrt

from cpsverify.arithmetic.interval import Interval, enclose_monomial, enclose_polynomial, multiply_intervals
from cpsverify.arithmetic.polynomial import Coefficient, Monomial, Polynomial, get_terms, make_symbol
from cpsverify.arithmetic.transcendental import enclose_transcendental
from cpsverify.model.errors import InputError
from cpsverify.model.linear import Rational
from cpsverify.model.network import Enclosure
from cpsverify.readers.parameters import MAX_EXPONENT, MAX_MAGNITUDE
from cpsverify.readers.source import compute_digest

ENCLOSURE_DIGITS = 40
MAX_BITS = 8192
_WORKING_DIGITS = 80
_MAX_TERMS, _MAX_DEGREE, _MAX_NAME_LENGTH = 24, 6, 60
_MAX_EXP_ARGUMENT = 2000
_OVERFLOW_MESSAGE = f"this value is not finite, or beyond the limit of 1e{MAX_EXPONENT}; check the parameters"
_EXACT_VALUES: dict[tuple[str, Coefficient], int] = {
    ("exp", 0): 1,
    ("log", 1): 0,
    ("sin", 0): 0,
    ("cos", 0): 1,
    ("atan", 0): 0,
}


class RealArithmetic:
    """The table of irrational symbols and the operations on them. The caller adds locations to its errors."""

    def __init__(self) -> None:
        self._intervals: dict[str, Interval[Rational]] = {}
        self._radicands: dict[str, Coefficient] = {}

    def compute_interval(self, value: Coefficient) -> Interval[Rational]:
        if not isinstance(value, Polynomial):
            return value, value
        return enclose_polynomial(value, lambda monomial: enclose_monomial(monomial, self._intervals.__getitem__))

    def compute_enclosure(self, monomial: Monomial) -> Enclosure:
        """Return an enclosure of ENCLOSURE_DIGITS digits, wider than the working interval, for the engines."""
        return Enclosure(*_round_outward(self.compute_interval(Polynomial({monomial: 1})), ENCLOSURE_DIGITS))

    def compute_sign(self, value: Coefficient) -> int | None:
        """Return the sign of `value`, or None if its interval does not determine it."""
        low, high = self.compute_interval(value)
        return 1 if low > 0 else -1 if high < 0 else 0 if low == high else None

    def simplify_value(self, value: Coefficient) -> Coefficient:
        """Cancel squared roots in `value`. A result over the size limits becomes a new symbol."""
        if isinstance(value, Polynomial):
            value = sum(
                self._cancel_square_roots(monomial) * coefficient for monomial, coefficient in value.terms.items()
            )
        elif _is_within_bit_limit(value):
            return value
        terms = get_terms(value)
        if not all(map(_is_within_bit_limit, terms.values())):
            term_keys = [
                f"{names}{coefficient.numerator:x}/{coefficient.denominator:x}" for names, coefficient in terms.items()
            ]
            return self._declare_symbol(
                f"fraction#{compute_digest(sorted(term_keys))[:24]}", self.compute_interval(value)
            )
        if len(terms) > _MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial in terms):
            return self._declare_symbol(f"({value})", self.compute_interval(value))
        return value

    def _cancel_square_roots(self, monomial: Monomial) -> Coefficient:
        for index, name in enumerate(monomial[:-1]):
            if name == monomial[index + 1] and name in self._radicands:
                return self._radicands[name] * self._cancel_square_roots(monomial[:index] + monomial[index + 2 :])
        return Polynomial({monomial: 1}) if monomial else 1

    def apply_operator(self, operator: str, operands: list[Coefficient]) -> Coefficient:
        """Apply any arithmetic operator except `+`, `neg` and `*`."""
        first = operands[0]
        if operator == "/":
            return self.simplify_value(first * self._compute_reciprocal(operands[1]))
        if operator == "^":
            return self._compute_power(first, operands[1])
        if operator == "max":
            return self._compute_maximum(operands)
        if operator == "min":
            return -self._compute_maximum([-operand for operand in operands])
        if operator == "abs":
            return self._compute_maximum([first, -first])
        return self._compute_sqrt(first) if operator == "sqrt" else self._apply_transcendental(operator, first)

    def _declare_symbol(self, name: str, interval: Interval[Rational]) -> Polynomial:
        if max(-interval[0], interval[1]) > MAX_MAGNITUDE:
            raise InputError(_OVERFLOW_MESSAGE)
        if len(name) > _MAX_NAME_LENGTH:
            name = f"{name[: _MAX_NAME_LENGTH // 2]}...#{compute_digest([name])[:24]}"
        self._intervals[name] = _round_outward(interval, _WORKING_DIGITS)
        return make_symbol(name)

    def _compute_reciprocal(self, value: Coefficient) -> Coefficient:
        if not self.compute_sign(value):
            raise InputError("this divides by zero; change the divisor or the parameters that it reads")
        if not isinstance(value, Polynomial):
            return Fraction(value.denominator, value.numerator)
        if not isinstance(square := self.simplify_value(value * value), Polynomial):
            return value * self._compute_reciprocal(square)
        low, high = self.compute_interval(value)
        return self._declare_symbol(f"(1/({value}))", (1 / Fraction(high), 1 / Fraction(low)))

    def _compute_maximum(self, values: list[Coefficient]) -> Coefficient:
        maximum = values[0]
        for value in values[1:]:
            sign = self.compute_sign(value - maximum)
            if sign is None:
                (low, high), (other_low, other_high) = self.compute_interval(maximum), self.compute_interval(value)
                name = f"max({', '.join(sorted([str(maximum), str(value)]))})"
                maximum = self._declare_symbol(name, (max(low, other_low), max(high, other_high)))
            elif sign > 0:
                maximum = value
        return maximum

    def _compute_sqrt(self, value: Coefficient) -> Coefficient:
        low, high = self.compute_interval(value)
        if low < 0:
            hint = "check the parameters that it reads" if high < 0 else "it may be 0, so write max(..., 0)"
            raise InputError(f"this takes the root of a negative number; {hint}")
        factor: Rational = 1
        if not isinstance(value, Polynomial):
            square_factor, radicand = _extract_square_factor(value.numerator * value.denominator)
            factor, value = Fraction(square_factor, value.denominator), radicand
            if radicand == 1:
                return factor
        root = self._declare_symbol(f"sqrt({value})", _enclose_function("sqrt", self.compute_interval(value)))
        self._radicands[str(root)] = value
        return root * factor

    def _apply_transcendental(self, function: str, value: Coefficient) -> Coefficient:
        if (function, value) in _EXACT_VALUES:
            return _EXACT_VALUES[function, value]
        low, high = self.compute_interval(value)
        if function == "log" and low <= 0:
            raise InputError("this takes the logarithm of a number that is not positive; check what it reads")
        return self._declare_symbol(f"{function}({value})", _enclose_function(function, (low, high)))

    def _compute_power(self, base: Coefficient, exponent: Coefficient) -> Coefficient:
        if not isinstance(exponent, Polynomial):
            if exponent.denominator <= 2:
                root = base if exponent.denominator == 1 else self._compute_sqrt(base)
                return self._compute_integer_power(root, exponent.numerator)
            if (exact_root := _find_rational_root(base, exponent.denominator)) is not None:
                return self._compute_integer_power(exact_root, exponent.numerator)
        if base == 1 or (base == 0 and self.compute_sign(exponent) == 1):
            return base
        if self.compute_sign(base) != 1:
            raise InputError("a non-integer power needs a positive base; check what it reads")
        logarithm = multiply_intervals(
            _enclose_function("log", self.compute_interval(base)), self.compute_interval(exponent)
        )
        return self._declare_symbol(f"({base})^({exponent})", _enclose_function("exp", logarithm))

    def _compute_integer_power(self, base: Coefficient, exponent: int) -> Coefficient:
        if exponent < 0:
            base, exponent = self._compute_reciprocal(base), -exponent
        result: Coefficient = 1
        for bit in bin(exponent)[2:]:
            result = self.simplify_value(result * result)
            if bit == "1":
                result = self.simplify_value(result * base)
        return result


def _is_within_bit_limit(value: Rational) -> bool:
    numerator_bits, denominator_bits = value.numerator.bit_length(), value.denominator.bit_length()
    if numerator_bits > MAX_EXPONENT and abs(value) > MAX_MAGNITUDE:
        raise InputError(_OVERFLOW_MESSAGE)
    return numerator_bits <= MAX_BITS and denominator_bits <= MAX_BITS


def _round_outward(interval: Interval[Rational], digits: int) -> tuple[Fraction, Fraction]:
    """Round the bounds of `interval` outward to about `digits` significant digits."""
    max_absolute = max(-interval[0], interval[1])
    magnitude = (max_absolute.numerator.bit_length() - max_absolute.denominator.bit_length()) * 3 // 10
    unit = Fraction(10) ** max(magnitude - digits, -3 * MAX_EXPONENT)
    return floor(interval[0] / unit) * unit, ceil(interval[1] / unit) * unit


def _extract_square_factor(number: int) -> tuple[int, int]:
    """Return (a, b) with number == a * a * b, so that sqrt(8) and 2 * sqrt(2) share one symbol."""
    square_factor = 1
    if isqrt(number) ** 2 == number:
        return isqrt(number), 1
    for factor in range(2, 100):
        while number % (factor * factor) == 0:
            square_factor, number = square_factor * factor, number // (factor * factor)
    return square_factor, number


def _find_rational_root(value: Coefficient, degree: int) -> Fraction | None:
    if isinstance(value, Polynomial) or value <= 0 or degree > MAX_BITS:
        return None
    root = Fraction(_compute_integer_root(value.numerator, degree), _compute_integer_root(value.denominator, degree))
    return root if root**degree == value else None


def _compute_integer_root(number: int, degree: int) -> int:
    root = 0
    for bit in range(number.bit_length() // degree, -1, -1):
        if (root | 1 << bit) ** degree <= number:
            root |= 1 << bit
    return root


def _enclose_function(function: str, argument: Interval[Rational]) -> Interval[Rational]:
    low, high = argument
    if function == "exp" and high > _MAX_EXP_ARGUMENT:
        raise InputError(_OVERFLOW_MESSAGE)
    if function == "exp" and low < -_MAX_EXP_ARGUMENT:
        return 0, _enclose_function("exp", (-_MAX_EXP_ARGUMENT, max(high, -_MAX_EXP_ARGUMENT)))[1]
    precision = 4 * _WORKING_DIGITS + floor(high).bit_length()
    low, high = enclose_transcendental(function, low, high, precision)
    # The margin far exceeds one ulp of mpmath, so soundness does not depend on its directed rounding.
    margin = Fraction(1, 10**_WORKING_DIGITS)
    return low - abs(low) * margin, high + abs(high) * margin
