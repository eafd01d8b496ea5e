import json
import os
import signal
from pathlib import Path
from time import monotonic, sleep

import psutil
import pytest

from cpsverify import InputError, Monitor
from cpsverify.online import seed_file
from cpsverify.online.worker_pool import MAX_PENDING_MISSES
from cpsverify.readers.yaml_model import parse_model
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"
DATA = Path(__file__).parent / "data"
SAFE = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}
LONG_BUDGET_MS = 60_000

# Each value of k needs a separate proof, so a new value is always a cache miss.
CACHE_MISS_MODEL = """
name: missing
cycle: 0.2
fallback: stop
horizon: ahead
parameters: {k: {default: 1, type: int, live: true}, ahead: {default: 2, live: true, range: [0, 9]}}
automata:
  a: {variables: [x], start: m, initially: "x == sum(i in 1..k: 0)", modes: {m: {flow: x' == 1}}}
properties: {low: {always: a.x <= 5}}
"""


@pytest.fixture(scope="module")
def monitor():
    with Monitor(parse_model(CACHE_MISS_MODEL)) as started:
        yield started


def make_uncached_params(counter=iter(range(100, 1000, 10))):  # noqa: B008  # Shared by all tests.
    return {"k": next(counter), "ahead": 2}


def wait_until(condition):
    deadline = monotonic() + 60
    while not condition():
        assert monotonic() < deadline
        sleep(0.02)


def test_decision_fields(monitor):
    go, no_go = (monitor.check({"k": 1, "ahead": ahead}, LONG_BUDGET_MS) for ahead in (5, 5.5))
    assert (go.go, go.fallback, go.horizon, go.model) == (True, None, 5, monitor.hash)
    assert (no_go.go, no_go.reason, no_go.failed, no_go.fallback) == (False, "unsafe", ("low",), "stop")
    assert (monitor.default_budget_ms, monitor.live) == (100, ("k", "ahead"))


def test_a_miss_becomes_a_hit(monitor):
    params, initial_stats = make_uncached_params(), monitor.stats
    assert monitor.check(params, LONG_BUDGET_MS).go
    assert monitor.stats.misses == initial_stats.misses + 1
    wait_until(lambda: monitor.submit(params, monotonic() + 60).done() and monitor.stats.hits > initial_stats.hits)


@pytest.mark.parametrize(("params", "budget"), [({"k": 1}, None), (None, None), ({"k": 1, "ahead": 1}, float("nan"))])
def test_a_bad_request_is_a_no_go(monitor, params, budget):
    assert monitor.check(params, budget).reason == "invalid"


def test_a_late_proof_is_no_go(monitor):
    assert monitor.check({"k": 1, "ahead": 1}, LONG_BUDGET_MS).go
    assert monitor.check({"k": 1, "ahead": 1}, 0).reason == "timeout"


@pytest.mark.parametrize("worker_index", [0, 1])
def test_a_killed_worker_is_replaced(monitor, worker_index):
    wait_until(lambda: len(monitor.worker_pids) == 2)
    killed_pid, restart_count = monitor.worker_pids[worker_index], monitor.stats.restarts
    os.kill(killed_pid, signal.SIGKILL)
    assert monitor.check(make_uncached_params(), LONG_BUDGET_MS).go
    wait_until(lambda: monitor.stats.restarts > restart_count and killed_pid not in monitor.worker_pids)


@pytest.mark.realtime
def test_stopped_workers_time_out_and_are_replaced(monitor):
    assert monitor.check(make_uncached_params(), LONG_BUDGET_MS).go
    wait_until(lambda: len(monitor.worker_pids) == 2)
    stopped_pids = monitor.worker_pids
    for pid in stopped_pids:
        os.kill(pid, signal.SIGSTOP)
    decision = monitor.check(make_uncached_params(), 300)
    assert decision.reason == "timeout" and decision.ms < 400
    assert monitor.check({"k": 1, "ahead": 2}).go
    params = make_uncached_params()
    futures = [monitor.submit(params, monotonic() + 60) for _ in range(MAX_PENDING_MISSES + 1)]
    assert futures[-1].result().reason == "overload"
    assert all(future.cancel() for future in futures[1:-1])
    assert futures[0].result().go
    wait_until(lambda: stopped_pids[0] not in monitor.worker_pids)


def test_workers_that_crash_at_start_raise():
    children = set(psutil.Process().children())
    with pytest.raises(InputError, match=r"crashed at start.*memory_mb=1"):
        Monitor(parse_model(CACHE_MISS_MODEL), memory_mb=1)
    assert set(psutil.Process().children()) == children


def test_proofs_are_saved_and_workers_end_on_closing(tmp_path):
    path = tmp_path / "tank.proofs"
    with Monitor(TANK, proofs=path) as monitor:
        workers = monitor.worker_pids
        assert monitor.check(SAFE, LONG_BUDGET_MS).go
    assert not any(map(psutil.pid_exists, workers))
    assert len(seed_file.load_seeds(path, monitor.hash)) == monitor.stats.proofs > 0
    assert seed_file.load_seeds(path, "another model") == ()


def test_a_tampered_file_changes_no_decision(tmp_path):
    document = json.loads((DATA / "tank-1.proofs").read_text())
    proofs = document["proofs"]
    document["proofs"] = [
        [99, [], []],
        [-1, [7], [["fill", 3, "1e300"]]],
        *(
            [obligation_index, index, [[name, element_index, "3"] for name, element_index, _ in inputs]]
            for obligation_index, index, inputs in proofs
        ),
    ]
    (path := tmp_path / "tank.proofs").write_text(json.dumps(document))
    with Monitor(DATA / "tank.yaml", proofs=path) as monitor:
        assert monitor.hash == document["model"]
        assert [monitor.check(SAFE | {"delay": delay}, LONG_BUDGET_MS).reason for delay in (2, 3)] == [
            "safe",
            "unsafe",
        ]
        assert monitor.stats.restarts == 0


@pytest.mark.parametrize("options", [{"params": {"dely": 1}}, {"properties": "in_rang"}, {"horizon": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Monitor(TANK, **options)
