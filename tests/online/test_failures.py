"""Vacuous models are refused, and internal failures and the causes of `blocked` are reported."""

import resource
import time
from pathlib import Path

import pytest

import cpsverify
from cpsverify import InputError, Monitor
from cpsverify.analysis.sweep.batch import Batch
from cpsverify.kernel.errors import CertificateError
from cpsverify.online import fallback_solver
from cpsverify.parametric.failures import FailureLog
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.search import certification
from cpsverify.parametric.search.learner import Learner
from cpsverify.process.task_group import ForkedTaskGroup, TaskExit
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor
from tests.paths import MODELS

DATA = Path(__file__).parent / "data"
TANK = MODELS / "tank.yaml"
SAFE = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}

# Each Python process imports `sitecustomize` at start, so this reaches the monitor's workers.
FAULT_INJECTION = """
import resource
from cpsverify.parametric.search import prover

def fail(*_):
    raise ValueError("injected")

resource.setrlimit = prover._ObligationProver._decide_initial_states = fail
prover.generalize_trees = lambda trees, *_: [prover.InvariantGraph([], {}) for _ in trees]
"""
# Only the defaults get proofs at start, and a search with a vehicle at 20 ends only with its budget.
ENDLESS_SEARCH_INJECTION = """
import time
from cpsverify.online.workers.idle_search import IdleSearch
from cpsverify.parametric.coverage import start_modes
from cpsverify.parametric.search.prover import Prover

def find_certificate(self, obligation, values, index, budget, find=Prover._find_certificate):
    while values.floats["pos"][0] == 20:
        budget.charge_work()
        time.sleep(0.01)
    return find(self, obligation, values, index, budget)

Prover._find_certificate = find_certificate
IdleSearch.run_step = start_modes.prove_start_modes = lambda *_: False
IdleSearch.needs_tables = False
"""


@pytest.mark.parametrize("name", ["no_property.yaml", "no_property.lus"])
@pytest.mark.parametrize("check", [cpsverify.bmc, cpsverify.prove])
def test_a_model_with_no_property_is_refused(name, check):
    with pytest.raises(InputError, match="no property"):
        check(DATA / name)


def test_a_model_with_no_property_is_refused_online_and_on_a_path():
    template = read_model(DATA / "no_property.yaml")
    for function, arguments in [
        (Monitor, []),
        (Batch, [["delay"]]),
        (cpsverify.check_path, [{"tank": ["on"]}]),
    ]:
        with pytest.raises(InputError, match="--property keeps_running"):
            function(template, *arguments)


def test_keeps_running_alone_and_a_range_need_no_property():
    template = read_model(DATA / "no_property.yaml")
    assert cpsverify.prove(template, properties="keeps_running").verdict == "safe"
    outcomes = Batch(template, ["level0"], properties=["keeps_running"]).decide_points({"level0": [1, 11]})
    assert [outcome.reason for outcome in outcomes] == ["safe", "blocked"]
    assert cpsverify.value_range(template, "tank.level").max == 12


@pytest.mark.parametrize(
    ("automaton", "cause"),
    [
        ("initially: k <= x <= 1, modes: {m: {}}", "no initial state"),
        ("initially: 0 <= x <= k, modes: {m: {invariant: x <= 1}}", "breaks"),
        ("initially: x == 0, modes: {m: {flow: x' == k, invariant: x <= 1}}", "time stops"),
        ("initially: x == 0, modes: {m: {flow: k <= x' <= 1}}", "no rates satisfy"),
    ],
)
def test_blocked_names_its_cause(automaton, cause):
    monitor = InProcessMonitor(
        parse_model(
            "horizon: 1\nparameters: {k: {default: 1, live: true}}\n"
            f"automata: {{pump: {{variables: [x], {automaton}}}}}\nproperties: {{p: {{never: pump.x > 9}}}}"
        )
    )
    cached_outcome = monitor.decide_with_prover({"k": 2})
    assert "pump" in cached_outcome.detail
    for outcome in (cached_outcome, monitor.decide_offline({"k": 2})):
        assert outcome.reason == "blocked" and cause in outcome.detail


