"""Decides cache misses by their deadlines, on a dedicated event-loop thread.

A miss goes to the prover worker. If that is busy, slow or inconclusive, the offline worker gets it too, and the first
conclusive result is used. Proof search continues past the deadline, for later requests, until a miss arrives that needs
no reachability analysis: its proofs take milliseconds, and must not wait for seconds. Any other miss interrupts it
after a time slice, which doubles at each interruption, so that a model whose proofs are all slow still gets them.
"""

import asyncio
import math
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.online.proof_file import SavedProofs
from cpsverify.online.workers.messages import Job, Signal, TableMessage, WorkerConfig
from cpsverify.online.workers.supervisor import WorkerSupervisor
from cpsverify.parametric.failures import FailureLog, ProverFailure
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import Outcome, ProofCache
from cpsverify.protocol.decision import Reason

MAX_PENDING_MISSES = 256
TIMED_OUT = Outcome(Reason.TIMEOUT, detail="there was no proof by the deadline")
CLOSED = Outcome(Reason.ERROR, detail="the monitor is closed")
_OVERLOADED = Outcome(Reason.OVERLOAD, detail=f"{MAX_PENDING_MISSES} requests are waiting for the solver")

_WARMUP_SECONDS, _RECHECK_SECONDS, _START_TIMEOUT_SECONDS = 1.8, 0.3, 30.0
# The second attempt skips the warm-up, which may be what exhausted the memory.
_START_ATTEMPTS = 2
_PROOF_TIMEOUT_RANGE = (5.0, 600.0)
_OFFLINE_DELAY_SECONDS, _OFFLINE_DELAY_FRACTION = 0.15, 0.3
_MARGIN_SECONDS, _MARGIN_FRACTION = 0.008, 0.1
_EXTRA_VIOLATIONS_SECONDS = 0.25
_MIN_TIME_SLICE_SECONDS, _TIME_SLICE_DECAY = 0.4, 0.9


@dataclass
class CacheMiss:
    """`partial_outcome` is an `unsafe` that may not yet name every violated property."""

    values: ParameterValues
    deadline: float
    unproved_properties: tuple[str, ...] | None
    partial_outcome: Outcome | None
    needs_reachability: bool = True


