"""Runs the guards' fallbacks before a signal or the interpreter's exit ends the process.

A handler is installed only for a signal that has its default action. The process still dies of the signal.
"""

import atexit
import os
import signal
import threading
import time
from collections.abc import Callable

_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_RESEND_SECONDS = 0.05

type ShutdownHook = Callable[[], Callable[[], None]]
"""Starts a fallback, and returns a function that waits for it."""

_hooks: set[ShutdownHook] = set()
os.register_at_fork(after_in_child=_hooks.clear)


def install_signal_handlers() -> bool:
    """Return whether each signal is now handled or ignored. Only the main thread can install a handler."""
    default_signals = [number for number in _SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        return not default_signals
    for number in default_signals:
        signal.signal(number, _handle_signal)
    return True


def add_hook(hook: ShutdownHook) -> None:
    _hooks.add(hook)


def remove_hook(hook: ShutdownHook) -> None:
    _hooks.discard(hook)


@atexit.register
def _run_hooks() -> None:
    hooks = _hooks.copy()
    for wait_for_fallback in [hook() for hook in hooks]:
        wait_for_fallback()
    _hooks.difference_update(hooks)


def _handle_signal(number: int, _frame: object) -> None:
    if _hooks:
        # The interrupted thread may hold a guard's lock, or run the event loop that a fallback needs.
        threading.Thread(target=_run_hooks_and_resend, args=(number,), daemon=False).start()
    else:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _run_hooks_and_resend(number: int) -> None:
    _run_hooks()
    # A signal that arrives just before the main thread blocks is not handled until that call returns, so repeat it.
    while signal.getsignal(number) is _handle_signal:
        os.kill(os.getpid(), number)
        time.sleep(_RESEND_SECONDS)