def test_a_repeated_failure_is_counted_each_time_and_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(certification, "Certificate", lambda *_: {}["injected"])
    monitor, failures = InProcessMonitor(read_model(TANK)), FailureLog()
    learner = Learner(monitor.cache, on_failure=failures.record_failure)
    assert [learner.learn_proof(0, monitor.read_values(SAFE), (), Budget()) for _ in range(2)] == [None, None]
    assert (failures.error_count, failures.rejection_count, len(caplog.records)) == (2, 0, 1)
    assert "KeyError('injected')" in caplog.text and "Traceback" in caplog.text


@pytest.mark.parametrize(("error", "counts"), [(KeyError("x"), (1, 0)), (CertificateError("x"), (0, 1))])
def test_a_failure_of_the_offline_engines_is_counted(monkeypatch, error, counts):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(fallback_solver, "run_query", raise_error)
    monitor, failures = InProcessMonitor(read_model(TANK)), FailureLog()
    outcome = fallback_solver.decide_offline(
        monitor.query, monitor.read_values(SAFE), None, Budget(), failures.record_failure
    )
    assert (outcome.reason, (failures.error_count, failures.rejection_count)) == ("error", counts)


def test_failures_in_workers_reach_stats_and_the_log(tmp_path, monkeypatch, caplog):
    (tmp_path / "sitecustomize.py").write_text(FAULT_INJECTION)
    monkeypatch.syspath_prepend(tmp_path)
    with Monitor(TANK) as monitor:
        decision = monitor.check(SAFE, 60_000)
        assert decision.go and decision.decided_by == "engines"
        stats = monitor.stats
        assert stats.prover_errors > 0 and stats.rejected_proofs > 0 and stats.restarts == 0
        assert "ValueError('injected')" in caplog.text and "the checker rejected" in caplog.text
        monkeypatch.setattr(ProofCache, "evaluate_obligations", lambda *_: 1 / 0)
        assert monitor.check(SAFE).reason == "error" and "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("time_slice", "changes"),
    [(600, {"phase": ["waiting"] * 2}), (0.1, {"phase": ["gone", "crossing"], "pos": [21, 1]})],
    ids=["initial states, at once", "reachability, after a time slice"],
)
def test_a_miss_interrupts_an_overdue_search(time_slice, changes, tmp_path, monkeypatch):
    monkeypatch.setattr("cpsverify.online.worker_pool._MIN_TIME_SLICE_SECONDS", time_slice)
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_SEARCH_INJECTION)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("cpsverify.online.worker_pool._PROOF_TIMEOUT_RANGE", (600, 600))
    monkeypatch.setattr("cpsverify.online.monitor.find_cycle_problem", lambda *_: None)
    defaults = {"pos": [-10] * 2, "speed": [1] * 2, "phase": ["approaching"] * 2, "zone_state": "free"}
    with Monitor(MODELS / "junction.yaml", params={"n": 2}) as monitor:
        assert monitor.check(defaults | {"phase": ["gone", "crossing"], "pos": [20, 1]}, 200).is_miss
        proof_count, deadline = monitor.stats.proofs, time.monotonic() + 20
        while monitor.check(defaults | changes, 200).is_miss:
            assert time.monotonic() < deadline
        assert monitor.stats.proofs > proof_count and monitor.stats.restarts == 0


def test_a_refused_memory_limit_does_not_stop_an_engine(monkeypatch):
    monkeypatch.setattr(resource, "setrlimit", lambda *_: int("not allowed"))
    with ForkedTaskGroup(Budget(60), memory_mb=2048) as task_group:
        task_group.start_task("task", lambda: [1])
        assert [message for _, message in task_group] == [1, TaskExit()]