class WorkerPool:
    def __init__(self, cache: ProofCache, saved: SavedProofs, memory_mb: int | None, failures: FailureLog) -> None:
        self._cache = cache
        self._saved = saved
        self._memory_mb = memory_mb
        self.failures = failures
        callbacks = self._handle_message, self.failures.record_failure
        self._prover_worker = WorkerSupervisor(self._make_prover_config, *callbacks)
        self._offline_worker = WorkerSupervisor(lambda: WorkerConfig(cache.query, False, memory_mb), *callbacks)
        self._is_job_preemptible = False
        self._time_slice, self._preemption_time = _MIN_TIME_SLICE_SECONDS, math.inf
        self._pending_slots = threading.BoundedSemaphore(MAX_PENDING_MISSES)
        self._close_lock = threading.RLock()
        self._is_closed = False
        self._stop_event = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._startup_event = threading.Event()
        self._thread = threading.Thread(target=self._run_event_loop, name="cpsverify-solvers", daemon=True)
        self._thread.start()

    def wait_until_ready(self) -> None:
        """Return after warm-up. Raises InputError, and closes the pool, if the worker processes cannot start.

        With saved proofs the warm-up is short. If compiled ones left no sample undecided, it does not wait at all.
        """
        try:
            if self._saved.coverage != 1:
                self._wait_until_started()
        except BaseException:
            self.close()
            raise

    def _wait_until_started(self) -> None:
        has_timed_out = not self._startup_event.wait(_START_TIMEOUT_SECONDS)
        workers = self._prover_worker, self._offline_worker
        for worker in workers:
            if worker.restart_count >= _START_ATTEMPTS:
                cause = worker.last_failure or "see its standard error"
                hint = "check the installation" + f" and memory_mb={self._memory_mb}" * bool(self._memory_mb)
                raise InputError(f"a worker process of the monitor crashed at start ({cause}); {hint}")
        if has_timed_out and not any(worker.ready.is_set() for worker in workers):
            message = f"no worker process of the monitor started in {_START_TIMEOUT_SECONDS:g} s"
            raise InputError(f"{message}; check the machine's load")

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple([pid for worker in (self._prover_worker, self._offline_worker) if (pid := worker.pid)])

    @property
    def restart_count(self) -> int:
        return self._prover_worker.restart_count + self._offline_worker.restart_count

    def _make_prover_config(self) -> WorkerConfig:
        config = WorkerConfig(self._cache.query, True, self._memory_mb, proofs=tuple(self._cache))
        seeds = self._saved.seeds
        if self._prover_worker.restart_count or self._saved.coverage == 1:
            return config
        seconds = _RECHECK_SECONDS if seeds or self._saved.is_compiled else _WARMUP_SECONDS
        return config._replace(warmup_seconds=seconds, seeds=seeds)

    def _handle_message(self, message: object) -> None:
        if isinstance(message, CompiledProof):
            self._cache.add_proof(message)
        elif message is Signal.BUILD_TABLES:
            self._offline_worker.send_message(message)
        elif isinstance(message, TableMessage):
            try:
                self._cache.add_table(pickle.loads(message.pickled))
            except Exception as error:
                self.failures.record_failure(ProverFailure.from_exception(error, "loading a path table"))
            else:
                self._prover_worker.send_message(message)

    def _run_event_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._supervise_workers())

    async def _supervise_workers(self) -> None:
        """On return, the runner cancels every task, which kills the workers and resolves the pending misses."""
        workers = self._prover_worker, self._offline_worker
        tasks = [
            asyncio.create_task(coroutine)
            for coroutine in (*(worker.supervise_process() for worker in workers), self._signal_startup())
        ]
        await self._stop_event.wait()
        tasks.clear()

    async def _signal_startup(self) -> None:
        for worker in (self._prover_worker, self._offline_worker):
            while not worker.ready.is_set() and worker.restart_count < _START_ATTEMPTS:
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.ready.wait(), _OFFLINE_DELAY_SECONDS)
        self._startup_event.set()

    def close(self) -> None:
        with self._close_lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._stop_event.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def submit_miss(self, miss: CacheMiss, on_outcome: Callable[[Outcome], None]) -> Callable[[], object]:
        """Call `on_outcome` once, by the deadline. Return a function that cancels the miss."""
        with self._close_lock:
            if self._is_closed or not self._pending_slots.acquire(blocking=False):
                on_outcome(miss.partial_outcome or (CLOSED if self._is_closed else _OVERLOADED))
                return lambda: None
            pending = asyncio.run_coroutine_threadsafe(self._race_workers(miss), self._loop)

        def on_done(future: Future[Outcome]) -> None:
            self._pending_slots.release()
            failure = CLOSED if future.cancelled() else future.exception()
            if isinstance(failure, BaseException):
                on_outcome(Outcome(Reason.ERROR, detail=f"the monitor failed with {failure!r}"))
            else:
                on_outcome(failure or future.result())

        pending.add_done_callback(on_done)
        return pending.cancel

    def prove_request(self, values: ParameterValues, deadline: float | None = None) -> None:
        """Have an idle prover store proofs for `values`. Given a `deadline`, wait for that until then at most."""
        job = Job(values, _PROOF_TIMEOUT_RANGE[0])
        with self._close_lock:
            if self._is_closed or not self._prover_worker.is_idle:
                return
            run_job = self._prover_worker.run_job(
                partial(self._dispatch_proof_job, job, True), lambda _: None, survives_cancellation=True
            )
            pending = asyncio.run_coroutine_threadsafe(run_job, self._loop)
        if deadline is not None:
            wait([pending], deadline - monotonic())
            pending.cancel()

    def pause_idle_search(self) -> None:
        for worker in (self._prover_worker, self._offline_worker):
            self.call_at(monotonic(), partial(worker.send_message, Signal.PAUSE))

    def cancel_overdue_search(self) -> None:
        """Free the prover from a miss that is past its deadline."""
        self.call_at(monotonic(), self._prover_worker.cancel_abandoned_job)

    def _dispatch_proof_job(self, job: Job, is_preemptible: bool) -> Job:
        self._is_job_preemptible = is_preemptible
        self._time_slice = max(_TIME_SLICE_DECAY * self._time_slice, _MIN_TIME_SLICE_SECONDS)
        self._preemption_time = monotonic() + self._time_slice
        return job

    def _preempt_overdue_job(self, miss: CacheMiss) -> None:
        if self._is_job_preemptible and not miss.needs_reachability:
            self._prover_worker.cancel_abandoned_job()
        elif monotonic() > self._preemption_time and self._prover_worker.cancel_abandoned_job():
            self._time_slice, self._preemption_time = 2 * self._time_slice, math.inf

    def call_at(self, deadline: float, callback: Callable[[], object]) -> None:
        with self._close_lock:
            if not self._is_closed:
                self._loop.call_soon_threadsafe(self._loop.call_at, deadline, callback)

    async def _race_workers(self, miss: CacheMiss) -> Outcome:
        start_time = monotonic()
        available_seconds = miss.deadline - start_time
        cutoff = miss.deadline - min(_MARGIN_SECONDS, _MARGIN_FRACTION * available_seconds)
        timeout = asyncio.timeout_at(cutoff)

        def on_progress(outcome: Outcome) -> None:
            if miss.partial_outcome is None:
                with suppress(RuntimeError):  # The timeout may have exited.
                    timeout.reschedule(min(cutoff, monotonic() + _EXTRA_VIOLATIONS_SECONDS))
            miss.partial_outcome = outcome

        if miss.partial_outcome:
            timeout = asyncio.timeout_at(min(cutoff, start_time + _EXTRA_VIOLATIONS_SECONDS))
        min_seconds, max_seconds = _PROOF_TIMEOUT_RANGE
        proof_job = Job(miss.values, min(max(available_seconds, min_seconds), max_seconds), uses_tables=True)
        offline_delay = (
            min(_OFFLINE_DELAY_SECONDS, _OFFLINE_DELAY_FRACTION * available_seconds)
            if self._prover_worker.is_idle
            else 0.0
        )
        self._preempt_overdue_job(miss)
        make_job = partial(self._dispatch_proof_job, proof_job, miss.needs_reachability)
        tasks = [asyncio.create_task(self._prover_worker.run_job(make_job, on_progress, survives_cancellation=True))]
        try:
            async with timeout:
                await asyncio.wait(tasks, timeout=offline_delay)
                if not tasks[0].done() or not _is_conclusive(tasks[0].result()):
                    tasks.append(
                        asyncio.create_task(
                            self._offline_worker.run_job(
                                lambda: _make_offline_job(miss), on_progress, survives_cancellation=False
                            )
                        )
                    )
                outcome = None
                for next_result in asyncio.as_completed(tasks):
                    if _is_conclusive(result := await next_result) and result:
                        return result
                    outcome = result or outcome
                return miss.partial_outcome or outcome or TIMED_OUT
        except TimeoutError:
            return miss.partial_outcome or TIMED_OUT
        finally:
            for task in tasks:
                task.cancel()


def _make_offline_job(miss: CacheMiss) -> Job:
    return Job(miss.values, max(0.0, miss.deadline - monotonic()), miss.unproved_properties)


def _is_conclusive(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.reason not in (Reason.UNKNOWN, Reason.ERROR)
