"""Checks that the conditions which a proof tests imply all those that its argument needs.

A condition is established if it is tested or assumed, if an inference derives it from established conditions, or by
interval arithmetic over the declared ranges. Intervals and inferences are valid only where their symbols are defined,
and that is what the lowering's guards ensure. So a guard that was recorded when `n` symbols existed must be derived
from the first `n` symbols alone. By induction on `n`, every symbol is defined wherever the tested conditions hold.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, get_symbols, split_by_symbol, substitute_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.farkas import require
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import EQ, LE, LT, RELATION_SYMBOLS


class Combination(NamedTuple):
    """`scale` times the conclusion's value is the sum of `terms`, each a positive multiplier and a premise."""

    scale: Coefficient
    terms: tuple[tuple[Coefficient, SignCondition], ...]

    def get_premises(self, conclusion: SignCondition, _: SymbolTable) -> list[SignCondition]:
        relations = {premise.relation for _, premise in self.terms}
        require(
            self.scale * conclusion.value == sum(multiplier * premise.value for multiplier, premise in self.terms)
            and (conclusion.relation is LE or (LT in relations if conclusion.relation is LT else relations == {EQ})),
            "a combination of conditions does not give its conclusion",
        )
        multipliers = [self.scale, *(multiplier for multiplier, _ in self.terms)]
        return [*(premise for _, premise in self.terms), *(SignCondition(LT, factor) for factor in multipliers)]


class Unfolding(NamedTuple):
    """Replaces `symbol` by its definition: an alias or a maximum by each operand, or by the one at `operand_index`.

    That operand must be the largest, unless the conclusion `is_increasing` in the symbol.
    """

    symbol: str
    operand_index: int | None = None
    is_increasing: bool = False

    def get_premises(self, conclusion: SignCondition, symbols: SymbolTable) -> list[SignCondition]:
        (relation, value), (operator, operands, *_) = conclusion, symbols[self.symbol]
        remainder, cofactor = split_by_symbol(value, self.symbol)
        if operator is Operator.RECIPROCAL:
            return [SignCondition(relation, remainder * operands[0] + cofactor)]
        require(operator in (Operator.ALIAS, Operator.MAX), f"{self.symbol} cannot be unfolded")
        if self.operand_index is None:
            return [SignCondition(relation, substitute_symbol(value, self.symbol, operand)) for operand in operands]
        selected = operands[self.operand_index]
        premise = SignCondition(relation, substitute_symbol(value, self.symbol, selected))
        if not self.is_increasing:
            return [premise, *(SignCondition(LE, selected - operand) for operand in operands)]
        require(relation is not EQ and self.symbol not in get_symbols(cofactor), "a condition is not monotone")
        return [premise, SignCondition(LE, cofactor)]


Inference = Combination | Unfolding


def check_implication(
    evaluator: SymbolicEvaluator,
    tested: Iterable[SignCondition],
    inferences: Mapping[SignCondition, Inference],
    required: Iterable[SignCondition],
) -> None:
    """Raise CertificateError unless `tested` implies `required` and the guards of `evaluator`."""
    symbols, unused = evaluator.symbols, dict(inferences)
    symbol_counts = {
        condition: symbols.count_prefix(condition.value) for condition in (*tested, *evaluator.assumptions)
    }

    def establish_condition(condition: SignCondition) -> int:
        """Return the number of leading symbols that the derivation of `condition` reads."""
        if (count := symbol_counts.get(condition)) is None:
            relation, value = condition
            # An inference is used once, so that a cyclic derivation fails.
            if inference := unused.pop(condition, None):
                premises = inference.get_premises(condition, symbols)
            elif relation is EQ:
                premises = [SignCondition(LE, value), SignCondition(LE, -value)]
            elif symbols.is_implied_by_intervals(condition):
                premises = []
            else:
                raise CertificateError(f"the condition 0 {RELATION_SYMBOLS[relation]} {value!s:.200} was dropped")
            count = symbol_counts[condition] = max([symbols.count_prefix(value), *map(establish_condition, premises)])
        return count

    for guard, symbol_count in evaluator.guards.items():
        require(establish_condition(guard) <= symbol_count, "a guard is derived from a symbol that depends on it")
    for condition in required:
        establish_condition(condition)
