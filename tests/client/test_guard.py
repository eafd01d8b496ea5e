"""The guard's threads and networking, against a scripted daemon on the embedded broker."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time

import pytest

from benchmarks.mosquitto import find_free_port
from cpsverify.client import FallbackError, Guard
from cpsverify.daemon.embedded_broker import EmbeddedBroker
from cpsverify.daemon.process import DaemonProcess
from cpsverify.model.errors import InputError
from tests.daemon.plant_client import SAFE_PARAMS, TIMEOUT_SECONDS, PlantClient, wait_until
from tests.paths import MODELS, ROOT


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="module")
def url():
    """The URL of a broker whose fake daemon answers each request with the reason in its params."""

    def answer_request(_client, _data, message):
        request = json.loads(message.payload)
        if reason := request["params"].get("reason"):
            fields = {"id": request["id"], "go": reason == "safe", "reason": reason, "horizon": None}
            daemon.send(b"not json", kind="decision")
            daemon.send(json.dumps({**fields, "fallback": "brake", "ms": request["budget_ms"]}), kind="decision")

    with EmbeddedBroker() as broker, PlantClient(broker.url, topic="cpsverify/v1/+/request") as daemon:
        daemon.client.on_message = answer_request
        yield broker.url


def create_guard(url, fallback, clock=None, period=1):
    return Guard(url, "plant", period=period, lease=1.5 * period, fallback=fallback, clock=clock or FakeClock())


def test_synchronous_check_releases_latches_and_resets(url):
    calls, command = [], {"speed": 20}
    with create_guard(url, calls.append) as guard:
        assert guard.connected and not guard.released
        outcome = guard.check({"reason": "safe"}, command, sampled_at=-0.1)
        assert outcome.go and outcome.decision.ms == 400, "the budget is what is left of the deadline"
        command["speed"] = outcome.command["speed"] = guard.command["speed"] = 99
        assert guard.command == {"speed": 20}
        assert not guard.check({"reason": "unsafe"}, command)
        assert [(call.reason, call.action) for call in calls] == [("unsafe", "brake")]
        assert guard.command is None and guard.check({"reason": "safe"}).reason == "latched"
        guard.reset()
        assert guard.check({"reason": "safe"})
    assert calls[-1].reason == "closed" and not guard.released


def test_watchdog_falls_back_while_the_control_loop_is_idle(url):
    calls, clock = [], FakeClock()
    with create_guard(url, calls.append, clock) as guard:
        assert guard.check({"reason": "safe"})
        unanswered = guard.submit({})
        clock.now = 1.5
        assert not guard.released
        assert unanswered.result(TIMEOUT_SECONDS).reason == "silence"
        assert [call.reason for call in calls] == ["lease_expired"]


def test_asyncio_with_a_coroutine_as_fallback(url):
    calls = []

    async def fallback(event):
        calls.append((event.reason, threading.current_thread()))

    async def run_control_loop():
        async with create_guard(url, fallback) as guard:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(guard.check_async({}), 0.01)
            return await guard.check_async({"reason": "safe"}, "open the valve")

    assert asyncio.run(run_control_loop()).command == "open the valve"
    assert calls == [("closed", threading.current_thread())]


def yield_event(event):
    yield event


@pytest.mark.parametrize(
    "fallback", [None, "brake", lambda: None, lambda event, plant: None, yield_event], ids=range(5)
)
def test_an_unusable_fallback_is_refused_at_construction(fallback):
    with pytest.raises(InputError, match="fallback"):
        create_guard("mqtt://127.0.0.1:1", fallback)


@pytest.mark.parametrize("model", ["", [], [None], 7])
def test_an_invalid_model_hash_is_refused(model):
    with pytest.raises(InputError, match="list of hashes"):
        Guard("mqtt://127.0.0.1:1", "plant", period=1, lease=2, fallback=print, model=model)


@pytest.mark.parametrize("error", [OSError("bus is busy"), SystemExit(1)])
def test_a_failed_fallback_is_retried_and_reported(url, error):
    calls = []

    def fail_once(event):
        calls.append(event.reason)
        if len(calls) == 1:
            raise error

    with create_guard(url, fail_once, period=60) as guard:
        with pytest.raises(FallbackError) as caught:
            guard.check({"reason": "unsafe"})
        assert caught.value.__cause__ is error
        wait_until(lambda: len(calls) == 2)
        guard.reset()
        wait_until(lambda: guard.check({"reason": "safe"}))
    assert calls == ["unsafe", "unsafe", "closed"]


def test_exit_reports_a_coroutine_fallback_that_keeps_failing(url):
    calls = []

    async def fail(event):
        calls.append(event.reason)
        sys.exit(1)

    async def run_control_loop():
        async with create_guard(url, fail) as guard:
            assert await guard.check_async({"reason": "safe"})

    with pytest.raises(FallbackError, match="has not succeeded"):
        asyncio.run(run_control_loop())
    assert len(calls) > 1


def test_a_blocked_fallback_delays_no_outcome_and_prevents_a_release(url):
    unblock = threading.Event()
    with create_guard(url, lambda event: unblock.wait(TIMEOUT_SECONDS)) as guard:
        assert guard.check({"reason": "unsafe"}).reason == "unsafe"
        guard.reset()
        assert guard.check({"reason": "safe"}).reason == "latched"
        unblock.set()
        wait_until(lambda: guard.check({"reason": "safe"}))


def test_a_blocked_done_callback_does_not_delay_the_fallback(url):
    calls, clock, started, unblock = [], FakeClock(), threading.Event(), threading.Event()
    with create_guard(url, calls.append, clock) as guard:
        assert guard.check({"reason": "safe"})
        guard.submit({}).add_done_callback(lambda _: (started.set(), unblock.wait()))
        try:
            clock.now = 0.5
            assert started.wait(TIMEOUT_SECONDS)
            clock.now = 1.5
            wait_until(lambda: calls)
        finally:
            unblock.set()
    assert [call.reason for call in calls] == ["lease_expired"]


def test_a_fallback_may_call_check(url):
    reasons = []
    with create_guard(url, lambda event: reasons.append(guard.check({"reason": "safe"}).reason)) as guard:
        assert guard.check({"reason": "unsafe"}).reason == "unsafe"
        assert wait_until(lambda: reasons) == ["latched"]


def test_a_system_suspend_counts_towards_the_lease(url, monkeypatch):
    calls, clock_gettime = [], time.clock_gettime
    with create_guard(url, calls.append, time.monotonic, period=60) as guard:
        assert guard.check({"reason": "safe"})
        sampled_at = time.monotonic()
        monkeypatch.setattr(time, "clock_gettime", lambda clock_id: clock_gettime(clock_id) + 3600)
        assert not guard.released
        guard.reset()
        assert wait_until(lambda: calls)[0].reason == "lease_expired" and calls[0].at <= time.monotonic()
        assert guard.check({"reason": "safe"}, sampled_at=sampled_at).reason == "silence"
        assert guard.check({"reason": "safe"}, sampled_at=time.monotonic())


CONTROL_PROGRAM = """
import asyncio, sys, time
from cpsverify.client import Guard

