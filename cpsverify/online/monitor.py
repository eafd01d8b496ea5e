"""The monitor: a go or a no-go for each cycle's live values, by a deadline."""

import logging
import math
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import Self

from cpsverify.api.loading import FilePath, Model
from cpsverify.lowering.network import resolve_horizon
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.online import seed_file
from cpsverify.online.bounds import BoundsFinder
from cpsverify.online.cycle_check import find_cycle_problem, solve_miss
from cpsverify.online.live_query import Horizon, build_live_query
from cpsverify.online.proof_file import SavedProofs, load_proofs
from cpsverify.online.readiness import prepare_enclosures
from cpsverify.online.worker_pool import TIMED_OUT, CacheMiss, WorkerPool
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import estimate_coverage
from cpsverify.parametric.explanation import Explainer
from cpsverify.parametric.failures import FailureLog, ProverFailure
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator
from cpsverify.parametric.runtime.proof_cache import Outcome, ProofCache
from cpsverify.parametric.runtime.request_validation import RequestReader, copy_values
from cpsverify.protocol.decision import Bounds, Decision, Reason
from cpsverify.protocol.history import History
from cpsverify.readers.parameters import format_value
from cpsverify.util.budget import Budget
from cpsverify.util.outputs import OutputKind, check_output
lazy from cpsverify.conformance.checker import ConformanceChecker

log = logging.getLogger(__name__)

DEFAULT_MEMORY_MB = 2048
_ESTIMATE_SAMPLES, _ESTIMATE_SECONDS = 1000, 0.1
_ENCLOSURE_MARGIN = 0.15
_MAX_TABLE_VERDICTS = 16
_OFFER_INTERVALS = 0.05, 5.0
_MAX_BUDGET_MS = 1e9


@dataclass(frozen=True, slots=True)
class Stats:
    """Requests that stored proofs decided, requests that needed a solver, proofs stored, workers replaced.

    `prover_errors` counts exceptions in a prover, and `rejected_proofs` proofs that the checker rejected.
    """

    hits: int
    misses: int
    proofs: int
    restarts: int
    prover_errors: int
    rejected_proofs: int


