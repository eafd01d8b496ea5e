"""The symbols of a proof: parameters, indices, and whatever is not polynomial in those.

Invariant: wherever a symbol is defined and the parameters are in their declared ranges, its value lies
from its `low` to its `high`. `Point` gives the symbols exact values.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from math import inf
from typing import NamedTuple

from cpsverify.arithmetic.interval import Interval, enclose_monomial, enclose_polynomial
from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Monomial,
    Polynomial,
    evaluate_polynomial,
    get_symbols,
    get_terms,
    make_symbol,
)
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.evaluation import MAX_INSTANCES
from cpsverify.lowering.real_enclosures import RealArithmetic
from cpsverify.lowering.symbolic.operators import OPERATORS, Operator
from cpsverify.lowering.symbolic.query import ParameterValues, find_element
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE, Rational

MAX_INDEX = 2**26
_MAX_EXACT_MAGNITUDE = 2**50
_MAX_FINITE_BOUND = 10**300


class Symbol(NamedTuple):
    """An INPUT is the parameter `source`, indexed by its operand if it has one. An INDEX is component `source` of the
    instance index. An ALIAS is its operand. FIND has two constants, a value and a rank: it is the index of the element
    of `source` with that rank among those with that value, or 0 if there are too few.

    If `is_integer`, its value is an integer that a float represents exactly.
    """

    operator: Operator
    operands: tuple[Coefficient, ...]
    low: Rational | float
    high: Rational | float
    is_integer: bool = False
    source: str | int = ""


def _clamp_interval(low: Rational | float, high: Rational | float) -> Interval:
    """Widen bounds beyond the float range, so that they convert to floats. Integers become `int`, which is faster."""
    low = -inf if low < -_MAX_FINITE_BOUND else min(low, _MAX_FINITE_BOUND)
    high = inf if high > _MAX_FINITE_BOUND else max(high, -_MAX_FINITE_BOUND)
    low, high = (int(bound) if isinstance(bound, Fraction) and bound.is_integer() else bound for bound in (low, high))
    return low, high


class SymbolTable(dict[str, Symbol]):
    """Each symbol's name is its definition in text. Symbols are in dependency order."""

    def __init__(self) -> None:
        super().__init__()
        self._monomial_intervals: dict[Monomial, Interval] = {}
        self._intervals: dict[Coefficient, Interval] = {}
        self._ranks: dict[str, int] = {}

    def declare_symbol(self, name: str, definition: Symbol) -> Polynomial:
        if name not in self:
            low, high = _clamp_interval(definition.low, definition.high)
            is_integer = definition.is_integer and max(-low, high) <= MAX_INDEX
            self[name] = definition._replace(low=low, high=high, is_integer=is_integer)
        return make_symbol(name)

    def apply_operator(self, operator: Operator, operands: Iterable[Coefficient], name: str = "") -> Polynomial:
        """The caller must ensure that `operands` are in the operator's domain."""
        operator, operands = Operator(operator), tuple(operands)
        name = name or f"{operator}({', '.join(map(str, operands))})"
        if name not in self:
            definition = OPERATORS[operator]
            is_integer = definition.preserves_integers and all(map(self.is_exact_integer, operands))
            bounds = _clamp_interval(*definition.enclose(*map(self.get_interval, operands)))
            self[name] = Symbol(operator, operands, *bounds, is_integer)
        return make_symbol(name)

    def find_element(self, array: str, value: int, rank: int) -> Polynomial:
        definition = Symbol(Operator.FIND, (value, rank), 0, MAX_INSTANCES, is_integer=True, source=array)
        return self.declare_symbol(f"find({array}, {value}, {rank})", definition)

    def get_interval(self, value: Coefficient) -> Interval:
        if (interval := self._intervals.get(value)) is None:
            interval = self._intervals[value] = _clamp_interval(*enclose_polynomial(value, self._get_monomial_interval))
        return interval

    def is_implied_by_intervals(self, condition: SignCondition) -> bool:
        low, high = enclose_polynomial(condition.value, self._get_monomial_interval)
        return low == high == 0 if condition.relation is EQ else low > 0 or (low == 0 and condition.relation is LE)

    def _get_monomial_interval(self, monomial: Monomial) -> Interval:
        if monomial not in self._monomial_intervals:
            self._monomial_intervals[monomial] = enclose_monomial(monomial, lambda name: self[name][2:4])
        return self._monomial_intervals[monomial]

    def count_prefix(self, value: Coefficient) -> int:
        """Return the least `n` such that `value` reads only the first `n` symbols."""
        if len(self._ranks) < len(self):
            self._ranks = {name: rank for rank, name in enumerate(self, 1)}
        return max([self._ranks[name] for monomial in get_terms(value) for name in monomial], default=0)

    def is_exact_integer(self, value: Coefficient) -> bool:
        """Return whether `value` is an integer that floating-point arithmetic computes without rounding."""
        magnitude: Rational | float = 0
        for monomial, coefficient in get_terms(value).items():
            if coefficient.denominator != 1 or abs(coefficient.numerator) > _MAX_EXACT_MAGNITUDE or len(monomial) > 2:
                return False
            if not all(self[name].is_integer for name in monomial):
                return False
            low, high = self._get_monomial_interval(monomial)
            magnitude += abs(coefficient.numerator) * max(-low, high)
        return magnitude <= _MAX_EXACT_MAGNITUDE

    def collect_dependencies(self, values: Iterable[Coefficient]) -> SymbolTable:
        """Return the table of the symbols that `values` read, directly or not."""
        names = {name for value in values for name in get_symbols(value)}
        for name in reversed(self):
            if name in names:
                names.update(*map(get_symbols, self[name].operands))
        table = SymbolTable()
        table.update(entry for entry in self.items() if entry[0] in names)
        return table