def create_guard(fallback):
    return Guard(sys.argv[1], "plant", period=60, lease=90, fallback=fallback)

async def brake(event):
    print(event.reason, flush=True)

async def run_async():
    async with create_guard(brake) as guard:
        print((await guard.check_async({"reason": "safe"})).reason, flush=True)
        await asyncio.sleep(60)

if sys.argv[2] == "async":
    asyncio.run(run_async())
guard = create_guard(lambda event: print(event.reason, flush=True)).__enter__()
print(guard.check({"reason": "safe"}).reason, flush=True)
if sys.argv[2] == "sync":
    for _ in range(600):  # Python defers a signal that arrives just before a sleep until that ends.
        time.sleep(0.1)
"""


@pytest.mark.parametrize(
    ("mode", "number"),
    [("sync", signal.SIGTERM), ("async", signal.SIGTERM), ("sync", signal.SIGHUP), ("exit", 0)],
)
def test_a_released_process_falls_back_before_it_ends(url, mode, number):
    program = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)" + CONTROL_PROGRAM  # Undo nohup.
    command = [sys.executable, "-c", program, url, mode]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "safe\n"
        process.send_signal(number)
        assert (process.stdout.read(), process.wait()) == ("closed\n", -number)


def test_a_default_guard_follows_a_reload(tmp_path):
    (path := tmp_path / "tank.yaml").write_text(text := (MODELS / "tank.yaml").read_text())
    with DaemonProcess(path) as daemon, create_guard(daemon.url, print, period=60) as guard:
        assert guard.check(SAFE_PARAMS).decision.model == daemon.hash
        path.write_text(f"{text}# revised\n")
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: any("reloaded" in line for line in daemon.stderr))
        outcome = guard.check(SAFE_PARAMS)
        assert outcome.go and outcome.decision.replaces == (daemon.hash,)


def test_a_plant_may_start_before_its_broker():
    port = find_free_port()
    with create_guard(f"mqtt://127.0.0.1:{port}", print) as guard:
        assert not guard.connected
        with EmbeddedBroker(port=port):
            wait_until(lambda: guard.connected)
        wait_until(lambda: not guard.connected)
        pending = guard.submit({})
    assert pending.result(0).reason == "closed"
