"""Calls the user's fallback function on a thread of its own, and retries it until it returns."""

import asyncio
import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from queue import SimpleQueue

from cpsverify.client.lease import Fallback
from cpsverify.model.errors import InputError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.05
_ATTEMPTS_AFTER_CLOSE = 5


class FallbackError(RuntimeError):
    """The fallback function raised `__cause__`, so the plant may not be in its safe state."""


def validate_fallback(function: object) -> None:
    """Raise InputError unless calling `function` with one `Fallback` would run its body."""
    if not callable(function):
        raise InputError(f"fallback is {function!r}; give a function that takes one Fallback argument")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError("fallback is a generator function, so a call would not run it; remove its `yield`")
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
        if "*" in str(inspect.signature(function, follow_wrapped=False)):
            inspect.signature(function).bind(None)  # A decorator that forwards *args.
    except TypeError as error:
        raise InputError(f"fallback must take one argument, the Fallback ({error})") from None
    except ValueError:
        pass  # Some built-in functions have no signature.


class FallbackRunner:
    """Runs fallbacks in order. An awaitable that `function` returns runs on `event_loop`, if there is one."""

    def __init__(self, function: Callable[[Fallback], object], event_loop: asyncio.AbstractEventLoop | None) -> None:
        self._function, self._event_loop = function, event_loop
        self._queue: SimpleQueue[tuple[Fallback, Callable[[], None]] | None] = SimpleQueue()
        self._submitted_count = self._completed_count = 0
        self._unreported_error: BaseException | None = None
        self._is_closed = False
        self.thread = threading.Thread(target=self._run, name="cpsverify-fallback", daemon=True)
        self.thread.start()

    @property
    def is_pending(self) -> bool:
        """Whether a fallback is queued, running or waiting for a retry."""
        return self._completed_count < self._submitted_count

    def submit(self, event: Fallback, on_called: Callable[[], None]) -> None:
        """`on_called` runs when a call has returned or raised, or its coroutine has been scheduled."""
        self._submitted_count += 1
        self._queue.put((event, on_called))

    def close(self) -> None:
        """Let `thread` end after the queued fallbacks, with a bounded number of further retries."""
        self._is_closed = True
        self._queue.put(None)

    def raise_unreported_error(self) -> None:
        error, self._unreported_error = self._unreported_error, None
        if error is not None:
            state = "has not succeeded since" if self.is_pending else "succeeded on a retry"
            raise FallbackError(f"the fallback raised {error!r}, and {state}") from error

    def _run(self) -> None:
        while job := self._queue.get():
            self._call_until_success(*job)

    def _call_until_success(self, event: Fallback, on_called: Callable[[], None]) -> None:
        remaining_attempts, is_logged = _ATTEMPTS_AFTER_CLOSE, False
        while remaining_attempts:
            error = self._call_once(event, on_called)
            if error is None:
                self._completed_count += 1
                on_called()
                return
            self._unreported_error = error
            on_called()
            if not is_logged:
                log.error("the fallback failed; retrying", exc_info=error)
                is_logged = True
            remaining_attempts -= self._is_closed
            time.sleep(_RETRY_SECONDS)

    def _call_once(self, event: Fallback, on_scheduled: Callable[[], None]) -> BaseException | None:
        try:
            result = self._function(event)
            if not inspect.isawaitable(result):
                return None
            if self._event_loop is None:
                return asyncio.run(_capture_error(result))
            future = asyncio.run_coroutine_threadsafe(_capture_error(result), self._event_loop)
            on_scheduled()
            return future.result()
        except BaseException as error:  # SystemExit would end only this thread.
            return error


async def _capture_error(awaitable: Awaitable[object]) -> BaseException | None:
    try:
        await awaitable
    except BaseException as error:
        return error
    return None
