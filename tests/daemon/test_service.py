"""End-to-end tests of the `daemon` command."""

import json
import os
import re
import shutil
import signal
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from paho.mqtt.client import MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from benchmarks.mosquitto import Mosquitto
from cpsverify.daemon.embedded_broker import EmbeddedBroker
from cpsverify.daemon.process import DaemonProcess
from cpsverify.daemon.request_parser import MAX_REQUEST_BYTES
from tests.daemon.plant_client import SAFE_PARAMS, UNSAFE_PARAMS, PlantClient, make_request, wait_until
from tests.online.test_failures import FAULT_INJECTION
from tests.paths import MODELS, ROOT

TANK = MODELS / "tank.yaml"


def wait_for_lines(daemon, text):
    return wait_until(lambda: [line for line in daemon.stderr if text in line])


def fetch_metrics(daemon):
    url = re.search(r"http://\S+", wait_for_lines(daemon, "metrics at")[0])[0]
    with build_opener(ProxyHandler({})).open(url) as response:
        lines = [line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line[0] != "#"]
    return {name.removeprefix("cpsverify_"): float(value) for name, value in lines}


def test_default_daemon_listens_on_loopback_exports_metrics_and_stops_cleanly(tmp_path):
    log = tmp_path / "log.jsonl"
    with DaemonProcess(TANK, options=["--metrics", 0, "--log", log]) as daemon, PlantClient(daemon.url) as plant:
        assert plant.request_decision("a", model=daemon.hash)["go"] is True
        assert plant.request_decision("b", UNSAFE_PARAMS)["failed"] == ["in_range"]
        assert plant.request_decision("c", model="other")["reason"] == "wrong_model"
        plant.send(b"{")
        assert plant.receive_json()["id"] is None
        metrics = fetch_metrics(daemon)
        assert metrics['decisions_total{reason="unsafe"}'] == 1 and metrics["decision_seconds_count"] == 4
        assert metrics["proof_hits_total"] + metrics["proof_misses_total"] == 2
        processes = [psutil.Process(daemon.pid), *psutil.Process(daemon.pid).children(recursive=True)]
        sockets = [
            connection
            for process in processes
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        ]
        assert [connection.laddr.ip for connection in sockets] == ["127.0.0.1"] * 2
        assert daemon.stop() == 0
    assert not any(process.is_running() for process in processes)
    assert [json.loads(line)["decision"]["id"] for line in log.read_text().splitlines()] == [
        "a",
        "b",
        "c",
        None,
    ]


def test_group_is_served_on_a_broker_without_mqtt_5():
    with EmbeddedBroker() as broker, DaemonProcess(TANK, broker.url, options=["--group", "g"]) as daemon:
        with PlantClient(broker.url) as plant:
            assert plant.request_decision("a")["go"]
        assert wait_for_lines(daemon, "has no MQTT 5")


@pytest.mark.mosquitto
def test_sighup_switches_to_a_changed_model_but_not_to_a_broken_one(broker, tmp_path):
    model, params_file = shutil.copy(TANK, tmp_path / "tank.yaml"), tmp_path / "fixed.json"
    params_file.write_text('{"off_mark": 10}')
    with (
        DaemonProcess(model, broker.url, options=["--params", params_file]) as daemon,
        PlantClient(broker.url) as plant,
    ):
        model.write_text("name: [")
        daemon.send_signal(signal.SIGHUP)
        assert "tank.yaml:" in wait_for_lines(daemon, "reload failed")[0]
        assert plant.request_decision("old", UNSAFE_PARAMS, model=daemon.hash)["reason"] == "unsafe"
        old_workers = psutil.Process(daemon.pid).children()
        model.write_text(TANK.read_text().replace("on_mark:  {default: 5", "on_mark:  {default: 6"))
        params_file.write_text('{"off_mark": 9}')
        daemon.send_signal(signal.SIGHUP)
        while (decision := plant.request_decision("meanwhile", UNSAFE_PARAMS))["model"] == daemon.hash:
            assert decision["reason"] == "unsafe"
        assert decision["go"] and plant.request_decision("pinned", model=daemon.hash)["reason"] == "wrong_model"
        wait_until(lambda: not any(worker.is_running() for worker in old_workers))


@pytest.mark.mosquitto
def test_floods_oversized_requests_and_a_full_disk_stop_no_decision(broker):
    options = ["--metrics", 0, "--log", "/dev/full"]
    with (
        DaemonProcess(TANK, broker.url, options=options) as daemon,
        PlantClient(broker.url, "noisy") as noisy,
        PlantClient(broker.url, "quiet") as quiet,
    ):
        os.kill(daemon.pid, signal.SIGSTOP)
        for index in range(500):
            noisy.send(make_request(str(index)))
        noisy.send("{}", kind="decision")
        assert noisy.receive_json() == {}, "the broker has passed on the whole flood"
        os.kill(daemon.pid, signal.SIGCONT)
        assert quiet.request_decision("quiet")["go"]
        decisions = [noisy.receive_json() for _ in range(500)]
        assert sorted(int(decision["id"]) for decision in decisions) == list(range(500))
        assert {decision["reason"] for decision in decisions} == {"safe", "overload"}
        rejection = noisy.request_decision("huge", {**SAFE_PARAMS, "padding": "x" * MAX_REQUEST_BYTES})
        assert (rejection["id"], rejection["reason"]) == ("huge", "invalid") and "16 MB" in rejection["detail"]
        wait_until(lambda: fetch_metrics(daemon)["log_dropped_total"] == 502)
        assert len(wait_for_lines(daemon, "No space left")) == 1
        assert daemon.stop() == 0


