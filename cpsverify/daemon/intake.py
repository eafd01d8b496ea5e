"""Defers the parsing of a plant's flood, so that the other plants' requests are not queued behind it.

All plants share one connection. Reading a message takes a fraction of the time of refusing and logging it, so the
daemon keeps reading, and works through each plant's excess in order, one time slice in each iteration of the loop.
"""

from asyncio import AbstractEventLoop
from collections import deque
from collections.abc import Callable

MAX_DIRECT_REQUESTS = 16
MAX_BACKLOG_BYTES = 64 * 2**20
_ENTRY_OVERHEAD_BYTES = 200
_SLICE_SECONDS = 0.001

type RequestHandler = Callable[[str, bytes, bytes, float], None]
"""Gets a request's plant, its payload, its MQTT 5 properties and its arrival time."""


class RequestIntake:
    """Call it on `loop` only. `dropped_count` counts the requests that never reached `on_request`."""

    def __init__(self, loop: AbstractEventLoop, on_request: RequestHandler) -> None:
        self._loop, self._on_request = loop, on_request
        self._direct_counts: dict[str, int] = {}
        self._backlogs: dict[str, deque[tuple[bytes, bytes, float]]] = {}
        self._backlog_bytes = self.backlog_count = self.dropped_count = 0
        self._is_slice_scheduled = False

    def receive_request(self, plant: str, payload: bytes, properties: bytes) -> None:
        """Pass on a plant's first MAX_DIRECT_REQUESTS of this iteration at once, unless it has a backlog."""
        self._schedule_slice()
        if plant not in self._backlogs and (count := self._direct_counts.get(plant, 0)) < MAX_DIRECT_REQUESTS:
            self._direct_counts[plant] = count + 1
            self._on_request(plant, payload, properties, self._loop.time())
        elif self._backlog_bytes >= MAX_BACKLOG_BYTES:
            self.dropped_count += 1
        else:
            self._backlogs.setdefault(plant, deque()).append((payload, properties, self._loop.time()))
            self._backlog_bytes += len(payload) + len(properties) + _ENTRY_OVERHEAD_BYTES
            self.backlog_count += 1

    def drop_backlogs(self) -> None:
        self._backlogs.clear()
        self.dropped_count += self.backlog_count
        self._backlog_bytes = self.backlog_count = 0

    def _schedule_slice(self) -> None:
        if not self._is_slice_scheduled:
            self._is_slice_scheduled = True
            self._loop.call_soon(self._run_slice)

    def _run_slice(self) -> None:
        self._is_slice_scheduled = False
        self._direct_counts.clear()
        if self._backlogs:
            self._schedule_slice()
        slice_end = self._loop.time() + _SLICE_SECONDS
        while self._backlogs and self._loop.time() < slice_end:
            backlog = self._backlogs.pop(plant := next(iter(self._backlogs)))
            payload, properties, arrival_time = backlog.popleft()
            if backlog:
                self._backlogs[plant] = backlog  # Plants take turns.
            self._backlog_bytes -= len(payload) + len(properties) + _ENTRY_OVERHEAD_BYTES
            self.backlog_count -= 1
            self._on_request(plant, payload, properties, arrival_time)
