"""Runs tasks on a Dask cluster."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Self

from cpsverify.model.errors import InputError
from cpsverify.process.task_group import TaskExit
from cpsverify.util.budget import Budget

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1
_MAX_SECONDS_WITHOUT_WORKERS = 30

worker_lock = threading.Lock()
"""A Dask worker runs tasks on several threads, but the provers and z3 are not thread-safe."""


def connect_to_scheduler(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask; install it with: pip install distributed") from None
    logging.getLogger("distributed").setLevel(logging.ERROR)
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(f"no Dask scheduler answers at {scheduler}; give its tcp://HOST:PORT") from None


def wait_for_result(futures: Sequence[Any], budget: Budget) -> tuple[int, Any]:
    """Return the index of a future that is done, and its result. That is None if every worker that ran it died.

    Raises InputError if the cluster stays without workers. One that scales up on demand gets time to.
    """
    from distributed import KilledWorker, wait

    client, idle_seconds, index = futures[0].client, 0, 0
    try:
        while not (finished_indices := [index for index, future in enumerate(futures) if future.done()]):
            budget.charge_work(0)
            with suppress(TimeoutError), client.as_current():
                wait(futures, _POLL_SECONDS, "FIRST_COMPLETED")
                continue
            idle_seconds = 0 if client.nthreads() else idle_seconds + _POLL_SECONDS
            if idle_seconds == _POLL_SECONDS:
                log.warning("the Dask cluster has no workers; waiting %s s for one", _MAX_SECONDS_WITHOUT_WORKERS)
            if idle_seconds > _MAX_SECONDS_WITHOUT_WORKERS:
                address = client.scheduler.address
                raise InputError(f"the Dask cluster has no workers; start one with: dask worker {address}")
        index = finished_indices[0]
        return index, futures[index].result()
    except KilledWorker:
        return index, None
    except CancelledError, OSError:
        raise InputError("the Dask scheduler has gone; start it, and run the command again") from None


def _run_task(pickled_task: bytes) -> bytes:
    with worker_lock:
        return pickle.dumps(list(pickle.loads(pickled_task)()))


class ClusterTaskGroup[T]:
    """As ForkedTaskGroup, except that a task's messages arrive together when it ends."""

    def __init__(self, scheduler: str, budget: Budget) -> None:
        self._client = connect_to_scheduler(scheduler)
        self._budget = budget
        self._futures: dict[str, Any] = {}
        self.worker_count = max(1, len(self._client.nthreads()))

    def start_task(self, name: str, task: Callable[[], Iterable[T]]) -> None:
        self._futures[name] = self._client.submit(_run_task, pickle.dumps(task), pure=False)

    def cancel_task(self, name: str) -> None:
        self._futures.pop(name).cancel()

    def __iter__(self) -> Iterator[tuple[str, T | TaskExit]]:
        while self._futures:
            self._budget.charge_work(0)
            index, result = wait_for_result(list(self._futures.values()), self._budget)
            del self._futures[name := list(self._futures)[index]]
            yield from ((name, message) for message in (pickle.loads(result) if result else ()))
            yield name, TaskExit("" if result else "every worker that took the task died")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