def test_port_in_use_is_bad_input(cli):
    with EmbeddedBroker() as other:
        result = cli("daemon", TANK, "--listen", other.port)
    assert result.returncode == 2 and "--listen" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.mosquitto
def test_no_request_of_one_plant_disconnects_the_daemon():
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("origin", "\ufeffsensor")
    with (
        Mosquitto("allow_anonymous true\nmax_packet_size 20000000") as broker,
        DaemonProcess(TANK, broker.url, options=["--metrics", 0]) as daemon,
        PlantClient(broker.url, protocol=MQTTv5) as plant,
    ):
        plant.send(json.dumps({"id": "é" * 3_500_000, "params": SAFE_PARAMS}, ensure_ascii=False))
        rejection = plant.receive_json()
        assert (rejection["id"], rejection["reason"]) == (None, "invalid") and "at most 256" in rejection["detail"]
        assert plant.request_decision("é" * 256)["go"]
        for fields in (
            {"é" * 10**6: 1},
            {"params": {"é" * 10**6: 1}},
            {"params": {**SAFE_PARAMS, "fill": "é" * 10**6}},
        ):
            plant.send(json.dumps({"id": "a", "params": SAFE_PARAMS, "budget_ms": 30_000, **fields}))
            assert len(plant.receive_json()["detail"]) <= 2000
        plant.send(make_request("ignored"), plant_name="p" * (65_535 - len("cpsverify/v1//request")))
        plant.client.publish("cpsverify/v1/plant/request", make_request("properties"), properties=properties)
        assert plant.receive_json()["id"] == "properties"
        metrics = fetch_metrics(daemon)
    assert metrics["connections_total"] == metrics["ignored_requests_total"] == 1


@pytest.mark.mosquitto
def test_a_decision_past_the_brokers_packet_limit_is_dropped_and_the_connection_stays():
    with (
        Mosquitto("allow_anonymous true\nmax_packet_size 1000") as broker,
        DaemonProcess(TANK, broker.url) as daemon,
        PlantClient(broker.url) as plant,
    ):
        plant.send(json.dumps({"id": "é" * 256, "params": SAFE_PARAMS}, ensure_ascii=False))
        assert wait_for_lines(daemon, "packet limit is 1000 bytes")
        assert plant.request_decision("next")["id"] == "next"
    assert not any("no connection" in line for line in daemon.stderr)


def test_a_reload_survives_unwritable_proofs(tmp_path):
    model = shutil.copy(TANK, tmp_path / "tank.yaml")
    (proofs := tmp_path / "cache" / "proofs").parent.mkdir()
    with DaemonProcess(model, options=["--proofs", proofs]) as daemon, PlantClient(daemon.url) as plant:
        # Unlike a read-only directory, a directory in place of the temporary file stops root too.
        proofs.with_name(f".proofs.{daemon.pid}").mkdir()
        daemon.send_signal(signal.SIGHUP)
        assert wait_for_lines(daemon, "reloaded") and wait_for_lines(daemon, "the proofs were not saved")
        assert plant.request_decision("after", UNSAFE_PARAMS)["reason"] == "unsafe"
        assert daemon.stop() == 0


def test_the_log_is_never_one_of_the_daemons_other_files(cli, tmp_path):
    model = shutil.copy(TANK, tmp_path / "tank.yaml")
    for options in ["--log", model], ["--log", tmp_path / "new", "--proofs", tmp_path / "new"]:
        assert cli("daemon", model, "--listen", 0, *options).returncode == 2
    assert model.read_text() == TANK.read_text() and not (tmp_path / "new").exists()


def test_a_reload_refuses_a_model_with_no_property(tmp_path):
    model = shutil.copy(TANK, tmp_path / "tank.yaml")
    with DaemonProcess(model) as daemon, PlantClient(daemon.url) as plant:
        model.write_text(TANK.read_text().partition("\nproperties:")[0])
        daemon.send_signal(signal.SIGHUP)
        assert "no propert" in wait_for_lines(daemon, "reload failed")[0]
        assert plant.request_decision("after", UNSAFE_PARAMS)["reason"] == "unsafe"


def test_prover_failures_are_logged_and_exported(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULT_INJECTION)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    with DaemonProcess(TANK, options=["--metrics", 0]) as daemon, PlantClient(daemon.url) as plant:
        assert plant.request_decision("a")["go"]
        metrics = fetch_metrics(daemon)
        assert metrics["prover_errors_total"] > 0 and metrics["rejected_proofs_total"] > 0
        assert wait_for_lines(daemon, "ValueError('injected')") and wait_for_lines(daemon, "the checker rejected")


def test_a_daemon_whose_workers_crash_at_start_is_never_ready(cli):
    result = cli("daemon", TANK, "--listen", 0, "--memory", 1)
    assert result.returncode == 2 and "crashed at start" in result.stderr and "ready:" not in result.stderr
