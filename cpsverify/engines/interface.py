"""The engine interface: a query, a table entry for each engine, and the protocol of resumable generators.

An engine is a generator function of a query and a budget. It yields None when the budget is spent, and the
scheduler refills the same budget object before it resumes the engine. It yields PROGRESS instead if it has come
measurably closer to an answer. Whatever else it yields or returns is evidence. An engine that cannot be resumed
raises BudgetExceededError. For automata, one work unit is about 100 microseconds.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from enum import Enum
from importlib import import_module
from operator import attrgetter
from typing import Any, Final, NamedTuple

from cpsverify.model.results import PropertyResult
from cpsverify.model.settings import Settings
from cpsverify.util.budget import Budget, BudgetExceededError

type Messages = Iterator[PropertyResult | str]
"""Results and progress lines. A later result for a property replaces an earlier one."""


class Signal(Enum):
    PROGRESS = "progress"


PROGRESS: Final = Signal.PROGRESS

type Resumable[T] = Generator[Signal | None, None, T]


class Query[System, Checker](NamedTuple):
    """What to decide about `system`. `checker` is the kernel's checker for it, if its kind has one.

    With a `bound`, only the runs with at most that many jumps per automaton, or steps, must be covered.
    `paths` fixes the sequence of modes for some automata.
    """

    system: System
    settings: Settings
    checker: Checker
    bound: int | None = None
    paths: Mapping[str, Sequence[str]] | None = None


class Engine[Problem](NamedTuple):
    """A table entry. `function` is "module:name" within this package, and is called with the `options`.

    `work` is its first time slice, and so its share of the time; 0 disables it. `start` is the virtual time of
    that slice, and `worker` the process in which it runs once the scheduler has forked. It is dropped when
    `is_needed` returns False.
    """

    name: str
    function: str
    work: float | Callable[[Problem], float]
    start: float | Callable[[Problem], float] = 0
    worker: int = 0
    is_needed: Callable[[Problem], object] = lambda _: True
    options: Mapping[str, object] = {}

    def get_work(self, problem: Problem) -> float:
        return self.work(problem) if callable(self.work) else self.work

    def get_start(self, problem: Problem) -> float:
        return self.start(problem) if callable(self.start) else self.start


def import_function(reference: str) -> Any:
    """Return the object that "module:name" refers to. A module outside this package needs its full name."""
    module, name = reference.split(":")
    return attrgetter(name)(import_module(module if module.startswith("cpsverify.") else f"{__package__}.{module}"))


def retry_until_complete[T](operation: Callable[[], T]) -> Resumable[T]:
    """Return the result of `operation`, yielding and retrying after each BudgetExceededError."""
    while True:
        try:
            return operation()
        except BudgetExceededError:
            yield None


def wait_for_budget(budget: Budget, work: float) -> Resumable[None]:
    """Yield until `budget` has `work` available, then charge it. For uninterruptible operations."""
    while budget.work < work:
        yield None
    budget.work -= work
