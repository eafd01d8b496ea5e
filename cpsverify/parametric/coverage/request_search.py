"""Proves what random whole requests need, so that each proof goes where the most requests would miss.

A search of one obligation also covers values at which another obligation has made the outcome final. This one does not,
and it finds the requests that need a counterexample of the whole network, because the network can block.
"""

import math
from contextlib import suppress
from itertools import islice
from time import monotonic, thread_time

import numpy as np

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import SearchState
from cpsverify.parametric.runtime.proof_cache import ObligationStatus
from cpsverify.parametric.search.learner import Learner
from cpsverify.util.budget import Budget

_SAMPLES_PER_STEP = 24
_ROUNDED_SHARE = 0.25
_TABLE_HIT_STREAK, _TABLE_TIMEOUT_SECONDS = 300, 0.02


class RequestSearch:
    """Has the interface of ObligationSearch.

    It proves what path tables do not decide, and when that has become rare, the rest too, since proofs are quicker.
    """

    def __init__(self, learner: Learner, sampler: RequestSampler) -> None:
        self._learner, self._cache, self._sampler = learner, learner.cache, sampler
        self._requests = sampler.iter_requests()
        self._pending: list[ParameterValues] = []
        self._uses_tables = True
        self.hit_streak = 0
        """The number of consecutive samples that were no miss."""
        self.state = SearchState()

    def run_step(self, budget: Budget) -> None:
        """Attempt one proof, or look for a miss."""
        start_time, proof_count = thread_time(), len(self._cache)
        if not self._pending:
            self._find_miss()
        else:
            if status := self._evaluate_miss(values := self._pending[-1]):
                with suppress(InputError):
                    next(self._learner.prove_open_instances(status, values, budget), None)
            if status and len(self._cache) == proof_count:
                self._pending = []
            elif not status:
                self._pending.pop()
        elapsed = thread_time() - start_time
        self.state.seconds += elapsed
        self.state.stalled_seconds = 0.0 if len(self._cache) != proof_count else self.state.stalled_seconds + elapsed

    def _evaluate_miss(self, values: ParameterValues) -> ObligationStatus | None:
        """Return the status at `values`, unless its outcome is final or the values are invalid."""
        with suppress(InputError):
            status = self._cache.evaluate_obligations(values)
            if self._uses_tables:
                self._cache.consult_tables(status, values, monotonic() + _TABLE_TIMEOUT_SECONDS)
            if not status.compute_outcome()[1]:
                return status
        return None

    def _find_miss(self) -> None:
        """Queue a miss, after a generic point near it: its proofs are wider than those at a tie, and often cover it.

        A miss that may be a go comes before one at which an obligation is known to fail.
        """
        miss = None
        if self._cache.path_tables and self._uses_tables and self.hit_streak >= _TABLE_HIT_STREAK:
            self._uses_tables, self.hit_streak = False, 0
        for sample in islice(self._requests, _SAMPLES_PER_STEP):
            values = self._round_values(sample) if self._sampler.random.random() < _ROUNDED_SHARE else sample
            if (status := self._evaluate_miss(values)) is None:
                self.hit_streak += 1
            elif not status.failures or miss:
                miss = miss if status.failures else values
                break
            else:
                miss = values
        if miss:
            generic = self._sampler.walk_randomly(miss, lambda moved: bool(self._evaluate_miss(moved)))
            self._pending, self.hit_streak = [miss, generic], 0

    def _round_values(self, values: ParameterValues) -> ParameterValues:
        """Plants send round numbers, such as set points, which lie on the boundaries of proofs far more often."""
        query, floats = self._cache.query, dict(values.floats)
        for name in query.open:
            low, high = (declaration := query.template.parameters[name]).low, declaration.high
            if declaration.type == "real" and low is not None and high is not None and 1e-9 < high - low < 1e9:
                digits = -math.floor(math.log10(high - low))
                rounded = np.round(2 * np.asarray(floats[name], dtype=float), digits) / 2
                floats[name] = np.where(
                    (float(low) <= rounded) & (rounded <= float(high)), rounded, floats[name]
                ).tolist()
        return ParameterValues(floats, {name: value for name, value in values.exact.items() if name not in query.open})
