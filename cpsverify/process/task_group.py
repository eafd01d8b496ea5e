"""Runs engines in forked processes, so that a deadline, a memory cap or Ctrl-C can always stop them."""

import contextlib
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
lazy import logging

from cpsverify.model.errors import InputError
from cpsverify.util.budget import Budget, BudgetExceededError

ENGINE_FAILED = "an engine failed with"
_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class TaskExit:
    """A task's last message. `reason` says why it ended early, and is empty if it completed."""

    reason: str = ""


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_memory_limit(megabytes: int) -> None:
    """Make allocations in this process fail beyond `megabytes`."""
    hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
    limit = megabytes * 2**20 if hard_limit == resource.RLIM_INFINITY else min(megabytes * 2**20, hard_limit)
    try:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))
    except (ValueError, OSError, OverflowError) as error:
        logging.getLogger(__name__).warning("the memory limit of %s MB is not enforced: %s", megabytes, error)


def start_parent_watchdog(parent_pid: int) -> None:
    """Exit this process once `parent_pid` has terminated, even if it was killed."""

    def poll_parent() -> None:
        timer = threading.Event()
        while os.getppid() == parent_pid:
            timer.wait(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _run_task[T](task: Callable[[], Iterable[T]], pipe: Connection, parent_pid: int, memory_mb: int | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    start_parent_watchdog(parent_pid)
    final_message: TaskExit | InputError = TaskExit()
    try:
        if memory_mb:
            set_memory_limit(memory_mb)
        for message in task():
            pipe.send(message)
    except InputError as error:
        final_message = error
    except BudgetExceededError as error:
        final_message = TaskExit(str(error))
    except MemoryError:
        final_message = TaskExit("out of memory")
    except Exception as error:
        # At the memory limit, mapping a shared library fails with one of these errors.
        is_out_of_memory = memory_mb and isinstance(error, OSError | ImportError)
        final_message = TaskExit("out of memory" if is_out_of_memory else f"{ENGINE_FAILED} {error!r}")
        if os.environ.get("CPSVERIFY_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
    pipe.send(final_message)


class ForkedTaskGroup[T]:
    """Concurrent forked tasks that yield messages. Leaving the `with` block kills the remaining tasks.

    Iteration yields (task name, message) in arrival order; each task ends with a `TaskExit`. It raises
    BudgetExceededError at the deadline, and re-raises a task's InputError.
    """

    def __init__(self, budget: Budget, memory_mb: int | None = None) -> None:
        self._budget = budget
        self._memory_mb = memory_mb
        self._running: dict[Connection, tuple[str, int]] = {}

    def start_task(self, name: str, task: Callable[[], Iterable[T]]) -> None:
        receiver, sender = Pipe(duplex=False)
        parent_pid = os.getpid()
        sys.stdout.flush()
        sys.stderr.flush()
        if (child_pid := os.fork()) == 0:
            try:
                receiver.close()
                _run_task(task, sender, parent_pid, self._memory_mb)
            finally:
                os._exit(0)
        self._running[receiver] = name, child_pid
        sender.close()

    def cancel_task(self, name: str) -> None:
        for pipe in [pipe for pipe, (task, _) in self._running.items() if task == name]:
            self._kill_task(pipe)

    @property
    def running_tasks(self) -> Mapping[str, int]:
        """The process id of each task that has not ended."""
        return dict(self._running.values())

    def _kill_task(self, pipe: Connection) -> None:
        _, child_pid = self._running.pop(pipe)
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(child_pid, signal.SIGKILL)
            os.waitpid(child_pid, 0)
        pipe.close()

    def __iter__(self) -> Iterator[tuple[str, T | TaskExit]]:
        while self._running:
            ready = wait(list(self._running), min(self._budget.get_remaining_seconds(), _POLL_SECONDS))
            for pipe in [pipe for pipe in self._running if pipe in ready]:
                if pipe not in self._running:
                    continue
                name = self._running[pipe][0]
                try:
                    message = pipe.recv()
                except EOFError, OSError:
                    message = TaskExit("out of memory" if self._memory_mb else "an engine's process died")
                if isinstance(message, InputError):
                    raise message
                if isinstance(message, TaskExit):
                    self._kill_task(pipe)
                yield name, message
            if self._running:
                self._budget.charge_work(0)

    def __enter__(self) -> ForkedTaskGroup[T]:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in list(self._running):
            self._kill_task(pipe)
