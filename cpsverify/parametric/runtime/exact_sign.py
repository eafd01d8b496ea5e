"""Vectorized exact signs, for the lanes in which the floating-point filter is uncertain.

Numerators and denominators are arrays of Python integers, reduced once per symbol, which is about ten times faster than
a `Fraction` per operation.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.arithmetic.polynomial import Coefficient, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues, find_element
from cpsverify.lowering.symbolic.symbols import Symbol

Ratios = tuple[Any, Any]
"""Numerators and positive denominators: arrays of Python integers, or one integer for all lanes."""


class IrrationalValueError(ArithmeticError):
    """The value needs the enclosures of `symbols.Point`."""


class ExactBatchEvaluator:
    """Raises IrrationalValueError, or another ArithmeticError or an IndexError if a lane's value is undefined."""

    def __init__(self, symbols: Mapping[str, Symbol], lanes: Sequence[tuple[ParameterValues, tuple[int, ...]]]) -> None:
        self._symbols = symbols
        self._lanes = lanes
        self._symbol_values: dict[str, Ratios] = {}

    def check_condition(self, condition: SignCondition) -> NDArray[np.bool_]:
        return np.array(
            [
                condition.allows_sign((numerator > 0) - (numerator < 0))
                for numerator in self._broadcast_values(self._evaluate_polynomial(condition.value)[0])
            ]
        )

    def _broadcast_values(self, numbers: Any) -> list[int]:
        return numbers.tolist() if isinstance(numbers, np.ndarray) else [numbers] * len(self._lanes)

    def _evaluate_polynomial(self, value: Coefficient) -> Ratios:
        numerator, denominator = 0, 1
        for monomial, coefficient in get_terms(value).items():
            term_numerator, term_denominator = coefficient.numerator, coefficient.denominator
            for name in monomial:
                if name not in self._symbol_values:
                    self._symbol_values[name] = self._evaluate_symbol(self._symbols[name])
                term_numerator, term_denominator = (
                    term_numerator * self._symbol_values[name][0],
                    term_denominator * self._symbol_values[name][1],
                )
            numerator, denominator = (
                numerator * term_denominator + term_numerator * denominator,
                denominator * term_denominator,
            )
        return numerator, denominator

    def _evaluate_symbol(self, symbol: Symbol) -> Ratios:
        if symbol.operator is Operator.INDEX:
            return np.array([index[int(symbol.source)] for _, index in self._lanes], object), 1
        if symbol.operator is Operator.FIND:
            name, (value, rank) = str(symbol.source), map(int, symbol.operands)  # type: ignore[arg-type]
            return np.array([find_element(values.get_array(name), value, rank) for values, _ in self._lanes], object), 1
        operands = [
            [np.array(self._broadcast_values(component), object) for component in self._evaluate_polynomial(operand)]
            for operand in symbol.operands
        ]
        if symbol.operator is Operator.INPUT:
            element_indices = (operands[0][0] // operands[0][1]).tolist() if operands else [None] * len(self._lanes)
            name = str(symbol.source)
            pairs = [
                values.get_ratio(name, element_index)
                for (values, _), element_index in zip(self._lanes, element_indices, strict=True)
            ]
            numerator, denominator = np.array(pairs, object).T
            return numerator, denominator
        numerator, denominator = operands[0]
        if symbol.operator is Operator.RECIPROCAL and (numerator > 0).all():
            return denominator, numerator
        if symbol.operator not in (Operator.ALIAS, Operator.MAX):
            raise IrrationalValueError
        for other_numerator, other_denominator in operands[1:]:
            is_larger = other_numerator * denominator > numerator * other_denominator
            numerator, denominator = (
                np.where(is_larger, other_numerator, numerator),
                np.where(is_larger, other_denominator, denominator),
            )
        divisor = np.gcd(numerator, denominator)
        return numerator // divisor, denominator // divisor
