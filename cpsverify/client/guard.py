"""The guard of a plant's control loop: a `Lease` with a clock, a broker connection and four threads.

The network and watchdog threads run no user code except `clock`, and no other user code runs under the lock. The
fallback and the futures' done-callbacks have a thread each, so the fallback is called on time even if either of the
others blocks.
"""

import asyncio
import contextlib
import copy
import inspect
import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, Self

from cpsverify.client import termination
from cpsverify.client.clock import LeaseClock
from cpsverify.client.endpoint import Endpoint
from cpsverify.client.estimate_tracker import EstimateTracker
from cpsverify.client.fallback_runner import FallbackRunner, validate_fallback
from cpsverify.client.lease import Event, Fallback, Grant, Lease, LeaseConfig, Outcome
from cpsverify.client.mqtt_client import MqttClient, Subscription
from cpsverify.model.errors import InputError
from cpsverify.protocol.codec import (
    decode_decision,
    encode_request,
    get_decision_topic,
    get_request_topic,
    validate_topic_level,
)

log = logging.getLogger(__name__)

_MAX_POLL_INTERVAL_SECONDS = 0.05  # An injected clock may jump.
_MIN_FALLBACK_WAIT_SECONDS = 0.1
_MIN_TERMINATION_WAIT_SECONDS = 10

type _CallbackQueue = SimpleQueue[Callable[[], object] | None]


class _CallerFuture(Future[Outcome]):
    """Queues its done-callbacks, so that the thread that sets the result does not run them."""

    def __init__(self, callbacks: _CallbackQueue) -> None:
        super().__init__()
        self._callback_queue = callbacks

    def add_done_callback(self, fn: Callable[[Future[Outcome]], object]) -> None:
        if self.done():
            super().add_done_callback(fn)
        else:
            super().add_done_callback(lambda future: self._callback_queue.put(partial(fn, future)))


