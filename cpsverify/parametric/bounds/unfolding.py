"""Rewrites a sign condition into conditions without an alias, a reciprocal or a `max`.

Invariant: wherever its symbols are defined, a condition is equivalent to its unfolding.
"""

from collections.abc import Container

from cpsverify.arithmetic.polynomial import Coefficient, get_symbols, split_by_symbol, substitute_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import EQ, LE

type Disjunction = list[list[SignCondition]]

_UNFOLDED_OPERATORS = (Operator.ALIAS, Operator.RECIPROCAL, Operator.MAX)


def unfold_last_symbol(condition: SignCondition, symbols: SymbolTable, names: Container[str]) -> Disjunction | None:
    """Eliminate the last defined of `names` that can be unfolded. Return None if `condition` has none."""
    relation, value = condition
    used = get_symbols(value)
    for name, symbol in reversed(symbols.items()):
        if name not in used or name not in names or symbol.operator not in _UNFOLDED_OPERATORS:
            continue
        if symbol.operator is Operator.RECIPROCAL:
            return [[SignCondition(relation, _clear_reciprocal(value, name, symbol.operands[0]))]]
        cases = [SignCondition(relation, substitute_symbol(value, name, operand)) for operand in symbol.operands]
        cofactor = split_by_symbol(value, name)[1]
        if relation is not EQ and not get_symbols(cofactor):
            return [[case] for case in cases] if cofactor > 0 else [cases]  # type: ignore[operator]
        return [
            [*(SignCondition(LE, operand - other) for other in symbol.operands if other is not operand), case]
            for operand, case in zip(symbol.operands, cases, strict=True)
        ]
    return None


def _clear_reciprocal(value: Coefficient, name: str, operand: Coefficient) -> Coefficient:
    """Multiply `value` by a power of `operand`. That keeps its sign, since only positive values have a reciprocal."""
    total, value = split_by_symbol(value, name)
    while value:
        remainder, value = split_by_symbol(value, name)
        total = total * operand + remainder
    return total
