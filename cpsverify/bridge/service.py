"""The running bridge: a `Guard` for the decisions, and a second connection for the sensors and the enable signal.

Invariant: `go` is published only on the event loop, just after a go, while the guard reports the plant as released.
The guard's fallback runs on that loop too, so no `go` follows it until the latch is lifted. Nothing is retained.
"""

import asyncio
import logging
import math
import re
import signal
from contextlib import suppress
from time import monotonic

from cpsverify.bridge.config import BridgeConfig, iter_sensors
from cpsverify.bridge.payloads import SWITCH_STATES
from cpsverify.bridge.samples import SampleStore
from cpsverify.client.clock import LeaseClock
from cpsverify.client.endpoint import Endpoint
from cpsverify.client.guard import Guard
from cpsverify.client.lease import Fallback, Outcome
from cpsverify.client.mqtt_client import MqttClient, Subscription
from cpsverify.daemon.diagnostics import make_event, notify_systemd
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Reason

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.01
_WATCHDOG_SECONDS = 1.0
_REPEATED_LOG_SECONDS = 1.0


class Bridge:
    """Publishes the enable signal of one plant."""

    def __init__(self, config: BridgeConfig, endpoint: Endpoint) -> None:
        self._config, timing = config, config.timing
        self._clock = LeaseClock(monotonic)
        self._samples = SampleStore(config.inputs, timing.lease)
        self._guard = Guard(
            endpoint,
            config.plant,
            period=timing.period,
            lease=timing.lease,
            deadline=timing.deadline,
            reaction=timing.reaction,
            recover_after=timing.recover_after,
            daemons=timing.daemons,
            model=timing.model_hashes or None,
            fallback=self._handle_fallback,
        )
        # MQTT 3.1.1 flags only a stored message as retained, so a sensor that sets the flag still counts when live.
        will = config.output_topic, config.fallback_payload
        subscription = Subscription((*self._samples.topics, config.reset_topic), will=will)
        self._client = MqttClient(endpoint, subscription, self._handle_message, self._handle_connection_change)
        self._wake_event = asyncio.Event()
        self._next_request_time = self._clock.get_time()
        self._lease_start = math.inf
        self._last_report = "", "", -math.inf

    async def run(self) -> None:
        """Run until SIGTERM, SIGINT or SIGHUP, and publish the fallback before returning."""
        stop_requested = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
        async with self._guard:
            coroutines = self._client.run(), self._run_cycles(), self._feed_watchdog(), stop_requested.wait()
            tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            self._guard.revoke_lease("closed")
            self._publish_enable(False)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        for task in finished_tasks:
            task.result()

    async def _feed_watchdog(self) -> None:
        while True:
            notify_systemd("WATCHDOG=1")
            await asyncio.sleep(_WATCHDOG_SECONDS)

    async def _run_cycles(self) -> None:
        while not (self._client.connected and self._guard.connected):
            await asyncio.sleep(_TICK_SECONDS)
        log.info("ready: bridge for %s on %s", self._config.plant, self._client.endpoint, extra=make_event("ready"))
        notify_systemd("READY=1")
        while True:
            now, period = self._clock.get_time(), self._config.timing.period
            is_on_schedule = 0 <= now - self._next_request_time < period
            self._next_request_time = (self._next_request_time if is_on_schedule else now) + period
            await self._run_cycle(now)
            while (remaining := self._next_request_time - self._clock.get_time()) > 0 and not self._is_renewal_due():
                self._wake_event.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake_event.wait(), remaining)

    def _is_renewal_due(self) -> bool:
        """Return True if the lease could end before the next scheduled go, and newer samples would extend it."""
        timing = self._config.timing
        is_short = self._lease_start + timing.lease < self._next_request_time + timing.deadline
        return is_short and self._samples.get_oldest_time(self._lease_start) > self._lease_start

    async def _run_cycle(self, now: float) -> None:
        self._lease_start = math.inf
        try:
            params = self._samples.build_params(now)
        except InputError as error:
            self._guard.revoke_lease("no_sample", error.message)
            self._publish_enable(False)
            self._report_outcome("no_sample", error.message)
            return
        oldest_time = self._samples.get_oldest_time(now)
        outcome = await self._guard.check_async(params, sample_age=self._clock.get_time() - oldest_time)
        if outcome.go:
            self._lease_start = oldest_time
        # Without a decision the earlier lease runs on, and nothing is published.
        if not (is_released := self._guard.released) or outcome.go:
            self._publish_enable(is_released)
        self._report_outcome(outcome.reason, self._describe_outcome(outcome))

    def _describe_outcome(self, outcome: Outcome) -> str:
        """Return the detail, with the topics of the parameters that an `invalid` names."""
        names = re.findall(r"\w+", outcome.detail) if outcome.reason == Reason.INVALID else []
        sources = [source for name, source in self._config.inputs.items() if name in names]
        topics = ", ".join({sensor.topic: None for sensor in iter_sensors(sources)})
        if outcome.reason == "latched":
            return f"publish any message on {self._config.reset_topic} to lift the latch"
        return f"{topics}: {outcome.detail}" if topics else outcome.detail

    def _report_outcome(self, reason: str, detail: str) -> None:
        """Log each change of reason, and a change of detail at most once a second."""
        last_reason, last_detail, last_time = self._last_report
        now = self._clock.get_time()
        if reason != last_reason or (detail != last_detail and now > last_time + _REPEATED_LOG_SECONDS):
            self._last_report = reason, detail, now
            if reason == Reason.SAFE:
                log.info("go", extra=make_event("go"))
            else:
                text = ": ".join(filter(None, [reason, detail]))
                log.warning("no-go: %s", text, extra=make_event("no_go", reason=reason))

    def _publish_enable(self, is_go: bool) -> None:
        config = self._config
        self._client.publish(config.output_topic, config.go_payload if is_go else config.fallback_payload)

    async def _handle_fallback(self, event: Fallback) -> None:
        self._publish_enable(False)
        text = ": ".join(filter(None, [event.reason, event.detail]))
        log.warning("fallback: %s", text, extra=make_event("fallback", reason=event.reason))

    def _handle_message(self, topic: str, payload: bytes, _properties: bytes) -> None:
        if topic != self._config.reset_topic:
            self._samples.store_message(topic, payload, self._clock.get_time())
            self._wake_event.set()
            return
        # A push button also publishes its release.
        text = payload.decode(errors="replace").strip().lower()
        if self._guard.latched and text != "0" and SWITCH_STATES.get(text, True):
            self._guard.reset()
            log.info("reset", extra=make_event("reset"))

    def _handle_connection_change(self, connected: bool) -> None:
        """The broker may have published the will, so a lost connection latches however short it is."""
        if connected:
            self._publish_enable(False)
        else:
            self._samples.clear()
            self._guard.revoke_lease("disconnected", f"the connection to {self._client.endpoint} was lost")
