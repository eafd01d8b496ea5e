"""The documented bridge, between a real Mosquitto and a real daemon."""

import re
import shlex
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from benchmarks.mosquitto import Mosquitto
from cpsverify.daemon.process import DaemonProcess
from tests.daemon.plant_client import TIMEOUT_SECONDS, PlantClient, wait_until
from tests.daemon.test_deployment import read_documented_file
from tests.paths import MODELS, ROOT

LEVEL, PUMP, RESET = "site/tank1/level", "site/tank1/pump", "cpsverify/v1/tank1/reset"
UNIT = read_documented_file("bridge.md", "cpsverify-bridge@.service")

# The bridge's documented configuration fits it, and its level is measured.
MEASURED_TANK = """
parameters:
  level0: {default: 1, live: true}
  fill:   {default: 1, live: true, range: [0, 5]}
  drain:  {default: 2, live: true}
  delay:  {default: 2, live: true}
horizon: 2
automata:
  tank:
    variables: [level]
    measured: [level]
    initially: abs(level - level0) <= 0.5
    modes: {filling: {flow: 0 <= level' <= fill}}
properties:
  no_overflow: {always: tank.level <= 1000}
"""


class Site:
    """Publishes `payloads` every `interval` seconds, calling any function, and records the signal and the log."""

    def __init__(self, client, process, log_path):
        self.client, self.process, self.log_path = client, process, log_path
        self.payloads, self.interval = {LEVEL: "1\n", PUMP: '{"status": {"rate": "1"}}'}, 0.05
        self.stop_event = threading.Event()

    def publish_samples(self):
        while not self.stop_event.wait(self.interval):
            for topic, payload in self.payloads.copy().items():
                self.client.client.publish(topic, payload() if callable(payload) else payload)

    def receive_signals(self, count):
        return [self.client.received.get(timeout=TIMEOUT_SECONDS).payload for _ in range(count)]

    def wait_for_signal(self, expected):
        wait_until(lambda: self.receive_signals(1) == [expected])

    def wait_for_log(self, pattern):
        wait_until(lambda: re.search(pattern, self.log_path.read_text()))

    def assert_latched_until_reset(self):
        self.wait_for_log("no-go: latched")
        assert set(self.receive_signals(self.client.received.qsize() + 1)) == {b"OFF"}
        self.log_path.write_text("")
        self.client.client.publish(RESET, "")
        self.wait_for_signal(b"ON")


@pytest.fixture(scope="module")
def broker():
    with Mosquitto() as mosquitto, DaemonProcess(MODELS / "tank.yaml", mosquitto.url):
        yield mosquitto


@contextmanager
def start_site(broker, tmp_path, retained_level=None):
    """Runs the unit's command line, without its TLS options, with a period of 0.2 s."""
    config = read_documented_file("bridge.md", "tank1.yaml").replace("period: 0.5", "period: 0.2\ndeadline: 0.2")
    (tmp_path / "tank1.yaml").write_text(config)
    arguments = shlex.split(
        re.search(r"ExecStart=\S+ (.*) \\", UNIT)[1].replace("/etc/cpsverify/%i", f"{tmp_path}/tank1")
    )
    with PlantClient(broker.url, topic="site/tank1/enable") as client, open(log_path := tmp_path / "log", "a") as log:
        client.client.reconnect_delay_set(0.05, 0.05)
        client.client.publish(LEVEL, retained_level, retain=True).wait_for_publish()
        command = [sys.executable, "-m", "cpsverify", *arguments, "--broker", broker.url]
        with subprocess.Popen(command, stderr=log, cwd=ROOT) as process:
            site = Site(client, process, log_path)
            if retained_level:
                del site.payloads[LEVEL]
            (thread := threading.Thread(target=site.publish_samples)).start()
            try:
                site.wait_for_log("ready")
                yield site
            finally:
                site.stop_event.set()
                thread.join()
                process.kill()


@pytest.mark.mosquitto
@pytest.mark.realtime
def test_each_sensor_fault_latches_the_fallback(broker, tmp_path):
    with start_site(broker, tmp_path, retained_level="1") as site:
        assert site.receive_signals(3) == [b"OFF"] * 3
        site.wait_for_log(f"{LEVEL}: no sample")
        site.payloads[LEVEL] = "1"
        site.wait_for_signal(b"ON")
        for fault, cause in [
            (None, f"{LEVEL}: .* older"),
            ("n/a", LEVEL),
            ("ON", f"invalid: {LEVEL}"),
            ("30", "fallback"),
        ]:
            site.payloads.pop(LEVEL) if fault is None else site.payloads.update({LEVEL: fault})
            site.wait_for_signal(b"OFF")
            site.wait_for_log(cause)
            site.payloads[LEVEL] = "1"
            site.assert_latched_until_reset()
        site.process.terminate()
        site.wait_for_signal(b"OFF")
        assert site.process.wait() == 0


@pytest.mark.mosquitto
@pytest.mark.realtime
def test_a_restarted_broker_and_a_killed_bridge_end_in_the_fallback(broker, tmp_path):
    with start_site(broker, tmp_path) as site:
        site.wait_for_signal(b"ON")
        broker.kill()
        broker.start()
        site.wait_for_signal(b"OFF")
        site.assert_latched_until_reset()
        site.process.kill()
        site.wait_for_signal(b"OFF")


@pytest.mark.mosquitto
@pytest.mark.realtime
def test_a_sensor_slower_than_the_period_keeps_the_plant_released(broker, tmp_path):
    with start_site(broker, tmp_path) as site:
        site.wait_for_signal(b"ON")
        site.interval = 0.8
        assert site.receive_signals(10) == [b"ON"] * 10


@pytest.mark.mosquitto
@pytest.mark.realtime
def test_a_measured_level_that_rises_too_fast_latches_a_mismatch(tmp_path):
    """Readings repeat, as the sensor is slower than the period. Each step of the fault is within the sensor error."""
    (model_path := tmp_path / "measured.yaml").write_text(MEASURED_TANK)
    with Mosquitto() as broker, DaemonProcess(model_path, broker.url), start_site(broker, tmp_path) as site:
        start_time = time.monotonic()
        site.payloads[LEVEL], site.interval = lambda: 1 + 0.9 * (time.monotonic() - start_time), 0.3
        site.wait_for_signal(b"ON")
        assert site.receive_signals(6) == [b"ON"] * 6
        fault_time, fault_level = time.monotonic(), site.payloads[LEVEL]()
        site.payloads[LEVEL] = lambda: fault_level + 3 * (time.monotonic() - fault_time)
        site.wait_for_signal(b"OFF")
        site.wait_for_log(r"fallback: mismatch: tank\.level is predicted in")
        site.payloads[LEVEL] = "500"
        site.wait_for_log("no-go: latched")
        time.sleep(2 * site.interval)
        site.assert_latched_until_reset()


@pytest.mark.systemd
def test_systemd_accepts_the_unit(tmp_path):
    (path := tmp_path / "bridge@tank1.service").write_text(UNIT.replace("/opt/cpsverify/bin/cpsverify", sys.executable))
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert result.returncode == 0 and path.name not in result.stderr, result.stderr