class Point(dict[str, Coefficient]):
    """The exact value of each symbol, for one instance. An irrational one is a polynomial over `real_arithmetic`."""

    def __init__(self, symbols: Mapping[str, Symbol], values: ParameterValues, index: tuple[int, ...]) -> None:
        self._symbols = symbols
        self._values = values
        self._index = index
        self.real_arithmetic = RealArithmetic()

    def __missing__(self, name: str) -> Coefficient:
        self[name] = value = self._compute_symbol(self._symbols[name])
        return value

    def _compute_symbol(self, definition: Symbol) -> Coefficient:
        if definition.operator is Operator.INDEX:
            return self._index[int(definition.source)]
        operands = [self.evaluate_polynomial(operand) for operand in definition.operands]
        if definition.operator is Operator.INPUT:
            return self._values.get_rational(str(definition.source), *map(int, operands))  # type: ignore[arg-type]
        if definition.operator is Operator.FIND:
            return find_element(self._values.get_array(str(definition.source)), *operands)  # type: ignore[arg-type]
        if definition.operator is Operator.ALIAS:
            return operands[0]
        if definition.operator is Operator.RECIPROCAL:
            return self.real_arithmetic.apply_operator("/", [1, *operands])
        return self.real_arithmetic.apply_operator(definition.operator, operands)

    def evaluate_polynomial(self, value: Coefficient) -> Coefficient:
        if not isinstance(value, Polynomial):
            return value
        total: Coefficient = evaluate_polynomial(value, self)
        if isinstance(total, Polynomial):
            # Scaling a constraint to integers can take its coefficients past the limit on a model's values.
            with suppress(InputError):
                return self.real_arithmetic.simplify_value(total)
        return total

    def get_sign(self, value: Coefficient) -> int | None:
        """Return None if the enclosure of an irrational `value` contains zero."""
        return self.real_arithmetic.compute_sign(self.evaluate_polynomial(value))

    def satisfies_condition(self, condition: SignCondition) -> bool:
        """Return False also if the condition's value is undefined or its sign is undetermined."""
        try:
            sign = self.get_sign(condition.value)
        except InputError, IndexError:
            return False
        return sign is not None and condition.allows_sign(sign)
