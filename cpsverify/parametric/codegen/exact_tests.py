"""Decides ties without rational arithmetic, for code that has only binary64.

A double has two readings: its binary value, and the decimal that it prints as. A test here passes only if the
condition holds under both, so it agrees with the exported monitor's contract and with the Python monitor's.
"""

import math
import sys
from collections import Counter
from collections.abc import Container, Mapping
from fractions import Fraction
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    get_symbols,
    get_terms,
    make_symbol,
    split_by_symbol,
    substitute_symbol,
)
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import EQ, LE, Rational, Relation

_MAX_UNFOLDED_TERMS = 100
_SPECIAL_VALUES = {
    **dict.fromkeys([Operator.SQRT, Operator.SIN, Operator.ATAN], (0, 0)),
    **dict.fromkeys([Operator.EXP, Operator.COS], (0, 1)),
    Operator.LOG: (1, 0),
}


def is_double(value: Rational) -> bool:
    """Return whether `value` is both readings of one double."""
    return find_threshold(value, 1) == find_threshold(value, -1)


def find_threshold(bound: Rational, direction: int) -> float:
    """Return the first double, going in `direction` (1 or -1), of which both readings reach `bound`."""
    largest = Fraction(sys.float_info.max)
    threshold = float(min(max(bound, -largest), largest))
    if any((Fraction(reading) - bound) * direction < 0 for reading in (threshold, repr(threshold))):
        return math.nextafter(threshold, direction * math.inf)
    return threshold


class Comparison(NamedTuple):
    """`smaller relation larger`, where each side is the name of an input symbol or a constant."""

    smaller: str | float
    relation: Relation
    larger: str | float


def find_comparison(condition: SignCondition, inputs: Container[str]) -> Comparison | None:
    """Return an exact form of a condition that compares one of `inputs` with a constant or with another."""
    terms = dict(get_terms(condition.value))
    constant = terms.pop((), 0)
    weights = {
        monomial[0]: weight for monomial, weight in terms.items() if len(monomial) == 1 and monomial[0] in inputs
    }
    if len(weights) != len(terms):
        return None
    if len(weights) == 1:
        ((name, weight),) = weights.items()
        bound = -Fraction(constant) / weight
        if condition.relation is EQ and not is_double(bound):
            return None
        threshold = find_threshold(bound, 1 if weight > 0 else -1)
        is_past_bound = math.isfinite(threshold) and bound not in (threshold, Fraction(repr(threshold)))
        relation = LE if is_past_bound else condition.relation
        return Comparison(threshold, relation, name) if weight > 0 else Comparison(name, relation, threshold)
    if len(weights) == 2 and not constant and not sum(weights.values()):
        smaller, larger = sorted(weights, key=weights.__getitem__)
        return Comparison(smaller, condition.relation, larger)
    return None


type TieCase = Mapping[str, Coefficient]
"""A value for some symbols: for a maximum one of its operands, and for an input a constant or another input."""


def substitute_case(
    value: Coefficient, symbols: SymbolTable, case: TieCase, used: set[str] | None = None
) -> Coefficient:
    """Return a polynomial that has the sign of `value` wherever the symbols equal their replacements in `case`.

    It unfolds definitions until the result is 0 or too long, and adds the replaced symbols to `used`.
    """

    def unfold_symbols(value: Coefficient, keeps_scale: bool) -> Coefficient:
        names = get_symbols(value)
        for name, (operator, operands, *_) in reversed(symbols.items()):
            if name not in names or len(get_terms(value)) > _MAX_UNFOLDED_TERMS:
                continue
            if operator is Operator.RECIPROCAL and not keeps_scale:
                while name in get_symbols(value):
                    remainder, cofactor = split_by_symbol(value, name)
                    value = remainder * operands[0] + cofactor
            elif operator is Operator.ALIAS:
                value = substitute_symbol(value, name, operands[0])
            elif operator in _SPECIAL_VALUES and unfold_symbols(operands[0], True) == _SPECIAL_VALUES[operator][0]:
                value = substitute_symbol(value, name, _SPECIAL_VALUES[operator][1])
            elif operator is Operator.MAX and name in case:
                value = substitute_symbol(value, name, case[name])
                replaced.add(name)
            while inputs := [
                item for item in get_symbols(value) & case.keys() if symbols[item].operator is Operator.INPUT
            ]:
                value = substitute_symbol(value, inputs[0], case[inputs[0]])
                replaced.add(inputs[0])
            names = get_symbols(value)
        return value

    replaced = set() if used is None else used
    return unfold_symbols(value, False)


def check_case(value: Coefficient, symbols: SymbolTable, case: TieCase) -> list[SignCondition] | None:
    """Return the conditions under which `case` makes `value` zero, equations first. Return None if it does not."""
    conditions = []
    for name, replacement in case.items():
        if name not in symbols or not get_symbols(replacement) <= symbols.keys():
            return None
        operator, operands, *_ = symbols[name]
        if operator is Operator.MAX and replacement in operands:
            conditions += [SignCondition(LE, replacement - other) for other in operands if other != replacement]
        elif operator is Operator.INPUT:
            conditions.insert(0, SignCondition(EQ, make_symbol(name) - replacement))
        else:
            return None
    return conditions if substitute_case(value, symbols, case) == 0 else None


type _Denominator = tuple[int, Counter[str]]
"""A constant times integers named by symbols: an input's denominator, or the numerator under a reciprocal."""


class SeparationBounds:
    """Bounds the denominator of a rational value. One that is nearer to zero than its reciprocal is exactly zero."""

    def __init__(self, symbols: SymbolTable, inputs: Container[str]) -> None:
        self._symbols = symbols
        self._inputs = inputs
        self._denominators: dict[str, _Denominator | None] = {}

    def bound_denominator(self, value: Coefficient) -> tuple[Rational, Counter[str]] | None:
        """Return a constant and a multiset of inputs: the bound is the constant times those inputs' denominators."""
        if (denominator := self._find_multiple([value])) is None:
            return None
        constant: Rational = denominator[0]
        inputs: Counter[str] = Counter()
        for name in denominator[1].elements():
            if name in self._inputs:
                inputs[name] += 1
                continue
            (operand,) = self._symbols[name].operands
            high, inner = self._symbols.get_interval(operand)[1], self.bound_denominator(operand)
            if inner is None or isinstance(high, float):
                return None
            constant, inputs = constant * max(1, high * inner[0]), inputs + inner[1]
        return constant, inputs

    def _find_multiple(self, values: list[Coefficient]) -> _Denominator | None:
        """Return a common multiple of the denominators of `values`, or None if one may be irrational."""
        constant, factors = 1, Counter[str]()
        for monomial, weight in (term for value in values for term in get_terms(value).items()):
            term_constant, term_factors = weight.denominator, Counter[str]()
            for name in monomial:
                if (denominator := self._get_symbol_denominator(name)) is None:
                    return None
                term_constant *= denominator[0]
                term_factors.update(denominator[1])
            constant = math.lcm(constant, term_constant)
            factors |= term_factors
        return constant, factors

    def _get_symbol_denominator(self, name: str) -> _Denominator | None:
        if name not in self._denominators:
            symbol, denominator = self._symbols[name], None
            if symbol.is_integer:
                denominator = 1, Counter[str]()
            elif name in self._inputs or symbol.operator is Operator.RECIPROCAL:
                denominator = 1, Counter([name])
            elif symbol.operator in (Operator.ALIAS, Operator.MAX):
                denominator = self._find_multiple(list(symbol.operands))
            self._denominators[name] = denominator
        return self._denominators[name]
