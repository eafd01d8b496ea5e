"""Proves a model with differential equations safe on a whole box of parameter values.

An enclosure treats each parameter as a constant that is only known to lie in an interval, so it holds for a box as it
does for a point. The conditions of stored proofs and the guards of lowering are checked by interval arithmetic.
"""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from time import monotonic, thread_time

from cpsverify.arithmetic.polynomial import get_symbols
from cpsverify.arithmetic.validated.intervals import FloatInterval
from cpsverify.kernel.parametric.obligations import ObligationVerdict
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ, LE
from cpsverify.parametric.bounds.enclosure import SignEncloser, find_dependent
from cpsverify.parametric.runtime.compiled_proof import CompiledProof, ConditionFilter, KeyParameter
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.util.budget import Budget
lazy from cpsverify.parametric.runtime.enclosures import OpenInstances

type Instance = tuple[int, InstanceIndex]

_MAX_ATTEMPT_SECONDS = 0.5


class Box:
    """The `intervals` of some real parameters or elements. They contain the values at the box's center."""

    def __init__(self, intervals: Mapping[KeyParameter, FloatInterval]) -> None:
        self.intervals = intervals

    def satisfies_filter(
        self, tested: ConditionFilter | CompiledProof, center: ParameterValues, index: InstanceIndex
    ) -> bool:
        """Precondition: the conditions hold at `center`, so those that read no interval hold throughout."""
        point = Point(tested.symbols, center, index)
        given: dict[str, FloatInterval] = {}
        with suppress(InputError, IndexError):
            for name, symbol in tested.symbols.items():
                if symbol.operator is Operator.INPUT:
                    key = symbol.source, point.evaluate_polynomial(symbol.operands[0]) if symbol.operands else None
                    given |= {name: self.intervals[key]} if key in self.intervals else {}  # type: ignore[index]
            encloser = SignEncloser(tested.symbols, (), (), point, given)
            dependent = find_dependent(tested.symbols, given)
            return all(
                relation is not EQ and encloser.get_sign(value, (0.0, 0.0), relation is LE) > 0
                for relation, value in tested.conditions
                if not dependent.isdisjoint(get_symbols(value))
            )
        return False


def list_instances(cache: ProofCache, values: ParameterValues) -> list[Instance]:
    return [
        (obligation_index, index)
        for obligation_index, enumerator in enumerate(cache.enumerators)
        if not cache.proof_indexes[obligation_index].always_holds
        for index in to_index_tuples(enumerator.get_instances(values))
    ]


def holds_on_box(
    cache: ProofCache, instances: Iterable[Instance], center: ParameterValues, box: Box, seconds: float, budget: Budget
) -> bool:
    """Return whether each of `instances` is proved to hold throughout `box`. `seconds` is as for `enclose_within`."""
    remaining: dict[int, dict[InstanceIndex, None]] = {}
    for obligation_index, index in instances:
        if not any(
            proof.verdict is ObligationVerdict.HOLDS
            and find_applicable_proof([proof], center, index)
            and box.satisfies_filter(proof, center, index)
            for proof in cache.proof_indexes[obligation_index].get_candidates(center.floats)
        ):
            remaining.setdefault(obligation_index, {})[index] = None
    return enclose_within(cache, remaining, center, seconds, budget, box)


def enclose_within(
    cache: ProofCache,
    remaining: OpenInstances,
    values: ParameterValues,
    seconds: float,
    budget: Budget,
    box: Box | None = None,
    suspected: Container[int] = (),
) -> bool:
    """Return whether enclosures show all `remaining` instances to hold, in `seconds` and half of `budget` at most.

    It starts again if the thread was descheduled for most of that time. Raises BudgetExceededError.
    """
    while any(remaining.values()):
        budget.charge_work()
        allowed_seconds = min(seconds, _MAX_ATTEMPT_SECONDS, budget.get_remaining_seconds() / 2)
        deadline, start_seconds = monotonic() + allowed_seconds, thread_time()
        if cache.enclosures.decide_instances(remaining, values, deadline, box, suspected):
            return False
        if monotonic() < deadline or thread_time() - start_seconds > allowed_seconds / 2:
            break
        seconds *= 2
    return not any(remaining.values())
