"""Only one model serves a plant, at start, after a broker restart and on a reload."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from cpsverify.daemon.process import DaemonProcess
from cpsverify.model.errors import InputError
from tests.daemon.plant_client import UNSAFE_PARAMS, PlantClient, make_request, wait_until
from tests.paths import MODELS

pytestmark = pytest.mark.mosquitto
TANK = MODELS / "tank.yaml"
LENIENT_OPTIONS = ["--set", "on_mark=6", "--set", "off_mark=9"]  # With these options, UNSAFE_PARAMS gets a go.


def wait_for_line(daemon, text):
    return wait_until(lambda: next((line for line in daemon.stderr if text in line), None))


def assert_only_model_answers(broker, model_hash):
    with PlantClient(broker.url) as plant:
        decisions = [plant.request_decision(str(index), UNSAFE_PARAMS) for index in range(5)]
    assert [(decision["id"], decision["model"]) for decision in decisions] == [
        (str(index), model_hash) for index in range(5)
    ]


@pytest.mark.parametrize(
    ("first_options", "second_options"),
    [([], ["--plant", "plant"]), (["--plant", "plant", "--group", "g"], ["--group", "g"])],
)
def test_a_daemon_does_not_start_beside_another_model(broker, cli, first_options, second_options):
    with DaemonProcess(TANK, broker.url, options=["--name", "first", *first_options]) as first:
        second = cli("daemon", TANK, "--broker", broker.url, *LENIENT_OPTIONS, *second_options)
        assert second.returncode == 2 and "ready:" not in second.stderr
        assert all(text in second.stderr for text in ("'first'", "'plant'", first.hash, "--plant"))
        assert_only_model_answers(broker, first.hash)


def test_two_models_serve_their_own_plants_on_one_broker(broker):
    with (
        DaemonProcess(TANK, broker.url, options=["--plant", "a", "--plant", "b"]),
        DaemonProcess(TANK, broker.url, options=["--plant", "c", *LENIENT_OPTIONS]),
        PlantClient(broker.url, topic="cpsverify/v1/+/decision") as observer,
    ):
        observer.send(make_request("unserved"), plant_name="d")
        for name, reason in ("a", "unsafe"), ("c", "safe"), ("b", "unsafe"), ("c", "safe"):
            observer.send(make_request(name, UNSAFE_PARAMS), plant_name=name)
            decision = observer.receive_json()
            assert (decision["id"], decision["reason"]) == (name, reason)


def test_of_two_daemons_that_connect_at_once_exactly_one_starts(broker):
    daemons = [DaemonProcess(TANK, broker.url, options=options) for options in ([], LENIENT_OPTIONS)]
    broker.kill()
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        starts = [pool.submit(stack.enter_context, daemon) for daemon in daemons]
        for daemon in daemons:
            wait_for_line(daemon, "no connection")
        broker.start()
        (winner,) = [start.result() for start in starts if not start.exception()]
        assert_only_model_answers(broker, winner.hash)


@pytest.mark.realtime
def test_after_a_broker_restart_the_daemon_that_served_keeps_its_plants(broker):
    with DaemonProcess(TANK, broker.url) as first, ThreadPoolExecutor() as pool:
        broker.kill()
        second = DaemonProcess(TANK, broker.url, options=LENIENT_OPTIONS)
        start = pool.submit(second.__enter__)
        wait_for_line(second, "no connection")
        broker.start()
        with pytest.raises(InputError, match="already serves"):
            start.result()
        wait_for_line(first, "connected again")
        assert_only_model_answers(broker, first.hash)


@pytest.mark.realtime
def test_a_daemon_that_was_stopped_and_a_later_one_never_both_answer(broker):
    with DaemonProcess(TANK, broker.url) as first, PlantClient(broker.url) as plant:
        first.send_signal(signal.SIGSTOP)
        with DaemonProcess(TANK, broker.url, options=LENIENT_OPTIONS) as second:
            assert plant.request_decision("meanwhile")["model"] == second.hash
            first.send_signal(signal.SIGCONT)
            wait_until(lambda: any("already serves" in line for line in first.stderr + second.stderr))
            survivor = second if any("already serves" in line for line in first.stderr) else first
            assert_only_model_answers(broker, survivor.hash)
            assert plant.receive_json()["id"] == "0"


def test_a_reload_is_refused_until_the_redundant_daemon_has_stopped(broker, tmp_path):
    model = shutil.copy(TANK, tmp_path / "tank.yaml")
    with DaemonProcess(model, broker.url) as first, DaemonProcess(model, broker.url) as second:
        model.write_text(TANK.read_text().replace("in_range", "within_marks"))
        first.send_signal(signal.SIGHUP)
        assert "already serves" in wait_for_line(first, "reload failed")
        assert second.stop() == 0
        assert_only_model_answers(broker, first.hash)
        first.send_signal(signal.SIGHUP)
        line = wait_for_line(first, "reloaded")
        assert line.endswith("properties added: within_marks; dropped: in_range")
        with DaemonProcess(model, broker.url) as restarted:
            assert restarted.hash in line


@pytest.mark.parametrize("option", [("--plant", "status"), ("--plant", "a/#"), ("--name", "request")])
def test_a_reserved_or_malformed_name_is_bad_input(broker, cli, option):
    result = cli("daemon", TANK, "--broker", broker.url, *option)
    assert result.returncode == 2 and "cannot name a" in result.stderr
