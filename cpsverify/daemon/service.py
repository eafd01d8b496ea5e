"""The running daemon: connects the MQTT client, the claims and the scheduler, from start-up to shutdown."""

import asyncio
import json
import logging
import os
import signal
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from cpsverify import __version__
from cpsverify.client.endpoint import Endpoint
from cpsverify.client.mqtt_client import MqttClient, Subscription
from cpsverify.client.mqtt_packets import decode_response_properties
from cpsverify.daemon.access_check import check_decision_access
from cpsverify.daemon.claims import START_LISTEN_SECONDS, ClaimArbiter
from cpsverify.daemon.diagnostics import make_event, notify_systemd
from cpsverify.daemon.embedded_broker import EmbeddedBroker
from cpsverify.daemon.intake import RequestIntake
from cpsverify.daemon.log.writer import DecisionLogWriter
from cpsverify.daemon.pending_request import PendingRequest
from cpsverify.daemon.reloader import LoadedModel, ModelReloader
from cpsverify.daemon.scheduler import RequestScheduler
from cpsverify.model.errors import InputError
from cpsverify.online.readiness import format_coverage
from cpsverify.protocol.codec import (
    CLAIM_TOPIC,
    MAX_NAME_LENGTH,
    get_decision_topic,
    get_request_topic,
    get_status_topic,
    parse_plant_name,
    select_response_topic,
)
from cpsverify.protocol.decision import Decision
lazy from cpsverify.daemon.metrics import Metrics

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_STATUS_TICKS = 20
# Above this many decisions a second, the idle search would slow the daemon and a broker that share so few cores.
_BUSY_DECISION_RATE, _MAX_SHARED_CORES = 1000, 3
_MAX_SLOW_GO_SHARE = 0.05
_DRAIN_TIMEOUT_SECONDS = 1.0
_NO_CLAIM_ECHO_MESSAGE = (
    f"the broker does not return this daemon's own message on {CLAIM_TOPIC}; "
    f"its access control list must let the daemon read {get_request_topic('+')} and write {get_status_topic('+')}"
)


@dataclass(frozen=True)
class ServiceOptions:
    """`load_model` reads the model anew on each call. The daemon stops when the process `parent_pid` exits.

    With no `plants` it serves every plant.
    """

    load_model: Callable[[], LoadedModel]
    endpoint: Endpoint
    name: str
    group: str | None = None
    embedded_broker: EmbeddedBroker | None = None
    log_writer: DecisionLogWriter | None = None
    metrics_address: tuple[str, int] | None = None
    parent_pid: int | None = None
    plants: frozenset[str] = frozenset()


