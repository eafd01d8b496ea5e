"""Chooses the cheapest envelopes that prove an obligation of a model with differential equations."""

from contextlib import suppress
from typing import NamedTuple

from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.envelopes.arguments import check_envelopes
from cpsverify.kernel.envelopes.symbolic_bounds import BoundArithmetic
from cpsverify.kernel.envelopes.tubes import Precision
from cpsverify.kernel.errors import CertificateError
from cpsverify.kernel.parametric.arguments import Envelopes
from cpsverify.kernel.parametric.farkas import require
from cpsverify.kernel.parametric.obligations import Obligation
from cpsverify.kernel.parametric.subnetwork_builder import SubnetworkBuilder
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.linear import EQ
from cpsverify.parametric.runtime.compiled_proof import ConditionFilter
from cpsverify.util.budget import Budget, BudgetExceededError

_CANDIDATES = (
    Envelopes(1, False, True),
    Envelopes(1, False, False),
    Envelopes(12, False, False),
    Envelopes(1, True, False),
    Envelopes(1, True, True),
    Envelopes(12, True, True),
    Envelopes(12, True, False),
)
_MAX_ATTEMPTS = 64
_MAX_UNPRUNED_CONDITIONS = 24


class _Attempt(NamedTuple):
    """Wherever `branches` hold, the check gives these `conditions`, or fails if they are None."""

    branches: ConditionFilter
    conditions: ConditionFilter | None


class _LimitedArithmetic(BoundArithmetic):
    """Gives up on a proof that would be slow to evaluate, since one that prunes paths is shorter."""

    def assume(self, condition: SignCondition) -> None:
        super().assume(condition)
        require(len(self.conditions) <= _MAX_UNPRUNED_CONDITIONS, "the proof has too many conditions")


class EnvelopeProver:
    """Remembers each check, so that a point at which no candidate holds costs only some filters."""

    def __init__(self, obligation: Obligation) -> None:
        self._obligation = obligation
        self._attempts: dict[Envelopes, list[_Attempt]] = {argument: [] for argument in _CANDIDATES}

    def find_argument(self, values: ParameterValues, index: InstanceIndex, budget: Budget) -> Envelopes:
        for argument, attempts in self._attempts.items():
            attempt = next((attempt for attempt in attempts if attempt.branches.holds_at(values, index)), None)
            if attempt is None and len(attempts) < _MAX_ATTEMPTS:
                budget.charge_work()
                attempts.append(attempt := self._run_check(argument, values, index))
            if attempt and attempt.conditions and attempt.conditions.holds_at(values, index):
                return argument
        raise BudgetExceededError(f"no envelopes prove {self._obligation.format_description()} at these values")

    def _run_check(self, argument: Envelopes, values: ParameterValues, index: InstanceIndex) -> _Attempt:
        builder = SubnetworkBuilder(self._obligation, values, index)
        evaluator, conditions = builder.evaluator, None
        arithmetic_type = _LimitedArithmetic if argument.is_timed and not argument.prunes else BoundArithmetic
        arithmetic, symbols = arithmetic_type(evaluator, evaluator.point.get_sign), evaluator.symbols
        with suppress(CertificateError):
            check_envelopes(builder, arithmetic, Precision(argument.band_count, argument.prunes), argument.is_timed)
            conditions = ConditionFilter(list(arithmetic.conditions), symbols, len(index))
        guards = [
            guard for guard in evaluator.guards if guard.relation is not EQ or symbols.is_exact_integer(guard.value)
        ]
        return _Attempt(ConditionFilter([*guards, *arithmetic.branches], symbols, len(index)), conditions)
