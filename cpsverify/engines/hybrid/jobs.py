"""Gives open subgoals to the unbounded engines, as tasks of a scheduler, and has the kernel check their evidence.

Subgoals on the same components form one job, since they often share a proof. If that takes long they are also
checked individually, a few at a time, and the engine that decides one gets a larger share of the next.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

from cpsverify.engines.hybrid.query import EngineRun, ReachabilityQuery, extract_path, get_location
from cpsverify.engines.hybrid.subgoals import OBSOLETE, OPEN, Outcome, Subgoals
from cpsverify.engines.hybrid.trace.completion import complete_run
from cpsverify.engines.interface import Engine, Resumable, import_function, retry_until_complete
from cpsverify.engines.scheduler import FORK_TIME, Coroutine, Failure, Scheduler, Task, catch_failures
from cpsverify.kernel.offline.hybrid_invariant import Invariant
from cpsverify.kernel.offline.hybrid_trace import Run
from cpsverify.kernel.offline.proof import Proof
from cpsverify.model.linear import Formula, is_satisfied, make_or
from cpsverify.model.network import TIME
from cpsverify.semantics.components import Component
from cpsverify.semantics.slicing import Slice
from cpsverify.util.budget import Budget, BudgetExceededError

SECONDS_PER_WORK = 0.00013

_FIRST_CHECK_SECONDS = 3.0
_FAVORED_WORK_FACTOR = 3
_MIN_FAMILY_SIZE = 4
_SPLIT_DELAY = 3


@dataclass(eq=False)
class _Job:
    """`query` is about `slice`, or about the full network if that is None. `siblings` are yet to be split off."""

    subgoals: Sequence[int]
    components: Sequence[Component]
    siblings: Sequence[int]
    bad: Formula
    slice: Slice | None
    query: ReachabilityQuery
    is_active: bool = True


class JobPlanner:
    """Adds tasks for the open `subgoals` to `scheduler`. `budget` is that of the whole query."""

    def __init__(
        self,
        subgoals: Subgoals,
        engines: Sequence[Engine[ReachabilityQuery]],
        scheduler: Scheduler[Outcome],
        budget: Budget,
        certify: bool = False,
    ) -> None:
        self._subgoals, self._engines, self._scheduler = subgoals, engines, scheduler
        self._decomposition, self._budget, self._certify = subgoals.decomposition, budget, certify
        self._split_subgoals: set[int] = set()
        self._favored_engine = ""

    def add_jobs(self) -> None:
        subgoals, groups = self._subgoals, dict[tuple[tuple[Component, ...], str], list[int]]()
        # The instances of one property are often symmetric, unless other subgoals are mixed in.
        families = [re.split(r"[\[#]", name)[0] for name in subgoals.names]
        family_sizes = Counter(families)
        for index in subgoals.filter_open(range(len(families))):
            family = families[index] if family_sizes[families[index]] >= _MIN_FAMILY_SIZE else ""
            groups.setdefault((self._decomposition.find_components_of(subgoals.bad[index]), family), []).append(index)
        for (components, _), indices in groups.items():
            self._add_job(indices, components or self._decomposition.components)

    def _add_job(self, indices: Iterable[int], components: Sequence[Component], siblings: Sequence[int] = ()) -> None:
        if not (indices := list(self._subgoals.filter_open(indices))):
            self._split_off(siblings, components, 1)
            return
        decomposition, bad = self._decomposition, make_or(self._subgoals.bad[index] for index in indices)
        if len(components) == len(decomposition.components):
            core, query = None, ReachabilityQuery(decomposition.network, bad)
        else:
            core = decomposition.slice_components(components)
            query = ReachabilityQuery(core.network, core.weaken_formula(bad))
        job = _Job(indices, components, siblings, bad, core, query)
        is_needed = partial(self._is_needed, job)
        for engine in sorted(self._engines, key=lambda engine: engine.name != self._favored_engine):
            task = Task(
                engine.name, partial(self._run_engine, job, engine), engine.get_work(query), engine.get_start(query)
            )
            task.worker, task.is_needed = engine.worker, is_needed
            if siblings and engine.name == self._favored_engine:
                task.time, task.work = min(task.time, 0), task.work * _FAVORED_WORK_FACTOR
            # A subgoal that was split off shares the time with its job, and does not first catch up with it.
            task.time += self._scheduler.time + _SPLIT_DELAY if siblings else 0
            self._scheduler.add_task(task)
        if len(indices) > 1:
            self._scheduler.add_task(
                Task("", lambda _: self._split_gradually(job), 1, FORK_TIME, None, is_needed, FORK_TIME)
            )

    def _is_needed(self, job: _Job) -> bool:
        """A job is replaced when none of its subgoals is open, or when a violation has made some obsolete."""
        if job.is_active:
            states = {self._subgoals.states[index] for index in job.subgoals}
            if OPEN not in states or OBSOLETE in states:
                self._replace_job(job, job.components)
        return job.is_active

    def _replace_job(self, job: _Job, components: Sequence[Component]) -> None:
        job.is_active = False
        self._add_job(job.subgoals, components, job.siblings)

    def _split_gradually(self, job: _Job) -> Coroutine[Outcome]:
        for exponent in count():
            if not self._split_off(job.subgoals, job.components, 4**exponent):
                break
            yield None
        return None

    def _split_off(self, indices: Sequence[int], components: Sequence[Component], max_count: int) -> bool:
        """Add individual jobs for up to `max_count` more of the subgoals at `indices`. Return whether there was any."""
        candidates = (index for index in self._subgoals.filter_open(indices) if index not in self._split_subgoals)
        selected = list(islice(candidates, max_count))
        self._split_subgoals.update(selected)
        for index in selected:
            self._add_job([index], components, indices)
        return bool(selected)

    def _run_engine(self, job: _Job, engine: Engine[ReachabilityQuery], budget: Budget) -> Coroutine[Outcome]:
        search = import_function(engine.function)(job.query, budget, **engine.options)
        evidence = yield from catch_failures(engine.name, self._check_evidence(job, search, budget))
        if evidence is None:
            return None
        if isinstance(evidence, Failure):
            return Outcome(job.subgoals, engine.name, evidence)
        if job.siblings:
            self._favored_engine = engine.name
        indices = self._find_violated_subgoals(evidence) if isinstance(evidence, Run) else job.subgoals
        yield self._subgoals.close_subgoals(Outcome(indices, engine.name, evidence))
        self._is_needed(job)
        return None

    def _check_evidence(self, job: _Job, search: EngineRun, budget: Budget) -> Resumable[Proof | Run | None]:
        evidence = yield from search
        if not isinstance(evidence, Run):
            return None if evidence is None else (yield from self._check_invariant(job, evidence))
        if job.slice is None:
            return evidence
        path = extract_path(job.slice.network, evidence)
        completion = yield from retry_until_complete(
            partial(complete_run, self._decomposition, job.components, path, job.bad, budget)
        )
        if isinstance(completion, Run):
            return completion
        # Another component blocks the run, so the slice is too coarse.
        self._replace_job(job, self._decomposition.components)
        return None

    def _check_invariant(self, job: _Job, invariant: Invariant) -> Resumable[Proof]:
        """A check nearly always decides the job, so it may overrun its slice. A slow one is retried later."""
        seconds = _FIRST_CHECK_SECONDS
        while True:
            budget = self._budget.create_child(self._scheduler.to_wall_seconds(seconds))
            try:
                return self._decomposition.checker.check_invariant(job.slice, invariant, job.bad, budget, self._certify)
            except BudgetExceededError:
                seconds *= 4
                yield None

    def _find_violated_subgoals(self, run: Run) -> list[int]:
        state = run.states[-1]
        point = get_location(self._decomposition.network, state), {**state.values, TIME: state.time}
        return [index for index, bad in enumerate(self._subgoals.bad) if is_satisfied(bad, *point)]
