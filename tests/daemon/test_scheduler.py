import json
import threading
from time import monotonic

import pytest

from cpsverify.daemon import scheduler
from cpsverify.daemon.pending_request import LARGE_REQUEST_BYTES, PendingRequest, decide_request
from tests.daemon.fakes import FakeDaemon

LARGE_PADDING = "x" * LARGE_REQUEST_BYTES


@pytest.fixture
def daemon():
    return FakeDaemon()


def test_newer_request_supersedes_the_waiting_one_and_keeps_its_queue_position(daemon):
    for plant, request_id in ("a", "a1"), ("b", "b1"), ("a", "a2"):
        daemon.send_request(plant, request_id)
    daemon.run_tasks(daemon.small_tasks)
    assert daemon.answers == [("a1", "overload"), ("a2", "safe"), ("b1", "safe")]


def test_continuous_flood_does_not_starve_another_plant(daemon):
    daemon.send_request("flood", "first")
    daemon.send_request("quiet", "quiet")
    for round_index in range(2):
        for index in range(100):
            daemon.send_request("flood", f"{round_index}-{index}")
        daemon.loop.run_until(0)
        daemon.small_tasks.pop()()
    daemon.loop.run_until(0)
    assert [request_id for request_id, reason in daemon.answers if reason == "safe"] == ["0-99", "quiet", "1-99"]


def test_hung_solver_delays_only_its_own_plant(daemon):
    daemon.send_request("a", "hard", hard=True)
    daemon.run_tasks(daemon.small_tasks)
    daemon.send_request("b", "easy")
    daemon.run_tasks(daemon.small_tasks)
    daemon.loop.run_until(0.25)
    assert daemon.answers == [("easy", "safe"), ("hard", "timeout")]
    assert 200 < daemon.sent[1][1].ms < 250 and daemon.monitor.pending[0][0].cancelled()


def test_each_request_times_out_at_its_own_deadline(daemon):
    for plant, budget_ms in ("long", 900), ("answered", 200), ("short", 300), ("medium", 600):
        daemon.send_request(plant, plant, budget_ms, hard=plant != "answered")
    daemon.run_tasks(daemon.small_tasks)
    daemon.loop.run_until(1)
    expected = [("answered", 0), ("short", 285), ("medium", 585), ("long", 885)]
    assert [(decision.id, round(decision.ms)) for _, decision in daemon.sent] == expected


def test_blocked_large_request_times_out_without_delaying_a_small_one(daemon):
    daemon.send_request("a", "large", padding=LARGE_PADDING)
    daemon.send_request("b", "small")
    daemon.run_tasks(daemon.small_tasks)
    daemon.loop.run_until(0.25)
    daemon.run_tasks(daemon.large_tasks)
    assert daemon.answers == [("small", "safe"), ("large", "timeout")]


def test_large_request_is_decided_or_times_out_without_a_scheduler(daemon):
    def get_reason(budget_ms):
        request = {"id": "a", "params": {"safe": True, "padding": LARGE_PADDING}, "budget_ms": budget_ms}
        return decide_request(
            PendingRequest.from_payload(json.dumps(request).encode(), daemon.monitor, monotonic())
        ).reason

    assert get_reason(30_000) == "safe"
    unblock, submit = threading.Event(), daemon.monitor.decide_or_submit
    daemon.monitor.decide_or_submit = lambda *args: unblock.wait() and submit(*args)
    assert get_reason(10) == "timeout"
    unblock.set()


def test_a_go_found_after_the_deadline_is_a_timeout_even_before_the_timer_has_run(daemon):
    daemon.send_request("a", "late")
    daemon.loop.run_until(0)
    daemon.small_tasks.pop()()
    daemon.loop.now = 5
    daemon.loop.run_until(5)
    assert daemon.answers == [("late", "timeout")]


def test_queues_are_bounded(daemon, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_OPEN_REQUESTS", 3)
    monkeypatch.setattr(scheduler, "MAX_OPEN_BYTES", LARGE_REQUEST_BYTES * 3 // 2)
    daemon.send_request("a", "a", padding=LARGE_PADDING)
    daemon.send_request("b", "b", padding=LARGE_PADDING)
    for plant in "cde":
        daemon.send_request(plant, plant)
    assert daemon.answers == [("b", "overload"), ("e", "overload")]
    daemon.run_tasks(daemon.small_tasks)
    daemon.run_tasks(daemon.large_tasks)
    assert daemon.scheduler.open_request_count == 0 and len(daemon.sent) == 5


def test_monitor_exception_gives_error_and_the_scheduler_continues(daemon):
    daemon.scheduler.receive_request("a", b'{"id": "first", "params": {}}')
    daemon.send_request("b", "second")
    daemon.run_tasks(daemon.small_tasks)
    assert daemon.answers == [("first", "error"), ("second", "safe")]


def test_rejection_bypasses_the_queue(daemon):
    daemon.scheduler.receive_request("a", b"{")
    daemon.scheduler.receive_request("a", b'{"id": "a", "params": {}, "model": "other"}')
    assert daemon.answers == [(None, "invalid"), ("a", "wrong_model")]
    assert {(decision.fallback, decision.model) for _, decision in daemon.sent} == {("brake", "hash")}
