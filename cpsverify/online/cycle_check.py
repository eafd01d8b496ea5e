"""Whether a monitor can decide safe requests from normal operation within its budget, and if not, why.

Normal operation is the neighborhood of the default values. Every duration is CPU time, so that the answer depends on
the model and the processor, and not on what else the machine runs. A no-go that is due never counts.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import islice
from time import monotonic, thread_time
from typing import NamedTuple

import numpy as np
lazy import psutil

from cpsverify.lowering.symbolic.query import ParameterValues, ParametricQuery
from cpsverify.model.errors import InputError
from cpsverify.online.worker_pool import CacheMiss, WorkerPool
from cpsverify.parametric.coverage.requests import get_shape_parameters
from cpsverify.parametric.runtime.proof_cache import ObligationStatus, Outcome, ProofCache
from cpsverify.parametric.runtime.proof_index import MIN_VECTOR_SIZE
from cpsverify.parametric.runtime.request_validation import ParameterValidator
from cpsverify.protocol.decision import Reason

_SAMPLE_COUNT, _MIN_PROBLEM_COUNT = 100, 3
_MAX_SAMPLING_SECONDS, _MAX_EXTENDED_SECONDS = 0.04, 1.5
_RANGE_SHARE, _MAGNITUDE_SHARE, _UNBOUNDED_SHARE = 0.05, 0.2, 0.01
_MAX_MISS_COUNT, _MIN_SLOW_MISS_COUNT = 6, 2
_MISS_SECONDS, _OTHER_MODE_SECONDS = 0.4, 0.15
_MAX_WAIT_SECONDS, _POLL_SECONDS = 5.0, 0.02
_MAX_BUDGET_SECONDS = 0.5
_TIMING_REPEATS = 3
_COMPILE = "run `cpsverify compile`, and pass --proofs"
_SIMPLIFY = "simplify the model, shorten its horizon or lengthen the cycle"


class SolvedMiss(NamedTuple):
    """`outcome` is None if the solvers were stopped. `seconds` is the CPU time of the one that decided."""

    outcome: Outcome | None
    seconds: float


class _Sample(NamedTuple):
    values: ParameterValues
    status: ObligationStatus
    seconds: float


type MissSolver = Callable[[ParameterValues, ObligationStatus, float], SolvedMiss]
"""Runs the solvers on a miss, until one has used a number of seconds."""


def solve_miss(pool: WorkerPool, values: ParameterValues, status: ObligationStatus, max_seconds: float) -> SolvedMiss:
    try:
        workers = list(map(psutil.Process, pool.pids))
        start_seconds = [sum(worker.cpu_times()[:2]) for worker in workers]
        future: Future[Outcome] = Future()
        miss = CacheMiss(values, monotonic() + _MAX_WAIT_SECONDS, status.get_unproved_properties(), None)
        cancel_miss, seconds = pool.submit_miss(miss, future.set_result), [0.0]
        while not future.done() and max(seconds) < max_seconds:
            wait([future], _POLL_SECONDS)
            pairs = zip(workers, start_seconds, strict=True)
            seconds = [sum(worker.cpu_times()[:2]) - start for worker, start in pairs] or [0.0]
    except psutil.Error:
        return SolvedMiss(None, 0.0)
    outcome = future.result() if future.done() and not future.result().reason.is_transient else None
    cancel_miss()
    pool.cancel_overdue_search()  # No caller sent `values`, and the first requests may need the prover.
    # The prover comes first in `pids`.
    return SolvedMiss(outcome, seconds[-(outcome.decided_by == "engines")] if outcome else max(seconds))


def iter_normal_requests(
    query: ParametricQuery, shape_parameters: set[str], changes_mode: bool
) -> Iterator[ParameterValues]:
    """Yield the default values with each real moved a little. If `changes_mode`, one choice or flag is random too."""
    initial, random = query.encode_initial_values(), np.random.default_rng(0)
    declarations = [query.template.parameters[name] for name in query.open if name not in shape_parameters]
    reals = [ParameterValidator(declaration) for declaration in declarations if declaration.type == "real"]
    modes = [declaration for declaration in declarations if declaration.type in ("choice", "bool")]
    while modes or not changes_mode:
        changed = {}
        for validator in reals:
            current = np.asarray(initial.floats[validator.declaration.name], dtype=float)
            magnitude = np.maximum(np.abs(current), 1.0)
            is_bounded = None not in (validator.declaration.low, validator.declaration.high)
            reach = np.minimum(_RANGE_SHARE * (validator.high - validator.low), _MAGNITUDE_SHARE * magnitude)
            steps = (reach if is_bounded else _UNBOUNDED_SHARE * magnitude) * random.uniform(-1, 1, current.shape)
            if np.isfinite(current).all() and validator.low < validator.high:
                changed[validator.declaration.name] = np.clip(current + steps.round(6), validator.low, validator.high)
        if changes_mode:
            declaration = modes[random.integers(len(modes))]
            changed[declaration.name] = current = np.array(initial.floats[declaration.name], dtype=float)
            if current.size:
                current.flat[random.integers(current.size)] = random.integers(len(declaration.choices) or 2)
        floats = {name: value if value.size >= MIN_VECTOR_SIZE else value.tolist() for name, value in changed.items()}
        exact = {name: value for name, value in initial.exact.items() if name not in changed}
        yield ParameterValues({**initial.floats, **floats}, exact)


def find_cycle_problem(cache: ProofCache, budget_seconds: float, solve: MissSolver) -> str | None:
    """Return why safe requests will miss `budget_seconds`, if measurements show that they will."""
    with suppress(InputError):
        return _CycleCheck(cache, budget_seconds, solve).find_problem()
    return None


class _CycleCheck:
    def __init__(self, cache: ProofCache, budget_seconds: float, solve: MissSolver) -> None:
        self._cache = cache
        self._budget_seconds = budget_seconds
        self._solve = solve

    def find_problem(self) -> str | None:
        defaults = self._cache.query.encode_initial_values()
        status, seconds = self._decide_request(defaults)
        if seconds > self._budget_seconds and not status.open and not status.failures:
            return self._explain_slow_hit("the default values", _Sample(defaults, status, seconds))
        if _is_miss(status) and self._get_allowance(0) < _MAX_WAIT_SECONDS:
            cause = self._explain_miss(self._solve(defaults, status, self._get_allowance(_MISS_SECONDS)))
            if cause and _is_miss(self._decide_request(defaults)[0]):
                return f"no stored proof decides {status.format_unproved()} at the default values, {cause}; {_SIMPLIFY}"
        return self._check_neighborhood(changes_mode=False) or self._check_neighborhood(changes_mode=True)

    def _check_neighborhood(self, changes_mode: bool) -> str | None:
        """Each miss that is solved may store a proof, so only misses that keep coming are a problem.

        Modes that contradict each other can be slow to refute, so with `changes_mode` a miss must be shown to be safe.
        """
        requests = iter_normal_requests(self._cache.query, get_shape_parameters(self._cache), changes_mode)
        region = "requests near the default values" + ", in other modes" * changes_mode
        problems, solving_seconds = list[tuple[str, str]](), 0.0
        allowance = self._get_allowance(_OTHER_MODE_SECONDS if changes_mode else _MISS_SECONDS)
        for _ in range(_MAX_MISS_COUNT):
            samples = self._sample_requests(requests)
            misses, slow_hits = self._select_problems(samples)
            if len(slow_hits) >= _MIN_PROBLEM_COUNT:
                return self._explain_slow_hit(f"{len(slow_hits) / len(samples):.0%} of {region}", slow_hits[0])
            if len(misses) < _MIN_PROBLEM_COUNT or self._budget_seconds > _MAX_BUDGET_SECONDS:
                break
            if len(problems) >= _MIN_SLOW_MISS_COUNT:
                remedy = _COMPILE if self._cache.query.template.is_linear else _SIMPLIFY
                (unproved, first_cause), share = problems[0], len(misses) / len(samples)
                return f"no stored proof decides {unproved} for {share:.0%} of {region}, {first_cause}; {remedy}"
            if solving_seconds > _MIN_SLOW_MISS_COUNT * allowance:
                break
            solved = self._solve(misses[0].values, misses[0].status, allowance)
            if changes_mode and not solved.outcome:
                break
            solving_seconds += min(solved.seconds, allowance)
            problems += [(misses[0].status.format_unproved(), cause)] if (cause := self._explain_miss(solved)) else []
        return None

    def _get_allowance(self, seconds: float) -> float:
        return max(seconds, 1.2 * self._budget_seconds)

    def _decide_request(self, values: ParameterValues) -> tuple[ObligationStatus, float]:
        """Return the status and the least time it took. A first use compiles code, so a slow one is repeated."""
        durations: list[float] = []
        while len(durations) < _TIMING_REPEATS and min(durations, default=np.inf) > self._budget_seconds:
            start_seconds = thread_time()
            status = self._cache.decide_obligations(values, monotonic() + max(_MISS_SECONDS, 2 * self._budget_seconds))
            durations.append(thread_time() - start_seconds)
            if status.open and len(durations) > 1:
                break
        return status, min(durations)

    def _sample_requests(self, requests: Iterator[ParameterValues]) -> list[_Sample]:
        """A slow model gets a small sample, which is extended while its evidence is inconclusive."""
        samples, start_seconds = list[_Sample](), thread_time()
        for values in islice(requests, _SAMPLE_COUNT):
            with suppress(InputError):
                samples.append(_Sample(values, *self._decide_request(values)))
            if (seconds := thread_time() - start_seconds) > _MAX_SAMPLING_SECONDS:
                is_inconclusive = 0 < max(map(len, self._select_problems(samples))) < _MIN_PROBLEM_COUNT
                if not is_inconclusive or seconds > _MAX_EXTENDED_SECONDS:
                    break
        return samples

    def _select_problems(self, samples: list[_Sample]) -> tuple[list[_Sample], list[_Sample]]:
        """Return the misses, and the gos that take too long."""
        gos = (sample for sample in samples if not sample.status.open and not sample.status.failures)
        misses = [sample for sample in samples if _is_miss(sample.status)]
        return misses, [sample for sample in gos if sample.seconds > self._budget_seconds]

    def _explain_miss(self, solved: SolvedMiss) -> str | None:
        """Return what is wrong if the request gets a no-go that may be needless."""
        outcome, seconds = solved
        if outcome and outcome.reason is Reason.UNKNOWN:
            return "and the solvers give up"
        if seconds <= self._budget_seconds or (outcome and outcome.reason is not Reason.SAFE):
            return None
        return f"and the solvers take {'' if outcome else 'over '}{1000 * seconds:.0f} ms"

    def _explain_slow_hit(self, subject: str, sample: _Sample) -> str:
        values, status, seconds = sample
        cache = self._cache
        if (stored := cache.evaluate_obligations(values)).open:
            index = max(stored.open, key=lambda key: (len(stored.open[key]), key))
            count, method = len(stored.open[index]), "enclosures" if status.is_enclosed else "path tables"
        else:
            counts = {
                index: len(enumerator.get_instances(values)) * (not cache.proof_indexes[index].always_holds)
                for index, enumerator in enumerate(cache.enumerators)
            }
            index = max(counts, key=lambda key: (counts[key], key))
            count, method = counts[index], "stored proofs"
        instances = f"{count:,} instances of " * (count > 1) + cache.obligations[index].format_description()
        remedy = "use fewer instances or lengthen the cycle" if count > 1 else _SIMPLIFY
        return f"at {subject}, the {method} for {instances} take {1000 * seconds:.3g} ms; {remedy}"


def _is_miss(status: ObligationStatus) -> bool:
    """Return whether the request needs a solver, and may be safe."""
    return bool(status.open) and not status.failures
