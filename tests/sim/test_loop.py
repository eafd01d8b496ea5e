"""The closed loop and the benchmark, over the embedded broker."""

import copy
import json
import signal
import socket
from dataclasses import replace
from fractions import Fraction

import pytest

import cpsverify
from cpsverify.report.text.closed_loop import format_current_values
from cpsverify.sim.latency import Latencies
from cpsverify.sim.loop import ClosedLoop, Cycle, create_daemon
from cpsverify.sim.plant import Plant
from cpsverify.sim.reader import read_scenario
from tests.paths import SCENARIOS
from tests.sim.helpers import STORED_DIRECTORY, advance_plant

OVEN = STORED_DIRECTORY / "scenario_v1.yaml"


def run_to_completion(events, loop):
    for _ in events:
        pass
    return loop.record


@pytest.mark.parametrize(
    ("system", "refused_at"),
    [
        ("trains", 15),
        ("tank", 30),
        ("laser", 88),
        ("platoon", 6),
        ("barrier", 10),
        ("cascade", 90),
        ("infusion", 300),
        ("junction", 6),
    ],
)
def test_a_hazard_is_refused_while_the_fallback_can_still_avert_it(system, refused_at):
    constants = {"trains": {"n": 4}, "junction": {"n": 3}}.get(system, {})
    plant = Plant(read_scenario(SCENARIOS / f"{system}_hazard.yaml", constants))
    loop = ClosedLoop(plant)
    for event in loop.run_unguarded():
        if isinstance(event, Cycle) and event.time == refused_at:
            plant_copy = copy.copy(plant)
        elif loop.record.violations:
            break
    assert min(loop.record.violations.values()) > refused_at
    params = plant_copy.propose_command().params | plant_copy.fixed_params
    assert cpsverify.bmc(plant_copy.scenario.model, params=params).verdict == "unsafe"
    advance_plant(plant_copy, plant_copy.scenario.timing.deadline)
    plant_copy.fallback = True
    while plant_copy.time < plant_copy.scenario.timing.duration:
        advance_plant(plant_copy, plant_copy.scenario.timing.step)
        assert not plant_copy.find_violations()


@pytest.mark.realtime
@pytest.mark.parametrize("system", ["trains", "tank"])
def test_guard_releases_a_normal_run_and_stops_a_hazard_run(system):
    normal, hazard = (
        ClosedLoop(Plant(read_scenario(SCENARIOS / f"{system}{suffix}.yaml"))) for suffix in ("", "_hazard")
    )
    with create_daemon(normal.plant, None) as daemon:
        normal_record, hazard_record = (
            run_to_completion(loop.run_guarded(daemon.url, daemon.hash), loop) for loop in (normal, hazard)
        )
    assert {outcome.reason for outcome in normal_record.outcomes} == {"safe"}
    assert not normal_record.fallbacks and not normal_record.violations and not hazard_record.violations
    fallback = hazard_record.fallbacks[0]
    assert (fallback.reason, fallback.action) == ("unsafe", hazard.plant.scenario.model.fallback)
    assert fallback.at >= hazard_record.events[0].time and hazard_record.events[0].kind == "event"


@pytest.mark.realtime
def test_lease_expires_on_the_plant_clock_when_the_daemon_is_suspended():
    scenario = read_scenario(OVEN)
    loop = ClosedLoop(Plant(replace(scenario, timing=replace(scenario.timing, duration=4, deadline=Fraction(1, 4)))))
    with create_daemon(loop.plant, None) as daemon:
        try:
            for event in loop.run_guarded(daemon.url):
                if isinstance(event, Cycle) and event.number == 2:
                    daemon.send_signal(signal.SIGSTOP)
        finally:
            daemon.send_signal(signal.SIGCONT)
    assert [outcome.reason for outcome in loop.record.outcomes] == ["safe", "safe", "silence", "silence"]
    assert [(fallback.reason, fallback.at) for fallback in loop.record.fallbacks] == [("lease_expired", 1 + 2.5)]
    assert loop.plant.fallback
    assert "heater_off (lease_expired)" in [event.text for event in loop.record.events]


@pytest.mark.realtime
def test_a_scenario_of_format_1_runs_and_recovers(cli, tmp_path):
    result = cli("run", OVEN, "--json", "--set", "turned_up=11", "--duration", 80, "--plot", tmp_path / "run.svg")
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["violated"], summary["cycles"]) == (0, False, 80)
    assert summary["fallbacks"][0]["action"] == "heater_off"
    reasons = "".join(decision["reason"][0] for decision in summary["decisions"])
    assert "ulls" in reasons, "after a no-go, two gos stay latched and the third releases the plant"
    assert "fallback: heater_off (unsafe)" in (tmp_path / "run.svg").read_text()


@pytest.mark.realtime
def test_an_invalid_request_names_its_cause(cli):
    arguments = "run", OVEN, "--set", "turned_up=1000", "--duration", 14
    summary = json.loads(cli(*arguments, "--json").stdout)
    decision = next(decision for decision in summary["decisions"] if decision["reason"] == "invalid")
    assert "range" in decision["detail"] and summary["fallbacks"][0]["detail"] == decision["detail"]
    assert f"(invalid: {decision['detail']})" in cli(*arguments, "--quiet").stdout


def test_summary_names_the_violation_without_a_verifier(cli):
    result = cli("run", OVEN, "--no-verifier", "--fast")
    assert result.returncode == 1
    assert result.stdout.count("unchecked") == 30
    assert result.stdout.endswith("The plant broke not_too_hot at 13.25 s.\n")


@pytest.mark.realtime
def test_bench_times_both_routes(cli):
    result = cli("bench", OVEN, "--cycles", 4, "--upset", 0.5, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["missed"], report["budget_ms"]) == (0, 0, 1000)
    for route in (report["in_process"], report["broker"]):
        assert route["reasons"] == {"safe": 2, "unsafe": 2}
        assert 0 < route["p50_ms"] <= route["p99_ms"] <= route["max_ms"] >= route["first_ms"]


def test_bench_fails_on_a_miss(cli):
    result = cli("bench", OVEN, "--cycles", 2, "--budget-ms", 0.001, "--json")
    assert (result.returncode, json.loads(result.stdout)["missed"]) == (1, 4)


def test_unreachable_broker_is_reported_immediately(cli):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        result = cli("run", OVEN, "--broker", f"mqtt://127.0.0.1:{unlistening_socket.getsockname()[1]}")
    assert result.returncode == 2 and "does not answer" in result.stderr


@pytest.mark.parametrize("option", ["--budget-ms", "--upset"])
def test_an_option_must_be_a_number(cli, option):
    result = cli("bench", OVEN, option, "nan")
    assert result.returncode == 2 and "give a number from" in result.stderr


def test_ten_trains_fit_a_narrow_terminal():
    loop = ClosedLoop(Plant(read_scenario(SCENARIOS / "trains.yaml")))
    next(loop.run_unguarded())
    _, speeds, _, brakes = format_current_values(loop.record, 80).plain.split("\n")
    assert len(speeds) <= 80 and brakes.split() == ["brake", *["relea"] * 10]


def test_percentiles_and_misses():
    latencies = Latencies([float(ms) for ms in range(200, 0, -1)], ["safe"] * 199 + ["error"], 198)
    assert (latencies.get_percentile(50), latencies.get_percentile(99)) == (100, 198)
    assert latencies.missed_cycles == [0, 1, 199]
