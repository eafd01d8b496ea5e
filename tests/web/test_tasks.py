import random
from fractions import Fraction

import pytest

import cpsverify
from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.web.schemas import RegionRequest, SimulationRequest, WorkbenchRequest
from cpsverify.web.tasks import simulation
from cpsverify.web.tasks.description import describe_model
from cpsverify.web.tasks.explanation import find_nearest_safe_intervals
from cpsverify.web.tasks.parameters import Slider
from cpsverify.web.tasks.safe_region import compute_regions, scan_slider
from cpsverify.web.tasks.verification import verify_with_traces
from tests.paths import MODELS
from tests.web.clients import TANK, run_task

BAND = """
automata:
  cart:
    variables: [x]
    start: [slow, fast]
    initially: 0 <= x <= 1
    modes:
      slow: {flow: 1 <= x' <= 3, invariant: x < 10}
      fast: {flow: x' == 5}
properties:
  clear: {never: 4 < x < 5}
"""

FALL = """
horizon: 2
parameters:
  height: {default: 10, range: [0, 40]}
automata:
  ball:
    variables: [y, v]
    initially: y == height and v == 0
    modes:
      falling: {flow: y' == v and v' == -9.8 + 0.01 * v^2}
properties:
  airborne: {always: y >= 0}
"""


def read_example(name):
    return {"filename": name, "text": (MODELS / name).read_text("utf-8")}


@pytest.fixture
def simulate(monkeypatch):
    """Return a function that applies actions in turn. Plots are left out, since they take most of the time."""
    monkeypatch.setattr(simulation, "serialize_plot", lambda *_: None)

    def apply_actions(document, *actions, history=(), **options):
        for action in actions:
            request = SimulationRequest(**document, history=history, action=action, **options)
            (result,) = run_task(simulation.simulate_step, request)["simulation"]
            history = result["history"]
        return result

    return apply_actions


def test_jump_waits_until_it_is_enabled(simulate):
    jump = {"kind": "jump", "index": 0}
    result = simulate(read_example("tank.yaml"), None, jump, jump, settings=["delay=2.5"])
    labels = [step["label"] for step in result["trace"]["steps"]]
    assert labels == ["start", "wait 9", "tank -> going_off", "wait 2.5", "tank -> off"]
    assert result["history"][-1]["values"]["tank.level"] == "25/2"
    assert result["violations"] == ["in_range"]


@pytest.mark.parametrize("delay", ["9.001", "-1"])
def test_delay_outside_the_invariant_is_refused(simulate, delay):
    with pytest.raises(cpsverify.InputError, match="allow no delay"):
        simulate(read_example("tank.yaml"), None, {"kind": "delay", "delay": delay})


@pytest.mark.parametrize(("preference", "position"), [("lowest", "2"), ("middle", "9/2"), ("highest", "7")])
def test_preference_selects_start_and_rate(simulate, preference, position):
    document, actions = {"filename": "a.yaml", "text": BAND}, [{"kind": "start"}, {"kind": "delay", "delay": "2"}]
    result = simulate(document, *actions, preference=preference)
    assert result["history"][-1]["values"]["cart.x"] == position
    # With `highest`, only the middle of the delay violates the property.
    assert result["violations"] == ([] if preference == "lowest" else ["clear"])
    assert result["choices"]["delay"]["limit"].startswith("less than")


@pytest.mark.parametrize("name", ["fischer.yaml", "crossing.yaml", "laser.yaml"])
def test_random_runs_of_a_safe_model_violate_nothing(simulate, name):
    generator, result = random.Random(1), simulate(read_example(name), {"kind": "start"})
    for _ in range(6):
        if jumps := result["choices"]["jumps"]:
            action = {"kind": "jump", "index": generator.choice(jumps)["index"]}
            result = simulate(read_example(name), action, history=result["history"])
    assert len(result["history"]) > 3
    assert result["violations"] == []


def test_controller_inputs_and_violations(simulate):
    action = {"kind": "instant", "inputs": {"start": "-1", "tick": "true", "reset": "false"}}
    result = simulate(read_example("counter_from.lus"), action, action)
    assert ["count", "0"] in result["trace"]["steps"][1]["changes"]
    assert result["violations"] == ["non_negative"]


@pytest.mark.parametrize("name", ["abro.strl", "mutex.smv", "two_bits.lus"])
def test_controller_steps_with_the_default_inputs(simulate, name):
    fields = simulate(read_example(name), None)["choices"]["inputs"]
    action = {"kind": "instant", "inputs": {field["name"]: field["value"] for field in fields}}
    assert len(simulate(read_example(name), action, action)["trace"]["steps"]) == 2


def test_differential_equations_are_drawn_and_verified_but_not_simulated_as_straight_lines(simulate):
    document = {"filename": "fall.yaml", "text": FALL}
    (structure,) = run_task(describe_model, WorkbenchRequest(**document))["structure"]
    assert "y'" in structure["automata"][0]["modes"][0]["flow"]
    events = run_task(verify_with_traces, WorkbenchRequest(**document))
    assert (events["result"][0]["verdict"], len(events["plot"])) == ("unsafe", 1)
    result = simulate(document, None)
    assert (result["choices"], "differential equations" in result["note"]) == (None, True)


def test_arrays_get_a_slider_for_each_element():
    (controls,) = run_task(describe_model, WorkbenchRequest(**read_example("trains.yaml")))["parameters"]
    sliders = {control["name"]: control["slider"] for control in controls}
    assert sliders["speed[2]"] == {"low": 0, "high": 28, "step": 0.1}
    assert sliders["pos[3]"] == {"low": 0, "high": 1200, "step": 10}
    assert sliders["n"] == {"low": 1, "high": 13, "step": 1}


def test_scan_finds_both_ends_of_a_narrow_interval_near_the_current_value():
    def decide_values(values):
        return ["safe" if 503 <= value <= 507 else "unsafe" for value in values]

    intervals = scan_slider(Slider(range(1001), Fraction(1)), Fraction(500), decide_values)
    assert intervals == [(0, 502, "unsafe"), (503, 507, "safe"), (508, 1000, "unsafe")]


def test_region_follows_the_other_parameters():
    request = RegionRequest(filename="tank.yaml", text=TANK, names=["delay"], settings=["fill=4"])
    assert run_task(compute_regions, request)["region"][0]["intervals"] == [
        {"low": "0", "high": "0.5", "verdict": "safe"},
        {"low": "0.6", "high": "10", "verdict": "unsafe"},
    ]


def test_nearest_safe_intervals():
    params = {"fill": 1, "drain": 2, "delay": 2.5, "level0": 1}
    intervals = find_nearest_safe_intervals(MonitorConfig(str(MODELS / "tank.yaml")), params, ["delay", "fill"])
    assert intervals == {"delay": (0, 2), "fill": None}
