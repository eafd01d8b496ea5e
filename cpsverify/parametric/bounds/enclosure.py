"""The sign of a polynomial in a proof's symbols along one parameter, by interval arithmetic and bisection."""

import math
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from functools import reduce
from typing import cast

from cpsverify.arithmetic.polynomial import Coefficient, Monomial, get_symbols, get_terms
from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.intervals import (
    EnclosureError,
    FloatInterval,
    add_intervals,
    enclose_rational,
    multiply_intervals,
    require_finite,
)
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.util.budget import Budget

type Cell = tuple[Fraction, Fraction, int]
"""A closed interval and the sign there, which is 0 if it is undetermined."""

_MAX_CELLS_PER_LEVEL = 24
_RELATIVE_WIDTH = 1e-7
_LIBM_ERROR = 2.0**-48


def find_dependent(symbols: SymbolTable, names: Iterable[str]) -> set[str]:
    """Return `names` and the symbols that are defined in terms of them."""
    dependent = set(names)
    for name, symbol in symbols.items():
        if any(get_symbols(operand) & dependent for operand in symbol.operands):
            dependent.add(name)
    return dependent


class SignEncloser:
    """`free` are the names of the parameter, and `dependent` those of all symbols that depend on it.

    Any other input has its interval in `given`, or else its value at `point`.
    """

    def __init__(
        self,
        symbols: SymbolTable,
        free: Collection[str],
        dependent: Collection[str],
        point: Point,
        given: Mapping[str, FloatInterval] | None = None,
    ) -> None:
        self._symbols = symbols
        self._free = free
        self._dependent = dependent
        self._point = point
        self._constants = dict(given or {})
        self._collected: dict[Coefficient, dict[Monomial, FloatInterval]] = {}
        self._cell: FloatInterval | None = None
        self._variables: dict[str, FloatInterval] = {}

    def get_sign(self, value: Coefficient, cell: FloatInterval, is_zero_positive: bool = False) -> int:
        """Return the sign of `value` throughout `cell`, or 0 if it is undetermined."""
        if cell != self._cell:
            self._cell, self._variables = cell, dict.fromkeys(self._free, cell)
        try:
            low, high = self._enclose_polynomial(value)
        except EnclosureError:
            return 0
        return (low > 0 or (is_zero_positive and low == 0)) - (high < 0)

    def find_cells(
        self, value: Coefficient, span: FloatInterval, budget: Budget, is_zero_positive: bool = False
    ) -> list[Cell]:
        """Cover `span` with cells, in ascending order. Adjacent cells differ in sign."""
        pending, min_width = [span], _RELATIVE_WIDTH * min(span[1] - span[0], 1.0)
        cells: list[tuple[float, float, int]] = []
        while pending:
            is_last_level, level, pending = len(pending) > _MAX_CELLS_PER_LEVEL, pending, []
            budget.charge_work()
            for left, right in level:
                sign, middle = self.get_sign(value, (left, right), is_zero_positive), (left + right) / 2
                if sign or is_last_level or right - left <= max(min_width, _RELATIVE_WIDTH * abs(middle)):
                    cells.append((left, right, sign))
                else:
                    pending += [(left, middle), (middle, right)]
        merged: list[tuple[float, float, int]] = []
        for left, right, sign in sorted(cells):
            merged.append((merged.pop()[0] if merged and merged[-1][2] == sign else left, right, sign))
        return [(Fraction(left), Fraction(right), sign) for left, right, sign in merged]

    def _enclose_polynomial(self, value: Coefficient) -> FloatInterval:
        if (terms := self._collected.get(value)) is None:
            terms = self._collected[value] = self._collect_terms(value)
        total, variables = (0.0, 0.0), self._variables
        for names, term in terms.items():
            for name in names:
                if name not in variables:
                    variables[name] = self._enclose_symbol(name)
                term = require_finite(*multiply_intervals(term, variables[name]))
            total = add_intervals(total, term)
        return require_finite(*total)

    def _collect_terms(self, value: Coefficient) -> dict[Monomial, FloatInterval]:
        """Return each monomial in the dependent symbols, with an enclosure of its coefficient."""
        terms: dict[Monomial, FloatInterval] = {}
        for monomial, weight in get_terms(value).items():
            term, names = enclose_rational(weight), cast(Monomial, ())
            for name in monomial:
                if name in self._dependent:
                    names += (name,)
                    continue
                if name not in self._constants:
                    self._constants[name] = self._enclose_symbol(name)
                term = require_finite(*multiply_intervals(term, self._constants[name]))
            terms[names] = add_intervals(terms[names], term) if names in terms else term
        return terms

    def _enclose_symbol(self, name: str) -> FloatInterval:
        """The enclosure holds where the symbol is defined. A proof's guards exclude the rest."""
        symbol = self._symbols[name]
        if symbol.operator in (Operator.INPUT, Operator.INDEX, Operator.FIND):
            return require_finite(*enclose_rational(cast(Fraction, self._point[name])))
        first, *others = map(self._enclose_polynomial, symbol.operands)
        match symbol.operator:
            case Operator.ALIAS | Operator.MAX:
                return reduce(lambda left, right: (max(left[0], right[0]), max(left[1], right[1])), others, first)
            case Operator.RECIPROCAL:
                return intervals.enclose_power(first, -1)
            case Operator.SQRT:
                return intervals.square_root((max(first[0], 0.0), max(first[1], 0.0)))
            case Operator.POWER:
                return intervals.enclose_exponential(multiply_intervals(intervals.enclose_logarithm(first), others[0]))
            case Operator.ATAN:
                return math.atan(first[0]) - _LIBM_ERROR, math.atan(first[1]) + _LIBM_ERROR
        return intervals.FUNCTIONS[symbol.operator.value](first)
