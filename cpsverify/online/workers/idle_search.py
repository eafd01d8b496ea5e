"""The search of `compile`, in short steps that the prover worker runs between jobs."""

from collections.abc import Callable
from contextlib import suppress

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.parametric.coverage.hub_search import HubSearch
from cpsverify.parametric.coverage.request_search import RequestSearch
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import ObligationSearch, SearchState
from cpsverify.parametric.search.learner import INTERRUPTED, Learner
from cpsverify.util.budget import Budget

_INITIAL_SECONDS, _SECONDS_PER_MISS = 15.0, 0.5
_MAX_STALLED_SECONDS = 0.4
_MAX_SOLVER_TIMEOUT_SECONDS = 0.1  # A job waits for z3, which cannot be interrupted.
_MIN_STEP_TIMEOUT_SECONDS, _MAX_STEP_TIMEOUT_SECONDS = 0.1, 1.5
_TIMEOUT_GROWTH, _TIMEOUT_DECAY = 1.5, 0.6
_SUFFICIENT_HIT_STREAK, _TABLE_HIT_STREAK = 600, 200
_RECENT_MISSES = 3
_MAX_CENTER_ELEMENTS = 2000

_Search = ObligationSearch | HubSearch | RequestSearch


class IdleSearch:
    """Ends when every obligation is covered or stalled, or its time is spent. Each miss resumes it for a while.

    Whole requests come first, while they often miss. A few values need proofs that take a hundred times longer than
    the others, so each search has a timeout for a step, which grows only while most of its attempts time out.
    """

    def __init__(self, learner: Learner) -> None:
        self._cache = cache = learner.cache
        self._sampler = sampler = RequestSampler(cache.query, seed=1)
        self._searches: list[_Search] = [
            ObligationSearch(learner, index, sampler, SearchState(), _MAX_SOLVER_TIMEOUT_SECONDS)
            for index in range(len(cache.obligations))
        ]
        self._request_search: RequestSearch | None = None
        with suppress(InputError):
            if cache.evaluate_obligations(sampler.centers[0]).has_large_hub:
                self._searches.append(HubSearch(learner, sampler))
            elif cache.query.template.is_linear and sampler.count_elements(sampler.centers[0]) <= _MAX_CENTER_ELEMENTS:
                self._request_search = RequestSearch(learner, sampler)
                self._searches.append(self._request_search)
        self._timeouts = dict.fromkeys(self._searches, _MIN_STEP_TIMEOUT_SECONDS)
        self._remaining_seconds = _INITIAL_SECONDS

    @property
    def needs_tables(self) -> bool:
        """Whether random requests may still miss, and the model is of a kind that path tables decide."""
        return self._request_search is not None and self._request_search.hit_streak < _TABLE_HIT_STREAK

    def run_step(self, start_budget: Callable[[float], Budget]) -> bool:
        """Return False if there is nothing to do. `start_budget` takes a timeout in seconds."""
        if self._remaining_seconds <= 0 or (search := self._choose_search()) is None:
            return False
        seconds, proof_count, timeout = search.state.seconds, len(self._cache), self._timeouts[search]
        search.run_step(budget := start_budget(timeout))
        elapsed = search.state.seconds - seconds
        self._remaining_seconds -= elapsed
        if budget.get_remaining_seconds():
            if len(self._cache) != proof_count:
                self._timeouts[search] = max(_TIMEOUT_DECAY * timeout, 3 * elapsed, _MIN_STEP_TIMEOUT_SECONDS)
        elif timeout < _MAX_STEP_TIMEOUT_SECONDS and budget.deadline != INTERRUPTED:
            self._timeouts[search] = _TIMEOUT_GROWTH * timeout
            search.state.stalled_seconds = min(search.state.stalled_seconds, _MAX_STALLED_SECONDS / 2)
        return True

    def _choose_search(self) -> _Search | None:
        searches = [
            search
            for search in self._searches
            if not search.state.is_covered and search.state.stalled_seconds < _MAX_STALLED_SECONDS
        ]
        if (requests := self._request_search) and requests in searches:
            if requests.hit_streak < _SUFFICIENT_HIT_STREAK:
                return requests
            if len(searches) == 1:
                return None
        return min(searches, key=lambda search: search.state.cost, default=None)

    def focus_on_miss(self, values: ParameterValues) -> None:
        if self._sampler.count_elements(values) <= _MAX_CENTER_ELEMENTS:
            initial, *misses = self._sampler.centers
            self._sampler.centers = [initial, *[*misses, values][-_RECENT_MISSES:]]
        self._remaining_seconds = max(self._remaining_seconds, _SECONDS_PER_MISS)
        for search in self._searches:
            search.state.stalled_seconds = min(search.state.stalled_seconds, _MAX_STALLED_SECONDS / 2)
        if self._request_search:
            self._request_search.hit_streak = 0
