"""Builds path tables for random requests and for misses, in steps that the offline worker runs between jobs."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic, thread_time

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.table_search import TableSearch
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.path_tables import CompiledTable
from cpsverify.parametric.runtime.proof_cache import START_KINDS
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_INITIAL_SECONDS = 6.0
_SUFFICIENT_STEP_COUNT = 400
_DECISION_SECONDS, _SEARCH_TIMEOUT_SECONDS = 0.05, 0.01


class TableWarmup:
    """Ends when its time is spent, or when many requests in a row have needed no new table.

    Tables do not decide the initial states, so `learner` proves those.
    """

    def __init__(self, learner: Learner, on_table: Callable[[CompiledTable], None]) -> None:
        self._learner, self._cache, self._on_table = learner, learner.cache, on_table
        self._requests = RequestSampler(self._cache.query, seed=4).iter_requests()
        self._searches = [
            TableSearch(self._cache, obligation.index, Budget()) for obligation in self._cache.obligations
        ]
        self._pending = [self._cache.query.encode_initial_values()]
        self._remaining_seconds, self._remaining_steps = _INITIAL_SECONDS, _SUFFICIENT_STEP_COUNT

    def add_request(self, values: ParameterValues) -> None:
        self._pending.append(values)

    def run_step(self, budget: Budget) -> bool:
        """Add one table or proof for the next request, if it needs any. Return False if there is nothing to do."""
        if not self._pending and min(self._remaining_seconds, self._remaining_steps) <= 0:
            return False
        start_time, values = thread_time(), self._pending.pop() if self._pending else next(self._requests)
        self._remaining_steps -= 1
        with suppress(InputError):
            if self._extend_cover(values, budget):
                self._pending.append(values)
                self._remaining_steps = _SUFFICIENT_STEP_COUNT
        self._remaining_seconds -= thread_time() - start_time
        return True

    def _extend_cover(self, values: ParameterValues, budget: Budget) -> bool:
        status = self._cache.decide_obligations(values, monotonic() + _DECISION_SECONDS)
        for index in () if status.compute_outcome()[1] else status.get_required_obligations():
            (instance,), search = to_index_tuples(status.open[index][:1]), self._searches[index]
            if self._cache.obligations[index].kind in START_KINDS:
                return bool(self._learner.learn_proof(index, values, instance, budget))
            table_count = len(search.tables)
            inconclusive = () if self._cache.obligations[index].cluster else status.get_inconclusive_verdicts()
            if search.cover_sample(values, instance, inconclusive) and len(search.tables) > table_count:
                table = search.tables[-1]
                table.timeout_seconds = _SEARCH_TIMEOUT_SECONDS
                self._cache.add_table(table)
                self._on_table(table)
                return True
        return False
