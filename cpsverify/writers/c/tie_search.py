"""Finds the cases in which a condition's value is zero by construction, for code that cannot evaluate it exactly.

Symbols are sampled with many inputs at a range end, at 0, or equal to another. Where a value vanishes, the sample's
coincidences and the operands that its maxima select are a candidate case, which is then minimized.
"""

from collections.abc import Mapping
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpsverify.arithmetic.polynomial import Coefficient, Monomial, get_symbols, get_terms, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import OPERATORS, Operator
from cpsverify.lowering.symbolic.query import to_nearest_float
from cpsverify.lowering.symbolic.symbols import Symbol, SymbolTable
from cpsverify.model.linear import LE
from cpsverify.parametric.codegen.exact_tests import TieCase, substitute_case
from cpsverify.parametric.search.range_implication import SAMPLE_OPERATORS

_SAMPLE_COUNT = 512
_MAX_ATTEMPTS = 6
_UNBOUNDED_RADIUS = 1000.0
_COINCIDENCE_SHARE = 0.45


class TieSearch:
    """Symbols of one name are assumed to have one definition. Where they do not, cases are missed, and no more."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._inputs: dict[str, Symbol] = {}
        self._samples: dict[Monomial, NDArray[np.float64]] = {(): np.ones(_SAMPLE_COUNT)}
        self._options: dict[str, list[tuple[Coefficient, NDArray[np.bool_]]]] = {}
        self._cases: dict[SignCondition, list[TieCase]] = {}

    def find_cases(self, condition: SignCondition, symbols: SymbolTable) -> list[TieCase]:
        if condition not in self._cases:
            is_candidate = condition.relation is LE and not symbols.is_exact_integer(condition.value)
            with np.errstate(all="ignore"):
                self._cases[condition] = self._search_cases(condition.value, symbols) if is_candidate else []
        return self._cases[condition]

    def _search_cases(self, value: Coefficient, symbols: SymbolTable) -> list[TieCase]:
        terms = self._sample_terms(value, symbols)
        is_zero = np.abs(terms.sum(axis=0)) <= 1e-13 * np.abs(terms).sum(axis=0)
        if not is_zero.any():
            return []
        cases, symbols = [], symbols.collect_dependencies([value])
        options = [(name, *option) for name in symbols for option in self._options.get(name, ())]
        options = [option for option in options if get_symbols(option[1]) <= symbols.keys()]
        coincidence_counts = sum((mask for *_, mask in options), np.zeros(_SAMPLE_COUNT))
        for _ in range(_MAX_ATTEMPTS):
            if not is_zero.any():
                break
            sample = int(np.where(is_zero, coincidence_counts, np.inf).argmin())
            is_zero[sample] = False
            case: TieCase = {name: replacement for name, replacement, mask in options if mask[sample]}
            if substitute_case(value, symbols, case, used := set[str]()) == 0:
                case = _minimize_case(value, symbols, {name: case[name] for name in case if name in used})
                cases.append(case)
                masks = [mask for name, replacement, mask in options if name in case and case[name] == replacement]
                is_zero &= ~np.all(masks, axis=0)
        return cases

    def _sample_terms(self, value: Coefficient, symbols: SymbolTable) -> NDArray[np.float64]:
        terms = get_terms(value).items() or [((), 0)]
        return np.array([to_nearest_float(weight) * self._sample_monomial(names, symbols) for names, weight in terms])

    def _sample_monomial(self, monomial: Monomial, symbols: SymbolTable) -> NDArray[np.float64]:
        if monomial not in self._samples:
            self._samples[monomial] = (
                self._sample_symbol(monomial[0], symbols)
                if len(monomial) == 1
                else self._sample_monomial(monomial[:-1], symbols) * self._sample_monomial(monomial[-1:], symbols)
            )
        return self._samples[monomial]

    def _sample_symbol(self, name: str, symbols: SymbolTable) -> Any:
        symbol = symbols[name]
        if symbol.operator not in OPERATORS:
            return self._sample_input(name, symbol)
        operands = [self._sample_terms(operand, symbols).sum(axis=0) for operand in symbol.operands]
        if symbol.operator is Operator.MAX:
            selected = np.argmax(operands, axis=0)
            self._options[name] = [(operand, selected == rank) for rank, operand in enumerate(symbol.operands)]
        return (SAMPLE_OPERATORS.get(symbol.operator) or getattr(np, symbol.operator))(*operands)

    def _sample_input(self, name: str, symbol: Symbol) -> NDArray[np.float64]:
        low = float(symbol.low) if isfinite(symbol.low) else min(float(symbol.high), 0) - _UNBOUNDED_RADIUS
        high = float(symbol.high) if isfinite(symbol.high) else max(low, 0) + _UNBOUNDED_RADIUS
        samples = self._random.uniform(low, high, _SAMPLE_COUNT)
        if symbol.operator is not Operator.INPUT or symbol.is_integer:
            return samples
        constants = dict.fromkeys(end for end in (symbol.low, symbol.high, 0) if low <= end <= high and isfinite(end))
        choices: list[tuple[Any, Any]] = [(constant, float(constant)) for constant in constants]
        similar = [other for other, definition in self._inputs.items() if definition[2:4] == symbol[2:4]]
        choices += [(make_symbol(other), self._samples[other,]) for other in similar]
        draws = self._random.uniform(0, len(choices) / _COINCIDENCE_SHARE, _SAMPLE_COUNT).astype(int)
        for rank, (_, values) in enumerate(choices):
            samples = np.where(draws == rank, values, samples)
        # Constants come last, so that they take precedence in a case.
        self._options[name] = [(replacement, samples == values) for replacement, values in reversed(choices)]
        self._inputs[name] = symbol
        return samples


def _minimize_case(value: Coefficient, symbols: SymbolTable, case: TieCase) -> TieCase:
    for name in list(case):
        smaller: Mapping[str, Coefficient] = {other: case[other] for other in case if other != name}
        if substitute_case(value, symbols, smaller) == 0:
            case = smaller
    return case
