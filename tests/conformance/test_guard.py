"""`mismatch` through the guard, the daemon, its log and the monitor."""

import json
from random import Random

import pytest

from cpsverify import History, Monitor
from cpsverify.client import Guard
from cpsverify.client.estimate_tracker import EstimateTracker
from cpsverify.daemon.log.replay import Agreement, LogReplay
from cpsverify.daemon.pending_request import PendingRequest, decide_request
from cpsverify.daemon.process import DaemonProcess
from cpsverify.protocol.codec import decode_decision, encode_request
from tests.conformance.plants import BELT


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    (path := tmp_path_factory.mktemp("belt") / "belt.yaml").write_text(BELT)
    return path


@pytest.fixture(scope="module")
def monitor(model_path):
    with Monitor(model_path) as opened:
        yield opened


def make_params(position, speed=2):
    return {"n": 1, "pos": [position], "speed": speed}


def decide_payload(monitor, payload):
    request = PendingRequest.from_payload(payload, monitor, 0)
    request.deadline = 1e12
    return decode_decision(decide_request(request).to_json().encode())


@pytest.mark.realtime
def test_guard_detects_a_jump_forgets_the_fallback_and_replay_agrees(model_path, tmp_path):
    now, fallbacks, log_path = [0.0], [], tmp_path / "log.jsonl"
    with DaemonProcess(model_path, options=["--log", log_path]) as daemon:
        options = {"period": 2, "lease": 4, "reaction": 0, "fallback": fallbacks.append, "clock": lambda: now[0]}
        with Guard(daemon.url, "belt", **options) as guard:

            def check_position(position):
                now[0] += 1
                return guard.check(make_params(position)).reason

            assert [check_position(position) for position in (0, 2, 4, 9, 9)] == [*["safe"] * 3, "mismatch", "latched"]
            guard.reset()
            assert [check_position(position) for position in (9, 11)] == ["safe", "safe"]
            guard.discard_estimate()
            assert [check_position(position) for position in (50, 50)] == ["safe", "mismatch"]
    assert [fallback.reason for fallback in fallbacks] == ["mismatch", "mismatch"]
    assert fallbacks[0].detail.startswith("parcel[1].x is predicted in [5.")
    assert "estimate" not in json.loads(log_path.read_text().splitlines()[1])["decision"]
    with LogReplay(10) as replay:
        assert [result.agreement for result in replay.run([str(log_path)])] == [Agreement.AGREES] * 9


def test_loss_jitter_and_changing_commands_give_no_mismatch(monitor):
    tracker, random = EstimateTracker(0.1), Random(5)
    now, position, speed, history_count = 0.0, 0.0, 2, 0
    for _ in range(1000):
        speed = random.choice([1, 9]) if random.random() < 0.2 else speed
        reading = position + random.choice([-0.1, 0.1])
        payload = tracker.open_request(encode_request("1", make_params(reading, speed)), now, now)
        history_count += b"history" in payload
        if random.random() > 0.3:
            decision = decide_payload(monitor, payload)
            assert decision.go, decision.detail
            tracker.accept_estimate(decision.estimate, now)
        now += (elapsed := random.uniform(0.05, 0.15))
        position += elapsed * speed * random.choice([0.9, 1.1])
    assert history_count > 990


def test_a_first_go_that_comes_late_gives_no_estimate():
    for latency, has_history in [(0.02, True), (0.03, False)]:
        tracker = EstimateTracker(0.1)
        tracker.open_request(payload := encode_request("1", {}), 0, 0)
        tracker.accept_estimate(b"estimate", latency)
        assert (tracker.open_request(payload, 0.1, 0.1) != payload) == has_history


def test_a_request_without_history_gets_an_empty_estimate_that_starts_one(monitor):
    history, reasons = None, []
    for position in (0, 50, 0):
        reasons.append((decision := monitor.check(make_params(position), 10_000, history=history)).reason)
        history = History(decision.estimate or b"", 1)
    assert reasons == ["safe", "safe", "mismatch"]


def test_the_second_sample_is_compared_with_the_first_though_that_got_an_empty_estimate(monitor):
    for position, expected in (2, "safe"), (0, "mismatch"):
        tracker = EstimateTracker(1)
        first = decide_payload(monitor, tracker.open_request(encode_request("1", make_params(0)), 0, 0))
        assert len(first.estimate) == 8
        tracker.accept_estimate(first.estimate, 0)
        tracker.open_request(encode_request("lost", make_params(1)), 0.5, 0.5)
        second = decide_payload(monitor, tracker.open_request(encode_request("2", make_params(position)), 1, 1))
        assert second.reason == expected


def test_an_invalid_start_is_named(monitor):
    history = History(monitor.check(make_params(0), 10_000).estimate, 1, start=make_params(0, speed=11))
    decision = monitor.check(make_params(2), 10_000, history=history)
    assert decision.reason == "invalid" and "history.start is invalid: speed" in decision.detail


def test_history_never_turns_a_no_go_into_a_go(monitor):
    near_end = monitor.check(make_params(1e7 - 12), 10_000, history=History())
    assert near_end.go and near_end.estimate
    for elapsed in (0, 1, 1e9):
        decision = monitor.check(make_params(1e7 - 10), 10_000, history=History(near_end.estimate, elapsed))
        assert decision.reason == ("unsafe" if elapsed == 1 else "mismatch") and decision.estimate is None


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ("[]", "history is invalid"),
        ('{"estimate": "!", "elapsed": 1}', "base64"),
        ('{"estimate": "AAAA", "elapsed": 1}', "corrupt"),
        ('{"estimate": "AAAA", "elapsed": -1}', "history.elapsed is -1"),
        ('{"estimate": "AAAA", "elapsed": NaN}', "history.elapsed is nan"),
        ('{"estimate": "AAAA", "elapsed": 1, "windows": 1}', "windows"),
    ],
)
def test_an_invalid_history_names_its_cause(monitor, history, cause):
    payload = f'{{"id": "1", "params": {json.dumps(make_params(0))}, "history": {history}}}'
    decision = decide_payload(monitor, payload.encode())
    assert decision.reason == "invalid" and cause in decision.detail
