"""A progress line for interactive use, and a timeout for code that polls no budget."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from cpsverify.util.budget import BudgetExceededError

_DISPLAY_DELAY_SECONDS = 0.3


@contextmanager
def show_status_line() -> Iterator[Callable[[str], None]]:
    """Yield a callback that displays its text on standard error, on a terminal and after a short delay."""
    start = monotonic()
    statuses: list[Status] = []

    def update_status(text: str) -> None:
        if not sys.stderr.isatty() or monotonic() - start < _DISPLAY_DELAY_SECONDS:
            return
        if not statuses:
            statuses.append(stack.enter_context(Console(stderr=True).status("")))
        statuses[0].update(Text(f"{text} ({monotonic() - start:.0f} s; Ctrl-C stops)"))

    with ExitStack() as stack:
        yield update_status


@contextmanager
def enforce_timeout(seconds: float | None) -> Iterator[None]:
    """Raise BudgetExceededError after `seconds`, even in code that polls no budget, such as a reader."""

    def raise_timeout(*_: object) -> None:
        raise BudgetExceededError("out of time")

    if seconds is None:
        yield
        return
    previous_handler = signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 1e-6), 1e8))  # 0 would disable the timer.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