class Guard:
    """Releases a plant only while a timely go lasts. Use it in `with` or `async with`.

    Times are in seconds, and count from the moment of sampling.

    - `period`: the time between requests.
    - `deadline`: how long a go may take; half the period by default.
    - `lease`: how long a go releases the plant; at least `period + deadline`.
    - `reaction`: how long the fallback takes. A go must look ahead `lease + reaction`. Without it,
      only a go for all time releases the plant.
    - `fallback`: called on a thread of the guard each time that the guard latches, and retried if it raises.
    - `recover_after`: this many gos in a row lift the latch. By default only `reset` does.
    - `daemons`: how many redundant daemons answer each request.
    - `model`: the hash, or hashes, of the model whose decisions count. By default the first that answers.
    """

    def __init__(
        self,
        broker: str | Endpoint,
        plant: str,
        *,
        period: float,
        lease: float,
        fallback: Callable[[Fallback], object],
        deadline: float | None = None,
        reaction: float | None = None,
        recover_after: int | None = None,
        daemons: int = 1,
        model: str | Iterable[str] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        deadline = period / 2 if deadline is None else deadline
        self._config = LeaseConfig(period, lease, deadline, reaction, recover_after, daemons, _parse_hashes(model))
        self._lease = Lease(self._config)
        self._estimates = EstimateTracker(period)
        validate_fallback(fallback)
        self._plant = validate_topic_level(plant, "plant")
        self._fallback = fallback
        self._clock = LeaseClock(clock)
        endpoint = Endpoint.from_url(broker) if isinstance(broker, str) else broker
        self._connection = MqttClient(
            endpoint, Subscription(get_decision_topic(plant)), self._handle_message, self._handle_connection_change
        )
        self._condition = threading.Condition()
        # By request id: the future, and the copy of the command that its outcome gets.
        self._pending_requests: dict[str, tuple[Future[Outcome], Any]] = {}
        # Outcomes that wait for their fallback's call, each with its timeout on time.monotonic.
        self._deferred_outcomes: dict[str, tuple[Outcome, float]] = {}
        self._fallback_called = threading.Event()
        self._fallback_called.set()
        self._caller_event_loop: asyncio.AbstractEventLoop | None = None
        self._is_running = False
        termination.install_signal_handlers()  # The guard may be entered on a thread that cannot.

    @property
    def released(self) -> bool:
        return self._get_valid_grant() is not None

    @property
    def command(self) -> Any:
        """The command that the lease covers now; None in fallback."""
        grant = self._get_valid_grant()
        return copy.deepcopy(grant.command) if grant else None

    @property
    def latched(self) -> bool:
        return self._lease.latched

    @property
    def connected(self) -> bool:
        return self._connection.connected

    def _get_valid_grant(self) -> Grant | None:
        with self._condition:
            grant = self._lease.grant
            return grant if grant and self._clock.get_time() < grant.expires_at else None

    def check(
        self,
        params: Mapping[str, object],
        command: Any = None,
        sampled_at: float | None = None,
        *,
        sample_age: float = 0,
        bounds: str | Sequence[str] = (),
    ) -> Outcome:
        """Send a request and wait until its deadline at most. `command` is the command that `params` describes.

        The lease is shortened by `sample_age`, the age at `sampled_at` of the oldest reading in `params`.
        `bounds` names the parameters for which the outcome gives an interval of safe values.
        Raises FallbackError if the fallback has raised since the last report.
        """
        outcome = self._send_request(Future(), params, command, sampled_at, sample_age, bounds).result()
        self._fallback_runner.raise_unreported_error()
        return outcome

    async def check_async(
        self,
        params: Mapping[str, object],
        command: Any = None,
        sampled_at: float | None = None,
        *,
        sample_age: float = 0,
        bounds: str | Sequence[str] = (),
    ) -> Outcome:
        outcome = await asyncio.wrap_future(
            self._send_request(Future(), params, command, sampled_at, sample_age, bounds)
        )
        self._fallback_runner.raise_unreported_error()
        return outcome

    def submit(
        self,
        params: Mapping[str, object],
        command: Any = None,
        sampled_at: float | None = None,
        *,
        sample_age: float = 0,
        bounds: str | Sequence[str] = (),
    ) -> Future[Outcome]:
        """Send a request without waiting. It supersedes a request that is still open."""
        self._require_running()
        return self._send_request(_CallerFuture(self._callbacks), params, command, sampled_at, sample_age, bounds)

    def _require_running(self) -> None:
        if not self._is_running:
            raise RuntimeError("the guard is not running; use it in a `with` or `async with` block")

    def _send_request(
        self,
        future: Future[Outcome],
        params: Mapping[str, object],
        command: Any,
        sampled_at: float | None,
        sample_age: float,
        bounds: str | Sequence[str],
    ) -> Future[Outcome]:
        self._require_running()
        self._fallback_runner.raise_unreported_error()
        with self._condition:
            now = self._clock.get_time()
            sampled_at = now if sampled_at is None else self._clock.to_lease_time(sampled_at)
        request_id, hashes = next(self._request_ids), self._config.model_hashes
        budget_ms = round(1000 * (self._config.deadline - (now - sampled_at)), 3)
        payload = encode_request(request_id, params, budget_ms, hashes[0] if len(hashes) == 1 else None, bounds)
        lease_command, outcome_command = copy.deepcopy(command), copy.deepcopy(command)
        with self._condition:
            events = self._lease.open_request(request_id, lease_command, sampled_at, self._clock.get_time(), sample_age)
            self._pending_requests[request_id] = future, outcome_command
            if self._lease.grant is None:
                self._estimates.discard_estimate()
            payload = self._estimates.open_request(payload, sampled_at - sample_age, now)
            if self._is_running and budget_ms > 0:
                self._network_event_loop.call_soon_threadsafe(
                    self._connection.publish, get_request_topic(self._plant), payload
                )
            self._dispatch_events(events)
            if self._lease.get_next_deadline() - now < 2 * _MAX_POLL_INTERVAL_SECONDS:
                self._condition.notify()  # Otherwise the watchdog's next poll comes in time.
        return future

    def reset(self) -> None:
        """Clear the latch, so that the next go releases the plant."""
        self.poll()
        with self._condition:
            self._process_deadlines()
            self._lease.reset()

    def discard_estimate(self) -> None:
        """Compare later samples with no earlier one, as after a change that the model does not describe."""
        with self._condition:
            self._estimates.discard_estimate()

    def revoke_lease(self, reason: str, detail: str = "") -> None:
        """Fall back and latch if the plant is released, and end the open request."""
        self._require_running()
        with self._condition:
            self._dispatch_events(self._lease.revoke_grant(reason, detail, self._clock.get_time()))

    def poll(self) -> None:
        """Process the deadlines that have passed on `clock`. Only a caller that steps a simulated clock needs this."""
        with self._condition:
            self._process_deadlines()
        if self._is_running and threading.current_thread() is not self._fallback_runner.thread:
            self._fallback_called.wait(max(self._config.deadline, _MIN_FALLBACK_WAIT_SECONDS))

    def _process_deadlines(self) -> None:
        self._dispatch_events(self._lease.advance_time(self._clock.get_time()))

    def _handle_message(self, _topic: str, payload: bytes, _properties: bytes) -> None:
        if (decision := decode_decision(payload)) is not None:
            with self._condition:
                is_pending = self._is_running and self._fallback_runner.is_pending
                self._dispatch_events(self._lease.handle_decision(decision, self._clock.get_time(), is_pending))

    def _handle_connection_change(self, _connected: bool) -> None:
        if not self._first_connection_attempt.done():
            self._first_connection_attempt.set_result(None)

    def _dispatch_events(self, events: list[Event]) -> None:
        """Requires the lock. An outcome that follows a fallback waits for its call, up to the deadline."""
        has_fallback = False
        for event in events:
            if isinstance(event, Fallback):
                has_fallback, self._fallback_called = True, threading.Event()
                self._fallback_runner.submit(
                    replace(event, at=event.at - self._clock.suspended_seconds),
                    partial(self._handle_fallback_called, self._fallback_called),
                )
            elif has_fallback:
                timeout = max(self._config.deadline - event.seconds, _MIN_FALLBACK_WAIT_SECONDS)
                self._deferred_outcomes[event.id] = event, time.monotonic() + timeout
            else:
                self._resolve_future(event)

    def _resolve_future(self, outcome: Outcome) -> None:
        future, command = self._pending_requests.pop(outcome.id)
        if outcome.go and outcome.decision:
            self._estimates.accept_estimate(outcome.decision.estimate, self._clock.get_time())
        with contextlib.suppress(InvalidStateError):  # The caller has cancelled its wait.
            future.set_result(replace(outcome, command=command) if outcome.go else outcome)

    def _resolve_deferred(self, now: float = math.inf) -> None:
        with self._condition:
            for request_id in [key for key, (_, expiry) in self._deferred_outcomes.items() if expiry <= now]:
                self._resolve_future(self._deferred_outcomes.pop(request_id)[0])

    def _handle_fallback_called(self, called: threading.Event) -> None:
        if not called.is_set():
            called.set()
            self._resolve_deferred()

    def _run_watchdog(self) -> None:
        # A go only postpones the next deadline, so only a new request must notify this thread.
        with self._condition:
            while self._is_running:
                self._condition.wait(
                    min(self._lease.get_next_deadline() - self._clock.get_time(), _MAX_POLL_INTERVAL_SECONDS)
                )
                self._process_deadlines()
                self._resolve_deferred(time.monotonic())

    def _run_callbacks(self) -> None:
        while callback := self._callbacks.get():
            try:
                callback()
            except BaseException:
                log.exception("a done-callback of submit() failed")

    def _close_lease(self) -> Callable[[], None]:
        """Fall back permanently, and return a function that waits a bounded time for the fallback."""
        with self._condition:
            self._dispatch_events(self._lease.close(self._clock.get_time()))
        self._fallback_runner.close()
        timeout = max(self._config.reaction or 0, _MIN_TERMINATION_WAIT_SECONDS)
        return partial(self._fallback_runner.thread.join, timeout)

    async def _run_network(self) -> None:
        self._network_event_loop = asyncio.get_running_loop()
        self._connection_task = asyncio.create_task(self._connection.run())
        try:
            await self._connection_task
        except asyncio.CancelledError:
            pass
        except Exception as error:
            if self._first_connection_attempt.done():
                log.error("the guard's connection failed permanently: %s", error)
                await asyncio.wrap_future(self._closed)
            else:
                self._first_connection_attempt.set_exception(error)

    def __enter__(self) -> Self:
        """Wait for the first connection attempt. A refusal raises InputError; an unreachable broker is retried."""
        if inspect.iscoroutinefunction(self._fallback) and not self._caller_event_loop:
            raise InputError("the fallback is a coroutine; use the guard in `async with`")
        id_prefix = os.urandom(8).hex()
        self._request_ids = map(f"{id_prefix}-{{}}".format, itertools.count(1))
        self._first_connection_attempt: Future[None] = Future()
        self._closed: Future[None] = Future()
        self._callbacks: _CallbackQueue = SimpleQueue()
        self._threads = [_start_thread(lambda: asyncio.run(self._run_network()), "cpsverify-network")]
        self._first_connection_attempt.result()
        self._fallback_runner: FallbackRunner = FallbackRunner(self._fallback, self._caller_event_loop)
        self._lease.is_closed = False
        self._is_running = True
        self._threads += [
            _start_thread(self._run_watchdog, "cpsverify-watchdog"),
            _start_thread(self._run_callbacks, "cpsverify-callbacks"),
        ]
        termination.add_hook(self._close_lease)
        if not termination.install_signal_handlers():
            log.warning("SIGTERM would end the process with no fallback; create the guard on the main thread")
        return self

    def __exit__(self, *_: object) -> None:
        """Fall back if released, and wait for the fallback. Raises FallbackError as `check` does."""
        with self._condition:
            self._is_running = False
            self._close_lease()
            self._condition.notify()
        self._network_event_loop.call_soon_threadsafe(self._connection_task.cancel)
        self._closed.set_result(None)
        self._fallback_runner.thread.join()
        termination.remove_hook(self._close_lease)
        self._resolve_deferred()
        self._callbacks.put(None)
        for thread in self._threads:
            thread.join()
        self._fallback_runner.raise_unreported_error()

    async def __aenter__(self) -> Self:
        self._caller_event_loop = asyncio.get_running_loop()
        termination.install_signal_handlers()
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.to_thread(self.__exit__)
        finally:
            self._caller_event_loop = None


def _parse_hashes(model: str | Iterable[str] | None) -> tuple[str, ...]:
    if model is None:
        return ()
    hashes = tuple(model) if isinstance(model, Iterable) and not isinstance(model, str) else (model,)
    if not hashes or not all(isinstance(value, str) and value for value in hashes):
        raise InputError(f"model is {model!r}; give the hash that `cpsverify check` prints, or a list of hashes")
    return hashes


def _start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread
