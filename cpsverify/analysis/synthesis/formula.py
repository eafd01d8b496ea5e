"""A region as sign conditions in disjunctive or conjunctive normal form, and its text in the model's syntax."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cpsverify.arithmetic.polynomial import Coefficient, Monomial, get_terms
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import to_nearest_float
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import EQ, LE, LT, Rational

type Cube = tuple[SignCondition, ...]

_NUMPY_FUNCTIONS: dict[Operator, Any] = {
    Operator.RECIPROCAL: np.reciprocal,
    Operator.MAX: lambda *operands: reduce(np.maximum, operands),
    Operator.POWER: np.power,
    Operator.ATAN: np.arctan,
}
_MIRRORED = {"<=": ">=", "<": ">", "==": "=="}


class RegionFormula(NamedTuple):
    """The union of `cubes`, or its complement if `is_complement`. An input symbol's name is the axis's label."""

    cubes: Sequence[Cube]
    symbols: SymbolTable
    is_complement: bool = False

    def format_text(self) -> str:
        cubes = [[*map(_negate_condition, cube)] for cube in self.cubes] if self.is_complement else self.cubes
        inner, outer = (" or ", " and ") if self.is_complement else (" and ", " or ")
        if not cubes or not all(cubes):
            return "true" if bool(cubes) != self.is_complement else "false"
        common = [condition for condition in cubes[0] if all(condition in cube for cube in cubes)]
        rests = [self._format_conditions([item for item in cube if item not in common]) for cube in cubes]
        parts = self._format_conditions(common)
        if all(rests):
            alternatives = outer.join(
                f"({inner.join(remainder)})" if len(remainder) > 1 else remainder[0] for remainder in rests
            )
            parts.append(f"({alternatives})" if parts else alternatives)
        return inner.join(parts)

    def evaluate_floats(self, columns: Mapping[str, Any]) -> Any:
        """Return the truth value at each point of `columns`, in floating point."""
        known = dict(columns)

        def evaluate_value(value: Coefficient) -> Any:
            terms = get_terms(value).items()
            return sum(math.prod(map(known.__getitem__, names), start=to_nearest_float(k)) for names, k in terms)

        inside = np.zeros(np.broadcast(*columns.values()).shape, dtype=bool)
        with np.errstate(all="ignore"):
            for name, symbol in self.symbols.items():
                if symbol.operator is not Operator.INPUT:
                    function = _NUMPY_FUNCTIONS.get(symbol.operator) or getattr(np, symbol.operator.value)
                    known[name] = function(*[np.float64(evaluate_value(operand)) for operand in symbol.operands])
            for cube in self.cubes:
                truths = [
                    evaluate_value(value) > 0 if relation is LT else evaluate_value(value) >= 0
                    for relation, value in cube
                ]
                inside |= reduce(np.logical_and, truths, np.True_)
        return inside != self.is_complement

    def _format_conditions(self, conditions: Sequence[SignCondition]) -> list[str]:
        """Two opposite inequalities of a conjunction become an equation."""
        texts = []
        for position, condition in enumerate(conditions):
            opposite = SignCondition(LE, -condition.value)
            if self.is_complement or condition.relation is not LE or opposite not in conditions:
                texts.append(self._format_condition(condition))
            elif opposite not in conditions[:position]:
                texts.append(self._format_condition(SignCondition(EQ, condition.value)))
        return texts

    def _format_condition(self, condition: SignCondition) -> str:
        relation = {LE: "<=", LT: "<", EQ: "=="}[condition.relation]
        terms = self._sort_terms(-condition.value)
        bound = -terms.pop((), 0)
        left = {monomial: weight for monomial, weight in terms.items() if weight > 0}
        right = {monomial: -weight for monomial, weight in terms.items() if weight < 0}
        if not bound and left and right:
            return f"{self._format_sum(left)} {relation} {self._format_sum(right)}"
        first = next(iter(terms.values()), 1)
        is_kept = bound > 0 if left and right else first > 0  # A difference is compared with a positive number.
        scale = 1 / Fraction(first) if len(terms) == 1 else 1 if is_kept else -1
        products = ((monomial, scale * weight) for monomial, weight in terms.items())
        scaled = dict(sorted(products, key=lambda term: term[1] < 0))
        relation = relation if scale > 0 else _MIRRORED[relation]
        return f"{self._format_sum(scaled)} {relation} {format_number(scale * bound)}"

    def _sort_terms(self, value: Coefficient) -> dict[Monomial, Rational]:
        ranks = {name: rank for rank, name in enumerate(self.symbols)}
        terms = {tuple(sorted(names, key=ranks.__getitem__)): weight for names, weight in get_terms(value).items()}
        return dict(sorted(terms.items(), key=lambda term: (not term[0], [ranks[name] for name in term[0]])))

    def _format_sum(self, terms: Mapping[Monomial, Rational]) -> str:
        text = ""
        for monomial, weight in terms.items():
            factors = [format_number(max(weight, -weight))] * (abs(weight) != 1 or not monomial)
            for name in dict.fromkeys(monomial):
                factors.append(self._format_symbol(name) + f"^{monomial.count(name)}" * (monomial.count(name) > 1))
            sign = (" - " if weight < 0 else " + ") if text else "-" * (weight < 0)
            text += sign + " * ".join(factors)
        return text or "0"

    def _format_symbol(self, name: str) -> str:
        symbol = self.symbols[name]
        if symbol.operator is Operator.INPUT:
            return name
        operands = [self._format_sum(self._sort_terms(operand)) for operand in symbol.operands]
        if symbol.operator is Operator.RECIPROCAL:
            return f"(1 / ({operands[0]}))"
        if symbol.operator is Operator.POWER:
            return f"(({operands[0]})^({operands[1]}))"
        return f"{symbol.operator.value}({', '.join(operands)})"


def _negate_condition(condition: SignCondition) -> SignCondition:
    return SignCondition(LT if condition.relation is LE else LE, -condition.value)


def format_number(value: Rational) -> str:
    """Return a decimal if `value` has a finite one, and else a fraction."""
    digits = next((count for count in range(20) if 10**count % value.denominator == 0), None)
    if not digits:
        return str(value)
    integer_part, fraction = divmod(abs(value.numerator) * 10**digits // value.denominator, 10**digits)
    return f"{'-' * (value < 0)}{integer_part}.{fraction:0{digits}}"
