"""Schedules the coverage search over processes, and keeps the file of proofs up to date.

Each task starts from all proofs found so far. Early tasks are short, so that processes repeat little of each other's
work. Later ones are longer, since z3's first query in a task is its slowest.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, NamedTuple

from cpsverify.analysis.cluster import ClusterTaskGroup
from cpsverify.analysis.compilation.proof_selection import MAX_LOADED_COST, get_loading_cost, select_proofs
from cpsverify.analysis.compilation.request_file import Requests, read_requests
from cpsverify.analysis.compilation.tasks import (
    Message,
    SearchResult,
    TableResult,
    get_proof_key,
    preload_libraries,
    prove_requests,
    search_hub,
    search_obligation,
    search_tables,
)
from cpsverify.api.loading import FilePath, Model
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.model.errors import InputError
from cpsverify.online import proof_file
from cpsverify.online.live_query import Horizon, build_live_query
from cpsverify.online.readiness import prepare_enclosures
from cpsverify.parametric.coverage.requests import build_values, to_request
from cpsverify.parametric.coverage.sampling import RequestSampler
from cpsverify.parametric.coverage.search import SearchState, estimate_coverage, is_outcome_always_final
from cpsverify.parametric.coverage.table_search import TableSet
from cpsverify.parametric.failures import FailureLog, ProverFailure
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.path_tables import CompiledTable
from cpsverify.parametric.runtime.proof_cache import START_KINDS, ProofCache
from cpsverify.parametric.runtime.proof_index import ProofIndex
from cpsverify.process.task_group import ForkedTaskGroup, TaskExit, get_cpu_count
from cpsverify.util.budget import Budget, BudgetExceededError

DEFAULT_TIMEOUT_SECONDS = 60.0
_TASK_SECONDS, _TASK_GROWTH, _MAX_TASK_SECONDS = 1.0, 0.25, 6.0
_MIN_STALLED_SECONDS, _STALLED_SHARE = 10.0, 1 / 3
_MAX_TABLE_SECONDS, _TABLED_SHARE = 10.0, 1 / 6
_LOADING_SECONDS, _MIN_LOADING_SECONDS = 0.35, 0.03
_HUB_TASK_SECONDS = 3.0
_CHECKPOINT_SECONDS = 15.0
_REQUESTS_PER_TASK = 16
_MAX_CENTERS = 256
_ESTIMATE_SAMPLES, _MAX_ESTIMATE_SECONDS, _ESTIMATE_SHARE = 20_000, 1.5, 0.1
_MAX_UNCOVERED = 5


class CompileProgress(NamedTuple):
    proofs: int
    covered_obligations: int
    obligations: int


@dataclass(frozen=True)
class Compilation:
    """`complete` is proved: the stored proofs and path tables decide every valid request.

    `coverage` is a sampled estimate. `uncovered` has the `params` of a few undecided requests, and `incomplete` names
    what is not proved covered. `cache` has every proof, and no table.
    """

    complete: bool
    coverage: float
    proofs: int
    tables: int
    uncovered: tuple[dict[str, Any], ...]
    incomplete: tuple[str, ...]
    model: str
    cache: ProofCache = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, object]:
        fields = {name: value for name, value in vars(self).items() if name != "cache"}
        return fields | {"uncovered": list(self.uncovered), "incomplete": list(self.incomplete)}


def compile_proofs(
    model: Model | FilePath,
    output: FilePath | None = None,
    *,
    params: Mapping[str, object] | None = None,
    horizon: Horizon = None,
    properties: str | Sequence[str] = (),
    requests: Requests = (),
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    jobs: int | None = None,
    scheduler: str | None = None,
    tables: bool = True,
    progress: Callable[[CompileProgress], None] | None = None,
) -> Compilation:
    """Prove `model` over its live parameters' ranges, `requests` first, and write the file `output` for a `Monitor`.

    It resumes from the proofs that `output` already has for this model and these options, and keeps them all.
    Without `tables` it searches for proofs alone, which are all that exported C can use.
    """
    if not 0 < timeout < math.inf:
        raise InputError(f"timeout is {timeout}; give a positive number of seconds")
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}; give 1 or more")
    estimate_seconds = min(_MAX_ESTIMATE_SECONDS, _ESTIMATE_SHARE * timeout)
    budget = Budget(timeout - 2.5 * estimate_seconds)
    query, model_hash = build_live_query(model, params, horizon, properties)
    compiler = _Compiler(ProofCache(query, pin_all=True), model_hash, None if output is None else Path(output), tables)
    compiler.add_requests(read_requests(query, requests))
    group = ClusterTaskGroup[Message](scheduler, budget) if scheduler else ForkedTaskGroup[Message](budget)
    try:
        with group, suppress(BudgetExceededError):
            worker_count = group.worker_count if isinstance(group, ClusterTaskGroup) else get_cpu_count()
            compiler.run_tasks(group, jobs or worker_count, budget, progress)
    except KeyboardInterrupt, InputError:
        compiler.save_checkpoint()
        raise
    return compiler.finish_file(estimate_seconds)


class _Compiler:
    def __init__(self, cache: ProofCache, model_hash: str, path: Path | None, uses_tables: bool) -> None:
        self._cache = cache
        self._model_hash = model_hash
        self._path = path
        self._failures = FailureLog()
        self._states = [SearchState() for _ in cache.obligations]
        self._centers: list[ParameterValues] = []
        self._running: dict[str, tuple[int, SearchState] | None] = {}
        self._max_stalled_seconds = _MIN_STALLED_SECONDS
        self._task_numbers = count(1)
        self._saved = proof_file.SavedProofs()
        if path:
            proof_file.check_writable(path)
            self._saved = proof_file.load_proofs(path, cache, model_hash, self._failures)
        self._keys: set[Hashable] = set(map(get_proof_key, cache))
        self._resumed_keys = frozenset(self._keys)
        self._requests: Iterator[ParameterValues] = iter(())
        indices = [obligation.index for obligation in cache.obligations if obligation.kind not in START_KINDS]
        self._has_large_hub = False
        with suppress(InputError):
            self._has_large_hub = cache.evaluate_obligations(cache.query.encode_initial_values()).has_large_hub
        self._hub_seconds = 0.0
        self._untabled = set(
            indices if uses_tables and cache.query.template.is_linear and not self._has_large_hub else ()
        )
        self._tables = {
            index: TableSet(tuple([plan for plan in self._saved.table_plans if plan.seed.obligation == index]))
            for index in self._untabled
        }
        self._max_tabled_seconds = math.inf

    def add_requests(self, requests: Iterator[ParameterValues]) -> None:
        """Read the first of `requests` at once, so that a file without any is refused before the search."""
        self._centers = list(islice(requests, _MAX_CENTERS))
        self._requests = chain(self._centers, requests, self._iter_seed_values())

    def _iter_seed_values(self) -> Iterator[ParameterValues]:
        yield self._cache.query.encode_initial_values()
        for seed in self._saved.seeds:
            with suppress(InputError, LookupError, ValueError):
                yield build_values(self._cache.query, seed.inputs)

    def run_tasks(
        self,
        group: ForkedTaskGroup[Message] | ClusterTaskGroup[Message],
        job_count: int,
        budget: Budget,
        progress: Callable[[CompileProgress], None] | None,
    ) -> None:
        def start_tasks() -> None:
            while len(self._running) < job_count:
                name = str(next(self._task_numbers))
                if (task := self._choose_task(name, budget)) is None:
                    return
                group.start_task(name, task)

        self._max_stalled_seconds = max(_MIN_STALLED_SECONDS, _STALLED_SHARE * budget.get_remaining_seconds())
        self._max_tabled_seconds = _TABLED_SHARE * budget.get_remaining_seconds()
        preload_libraries()
        prepare_enclosures(self._cache)
        start_tasks()
        checkpoint_time = monotonic() + _CHECKPOINT_SECONDS
        for name, message in group:
            if isinstance(message, TaskExit):
                self._end_task(name, message)
                for other, search in list(self._running.items()):
                    if search and self._states[search[0]].is_covered:
                        group.cancel_task(other)
                        del self._running[other]
                start_tasks()
            else:
                self._handle_message(self._running[name], message)
            if progress:
                covered_count = len(self._states) - len(self._get_uncovered(self._tables))
                progress(CompileProgress(len(self._cache), covered_count, len(self._states)))
            if monotonic() > checkpoint_time:
                self.save_checkpoint()
                checkpoint_time = monotonic() + _CHECKPOINT_SECONDS

    def _choose_task(self, name: str, budget: Budget) -> Callable[[], Iterator[Message]] | None:
        """Register the next task as running under `name`, and return it."""
        if undecided := list(islice(filter(partial(self._is_undecided, budget), self._requests), _REQUESTS_PER_TASK)):
            self._running[name] = None
            return partial(prove_requests, self._cache, undecided)
        sampler = RequestSampler(self._cache.query, hash((int(name), len(self._resumed_keys))) % 2**32, self._centers)
        if (index := next(filter(self._needs_tables, sorted(self._untabled)), None)) is not None:
            self._untabled.remove(index)
            self._running[name] = None
            seconds = min(_MAX_TABLE_SECONDS, budget.get_remaining_seconds())
            return partial(search_tables, self._cache, index, sampler, seconds)
        searched = [search[0] for search in self._running.values() if search]
        candidates = [
            (searched.count(index), state.cost, index)
            for index, state in enumerate(self._states)
            if not state.is_covered and state.stalled_seconds < self._max_stalled_seconds
            if not (self._tables.get(index, TableSet()).is_sufficient and state.seconds > self._max_tabled_seconds)
        ]
        if not candidates:
            return None
        if self._has_large_hub and self._hub_seconds + _TASK_SECONDS < sum(state.seconds for state in self._states):
            self._running[name] = None
            self._hub_seconds += _HUB_TASK_SECONDS
            return partial(search_hub, self._cache, sampler, _HUB_TASK_SECONDS)
        *_, index = min(candidates)
        self._running[name] = index, copy(self._states[index])
        state = self._states[index]
        seconds = min(_TASK_SECONDS + _TASK_GROWTH * state.seconds, _MAX_TASK_SECONDS)
        return partial(search_obligation, self._cache, index, state, sampler, seconds)

    def _needs_tables(self, index: int) -> bool:
        """Tables serve an obligation that a first search leaves uncovered, or whose proofs take long to load."""
        state = self._states[index]
        is_open = not state.is_covered and (state.seconds > 0 or bool(self._tables[index].plans))
        return is_open or get_loading_cost(self._cache.proof_indexes[index]) > MAX_LOADED_COST

    def _get_uncovered(self, tables: Mapping[int, TableSet]) -> list[int]:
        return [
            index
            for index, state in enumerate(self._states)
            if not (state.is_covered or tables.get(index, TableSet()).is_covering)
        ]

    def _is_undecided(self, budget: Budget, values: ParameterValues) -> bool:
        budget.charge_work(0)
        with suppress(InputError):
            return not self._cache.evaluate_obligations(values).compute_outcome()[1]
        return False

    def _handle_message(self, search: tuple[int, SearchState] | None, message: Message) -> None:
        if isinstance(message, ProverFailure):
            self._failures.record_failure(message)
        elif isinstance(message, CompiledProof):
            key = get_proof_key(message)
            if key not in self._keys and not self._states[message.seed.obligation].is_covered:
                self._keys.add(key)
                self._cache.add_proof(message)
        elif isinstance(message, TableResult):
            self._tables[message.obligation_index] = message.tables
        elif search and not self._states[search[0]].is_covered:
            self._merge_result(*search, message)

    def _merge_result(self, index: int, initial: SearchState, result: SearchResult) -> None:
        """Another task may have advanced the obligation's state since this one started from `initial`."""
        state, current = result.state, self._states[index]
        state.seconds += current.seconds - initial.seconds
        if state.stalled_seconds > initial.stalled_seconds:
            state.stalled_seconds += current.stalled_seconds - initial.stalled_seconds
        state.wasted_solver_seconds += current.wasted_solver_seconds - initial.wasted_solver_seconds
        self._states[index] = state
        if state.is_covered:
            kept_keys = result.required_keys | self._resumed_keys
            kept = [proof for proof in self._cache.proof_indexes[index] if get_proof_key(proof) in kept_keys]
            self._cache.proof_indexes[index] = ProofIndex()
            for proof in kept:
                self._cache.add_proof(proof)

    def _end_task(self, name: str, task_exit: TaskExit) -> None:
        search = self._running.pop(name)
        if task_exit.reason:
            self._failures.record_failure(ProverFailure(False, f"a task of compile ended early: {task_exit.reason}"))
            if search:
                self._states[search[0]].stalled_seconds += _TASK_SECONDS

    def save_checkpoint(self) -> None:
        plans = [plan for tables in self._tables.values() for plan in tables.plans]
        self._save_file(self._cache, self._saved.is_complete, self._saved.coverage, proof_file.SavedTables(plans))

    def _save_file(
        self, loaded: ProofCache, is_complete: bool, coverage: float | None, tables: proof_file.SavedTables
    ) -> None:
        """The seeds that are not yet proved again stay in the file."""
        if self._path:
            if not self._saved.is_compiled:
                proof_file.keep_previous_file(self._path)
                self._saved = self._saved._replace(is_compiled=True)
            seeds = tuple(proof_file.select_unproved_seeds(self._cache, self._saved.seeds))
            saved = proof_file.SavedProofs(seeds, True, is_complete, coverage)
            proof_file.save_compiled(self._path, loaded, self._model_hash, saved, tables)

    def finish_file(self, estimate_seconds: float) -> Compilation:
        cache = loaded = self._cache
        # Where proofs cover an obligation, only tables that are proved to do so may replace them.
        tables = {
            index: table_set
            for index, table_set in self._tables.items()
            if table_set.plans
            if not self._states[index].is_covered or (table_set.is_covering and self._needs_tables(index))
        }
        plans = [plan for table_set in tables.values() for plan in table_set.plans]
        result = by_proofs = self._assess_coverage(cache, {}, estimate_seconds / (3 if tables else 1))
        if tables:
            loaded, start_time = ProofCache(cache.query, pin_all=True), thread_time()
            has_all_tables = proof_file.add_tables(loaded, plans, self._failures)
            tabled = [index for index, table_set in tables.items() if table_set.is_sufficient and has_all_tables]
            self._add_loaded_proofs(loaded, tabled, _LOADING_SECONDS - (thread_time() - start_time))
            result = self._assess_coverage(loaded, tables if has_all_tables else {}, estimate_seconds)
        selected = set(loaded)
        spare = [proof for proof in cache if proof not in selected]
        saved_tables = proof_file.SavedTables(plans, spare, result.complete, result.coverage)
        self._save_file(loaded, by_proofs.complete, by_proofs.coverage, saved_tables)
        return result

    def _add_loaded_proofs(self, loaded: ProofCache, tabled: Sequence[int], seconds: float) -> None:
        """Add every proof to `loaded`, but for the `tabled` obligations only those that load in about `seconds`."""
        sampler = RequestSampler(loaded.query, 1, self._centers)
        share = max(_MIN_LOADING_SECONDS, seconds / max(len(tabled), 1))
        for index, proof_index in enumerate(self._cache.proof_indexes):
            tables = loaded.path_tables[index] if index in tabled else ()
            for proof in select_proofs(self._cache, tables, sampler, share) if tables else proof_index:
                loaded.add_proof(proof)

    def _assess_coverage(self, cache: ProofCache, tables: Mapping[int, TableSet], seconds: float) -> Compilation:
        """`cache` has the tables of `tables`, and proofs that cover each other obligation whose state says so."""
        query = cache.query
        incomplete = [cache.obligations[index].format_description() for index in self._get_uncovered(tables)]
        table_verdicts = {
            compiled.plan.seed: compiled.table.feasible_verdict
            for compiled in chain.from_iterable(cache.path_tables.values())
            if isinstance(compiled, CompiledTable) and compiled.plan.is_total
        }
        if not is_outcome_always_final(cache, table_verdicts):
            incomplete.append("requests that both block the model and violate a property")
        # Sampling also moves the most used proofs to the front, which is the order that the file keeps.
        sample_count = _ESTIMATE_SAMPLES if incomplete else _ESTIMATE_SAMPLES // 10
        sampler = RequestSampler(query, 0)
        coverage, uncovered = estimate_coverage(cache, sampler, sample_count, Budget(seconds), not incomplete)
        examples = tuple([to_request(query, values) for values in uncovered[:_MAX_UNCOVERED]])
        counts = len(self._cache), sum(map(len, cache.path_tables.values()))
        is_complete, names = not incomplete and not uncovered, tuple(dict.fromkeys(incomplete))
        return Compilation(is_complete, coverage, *counts, examples, names, self._model_hash, self._cache)