class Monitor:
    """Decides requests about one YAML model. It is warm when it returns, and may be used from any thread.

    `params` sets the parameters that are not live; for a live one it gives the value to warm up around.
    `proofs` is a file to start from. Closing saves to it, unless `compile_proofs` wrote it. `memory_mb` caps each of
    the two workers. `coverage` is the estimated share of random requests that stored proofs decided at start.
    """

    def __init__(
        self,
        model: Model | FilePath,
        *,
        params: Mapping[str, object] | None = None,
        horizon: Horizon = None,
        properties: str | Sequence[str] = (),
        proofs: FilePath | None = None,
        memory_mb: int | None = DEFAULT_MEMORY_MB,
    ) -> None:
        query, self.hash = build_live_query(model, params, horizon, properties)
        self._query, self.live = query, query.open
        template, exact_horizon = query.template, query.horizon
        self.cycle = template.cycle
        self.fallback = template.fallback
        self.default_budget_ms = float(500 * template.cycle) if template.cycle else 1000.0
        horizon_parameters = (
            set(iter_parameter_names(template, template.horizon))
            if template.horizon and exact_horizon is None
            else set()
        )
        self._has_live_horizon = not horizon_parameters.isdisjoint(self.live)
        initial_horizon = resolve_horizon(make_evaluator(query, query.encode_initial_values()), exact_horizon)
        self.horizon = None if self._has_live_horizon else initial_horizon
        self._reader = RequestReader(query)
        self._cache = ProofCache(query)
        self._conformance = ConformanceChecker(query, self.hash) if template.has_measured_variables else None
        self._counter_lock = threading.Lock()
        self._hit_count = self._miss_count = self._offered_proof_count = 0
        self._next_offer_time, self._offer_interval = -math.inf, _OFFER_INTERVALS[0]
        self._proofs_path = None if proofs is None else Path(proofs)
        failures, self._saved = FailureLog(), SavedProofs()
        if self._proofs_path:
            check_output(self._proofs_path, OutputKind.PROOFS)
            self._saved = load_proofs(self._proofs_path, self._cache, self.hash, failures, uses_tables=True)
            for proof in self._cache:
                proof.prepare_for_cycles()
        self._pool = WorkerPool(self._cache, self._saved, memory_mb, failures)
        self._finalizer = weakref.finalize(self, self._pool.close)
        prepare_enclosures(self._cache)
        self._pool.wait_until_ready()
        self._explainer = Explainer(self._cache)
        self._bounds_finder = BoundsFinder(self._cache, self._pool)
        self.coverage = self._assess_readiness()

    def _assess_readiness(self) -> float:
        """Return the estimated coverage, and log a warning if the model cannot meet its cycle."""
        budget_ms, solve = self.default_budget_ms, partial(solve_miss, self._pool)
        if self.cycle and (problem := find_cycle_problem(self._cache, budget_ms / 1000, solve)):
            log.warning("the model cannot meet its cycle, which allows %g ms a request: %s", budget_ms, problem)
        if self._saved.coverage == 1:
            return 1.0
        sampler = RequestSampler(self._query, seed=2)
        return estimate_coverage(self._cache, sampler, _ESTIMATE_SAMPLES, Budget(_ESTIMATE_SECONDS))[0]

    @property
    def stats(self) -> Stats:
        pool = self._pool
        failure_counts = pool.failures.error_count, pool.failures.rejection_count
        return Stats(self._hit_count, self._miss_count, len(self._cache), pool.restart_count, *failure_counts)

    @property
    def worker_pids(self) -> tuple[int, ...]:
        return self._pool.pids

    def pause_idle_search(self) -> None:
        """Free the workers' cores for about a second. Misses are still decided."""
        self._pool.pause_idle_search()

    def check(
        self,
        params: Mapping[str, object],
        budget_ms: float | None = None,
        bounds: str | Sequence[str] = (),
        history: History | None = None,
    ) -> Decision:
        """The decision for the live parameters' values, within the budget. Bad values give `invalid`.

        `bounds` names the parameters for which the decision gives an interval of safe values.
        With `history`, values that no run of the model connects to the last go's give `mismatch`.
        """
        start_time = monotonic()
        if budget_ms is None:
            budget_ms = self.default_budget_ms
        elif isinstance(budget_ms, bool) or not isinstance(budget_ms, Real | Decimal) or not budget_ms >= 0:
            detail = f"budget_ms is {format_value(budget_ms)}; give a number of milliseconds"
            return self._make_decision(Outcome(Reason.INVALID, detail=detail), self.horizon, start_time, math.inf)
        deadline = start_time + float(min(budget_ms, _MAX_BUDGET_MS)) / 1000
        result = self._decide_request(params, bounds, history, start_time, deadline, may_block=True)
        return result if isinstance(result, Decision) else result.result()

    def submit(
        self,
        params: Mapping[str, object],
        deadline: float,
        bounds: str | Sequence[str] = (),
        history: History | None = None,
    ) -> Future[Decision]:
        """As `check`, without waiting for a solver. The deadline is on the clock of `time.monotonic`."""
        result = self.decide_or_submit(params, deadline, bounds, history)
        if not isinstance(result, Decision):
            return result
        future: Future[Decision] = Future()
        future.set_result(result)
        return future

    def decide_or_submit(
        self, params: Mapping[str, object], deadline: float, bounds: str | Sequence[str], history: History | None
    ) -> Decision | Future[Decision]:
        """As `submit`, but a decision that needs no solver is returned without a future."""
        start_time = monotonic()
        deadline = min(deadline, start_time + _MAX_BUDGET_MS / 1000)
        return self._decide_request(params, bounds, history, start_time, deadline, may_block=False)

    def _decide_request(
        self,
        params: Mapping[str, object],
        bounds: object,
        history: History | None,
        start_time: float,
        deadline: float,
        may_block: bool,
    ) -> Decision | Future[Decision]:
        horizon, estimate = self.horizon, None
        try:
            values = self._reader.read_values(params)
            axes = {} if bounds is None or bounds == () else self._bounds_finder.read_axes(bounds, values)
            if self._has_live_horizon:
                horizon = resolve_horizon(make_evaluator(self._query, values))
            status = self._cache.decide_obligations(values, deadline - _ENCLOSURE_MARGIN * (deadline - start_time))
            if self._conformance:
                if not isinstance(result := self._conformance.check_values(values, history), bytes):
                    return self._make_decision(Outcome(Reason.MISMATCH, (), str(result)), horizon, start_time, deadline)
                estimate = result
            outcome, is_final = status.compute_outcome()
            is_final |= status.is_enclosed and outcome is not None  # The offline engines are too slow to add more.
            if outcome and outcome.reason is not Reason.SAFE:
                outcome = self._explainer.add_detail(outcome, status, values)
        except InputError as error:
            return self._make_decision(Outcome(Reason.INVALID, detail=error.message), horizon, start_time, deadline)
        except Exception as error:
            failure = ProverFailure.from_exception(error, "evaluating the stored proofs")
            self._pool.failures.record_failure(failure)
            return self._make_decision(Outcome(Reason.ERROR, detail=failure.summary), horizon, start_time, deadline)
        with self._counter_lock:
            self._hit_count += is_final
            self._miss_count += not is_final
        needs_proofs = status.is_enclosed or status.table_verdict_count > _MAX_TABLE_VERDICTS
        if needs_proofs and is_final and start_time > self._next_offer_time:
            self._offer_request(values)
        known_status = status if is_final and not status.table_verdict_count else None  # Of stored proofs alone.
        if outcome and is_final and (may_block or not axes):
            intervals = self._bounds_finder.find_bounds(axes, values, known_status, outcome, deadline) if axes else None
            return self._make_decision(outcome, horizon, start_time, deadline, intervals, None, estimate)
        future: Future[Decision] = Future()
        values, unproved = copy_values(values), None if is_final else status.format_unproved()

        def set_decision(outcome: Outcome, intervals: Bounds | None) -> None:
            with suppress(InvalidStateError):  # The caller has cancelled it, or the search for bounds has overrun.
                future.set_result(
                    self._make_decision(outcome, horizon, start_time, deadline, intervals, unproved, estimate)
                )

        def on_outcome(outcome: Outcome) -> None:
            if not axes:
                return set_decision(outcome, None)
            on_bounds = partial(set_decision, outcome)
            return self._bounds_finder.submit_search(axes, values, known_status, outcome, deadline, on_bounds)

        if outcome and is_final:
            on_outcome(outcome)
            return future
        miss = CacheMiss(values, deadline, status.get_unproved_properties(), outcome, status.needs_reachability())
        cancel_miss = self._pool.submit_miss(miss, on_outcome)
        future.add_done_callback(lambda completed: completed.cancelled() and cancel_miss())
        log.info(
            "miss: no stored proof decides %s", unproved, extra={"fields": {"event": "miss", "unproved": unproved}}
        )
        return future

    def _offer_request(self, values: ParameterValues) -> None:
        """Let the prover look for stored proofs where slower methods were needed; less often while it finds none."""
        has_learned, self._offered_proof_count = len(self._cache) > self._offered_proof_count, len(self._cache)
        shortest, longest = _OFFER_INTERVALS
        self._offer_interval = shortest if has_learned else min(2 * self._offer_interval, longest)
        self._next_offer_time = monotonic() + self._offer_interval
        self._pool.prove_request(copy_values(values))

    def _make_decision(
        self,
        outcome: Outcome,
        horizon: Fraction | None,
        start_time: float,
        deadline: float,
        bounds: Bounds | None = None,
        unproved: str | None = None,
        estimate: bytes | None = None,
    ) -> Decision:
        """After a miss, `unproved` names what the stored proofs left open."""
        now = monotonic()
        if not now < deadline and outcome.reason in (Reason.SAFE, Reason.UNKNOWN):
            late = f"the values were proved safe {1000 * (now - deadline):.3g} ms after the deadline"
            outcome = TIMED_OUT._replace(detail=late) if outcome.reason is Reason.SAFE else TIMED_OUT
        reason, failed, detail, decided_by = outcome
        if unproved and reason is Reason.TIMEOUT:
            detail = f"{detail}: no stored proof decides {unproved} at these values"
        fallback = None if reason is Reason.SAFE else self.fallback
        elapsed_ms = 1000 * (now - start_time)
        return Decision(
            reason,
            failed,
            fallback,
            horizon,
            self.hash,
            elapsed_ms,
            detail,
            None,
            (),
            decided_by,
            bounds,
            bool(unproved),
            estimate if reason is Reason.SAFE else None,
        )

    def close(self) -> None:
        """Stops the workers, and saves the proofs if there is a file for them."""
        was_open = self._finalizer.alive
        self._finalizer()
        if was_open and self._proofs_path:
            seeds, loaded = [proof.seed for proof in self._cache], self._saved.seeds
            seed_file.save_seeds(self._proofs_path, self.hash, [*seeds, *(loaded if len(seeds) < len(loaded) else ())])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
