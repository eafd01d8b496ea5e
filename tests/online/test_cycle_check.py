import logging
from itertools import count, islice

import pytest

from cpsverify import Monitor
from cpsverify.online.cycle_check import SolvedMiss, find_cycle_problem, iter_normal_requests
from cpsverify.parametric.coverage.requests import to_request
from cpsverify.parametric.runtime.proof_cache import SAFE, Outcome
from cpsverify.protocol.decision import Reason
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

BUDGET_SECONDS = 0.05
PUMP = """
cycle: 0.1
horizon: 10
parameters:
  rate: {default: 1, live: true, range: [0, 2]}
  state: {default: idle, live: true, choices: [idle, filling]}
automata:
  pump: {variables: [x], initially: x == 0, start: state, modes: {idle: {flow: x' == 0}, filling: {flow: x' == rate}}}
properties:
  low: {always: pump.x <= 30}
"""


def make_pump(*proved_states):
    monitor = InProcessMonitor(parse_model(PUMP))
    for state in proved_states:
        monitor.decide_with_prover({"rate": 1, "state": state})
    return monitor


def answer_with(outcome, seconds):
    return lambda *_: SolvedMiss(outcome, seconds)


@pytest.mark.parametrize(
    ("outcome", "seconds", "expected"),
    [
        (SAFE, 0.3, "at the default values, and the solvers take 300 ms"),
        (None, 0.4, "at the default values, and the solvers take over 400 ms"),
        (Outcome(Reason.UNKNOWN), 0.01, "at the default values, and the solvers give up"),
        (SAFE, 0.04, None),
        (Outcome(Reason.UNSAFE), 0.3, None),
        (None, 0.02, None),
    ],
    ids=["slow", "endless", "unknown", "quick", "unsafe", "starved"],
)
def test_only_a_needless_no_go_is_a_problem(outcome, seconds, expected):
    problem = find_cycle_problem(make_pump().cache, BUDGET_SECONDS, answer_with(outcome, seconds))
    assert expected in problem if expected else problem is None


def test_a_slow_miss_whose_proof_is_stored_is_no_problem():
    monitor = make_pump()

    def solve_stubbed_miss(values, *_):
        return SolvedMiss(monitor.decide_with_prover(to_request(monitor.query, values)), 0.3)

    assert find_cycle_problem(monitor.cache, BUDGET_SECONDS, solve_stubbed_miss) is None


def test_misses_in_another_mode_count_only_if_they_are_shown_safe():
    cache = make_pump("idle").cache
    problem = find_cycle_problem(cache, BUDGET_SECONDS, answer_with(SAFE, 0.3))
    assert "in other modes, and the solvers take 300 ms; run `cpsverify compile`" in problem
    assert find_cycle_problem(cache, BUDGET_SECONDS, answer_with(None, 0.3)) is None


def test_time_spent_descheduled_is_no_problem(monkeypatch):
    monkeypatch.setattr("cpsverify.online.cycle_check.monotonic", count(1e12).__next__)
    assert find_cycle_problem(make_pump("idle", "filling").cache, BUDGET_SECONDS, answer_with(None, 9)) is None


def test_slow_stored_proofs_name_the_property_with_most_instances():
    monitor = InProcessMonitor(read_model(MODELS / "trains.yaml"))
    monitor.decide_with_prover(to_request(monitor.query, monitor.query.encode_initial_values()))
    problem = find_cycle_problem(monitor.cache, 1e-9, answer_with(None, 0))
    assert "the stored proofs for 3 instances of the property within_authority take" in problem


def test_normal_requests_are_valid_and_near_the_defaults():
    monitor = InProcessMonitor(read_model(MODELS / "laser.yaml"))
    default = monitor.query.encode_initial_values().floats["spo2_now"]
    for values in islice(iter_normal_requests(monitor.query, set(), changes_mode=True), 50):
        assert monitor.read_values(to_request(monitor.query, values)).floats == values.floats
        assert 0 < abs(values.floats["spo2_now"] - default) <= 5


@pytest.mark.parametrize(("cycle", "is_expected"), [("0.000001", True), ("0.1", False)])
def test_monitor_warns_at_start(cycle, is_expected, caplog):
    caplog.set_level(logging.WARNING, "cpsverify")
    Monitor(parse_model(PUMP.replace("cycle: 0.1", f"cycle: {cycle}"))).close()
    assert ("cannot meet its cycle" in caplog.text) == is_expected