class Service:
    """Construct it inside the event loop. It closes every monitor, including that of `initial_model`."""

    def __init__(self, options: ServiceOptions, initial_model: LoadedModel) -> None:
        self._options = options
        self._loop = asyncio.get_running_loop()
        self._executors = [ThreadPoolExecutor(1, f"cpsverify-{size_class}") for size_class in ("small", "large")]
        run_small, run_large = (executor.submit for executor in self._executors)
        self._scheduler = RequestScheduler(
            initial_model.monitor, self._loop, run_small, run_large, self._publish_decision
        )
        self._intake = RequestIntake(self._loop, self._scheduler.receive_request)
        self._reloader = ModelReloader(initial_model, self._scheduler, options.log_writer)
        self._counts: Counter[str] = Counter()
        self._tick_counts: Counter[str | None] = Counter()  # This tick's decisions, by `decided_by`.
        self._metrics: Metrics | None = None
        self._stop_requested, self._reload_requested = asyncio.Event(), asyncio.Event()
        will = get_status_topic(options.name), json.dumps({"state": "lost"}).encode()
        patterns = tuple(map(get_request_topic, sorted(options.plants) or ["+"]))
        # The wildcard includes CLAIM_TOPIC, but a group would deliver each claim to one member only.
        unshared_patterns = (CLAIM_TOPIC,) if options.plants or options.group else ()
        subscription = Subscription(patterns, not options.embedded_broker, options.group, will, unshared_patterns)
        self._client = MqttClient(options.endpoint, subscription, self._handle_message, self._handle_connection_change)
        publish_claim = partial(self._client.publish, CLAIM_TOPIC)
        self._arbiter = ClaimArbiter(
            options.name, initial_model.monitor.hash, options.plants, publish_claim, self._stop_with_error
        )
        self._claim_task: asyncio.Task[None] | None = None
        self._is_ready = False
        self._failure: InputError | None = None

    async def run(self, reload: bool = False) -> None:
        """Serve until SIGTERM or SIGINT. `reload` means that a SIGHUP arrived during start-up."""
        if reload:
            self._reload_requested.set()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(signal_number, self._stop_requested.set)
        self._loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        with ExitStack() as cleanup:
            cleanup.callback(self._release_resources)
            self._serve_metrics(cleanup)
            coroutines = (
                self._stop_requested.wait(),
                self._client.run(),
                self._run_reload_loop(),
                self._run_maintenance(),
            )
            tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await self._shut_down()
            tasks += [self._claim_task] if self._claim_task else []
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for task in finished_tasks:
                task.result()
        if self._failure:
            raise self._failure
        log.info("stopped after %d decisions", self._counts["decisions"], extra=make_event("stopped"))

    def get_stats(self) -> dict[str, int]:
        """Return the counters and gauges. Counters accumulate across reloads."""
        log_writer = self._options.log_writer
        totals = self._reloader.get_counts() + self._counts.copy()
        totals["proofs"] = self._scheduler.monitor.stats.proofs
        totals["open_requests"] = self._count_open_requests()
        totals["ignored_requests"] += self._intake.dropped_count
        totals["connected"] = int(self._arbiter.may_answer)
        if log_writer:
            totals["log_records"], totals["log_dropped"] = log_writer.written_count, log_writer.dropped_count
        return totals

    def _count_open_requests(self) -> int:
        return self._scheduler.open_request_count + self._intake.backlog_count

    def _abort_requests(self, detail: str) -> None:
        self._intake.drop_backlogs()
        self._scheduler.abort_requests(detail)

    def _handle_message(self, topic: str, payload: bytes, properties: bytes) -> None:
        if topic == CLAIM_TOPIC:
            self._arbiter.handle_claim(payload)
        elif self._arbiter.may_answer and len(plant := parse_plant_name(topic)) <= MAX_NAME_LENGTH:
            self._intake.receive_request(plant, payload, properties)
        else:
            self._counts["ignored_requests"] += 1

    def _publish_decision(self, request: PendingRequest, decision: Decision) -> None:
        if self._reloader.replaced_hashes and request.monitor is self._scheduler.monitor:
            decision = replace(decision, replaces=self._reloader.replaced_hashes)
        if not self._arbiter.is_evicted:
            topic, correlation = get_decision_topic(request.plant), None
            if request.mqtt_properties:
                response_topic, correlation = decode_response_properties(request.mqtt_properties)
                topic = select_response_topic(request.plant, response_topic)
            self._client.publish(topic, decision.to_json().encode(), correlation)
        self._counts["decisions"] += 1
        self._tick_counts[decision.decided_by] += 1
        if self._metrics:
            self._metrics.count_decision(decision)
        if self._options.log_writer:
            self._options.log_writer.add_record(request.plant, request.envelope.payload, decision)

    def _handle_connection_change(self, connected: bool) -> None:
        if self._claim_task:
            self._claim_task.cancel()
        if connected:
            self._counts["connections"] += 1
            self._claim_task = asyncio.create_task(self._claim_plants())
        else:
            self._arbiter.release_claim()
            self._abort_requests("the connection to the broker was lost, so this decision was not sent")

    def _stop_with_error(self, error: InputError) -> None:
        self._failure = self._failure or InputError(f"{self._client.endpoint}: {error}")
        self._abort_requests("the daemon lost its claim on the plant, so this decision was not sent")
        self._stop_requested.set()

    async def _claim_plants(self) -> None:
        """Check the access rights and claim the plants, on a new connection."""
        try:
            if not self._is_ready:
                await check_decision_access(self._client, self._options.plants, self._scheduler.monitor.hash)
            while not await self._arbiter.acquire_claim(0 if self._options.embedded_broker else START_LISTEN_SECONDS):
                if not self._is_ready:
                    raise InputError(_NO_CLAIM_ECHO_MESSAGE)
                log.error("not serving: %s", _NO_CLAIM_ECHO_MESSAGE, extra=make_event("claim_failed"))
        except InputError as error:
            self._stop_with_error(error)
        except TimeoutError:
            self._stop_with_error(InputError("the broker does not acknowledge a message at QoS 1; check its log"))
        except OSError:
            pass  # The client reconnects, and this runs again.
        else:
            self._report_serving()

    def _report_serving(self) -> None:
        if self._arbiter.is_evicted:
            return
        broker, model = str(self._client.endpoint), self._scheduler.monitor.hash
        if not self._is_ready:
            self._is_ready = True
            coverage = self._scheduler.monitor.coverage
            fields = make_event("ready", model=model, broker=broker, coverage=coverage)
            subject = f"{self._options.name} (coverage {format_coverage(coverage)})"
            log.info("ready: daemon %s with hash %s, on %s", subject, model, broker, extra=fields)
            notify_systemd("READY=1")
        else:
            log.info("connected again to %s", broker, extra=make_event("reconnected", broker=broker))
        self._publish_status("serving")

    def _publish_status(self, state: str) -> None:
        status = {
            "state": state,
            "version": __version__,
            "model": self._scheduler.monitor.hash,
            "group": self._options.group,
            "plants": sorted(self._options.plants) or None,
            "pid": os.getpid(),
            "workers": list(self._scheduler.monitor.worker_pids),
            **self.get_stats(),
        }
        self._client.publish(get_status_topic(self._options.name), json.dumps(status).encode())

    def _serve_metrics(self, cleanup: ExitStack) -> None:
        if self._options.metrics_address:
            self._metrics = Metrics(self.get_stats, lambda: self._scheduler.monitor.hash)
            url = cleanup.enter_context(self._metrics.serve_http(*self._options.metrics_address))
            log.info("metrics at %s", url, extra=make_event("metrics", url=url))

    async def _run_reload_loop(self) -> None:
        while await self._reload_requested.wait():
            self._reload_requested.clear()
            if await self._reloader.reload_model(self._options.load_model, self._arbiter.change_model):
                self._publish_status("serving")

    async def _run_maintenance(self) -> None:
        """Run the periodic tasks. Returns when the parent process has exited."""
        embedded_broker, parent_pid = self._options.embedded_broker, self._options.parent_pid
        tick_count = restart_count = 0
        while parent_pid is None or os.getppid() == parent_pid:
            await asyncio.sleep(_TICK_SECONDS)
            self._pause_search_if_busy()
            notify_systemd("WATCHDOG=1")
            is_status_due = (tick_count := tick_count + 1) % _STATUS_TICKS == 0
            if is_status_due or not self._arbiter.may_answer:
                self._arbiter.publish_claim()
            if is_status_due and self._arbiter.may_answer:
                self._publish_status("serving")
            if restart_count < (restart_count := self.get_stats()["worker_restarts"]):
                log.warning("a worker was replaced", extra=make_event("worker_replaced", restarts=restart_count))
            if embedded_broker and not embedded_broker.is_running:
                log.warning("the embedded broker has died; starting another", extra=make_event("broker_replaced"))
                embedded_broker.start()
            await self._reloader.close_unused_monitors()

    def _pause_search_if_busy(self) -> None:
        """The search continues while many gos lack a stored proof, as it makes those several times faster."""
        counts, self._tick_counts = self._tick_counts, Counter()
        is_busy = counts.total() > _BUSY_DECISION_RATE * _TICK_SECONDS
        needs_proofs = counts["table"] + counts["enclosure"] + counts["engines"] > _MAX_SLOW_GO_SHARE * counts["proof"]
        if is_busy and not needs_proofs and (os.process_cpu_count() or 1) <= _MAX_SHARED_CORES:
            self._scheduler.monitor.pause_idle_search()

    async def _shut_down(self) -> None:
        notify_systemd("STOPPING=1")
        deadline = self._loop.time() + _DRAIN_TIMEOUT_SECONDS
        while self._count_open_requests() and self._loop.time() < deadline:
            await asyncio.sleep(0.002)
        self._abort_requests("the daemon is stopping")
        self._publish_status("stopped")

    def _release_resources(self) -> None:
        self._abort_requests("the daemon is stopping")
        for executor in self._executors:
            executor.shutdown()
        self._reloader.close_all_monitors()
