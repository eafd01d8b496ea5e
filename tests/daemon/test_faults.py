"""A real control loop while the daemon, the broker and the plant are killed, suspended and restarted."""

import asyncio
import itertools
import json
import os
import signal
import statistics
import threading
import time
from contextlib import ExitStack

import psutil
import pytest

from cpsverify.client import Endpoint, Guard, mqtt_client
from cpsverify.daemon.process import DaemonProcess
from cpsverify.kernel.paths.graphs import MAX_DEPTH
from tests.daemon.plant_client import SAFE_PARAMS, TIMEOUT_SECONDS, UNSAFE_PARAMS, PlantClient, make_request, wait_until
from tests.paths import MODELS

pytestmark = pytest.mark.mosquitto
TANK = MODELS / "tank.yaml"
PERIOD, LEASE = 0.1, 0.35


class ControlLoop:
    """Each command is its sample time, so the test can compute independently when a lease must end."""

    def __init__(self, url, **guard_options):
        self.outcomes, self.lateness, self._stop_requested = [], [], threading.Event()
        guard_options = {"period": PERIOD, "deadline": PERIOD, "lease": LEASE, "recover_after": 2, **guard_options}
        self.guard = Guard(url, "plant", fallback=self._fall_back, **guard_options)

    def _fall_back(self, event):
        if event.reason == "lease_expired":
            last_go_time = next(sampled_at for sampled_at, outcome in reversed(self.outcomes) if outcome.go)
            self.lateness.append(time.monotonic() - (last_go_time + LEASE))

    def _run(self):
        while not self._stop_requested.is_set():
            sampled_at = time.monotonic()
            future = self.guard.submit(SAFE_PARAMS, sampled_at, sampled_at)
            future.add_done_callback(
                lambda finished, sample_time=sampled_at: self.outcomes.append((sample_time, finished.result()))
            )
            self._stop_requested.wait(PERIOD)

    def __enter__(self):
        self.guard.__enter__()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_requested.set()
        self._thread.join()
        self.guard.__exit__()
        for sampled_at, outcome in self.outcomes:
            if outcome.go:
                assert outcome.decision.id == outcome.id and outcome.command == sampled_at
                assert outcome.seconds < PERIOD

    def assert_recovers(self, inject_fault, repair):
        wait_until(lambda: self.guard.released)
        inject_fault()
        wait_until(lambda: self.guard.latched)
        assert self.guard.command is None
        repair()
        wait_until(lambda: self.guard.released)


@pytest.mark.realtime
def test_the_plant_falls_back_on_time_and_service_resumes_after_each_fault(broker):
    with ExitStack() as stack:
        daemons = []

        def start_daemon():
            daemons.append(stack.enter_context(DaemonProcess(TANK, broker.url)))

        def signal_daemon(signal_number):
            return lambda: daemons[-1].send_signal(signal_number)

        def signal_broker(signal_number):
            return lambda: broker.process.send_signal(signal_number)

        start_daemon()
        loop = stack.enter_context(ControlLoop(broker.url))
        loop.assert_recovers(signal_daemon(signal.SIGSTOP), signal_daemon(signal.SIGCONT))
        loop.assert_recovers(signal_daemon(signal.SIGKILL), start_daemon)
        loop.assert_recovers(signal_broker(signal.SIGSTOP), signal_broker(signal.SIGCONT))
        for _ in range(3):
            loop.assert_recovers(broker.kill, broker.start)
    assert len(loop.lateness) >= 4 and min(loop.lateness) >= 0
    # The median, since the operating system may delay any one thread.
    assert statistics.median(loop.lateness) < 0.010


@pytest.mark.realtime
def test_wall_clock_step_neither_shortens_nor_extends_a_lease(broker, monkeypatch):
    real_time = time.time
    with DaemonProcess(TANK, broker.url) as daemon, ControlLoop(broker.url) as loop:
        for step in (86400, -86400):

            def step_clock_and_suspend(step=step):
                monkeypatch.setattr(time, "time", lambda: real_time() + step)
                daemon.send_signal(signal.SIGSTOP)

            loop.assert_recovers(step_clock_and_suspend, lambda: daemon.send_signal(signal.SIGCONT))
    assert loop.lateness and all(0 <= delay < 1 for delay in loop.lateness)


