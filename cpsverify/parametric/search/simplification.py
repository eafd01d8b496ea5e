"""Reduces the number and evaluation cost of a proof's conditions, with an inference for each one that it drops.

It drops those that the declared ranges or other conditions imply. One that is exactly zero at the proof's point, as
when a `max` equals an operand, is unfolded into conditions that a floating-point filter can decide.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from cpsverify.arithmetic.polynomial import divide_by_monomial, get_terms, make_polynomial, to_primitive
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.implication import Combination, Inference
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.model.linear import EQ, LE, LT
from cpsverify.parametric.search.polynomial_factors import find_common_monomial
from cpsverify.parametric.search.range_implication import FUEL, RangeImplicationChecker

_MAX_COMPARED = 40

_Derivation = tuple[list[SignCondition], dict[SignCondition, Inference]]
"""The conditions to test, and the inferences that derive a conclusion from them."""


def simplify_conditions(
    evaluator: SymbolicEvaluator, claims: Iterable[SignCondition], range_checker: RangeImplicationChecker
) -> tuple[tuple[SignCondition, ...], dict[SignCondition, Inference]]:
    """Return conditions that imply `claims` and the guards of `evaluator`, and the inferences that show it."""
    simplifier, symbols = _Simplifier(range_checker, evaluator.point), evaluator.symbols
    retained: list[SignCondition] = []
    for guard, symbol_count in evaluator.guards.items():
        usable = [premise for premise in evaluator.assumptions if symbols.count_prefix(premise.value) <= symbol_count]
        for part in simplifier.reduce_condition(guard):
            if not any(simplifier.derive_from(other, part) for other in [*usable, *retained[:_MAX_COMPARED]]):
                retained.append(part)
    claims = [part for claim in claims for part in simplifier.reduce_condition(claim)]
    retained += claims
    for claim in claims if len(retained) <= _MAX_COMPARED else ():
        others = (other for other in [*evaluator.assumptions, *retained] if other is not claim)
        if any(simplifier.derive_from(other, claim) for other in others):
            retained.remove(claim)
    return tuple(retained), simplifier.inferences | range_checker.inferences


class _Simplifier:
    def __init__(self, range_checker: RangeImplicationChecker, point: Point) -> None:
        self.inferences: dict[SignCondition, Inference] = {}
        self._range_checker = range_checker
        self._symbols = range_checker.symbols
        self._point = point
        self._visited: set[SignCondition] = set()
        self._fuel = 0

    def _normalize_condition(self, condition: SignCondition) -> Iterator[SignCondition]:
        """Yield the primitive form of `condition`, unless it was seen before. A non-integer equation gives two."""
        relation, original = condition
        if condition in self.inferences:
            return
        positive = tuple([name for name in find_common_monomial([original]) if self._symbols[name].low > 0])
        quotient = divide_by_monomial(original, positive) if positive else original
        (value,) = to_primitive([quotient])
        if value != original:
            monomial, coefficient = next(iter(get_terms(quotient).items()))
            numerator, denominator = (Fraction(coefficient) / get_terms(value)[monomial]).as_integer_ratio()
            term = make_polynomial({positive: numerator}), SignCondition(relation, value)
            self.inferences[condition] = Combination(denominator, (term,))
        is_split = relation is EQ and not self._symbols.is_exact_integer(value)
        for part in (
            [SignCondition(LE, value), SignCondition(LE, -value)] if is_split else [SignCondition(relation, value)]
        ):
            if part not in self._visited and part not in self.inferences:
                self._visited.add(part)
                yield part

    def reduce_condition(self, condition: SignCondition) -> Iterator[SignCondition]:
        """Yield conditions that, with those yielded before, imply `condition`."""
        if self._symbols.is_implied_by_intervals(condition):
            return
        for part in self._normalize_condition(condition):
            if self._range_checker.is_implied(part):
                continue
            self._fuel = FUEL
            derivation = None if self._symbols.is_exact_integer(part.value) else self._unfold_zero_condition(part)
            if derivation is None or derivation[0] == [part]:
                yield part
                continue
            self.inferences = derivation[1] | self.inferences
            for leaf in derivation[0]:
                yield from self._normalize_condition(leaf)

    def derive_from(self, premise: SignCondition, condition: SignCondition) -> bool:
        """Try to infer `condition` from `premise` by their difference, after scaling to cancel one term."""
        terms, premise_terms = get_terms(condition.value), get_terms(premise.value)
        shared = [monomial for monomial in terms if monomial and terms[monomial] * premise_terms.get(monomial, 0) > 0]
        if not shared or EQ in (premise.relation, condition.relation):
            return False
        # An unbounded term must be the one that cancels.
        pivot = min(shared, key=lambda monomial: self._symbols[monomial[0]].low)
        scale, premise_scale = (max(weight, -weight) for weight in (premise_terms[pivot], terms[pivot]))
        if not self._range_checker.may_be_nonnegative([(scale, condition.value), (-premise_scale, premise.value)]):
            return False
        relation = LE if premise.relation is LT else condition.relation
        difference = SignCondition(relation, scale * condition.value - premise_scale * premise.value)
        if is_implied := self._range_checker.is_implied(difference):
            self.inferences[condition] = Combination(scale, ((premise_scale, premise), (1, difference)))
        return is_implied

    def _unfold_zero_condition(self, condition: SignCondition) -> _Derivation | None:
        """Derive `condition` from conditions that are nonzero at the point. Return None if there are none."""
        if self._symbols.is_implied_by_intervals(condition):
            return [], {}
        if (sign := self._point.get_sign(condition.value)) != 0:
            return ([condition], {}) if sign == 1 else None
        self._fuel -= 1
        for unfolding in self._range_checker.iter_unfoldings(condition, self._point) if self._fuel >= 0 else ():
            leaves, inferences = [], dict[SignCondition, Inference]({condition: unfolding})
            for premise in unfolding.get_premises(condition, self._symbols):
                if (derivation := self._unfold_zero_condition(premise)) is None:
                    break
                leaves += derivation[0]
                inferences |= derivation[1]
            else:
                return leaves, inferences
        return None
