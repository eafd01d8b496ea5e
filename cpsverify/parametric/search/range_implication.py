"""Proves, where it can, that the declared ranges imply a condition.

Interval arithmetic is tried first. Otherwise the last defined symbol is unfolded: an alias into its operand, a `max`
into each of its operands. Sampling only prunes conditions that are evidently false. Each success leaves `inferences`
for the kernel to check.
"""

from collections.abc import Iterator
from math import isfinite
from typing import Any

import numpy as np

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Monomial,
    get_symbols,
    get_terms,
    make_symbol,
    split_by_symbol,
)
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.implication import Inference, Unfolding
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import to_nearest_float
from cpsverify.lowering.symbolic.symbols import Point, Symbol, SymbolTable
from cpsverify.model.linear import EQ

FUEL = 24
"""The maximum number of symbols to unfold for one condition."""

_MAX_TERMS = 60
_SAMPLE_COUNT = 64
_UNBOUNDED_SAMPLE_RADIUS = 1e4
SAMPLE_OPERATORS: dict[str, Any] = {
    Operator.ALIAS: lambda value: value,
    Operator.RECIPROCAL: np.reciprocal,
    Operator.MAX: lambda *values: np.max(values, axis=0),
    Operator.POWER: np.power,
}


class RangeImplicationChecker:
    def __init__(self, symbols: SymbolTable) -> None:
        self.symbols = symbols
        self.inferences: dict[SignCondition, Inference] = {}
        self._monomial_samples: dict[Monomial, Any] = {(): np.ones(_SAMPLE_COUNT)}
        self._polynomial_samples: dict[Coefficient, Any] = {}
        self._random = np.random.default_rng(0)
        self._implication_cache: dict[SignCondition, bool] = {}
        self._fuel = 0

    def is_implied(self, condition: SignCondition) -> bool:
        if condition not in self._implication_cache:
            self._fuel = FUEL
            self._implication_cache[condition] = self._prove_condition(condition)
        return self._implication_cache[condition]

    def _prove_condition(self, condition: SignCondition) -> bool:
        if not self.may_be_nonnegative([(1, condition.value)]):
            return False
        if condition in self.inferences or self.symbols.is_implied_by_intervals(condition):
            return True
        self._fuel -= 1
        for unfolding in self.iter_unfoldings(condition) if self._fuel >= 0 else ():
            if all(map(self._prove_condition, unfolding.get_premises(condition, self.symbols))):
                self.inferences[condition] = unfolding
                return True
        return False

    def iter_unfoldings(self, condition: SignCondition, point: Point | None = None) -> Iterator[Unfolding]:
        """Yield ways to unfold the last defined symbol of `condition`. `point` selects the operand of a maximum."""
        terms, names = get_terms(condition.value), get_symbols(condition.value)
        for name in reversed(self.symbols) if len(terms) <= _MAX_TERMS and condition.relation is not EQ else ():
            operator, operands, *_ = self.symbols[name]
            if name not in names:
                continue
            if operator is Operator.MAX:
                _, cofactor = split_by_symbol(condition.value, name)
                low, high = (-1, 1) if name in get_symbols(cofactor) else self.symbols.get_interval(cofactor)
                if low >= 0:
                    yield from (Unfolding(name, index, is_increasing=True) for index in range(len(operands)))
                elif high > 0 and point is not None:
                    signs = [point.get_sign(operand - make_symbol(name)) for operand in operands]
                    yield Unfolding(name, signs.index(0) if 0 in signs else 0)
                else:
                    yield Unfolding(name)
                return
            if operator is Operator.ALIAS or (
                operator is Operator.RECIPROCAL and all(monomial.count(name) < 2 for monomial in terms)
            ):
                yield Unfolding(name)
                return

    def may_be_nonnegative(self, parts: list[tuple[Coefficient, Coefficient]]) -> bool:
        """Return False if the sum of scale * value over `parts` is clearly negative at some sample."""
        with np.errstate(all="ignore"):
            total, magnitude = sum(
                self._sample_polynomial(value) * [[factor := to_nearest_float(scale)], [abs(factor)]]
                for scale, value in parts
            )  # type: ignore[misc]
            return not (total < -1e-9 * magnitude).any()

    def _sample_polynomial(self, value: Coefficient) -> Any:
        """Return two rows: `value` at each sample, and the sum of its terms' absolute values."""
        if value not in self._polynomial_samples:
            terms = [
                to_nearest_float(coefficient) * self._sample_monomial(monomial)
                for monomial, coefficient in get_terms(value).items()
            ] or [np.zeros(_SAMPLE_COUNT)]
            self._polynomial_samples[value] = np.array([np.sum(terms, axis=0), np.abs(terms).sum(axis=0)])
        return self._polynomial_samples[value]

    def _sample_monomial(self, monomial: Monomial) -> Any:
        if monomial not in self._monomial_samples:
            if len(monomial) == 1:
                self._monomial_samples[monomial] = self._sample_symbol(self.symbols[monomial[0]])
            else:
                self._monomial_samples[monomial] = self._sample_monomial(monomial[:-1]) * self._sample_monomial(
                    monomial[-1:]
                )
        return self._monomial_samples[monomial]

    def _sample_symbol(self, symbol: Symbol) -> Any:
        if symbol.operator not in (Operator.INPUT, Operator.INDEX, Operator.FIND):
            operands = [self._sample_polynomial(operand)[0] for operand in symbol.operands]
            return (SAMPLE_OPERATORS.get(symbol.operator) or getattr(np, symbol.operator))(*operands)
        low, high = float(symbol.low), float(symbol.high)
        fractions = np.clip(self._random.uniform(-0.2, 1.2, _SAMPLE_COUNT), 0, 1)
        if isfinite(high - low):
            return low + fractions * (high - low)
        return np.clip((2 * fractions - 1) ** 5 * _UNBOUNDED_SAMPLE_RADIUS, low, high)
