"""Adds proofs to a cache until they decide a set of values."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from time import monotonic

from cpsverify.kernel.parametric.obligations import ObligationKind
from cpsverify.lowering.symbolic.evaluator import UndefinedValueError
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.failures import FailureLog, ProverFailure
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.instances import Instances, to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, ProofCache
from cpsverify.parametric.search.prover import Prover
from cpsverify.util.budget import Budget, BudgetExceededError

INTERRUPTED = -math.inf
"""The deadline of a cancelled budget. A search that it ends does not count as a failure."""

_BACKOFF_THRESHOLD_SECONDS = 0.25
_MAX_BACKOFF_EXPONENT = 6
_MAX_HUB_FAILURES, _MAX_COMPARED_INSTANCES = 4, 20_000


class Learner:
    """Backs off exponentially from an obligation whose searches are slow and find no proof."""

    def __init__(
        self,
        cache: ProofCache,
        on_proof: Callable[[CompiledProof], None] = lambda _: None,
        on_failure: Callable[[ProverFailure], None] | None = None,
        on_undefined: Callable[[UndefinedValueError], None] = lambda _: None,
        backs_off: bool = True,
    ) -> None:
        self.on_undefined = on_undefined
        self._backs_off = backs_off
        self._on_failure = on_failure or FailureLog().record_failure
        self.cache = cache
        self._prover = Prover(cache)
        self._on_proof = on_proof
        self._failure_counts: Counter[int] = Counter()
        self._skip_counts: Counter[int] = Counter()

    def learn_proof(
        self, obligation_index: int, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> CompiledProof | None:
        """Stores and returns a proof for the instance. Raises InputError if a derived value is undefined."""
        if self._backs_off and self._skip_counts[obligation_index]:
            self._skip_counts[obligation_index] -= 1
            return None
        start_time = monotonic()
        try:
            proof = self._prover.prove_instance(obligation_index, values, index, budget)
        except MemoryError:
            raise
        except Exception as error:
            obligation = self.cache.obligations[obligation_index]
            if isinstance(error, UndefinedValueError):
                self.on_undefined(error)
            if isinstance(error, InputError) and obligation.kind is ObligationKind.DEFINED:
                raise
            if not isinstance(error, BudgetExceededError | InputError):
                self._on_failure(ProverFailure.from_exception(error, f"proving {obligation.format_description()}"))
            if budget.deadline != INTERRUPTED and monotonic() - start_time > _BACKOFF_THRESHOLD_SECONDS:
                self._skip_counts[obligation_index] = (
                    2 ** min(self._failure_counts[obligation_index], _MAX_BACKOFF_EXPONENT) - 1
                )
                self._failure_counts[obligation_index] += 1
            return None
        self._failure_counts[obligation_index] //= 2
        self.cache.add_proof(proof)
        self._on_proof(proof)
        return proof

    def learn_violation(
        self, obligation_index: int, values: ParameterValues, index: InstanceIndex, budget: Budget
    ) -> CompiledProof | None:
        """Store and return a counterexample of a hub and a few instances, if a quick search finds one."""
        try:
            proof = self._prover.find_hub_violation(obligation_index, values, index, budget)
        except MemoryError:
            raise
        except Exception as error:
            if not isinstance(error, BudgetExceededError | InputError):
                self._on_failure(ProverFailure.from_exception(error, "searching for a counterexample"))
            return None
        if proof:
            self.cache.add_proof(proof)
            self._on_proof(proof)
        return proof

    def prove_open_instances(self, status: ObligationStatus, values: ParameterValues, budget: Budget) -> Iterator[int]:
        """Prove open instances until the outcome is final. Yield the obligation's index after each attempt."""
        failed: dict[int, list[InstanceIndex]] = {}
        max_failures = _MAX_HUB_FAILURES if status.has_large_hub else 1
        is_violation_search_due = status.has_large_hub
        while not status.compute_outcome()[1] and budget.get_remaining_seconds():
            candidates = (
                obligation
                for obligation in status.get_required_obligations()
                if len(failed.get(obligation, ())) < max_failures
            )
            if (obligation_index := next(candidates, None)) is None:
                return
            if (
                is_violation_search_due
                and self.cache.obligations[obligation_index].kind is ObligationKind.TIME_PROGRESS
            ):
                is_violation_search_due = False
                yield from self._search_hub_violations(status, values, budget)
                continue
            instances, failures = status.open[obligation_index], failed.setdefault(obligation_index, [])
            if status.has_large_hub:
                index = self._choose_instance(instances, values, failures)
            else:
                (index,) = to_index_tuples(instances[:1])
            if index is not None and (proof := self.learn_proof(obligation_index, values, index, budget)):
                self.cache.apply_proof(status, proof, values)
            if len(status.open.get(obligation_index, ())) == len(instances):
                failures.append(index or ())
            yield obligation_index

    def _search_hub_violations(
        self, status: ObligationStatus, values: ParameterValues, budget: Budget
    ) -> Iterator[int]:
        """Try for a counterexample of each property whose stored proofs leave instances open at `values`.

        One over all automata needs no time progress, which in a faulty state often has no proof short of the product.
        """
        for obligation_index in list(status.open):
            is_property = self.cache.obligations[obligation_index].kind is ObligationKind.PROPERTY
            if not (is_property and self.cache.proof_indexes[obligation_index].count):
                continue
            failures: list[InstanceIndex] = []
            while len(failures) < _MAX_HUB_FAILURES and budget.get_remaining_seconds():
                if (index := self._choose_instance(status.open[obligation_index], values, failures)) is None:
                    break
                if proof := self.learn_violation(obligation_index, values, index, budget):
                    self.cache.apply_proof(status, proof, values)
                    yield obligation_index
                    break
                failures.append(index)

    def _choose_instance(
        self, instances: Instances, values: ParameterValues, failures: Sequence[InstanceIndex]
    ) -> InstanceIndex | None:
        """Return one with the rarest choices, such as start modes, among those that differ from all of `failures`.

        A few instances in unusual modes make many instances of a property fail, and theirs has the shortest run.
        """
        parameters = self.cache.query.template.parameters
        arrays = [
            values.floats[name] for name in self.cache.query.open if parameters[name].choices and parameters[name].size
        ]

        def get_choices(index: InstanceIndex) -> tuple[float, ...]:
            return tuple([array[element - 1] for array in arrays for element in index if 1 <= element <= len(array)])

        groups: dict[tuple[float, ...], list[InstanceIndex]] = {}
        for index in to_index_tuples(instances[:_MAX_COMPARED_INSTANCES]):
            groups.setdefault(tuple(sorted(get_choices(index))), []).append(index)
        for index in failures:
            groups.pop(tuple(sorted(get_choices(index))), None)
        return min(groups.values(), key=len)[0] if groups else None
