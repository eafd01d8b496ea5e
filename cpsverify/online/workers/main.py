"""A monitor's worker process: `python -m cpsverify.online.workers.main SOCKET`."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from time import monotonic

from cpsverify.model.errors import InputError
from cpsverify.online.seed_file import reconstruct_values
from cpsverify.online.workers.connection import WorkerConnection
from cpsverify.online.workers.idle_search import IdleSearch
from cpsverify.online.workers.messages import (
    Job,
    JobResult,
    Signal,
    TableMessage,
    WorkerConfig,
)
from cpsverify.parametric.coverage.start_modes import prove_start_modes
from cpsverify.parametric.explanation import Explainer
from cpsverify.parametric.failures import ProverFailure
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, Outcome, ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.parametric.search.learner import Learner
from cpsverify.process.task_group import set_memory_limit
from cpsverify.protocol.decision import Reason
lazy from cpsverify.online.workers.table_warmup import TableWarmup

_CENTER_TIMEOUT_SECONDS, _SAMPLE_TIMEOUT_SECONDS, _TABLE_TIMEOUT_SECONDS = 5.0, 1.5, 0.05
_TABLE_DELAY_SECONDS = 0.4


class ProverWorker:
    """Learns proofs for each cache miss and, while idle, for the gaps that the coverage search finds."""

    def __init__(self, config: WorkerConfig, connection: WorkerConnection) -> None:
        self._config = config
        self._connection = connection
        self._cache = ProofCache(config.query)
        for proof in config.proofs:
            self._cache.add_proof(proof)
        self._learner = Learner(self._cache, connection.send_message, connection.send_message)
        self._explainer = Explainer(self._cache)
        self._search = IdleSearch(self._learner)

    def serve_jobs(self) -> None:
        config, connection = self._config, self._connection
        if not config.warmup_seconds:
            connection.send_message(Signal.READY)
        warmup_steps = self._warm_up() if config.warmup_seconds else iter(())
        idle_steps = warmup_steps
        while True:
            if not isinstance(job := connection.wait_for_job(idle_steps), Job):
                self._cache.add_table(pickle.loads(job.pickled))
                continue
            connection.finish_job(self._decide_job(job))
            self._search.focus_on_miss(job.values)
            idle_steps = chain(warmup_steps, self._search_gaps())

    def _warm_up(self) -> Iterator[None]:
        """Send READY when the search ends, or after the defaults, the start modes and `warmup_seconds`."""
        ready_time = monotonic() + self._config.warmup_seconds
        threading.Timer(_TABLE_DELAY_SECONDS, self._request_tables).start()
        with suppress(InputError):
            values = self._config.query.encode_initial_values()
            budget = self._connection.start_budget(_CENTER_TIMEOUT_SECONDS)
            for _ in self._learner.prove_open_instances(self._cache.evaluate_obligations(values), values, budget):
                pass
        prove_start_modes(self._learner, self._connection.start_budget(_CENTER_TIMEOUT_SECONDS))
        threading.Timer(ready_time - monotonic(), self._connection.send_message, [Signal.READY]).start()
        yield from self._reprove_seeds()
        yield from self._search_gaps()
        self._connection.send_message(Signal.READY)

    def _request_tables(self) -> None:
        if self._search.needs_tables:
            self._connection.send_message(Signal.BUILD_TABLES)

    def _search_gaps(self) -> Iterator[None]:
        while self._search.run_step(self._connection.start_budget):
            yield

    def _decide_job(self, job: Job) -> Outcome | None:
        try:
            status, partial_outcome = self._evaluate_job(job), None
            for _ in self._learner.prove_open_instances(
                status, job.values, self._connection.start_budget(job.timeout_seconds)
            ):
                outcome, is_final = status.compute_outcome()
                if outcome != partial_outcome and not is_final:
                    partial_outcome = outcome
                    self._connection.send_message(JobResult(self._add_detail(outcome, status, job), is_final=False))
        except InputError as error:
            return Outcome(Reason.INVALID, detail=error.message)
        outcome, is_final = status.compute_outcome()
        if outcome and outcome.reason is Reason.SAFE:
            # The untrusted learner has updated `status`, so the cache alone must confirm a go.
            outcome, is_final = self._evaluate_job(job).compute_outcome()
        return self._add_detail(outcome, status, job) if is_final else None

    def _evaluate_job(self, job: Job) -> ObligationStatus:
        status = self._cache.evaluate_obligations(job.values)
        if job.uses_tables:
            self._cache.consult_tables(status, job.values, monotonic() + _TABLE_TIMEOUT_SECONDS)
        return status

    def _add_detail(self, outcome: Outcome | None, status: ObligationStatus, job: Job) -> Outcome | None:
        is_no_go = outcome and outcome.reason is not Reason.SAFE
        return self._explainer.add_detail(outcome, status, job.values) if outcome and is_no_go else outcome

    def _reprove_seeds(self) -> Iterator[None]:
        """Prove the saved seeds again. A corrupt seed gives a valid proof or none."""
        cache = self._cache
        for seed in self._config.seeds:
            with suppress(InputError, LookupError, ValueError, TypeError):
                values = reconstruct_values(cache, seed)
                proofs = cache.proof_indexes[seed.obligation].get_candidates(values.floats)
                if not find_applicable_proof(proofs, values, seed.instance):
                    self._learner.learn_proof(
                        seed.obligation, values, seed.instance, self._connection.start_budget(_SAMPLE_TIMEOUT_SECONDS)
                    )
            yield


class OfflineWorker:
    """Decides cache misses with the offline engines. If the prover asks for path tables, it builds them while idle."""

    def __init__(self, config: WorkerConfig, connection: WorkerConnection) -> None:
        self._query, self._connection = config.query, connection
        self._warmup: TableWarmup | None = None

    def serve_jobs(self) -> None:
        from cpsverify.engines.hybrid import jobs, verify  # noqa: F401  # Preloaded for the first job.
        from cpsverify.engines.hybrid.time_progress import check  # noqa: F401
        from cpsverify.online.fallback_solver import decide_offline

        connection = self._connection
        connection.send_message(Signal.READY)
        while True:
            if not isinstance(job := connection.wait_for_job(self._build_tables()), Job):
                learner = Learner(ProofCache(self._query), on_failure=connection.send_message)
                self._warmup = TableWarmup(
                    learner, lambda table: connection.send_message(TableMessage(pickle.dumps(table)))
                )
                continue
            budget = connection.start_budget(job.timeout_seconds)
            connection.finish_job(
                decide_offline(self._query, job.values, job.unproved_properties, budget, connection.send_message)
            )
            if self._warmup:
                self._warmup.add_request(job.values)

    def _build_tables(self) -> Iterator[None]:
        try:
            while self._warmup and self._warmup.run_step(self._connection.start_budget(_SAMPLE_TIMEOUT_SECONDS)):
                yield
        except Exception as error:
            self._warmup = None
            self._connection.send_message(ProverFailure.from_exception(error, "building path tables"))


def main() -> None:
    connection = WorkerConnection(int(sys.argv[1]))
    config = connection.receive_message()
    assert isinstance(config, WorkerConfig)
    threading.Thread(target=connection.run_receiver, daemon=True).start()
    try:
        if config.memory_mb:
            set_memory_limit(config.memory_mb)
        (ProverWorker if config.is_prover else OfflineWorker)(config, connection).serve_jobs()
    except Exception as error:
        connection.send_message(ProverFailure.from_exception(error, "running a worker process"))


if __name__ == "__main__":
    # The monitor restarts an exited worker, and needs no traceback for these errors.
    with suppress(MemoryError, EOFError, ConnectionError):
        main()
    os._exit(1)