def test_real_gos_that_are_delayed_duplicated_reordered_retained_or_misrouted_release_nothing(broker):
    """The test relays between the guard, named `plant`, and the daemon, which sees the plant `relay`."""
    now = [0.0]

    def make_guard():
        return Guard(broker.url, "plant", period=60, lease=90, fallback=print, clock=lambda: now[0])

    with (
        DaemonProcess(TANK, broker.url) as daemon,
        PlantClient(broker.url, "plant", "cpsverify/v1/plant/request") as proxy,
        PlantClient(broker.url, "relay") as relay,
    ):
        gos = [relay.request_decision("of another plant")]
        daemon.stop()

        def submit_and_withhold_go(guard):
            future = guard.submit(SAFE_PARAMS)
            gos.append({**gos[0], "id": proxy.receive_json()["id"]})
            return future

        def deliver_gos_then_no_go(guard):
            """The no-go is sent last, so its outcome shows that every earlier message has been read."""
            future = guard.submit(UNSAFE_PARAMS)
            no_go = {**gos[0], "id": proxy.receive_json()["id"], "go": False, "reason": "timeout"}
            for go in [*reversed(gos), *gos]:
                proxy.send(json.dumps(go), kind="decision", retain=True)
            proxy.send(json.dumps(no_go), kind="decision")
            assert future.result(TIMEOUT_SECONDS).reason == "timeout" and not guard.released

        with make_guard() as guard:
            superseded, late = submit_and_withhold_go(guard), submit_and_withhold_go(guard)
            now[0] += 30
            proxy.send(json.dumps(gos[-1]), kind="decision")
            assert (superseded.result(TIMEOUT_SECONDS).reason, late.result(TIMEOUT_SECONDS).reason) == (
                "superseded",
                "silence",
            )
            deliver_gos_then_no_go(guard)
            submit_and_withhold_go(guard)
        with make_guard() as restarted:
            deliver_gos_then_no_go(restarted)
            timely = submit_and_withhold_go(restarted)
            proxy.send(json.dumps(gos[-1]), kind="decision")
            assert timely.result(TIMEOUT_SECONDS).go


def test_retained_requests_and_those_sent_before_connecting_are_never_answered(broker):
    with PlantClient(broker.url) as plant:
        plant.send(make_request("retained before"), retain=True)
        plant.send(make_request("sent before"))
        plant.send("{}", kind="decision")
        assert plant.receive_json() == {}
        with DaemonProcess(TANK, broker.url):
            plant.send(make_request("retained meanwhile"), retain=True)
            assert plant.request_decision("fresh")["id"] == "fresh"


def test_killing_a_group_member_loses_only_its_own_requests(broker):
    make_member = lambda name: DaemonProcess(TANK, broker.url, options=["--group", "g", "--name", name])  # noqa: E731
    with (
        make_member("a") as killed,
        make_member("b"),
        PlantClient(broker.url, topic="cpsverify/v1/+/decision") as plant,
    ):
        assert [plant.request_decision(str(index))["id"] for index in range(10)] == list(map(str, range(10))), (
            "one answer each"
        )
        os.kill(killed.pid, signal.SIGSTOP)
        for index in range(10):
            plant.send(make_request(f"split {index}"), plant_name=f"plant{index}")
        assert all(plant.receive_json()["id"].startswith("split") for _ in range(5))
        with PlantClient(broker.url, topic="cpsverify/v1/status/a") as status:
            os.kill(killed.pid, signal.SIGKILL)
            assert "lost" in (status.receive_json()["state"] for _ in itertools.count())
        assert [plant.request_decision(f"after {index}")["id"] for index in range(10)] == [
            f"after {index}" for index in range(10)
        ]


