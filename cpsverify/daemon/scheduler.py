"""A fair request queue that gives each request exactly one decision by its deadline.

A plant has at most one active request and one waiting request, which a newer one supersedes. Plants are served in order
of arrival. The event loop only parses envelopes and runs the timers, while two threads, for small and for large
requests, parse and evaluate the parameters. So no request delays another's timeout.

Invariant: a request is in `_open_requests` from its arrival until `_complete_request`, which alone emits its decision.
The one timer is due no later than any open request's deadline.
"""

import math
from asyncio import AbstractEventLoop, TimerHandle
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from cpsverify.daemon.pending_request import PendingRequest
from cpsverify.online.monitor import Monitor
from cpsverify.protocol.decision import Decision, Reason

MAX_OPEN_REQUESTS = 4096
MAX_OPEN_BYTES = 64 * 2**20
_MAX_PROPERTY_BYTES = 4096

# Each handoff between threads waits for the OS scheduler, so small requests are passed in batches.
_BATCH_SIZE, _BATCH_SECONDS = 64, 0.002

RunInThread = Callable[[Callable[[], None]], object]
_SubmittedRequests = list[tuple[PendingRequest, Decision | Future[Decision]]]


@dataclass(slots=True)
class _WorkerQueue:
    run_in_thread: RunInThread
    batch_size: int
    is_busy: bool = False
    waiting: dict[str, PendingRequest] = field(default_factory=dict)


