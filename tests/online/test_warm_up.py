"""Without `compile`, path tables decide what the warm-up's proofs have not reached."""

from random import Random
from time import monotonic, sleep

import pytest

import cpsverify
from cpsverify.online.workers.idle_search import IdleSearch
from cpsverify.online.workers.table_warmup import TableWarmup
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

CYCLIC = parse_model("""
    horizon: 10
    parameters: {rate: {default: 1, live: true, range: [0, 4]}}
    automata:
      a: {variables: [x], clocks: [t], start: m, initially: x == 0, modes: {m: {flow: x' == 0}, n: {flow: x' == rate}},
          jumps: [{from: m, to: m, set: {t: 0}}, {from: m, to: n}]}
    properties: {low: {always: a.x <= 20}}
""")


def sample_laser_requests(count):
    random, parameters = Random(0), read_model(MODELS / "laser.yaml").parameters
    ranges = {"o2_now": (16, 65), "spo2_now": (90, 100), "spo2_trend": (-0.5, 0.3), "breath_age": (0, 3)}
    return [
        {name: round(random.uniform(*bounds), 2) for name, bounds in (ranges | {"approval_age": (0, 4)}).items()}
        | {name: random.choice(parameters[name].choices) for name in ("breath", "approval", "beam")}
        for _ in range(count)
    ]


def test_a_table_finds_a_short_violation_behind_a_cycle():
    monitor, tables = InProcessMonitor(CYCLIC), []
    warmup, values = TableWarmup(monitor.learner, tables.append), monitor.read_values({"rate": 3})
    warmup.add_request(values)
    for _ in range(10):
        warmup.run_step(Budget())
    for table in tables:
        table.timeout_seconds = 60
    outcomes = [
        monitor.cache.decide_obligations(monitor.read_values({"rate": rate}), monotonic() + 60).compute_outcome()[0]
        for rate in (2.001, 2)
    ]
    assert outcomes[0].reason == "unsafe" and outcomes[1] is None


def test_a_model_that_proofs_soon_cover_needs_no_table():
    monitor = InProcessMonitor(CYCLIC)
    search = IdleSearch(monitor.learner)
    while search.run_step(lambda _: Budget()):
        pass
    assert not search.needs_tables
    assert [monitor.decide_from_cache({"rate": rate}).reason for rate in (0, 2, 2.001)] == ["safe", "safe", "unsafe"]


@pytest.mark.realtime
def test_the_laser_soon_has_no_miss_with_its_modes_at_random():
    requests, deadline = sample_laser_requests(60), monotonic() + 30
    with cpsverify.Monitor(MODELS / "laser.yaml") as monitor:
        while True:
            decisions = [monitor.check(params, budget_ms=50) for params in requests]
            if not any(decision.is_miss or decision.reason == "timeout" for decision in decisions):
                break
            assert monotonic() < deadline
            sleep(0.2)
        assert monitor._cache.path_tables
    reference = InProcessMonitor(read_model(MODELS / "laser.yaml"))
    for params, decision in zip(requests[:4], decisions, strict=False):
        assert reference.decide_offline(params)[:2] == (decision.reason, decision.failed)
