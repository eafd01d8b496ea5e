"""The scheduler: stride scheduling (Waldspurger and Weihl, 1995) of resumable tasks, in growing time slices.

The task with the least virtual time runs next. A slice advances that time by its cost, relative to the task's
first slice, so each task gets a share in proportion to its `work`. Slices grow geometrically, which bounds the
waste of operations that restart. A slice that ends in PROGRESS is free, and the task continues at once.

A scheduler's `run_tasks` follows the engine protocol itself, so an engine can schedule its own parts.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count
from time import monotonic, process_time
from typing import NamedTuple

from cpsverify.engines.interface import PROGRESS, Signal
from cpsverify.kernel.errors import CertificateError
from cpsverify.util.budget import Budget, BudgetExceededError
lazy from cpsverify.process.task_group import ForkedTaskGroup, TaskExit

FORK_TIME = 15
"""The virtual time at which `run_parallel` forks. With doubling slices, each task has had four by then."""

# The factor by which the measured time per work may correct a task's slices, or overrule the cost of its first one.
_MAX_CALIBRATION = 4
_FIRST_PROGRESS_LINE_TIME = 3
# A slice is cut off when it takes this many times its nominal seconds, but not before _MIN_SLICE_SECONDS.
_MAX_OVERRUN = 3
_MIN_SLICE_SECONDS = 0.25
_MAX_SLICE_FACTOR = 2.0**40

type Coroutine[T] = Generator[T | Signal | None, None, T | None]


class Failure(NamedTuple):
    """Why a task ended without an answer."""

    reason: str


@dataclass(eq=False)
class Task[T]:
    """`start` is called with the task's budget in its first slice. What it yields or returns is passed on.

    `time` is the virtual time, which advances `stride` times faster than the `service` received. A task with no
    `worker` runs in every worker process.
    """

    name: str
    start: Callable[[Budget], Coroutine[T]]
    work: float
    time: float = 0
    worker: int | None = None
    is_needed: Callable[[], object] = lambda: True
    stride: float = 1
    service: float = 0
    calibration: float = 1
    budget: Budget = field(default_factory=Budget)
    coroutine: Coroutine[T] | None = None


def catch_failures[Y, R](name: str, coroutine: Generator[Y, None, R]) -> Generator[Y, None, R | Failure]:
    """Run the engine `name`, and return a Failure if it gives up or the kernel rejects its evidence."""
    try:
        return (yield from coroutine)
    except BudgetExceededError as error:
        return Failure(str(error))
    except MemoryError:
        return Failure("out of memory")
    except CertificateError as error:
        return Failure(f"the evidence of {name} did not check: {error}")


class Scheduler[T]:
    """A slice is the first one plus `growth` times all earlier ones. Tasks may be added while it runs.

    With `seconds_per_work`, slices have deadlines, and all but a task's first are measured in CPU time. So a small
    model takes the same route on every run, and an engine that misjudges its work gains nothing.
    """

    def __init__(self, growth: float = 1, seconds_per_work: float | None = None) -> None:
        self._growth, self._seconds_per_work = growth, seconds_per_work
        self._queue: list[tuple[float, int, Task[T]]] = []
        self._sequence_numbers = count()
        self._worker: int | None = None
        self.time = 0.0
        self._start_clocks = monotonic(), process_time()

    def to_wall_seconds(self, cpu_seconds: float) -> float:
        """Scale by this process's share of a CPU so far, so that a loaded machine does not cut slices short."""
        wall_start, cpu_start = self._start_clocks
        return cpu_seconds * max(1, (monotonic() - wall_start) / max(process_time() - cpu_start, 0.001))

    def add_task(self, task: Task[T]) -> None:
        if task.work and self._is_local(task):
            heappush(self._queue, (task.time, next(self._sequence_numbers), task))

    def _is_local(self, task: Task[T]) -> bool:
        return self._worker is None or task.worker in (None, self._worker)

    def run_tasks(self, budget: Budget, until: float = math.inf) -> Generator[T | None]:
        """Run until each task has ended or reached the virtual time `until`. Yield None when `budget` is spent."""
        while self._queue and self._queue[0][0] < until:
            self.time, sequence_number, task = heappop(self._queue)
            if not task.is_needed():
                continue
            work = task.work * min(1 + self._growth * task.service, _MAX_SLICE_FACTOR)
            if budget.work <= 0 or not budget.get_remaining_seconds():
                heappush(self._queue, (task.time, sequence_number, task))
                yield None
            elif (yield from self._run_slice(task, work, budget)):
                heappush(self._queue, (task.time, sequence_number, task))

    def _run_slice(self, task: Task[T], work: float, budget: Budget) -> Generator[T, None, bool]:
        """Return whether `task` has more to do."""
        rate, start_seconds = self._seconds_per_work, process_time()
        seconds = None if rate is None else self.to_wall_seconds(max(_MIN_SLICE_SECONDS, _MAX_OVERRUN * work * rate))
        granted = work * task.calibration
        task.budget.work, task.budget.deadline = granted, budget.create_child(seconds).deadline
        task.coroutine = task.coroutine or task.start(task.budget)
        try:
            while (message := next(task.coroutine)) is not None and message is not PROGRESS:
                yield message
        except StopIteration as stop:
            if stop.value is not None:
                yield stop.value
            return False
        finally:
            if budget.work < math.inf:
                budget.work -= max(granted - task.budget.work, work / 20)
        if message is not PROGRESS:
            spent = granted - task.budget.work
            cost = max(work, spent)
            if rate is not None:
                measured = (process_time() - start_seconds) / rate
                if task.service or measured > _MAX_CALIBRATION * cost:
                    # A task that waits for a longer slice pays for this one.
                    unused = task.budget.work / task.calibration if task.budget.get_remaining_seconds() else 0
                    cost = max(measured, unused, work / _MAX_CALIBRATION)
                    if spent > granted / 2:
                        ratio = spent / max(measured, 1)
                        task.calibration = min(max(ratio, 1 / _MAX_CALIBRATION), _MAX_CALIBRATION)
            task.service += cost / task.work
            task.time += cost / task.work * task.stride
        return True

    def run_sequential(self, budget: Budget, until: float = math.inf) -> Iterator[T | str]:
        """Run the tasks in this process, with progress lines. Raises BudgetExceededError at the deadline."""
        round_end = 1.0
        while self._queue and self._queue[0][0] < until:
            if round_end > _FIRST_PROGRESS_LINE_TIME:
                yield ", ".join(dict.fromkeys(task.name for _, _, task in self._queue if task.name))
            for message in self.run_tasks(budget, min(round_end, until)):
                if message is None:
                    raise BudgetExceededError("out of time")
                yield message
            round_end = 2 * round_end + 1

    def run_parallel(self, budget: Budget, memory_mb: int | None = None) -> Generator[T | Failure | str]:
        """As `run_sequential` up to FORK_TIME, and then with one process for each worker that has a task left."""
        yield from self.run_sequential(budget, FORK_TIME)
        tasks = [task for _, _, task in list(self._queue) if task.is_needed()]
        workers = {task.worker for task in tasks if task.worker is not None}
        if len(workers) < 2:
            yield from self.run_sequential(budget)
            return
        with ForkedTaskGroup[T | str](budget, memory_mb) as task_group:
            for worker in sorted(workers):
                task_group.start_task(str(worker), partial(self._run_worker, worker, budget))
            for _, message in task_group:
                if not isinstance(message, TaskExit):
                    yield message
                elif message.reason:
                    yield Failure(message.reason)

    def _run_worker(self, worker: int, budget: Budget) -> Iterator[T | str]:
        self._worker, self._start_clocks = worker, (monotonic(), process_time())
        self._queue = [entry for entry in self._queue if self._is_local(entry[-1])]
        heapify(self._queue)
        return self.run_sequential(budget)
