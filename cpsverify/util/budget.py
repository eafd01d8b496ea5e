"""Time and work limits, which engines poll."""

import math
from time import monotonic


class BudgetExceededError(Exception):
    """The deadline has passed, the work limit is exhausted, or an engine is inconclusive."""


class Budget:
    """A deadline and a work limit. Work is counted, not timed, so it does not depend on machine load."""

    __slots__ = ("_root", "deadline", "work")

    def __init__(self, seconds: float | None = None, work: float = math.inf) -> None:
        self.deadline = math.inf if seconds is None else monotonic() + seconds
        self.work = work
        self._root: Budget | None = None

    def charge_work(self, work: float = 1) -> None:
        self.work -= work
        if self.work < 0:
            raise BudgetExceededError("out of work")
        if (now := monotonic()) > self.deadline or (self._root and now > self._root.deadline):
            raise BudgetExceededError("out of time")

    def get_remaining_seconds(self) -> float:
        return max(0.0, self.deadline - monotonic())

    def create_child(self, seconds: float | None = None, work: float = math.inf) -> Budget:
        """Return a budget with its own work limit and a deadline no later than this one's.

        Moving the deadline of the outermost budget into the past interrupts the child too.
        """
        child = Budget(seconds, work)
        child.deadline = min(child.deadline, self.deadline)
        child._root = self._root or self
        return child
