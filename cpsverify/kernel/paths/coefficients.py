"""Evaluates a graph's coefficients at one request, in integers, which is ten times faster than in `Fraction`s."""

from array import array
from collections.abc import Sequence
from fractions import Fraction
from math import ceil, floor, gcd, inf, isqrt
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_symbols, get_terms, make_polynomial
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.model.linear import Rational

type Enclosure = tuple[int, int, int]
"""A low and a high numerator over one positive denominator. They are equal if the value is known exactly."""

type _Terms = list[tuple[int, int, list[int]]]
"""The numerator and denominator of each term's weight, and the positions of its symbols."""

_INPUT, _ALIAS, _MAX = Operator.INPUT, Operator.ALIAS, Operator.MAX
_RATIONAL_OPERATORS = (_INPUT, _ALIAS, _MAX, Operator.INDEX, Operator.RECIPROCAL)
_PRECISION_BITS = 140
_MAX_SMALL_INTEGER = 2**50
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-100, 1e100


def is_rational(symbols: SymbolTable, value: Coefficient) -> bool:
    """Return whether `value` is evaluated exactly at every request."""
    return not get_symbols(value) or all(
        symbol.operator in _RATIONAL_OPERATORS for symbol in symbols.collect_dependencies([value]).values()
    )


class IrrationalPart(NamedTuple):
    """A coefficient is the rational one at `offset`, plus `scale` times the irrational one at `atom`."""

    offset: int
    scale: Fraction
    atom: int


class CoefficientTable:
    """Requests must satisfy the guards under which `symbols` are defined.

    `irrational_parts` are by index in `coefficients`, to which the table appends the offsets and the atoms.
    """

    def __init__(self, symbols: SymbolTable, coefficients: Sequence[Coefficient]) -> None:
        indices = {value: index for index, value in enumerate(coefficients)}
        self.irrational_parts: dict[int, IrrationalPart] = {}
        for index, value in enumerate(coefficients):
            terms = get_terms(value).items()
            if part := {names: w for names, w in terms if not is_rational(symbols, make_polynomial({names: 1}))}:
                scale, irrational = Fraction(part[min(part)]), make_polynomial(part)
                offset, atom = (
                    indices.setdefault(item, len(indices)) for item in (value - irrational, irrational * (1 / scale))
                )
                self.irrational_parts[index] = IrrationalPart(offset, scale, atom)
        coefficients = list(indices)
        self._negations = [indices.get(-value, len(indices)) for value in coefficients]
        self._symbols = symbols.collect_dependencies(coefficients)
        positions = {name: position for position, name in enumerate(self._symbols)}

        def to_terms(value: Coefficient) -> _Terms:
            terms = get_terms(value).items()
            return [(*weight.as_integer_ratio(), [positions[name] for name in names]) for names, weight in terms]

        self._definitions = [
            (name, symbol.operator, symbol.source, list(map(to_terms, symbol.operands)))
            for name, symbol in self._symbols.items()
        ]
        self._constant_symbols: dict[str, Enclosure] = {}
        self._initial_values: list[Enclosure] = [
            (0, 0, 1) if isinstance(value, Polynomial) else (value.numerator, value.numerator, value.denominator)
            for value in coefficients
        ]
        self._polynomials = [
            (index, self._negations[index], to_terms(value))
            for index, value in enumerate(coefficients)
            if isinstance(value, Polynomial)
        ]

    def evaluate_coefficients(self, values: ParameterValues, instance: InstanceIndex) -> list[Enclosure]:
        """Raises ArithmeticError or InputError if an irrational operand is too near the end of its domain."""
        symbol_values, results = self._evaluate_symbols(values, instance), self._initial_values.copy()
        for index, negation, terms in self._polynomials:
            if negation < index:
                low, high, denominator = results[negation]
                results[index] = -high, -low, denominator
            else:
                results[index] = _evaluate_terms(terms, symbol_values)
        return results

    def _evaluate_symbols(self, values: ParameterValues, instance: InstanceIndex) -> list[Enclosure]:
        results: list[Enclosure] = []
        point = None
        for name, operator, source, operand_terms in self._definitions:
            if operator is _INPUT:
                element = _evaluate_terms(operand_terms[0], results)[0] if operand_terms else None
                numerator, denominator = values.get_ratio(str(source), element)
                result = numerator, numerator, denominator
            elif operator is _ALIAS:
                result = _evaluate_terms(operand_terms[0], results)
            elif operator is _MAX:
                result = _enclose_maximum([_evaluate_terms(terms, results) for terms in operand_terms])
            elif operator is Operator.INDEX:
                result = instance[int(source)], instance[int(source)], 1
            elif operator is Operator.RECIPROCAL:
                result = _enclose_reciprocal(*_evaluate_terms(operand_terms[0], results))
            elif operator is Operator.SQRT:
                result = _enclose_root(*_evaluate_terms(operand_terms[0], results))
            elif name in self._constant_symbols:
                result = self._constant_symbols[name]
            else:
                point = point if point is not None else Point(self._symbols, values, instance)
                result = _enclose_interval(*point.real_arithmetic.compute_interval(point[name]))
                if operator is not Operator.FIND and not any(map(get_symbols, self._symbols[name].operands)):
                    self._constant_symbols[name] = result
            results.append(result)
        return results

    def find_aliases(self, coefficients: Sequence[Enclosure]) -> array[int]:
        """Return the alias of each of this table's `coefficients`, as `refutation` defines it."""
        aliases, by_value = list[int](), dict[tuple[int, int], int]()
        for index, (low, high, denominator) in enumerate(coefficients):
            if low != high:
                aliases.append(-1 - negation if (negation := self._negations[index]) < index else index + 1)
            elif denominator == 1 and -_MAX_SMALL_INTEGER < low < _MAX_SMALL_INTEGER:
                aliases.append(0)
            else:
                sign = 1 if low > 0 else -1
                aliases.append(sign * by_value.setdefault((sign * low, denominator), sign * (index + 1)))
        return array("q", aliases)