@pytest.mark.realtime
def test_broker_suspended_during_login_causes_no_protocol_downgrade(broker, monkeypatch):
    monkeypatch.setattr(mqtt_client, "HANDSHAKE_TIMEOUT_SECONDS", 0.3)
    versions, changes, encode_connect = [], asyncio.Queue(), mqtt_client.encode_connect

    def record_version(*args):
        packet = encode_connect(*args)
        versions.append(packet.partition(b"MQTT")[2][0])
        return packet

    monkeypatch.setattr(mqtt_client, "encode_connect", record_version)

    async def run_scenario():
        subscription = mqtt_client.Subscription("a", mqtt5=True, group="g")
        client = mqtt_client.MqttClient(Endpoint.from_url(broker.url), subscription, print, changes.put_nowait)
        task = asyncio.create_task(client.run())
        assert await changes.get()
        broker.kill()
        broker.start()
        broker.process.send_signal(signal.SIGSTOP)
        assert [await changes.get(), await changes.get()] == [False, False]
        broker.process.send_signal(signal.SIGCONT)
        while not await changes.get():
            pass
        task.cancel()

    asyncio.run(run_scenario())
    assert set(versions) == {5}


def test_redundant_daemons_both_answer_and_one_is_enough(broker):
    with DaemonProcess(TANK, broker.url) as killed, DaemonProcess(TANK, broker.url):
        with PlantClient(broker.url) as plant:
            assert [plant.request_decision("both")["id"], plant.receive_json()["id"]] == ["both", "both"]
        with Guard(broker.url, "plant", period=60, lease=90, daemons=2, fallback=print) as guard:
            assert guard.check(SAFE_PARAMS)
            killed.send_signal(signal.SIGKILL)
            assert guard.check(SAFE_PARAMS)


DOUBLING_MODEL = """
name: doubling
parameters:
  laps: {default: 1, live: true}
  limit: {default: 4, live: true}
horizon: laps
automata:
  lap:
    variables: [y]
    clocks: [t]
    start: run
    initially: y == 1
    modes: {run: {invariant: t <= 1}}
    jumps: [{from: run, to: run, when: t >= 1, set: {t: 0, y: 2 * y}}]
properties:
  small: {always: y <= limit}
"""


@pytest.mark.realtime
def test_suspended_and_killed_workers_give_a_timely_no_go_and_are_replaced(broker, tmp_path):
    """Each further lap needs a proof of its own, once the runs are too long for a path table."""
    (model := tmp_path / "doubling.yaml").write_text(DOUBLING_MODEL)
    params_stream = ({"laps": count, "limit": 2**count} for count in itertools.count(MAX_DEPTH))

    def find_first_unproved():
        for params in itertools.islice(params_stream, 20):
            start_time = time.monotonic()
            if not (decision := plant.request_decision("hard", params, budget_ms=400))["go"]:
                return params, decision, time.monotonic() - start_time
        raise AssertionError("no request needed a worker")

    with DaemonProcess(model, broker.url) as daemon, PlantClient(broker.url) as plant:
        cached_params = {"laps": 1, "limit": 4}
        assert plant.request_decision("easy", cached_params)["go"]
        suspended = psutil.Process(daemon.pid).children()
        for worker in suspended:
            worker.suspend()
        uncached_params, decision, seconds = find_first_unproved()
        assert decision["reason"] == "timeout" and seconds < 0.45
        assert plant.request_decision("meanwhile", cached_params, budget_ms=400)["go"]
        wait_until(lambda: plant.request_decision("again", uncached_params, budget_ms=1000)["go"])
        wait_until(lambda: not any(worker.is_running() for worker in suspended))
        for worker in psutil.Process(daemon.pid).children():
            worker.kill()
        uncached_params = next(params_stream)
        assert plant.request_decision("crashed", uncached_params, budget_ms=400)["reason"] in (
            "safe",
            "error",
            "timeout",
        )
        wait_until(lambda: plant.request_decision("again", uncached_params, budget_ms=1000)["go"])
        wait_until(lambda: any("a worker was replaced" in line for line in daemon.stderr))


def test_workers_out_of_memory_give_no_go_and_the_daemon_keeps_serving(broker, tmp_path):
    (model := tmp_path / "doubling.yaml").write_text(DOUBLING_MODEL)
    with DaemonProcess(model, broker.url) as daemon, PlantClient(broker.url) as plant:
        for worker in psutil.Process(daemon.pid).children():
            worker.rlimit(psutil.RLIMIT_DATA, (2**20, 2**20))
        decision = plant.request_decision("hungry", {"laps": 1000, "limit": 2**1000}, budget_ms=500)
        assert decision["reason"] in ("unknown", "error", "timeout")
        assert plant.request_decision("next", {})["reason"] == "invalid" and daemon.stop() == 0