class RequestScheduler:
    """Call it on `loop` only. `run_small` and `run_large` each run a function on a dedicated thread."""

    def __init__(
        self,
        monitor: Monitor,
        loop: AbstractEventLoop,
        run_small: RunInThread,
        run_large: RunInThread,
        on_decision: Callable[[PendingRequest, Decision], None],
    ) -> None:
        self.monitor = monitor
        self._loop = loop
        self._queues = _WorkerQueue(run_small, _BATCH_SIZE), _WorkerQueue(run_large, 1)
        self._on_decision = on_decision
        self._open_requests: dict[PendingRequest, None] = {}
        self._timer: TimerHandle | None = None
        self._timer_deadline = math.inf
        self._active_requests: dict[str, PendingRequest] = {}
        self._solver_futures: dict[PendingRequest, Future[Decision]] = {}
        self._open_bytes = 0
        self._is_dispatch_scheduled = False

    @property
    def open_request_count(self) -> int:
        return len(self._open_requests)

    def is_using_monitor(self, monitor: Monitor) -> bool:
        return any(request.monitor is monitor for request in self._open_requests)

    def receive_request(
        self, plant: str, payload: bytes, mqtt_properties: bytes = b"", arrival_time: float | None = None
    ) -> None:
        arrival_time = self._loop.time() if arrival_time is None else arrival_time
        request = PendingRequest.from_payload(payload, self.monitor, arrival_time, plant)
        request.mqtt_properties = mqtt_properties[:_MAX_PROPERTY_BYTES]
        if (rejection := request.validate_envelope()) is not None:
            self._emit_decision(request, rejection)
            return
        queue = self._queues[request.is_large]
        superseded = self._queues[0].waiting.get(plant) or self._queues[1].waiting.get(plant)
        size_bytes = len(request.envelope.payload)
        # The byte limit applies to large requests only, so that small ones are still accepted.
        is_full = request.is_large and self._open_bytes + size_bytes > MAX_OPEN_BYTES
        if is_full or (not superseded and len(self._open_requests) >= MAX_OPEN_REQUESTS):
            self._emit_decision(request, request.make_no_go(Reason.OVERLOAD, "the daemon's queue is full"))
            return
        queue.waiting[plant] = request  # Replacing the value keeps the plant's position in the queue.
        self._open_bytes += size_bytes
        self._open_requests[request] = None
        if request.deadline < self._timer_deadline:
            self._start_timer(request.deadline)
        if superseded:
            self._complete_request(
                superseded, superseded.make_no_go(Reason.OVERLOAD, "a newer request has superseded it")
            )
        self._schedule_dispatch()

    def abort_requests(self, detail: str) -> None:
        """Complete every open request with the reason `error`."""
        for request in list(self._open_requests):
            self._complete_request(request, request.make_no_go(Reason.ERROR, detail))

    def _schedule_dispatch(self) -> None:
        """Defer the dispatch, since later requests of the same read may supersede those that are waiting."""
        if not self._is_dispatch_scheduled and (self._queues[0].waiting or self._queues[1].waiting):
            self._is_dispatch_scheduled = True
            self._loop.call_soon(self._dispatch_batches)

    def _dispatch_batches(self) -> None:
        self._is_dispatch_scheduled = False
        for queue in self._queues:
            eligible = (request for plant, request in queue.waiting.items() if plant not in self._active_requests)
            if not queue.is_busy and (batch := list(islice(eligible, queue.batch_size))):
                for request in batch:
                    self._active_requests[request.plant] = queue.waiting.pop(request.plant)
                queue.is_busy = True
                queue.run_in_thread(partial(self._submit_batch, queue, batch))

    def _submit_batch(self, queue: _WorkerQueue, batch: list[PendingRequest]) -> None:
        """Submit `batch` to the monitor. Runs on the thread of `queue`."""
        submitted: _SubmittedRequests = []
        last_report_time = self._loop.time()
        for request in batch:
            if submitted and self._loop.time() > last_report_time + _BATCH_SECONDS:
                self._loop.call_soon_threadsafe(self._collect_results, submitted)
                submitted, last_report_time = [], self._loop.time()
            if request in self._open_requests:
                submitted.append((request, request.decide_or_submit()))
        self._loop.call_soon_threadsafe(self._finish_batch, queue, submitted)

    def _finish_batch(self, queue: _WorkerQueue, submitted: _SubmittedRequests) -> None:
        queue.is_busy = False
        self._collect_results(submitted)
        self._schedule_dispatch()

    def _collect_results(self, submitted: _SubmittedRequests) -> None:
        for request, result in submitted:
            if isinstance(result, Decision):
                self._complete_request(request, result)
            elif request not in self._open_requests:
                result.cancel()
            else:
                self._solver_futures[request] = result
                result.add_done_callback(partial(self._on_future_done, request))

    def _on_future_done(self, request: PendingRequest, future: Future[Decision]) -> None:
        if request in self._open_requests:
            self._loop.call_soon_threadsafe(self._handle_result, request, future)

    def _handle_result(self, request: PendingRequest, future: Future[Decision]) -> None:
        if not future.cancelled():
            self._complete_request(request, future.result())

    def _start_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_deadline = self._loop.call_at(deadline, self._expire_requests), deadline

    def _expire_requests(self) -> None:
        now, self._timer_deadline = max(self._loop.time(), self._timer_deadline), math.inf
        overdue = [request for request in self._open_requests if request.deadline <= now]
        if deadlines := [request.deadline for request in self._open_requests if request.deadline > now]:
            self._start_timer(min(deadlines))
        for request in overdue:
            self._complete_request(request, request.make_timeout_decision())

    def _complete_request(self, request: PendingRequest, decision: Decision) -> None:
        if request not in self._open_requests:
            return
        del self._open_requests[request]
        self._open_bytes -= len(request.envelope.payload)
        plant, waiting = request.plant, self._queues[request.is_large].waiting
        if waiting.get(plant) is request:
            del waiting[plant]
        elif self._active_requests.get(plant) is request:
            del self._active_requests[plant]
        self._emit_decision(request, decision)
        if future := self._solver_futures.pop(request, None):
            future.cancel()
        self._schedule_dispatch()

    def _emit_decision(self, request: PendingRequest, decision: Decision) -> None:
        self._on_decision(request, request.finalize_decision(decision, self._loop.time()))