def to_float_ends(coefficients: Sequence[Enclosure]) -> array[float]:
    """Return the low and the high end of each coefficient, as `refutation` requires them."""
    ends: list[float] = []
    for low, high, denominator in coefficients:
        if denominator == 1 and -_MAX_SMALL_INTEGER < low <= high < _MAX_SMALL_INTEGER:
            ends += low, high
            continue
        try:
            low_end = low / denominator
            high_end = low_end if low == high else high / denominator
        except OverflowError:
            low_end = high_end = inf
        if low_end <= -_MAX_MAGNITUDE or high_end >= _MAX_MAGNITUDE:
            ends += -inf, inf
        else:
            ends += (
                -_MIN_MAGNITUDE if low and abs(low_end) < _MIN_MAGNITUDE else low_end,
                _MIN_MAGNITUDE if high and abs(high_end) < _MIN_MAGNITUDE else high_end,
            )
    return array("d", ends)


def _reduce(low: int, high: int, denominator: int) -> Enclosure:
    divisor = gcd(denominator, low, high)
    return low // divisor, high // divisor, denominator // divisor


def _evaluate_terms(terms: _Terms, symbol_values: Sequence[Enclosure]) -> Enclosure:
    total, denominator = 0, 1
    for numerator, term_denominator, positions in terms:
        for position in positions:
            low, high, factor_denominator = symbol_values[position]
            if low != high:
                return _enclose_terms(terms, symbol_values)
            numerator *= low
            term_denominator *= factor_denominator
        total = total * term_denominator + numerator * denominator
        denominator *= term_denominator
    if denominator != 1 and (divisor := gcd(denominator, total)) != 1:
        total //= divisor
        denominator //= divisor
    return total, total, denominator


def _enclose_terms(terms: _Terms, symbol_values: Sequence[Enclosure]) -> Enclosure:
    low, high, denominator = 0, 0, 1
    for term_low, term_denominator, positions in terms:
        term_high = term_low
        for position in positions:
            factor_low, factor_high, factor_denominator = symbol_values[position]
            ends = term_low * factor_low, term_low * factor_high, term_high * factor_low, term_high * factor_high
            term_low, term_high = min(ends), max(ends)
            term_denominator *= factor_denominator
        low, high = low * term_denominator + term_low * denominator, high * term_denominator + term_high * denominator
        denominator *= term_denominator
    return _reduce(low, high, denominator)


def _enclose_interval(low: Rational, high: Rational) -> Enclosure:
    """Round outwards to _PRECISION_BITS significant bits or more, which keeps later products short."""
    if low == high:
        return low.numerator, low.numerator, low.denominator
    scale = 2 ** max(0, _PRECISION_BITS + high.denominator.bit_length() - high.numerator.bit_length())
    return _reduce(floor(low * scale), ceil(high * scale), scale)


def _enclose_maximum(operands: Sequence[Enclosure]) -> Enclosure:
    result = operands[0]
    for other in operands[1:]:
        low, high, other_low, other_high = (
            result[0] * other[2],
            result[1] * other[2],
            other[0] * result[2],
            other[1] * result[2],
        )
        if other_low >= high:
            result = other
        elif other_high > low:
            result = _reduce(max(low, other_low), max(high, other_high), result[2] * other[2])
    return result


def _enclose_reciprocal(low: int, high: int, denominator: int) -> Enclosure:
    if low <= 0:
        raise ArithmeticError("a divisor may be 0")
    if low == high:
        return denominator, denominator, low
    return _reduce(denominator * low, denominator * high, low * high)


def _enclose_root(low: int, high: int, denominator: int) -> Enclosure:
    """The operand is not negative, though `low` may be."""
    scale = denominator << 2 * _PRECISION_BITS
    high_root = isqrt(high * scale)
    low_root = high_root if low == high else isqrt(max(low, 0) * scale)
    return _reduce(low_root, high_root + (high_root * high_root != high * scale), denominator << _PRECISION_BITS)
