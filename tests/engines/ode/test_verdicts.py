"""Verdicts on systems whose extremes are known in closed form, and on the hard cases."""

import math
from fractions import Fraction

import pytest

from cpsverify import InputError, Verdict, bmc, check_path, load, prove, value_range
from cpsverify.engines.ode import refinement, verification
from cpsverify.readers.yaml_model import parse_model
from tests.engines.ode.plants import build_model, get_verdicts
from tests.paths import MODELS, ROOT

REFERENCE_MODELS = ROOT / "benchmarks" / "ode_models"
THERMOSTAT = (
    "x",
    "x == 20",
    {"off": ("x' == -0.1 * x", "x >= 18"), "on": ("x' == 5 - 0.1 * x", "x <= 22")},
    [("off", "on", "x < 19"), ("on", "off", "x > 21")],
)


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(verification, "MAX_ROUNDS", 2)
    monkeypatch.setattr(refinement, "MAX_WORK", 300)


@pytest.mark.parametrize(
    ("name", "holds", "fails"),
    [
        ("van_der_pol", {}, {"limit": 2.67}),
        ("laub_loomis", {"radius": 0.05}, {"radius": 0.1}),
        ("platoon", {"limit": 30}, {"limit": 26}),
        ("rendezvous", {}, {"limit": 3}),
        ("gearbox", {}, {"limit": 16.5}),
        ("bouncing_ball", {}, {"limit": 10.2}),
        ("rod_reactor", {}, {"rest": 100, "horizon": 70}),
    ],
)
def test_reference_problems(name, holds, fails):
    model = load(REFERENCE_MODELS / f"{name}.yaml")
    assert prove(model, holds).verdict is Verdict.SAFE
    params = {key: value for key, value in fails.items() if key != "horizon"}
    result = prove(model, params, horizon=fails.get("horizon"))
    assert result.verdict is Verdict.UNSAFE
    assert all(entry.enclosed for entry in result.properties if entry.verdict is Verdict.UNSAFE)


@pytest.mark.parametrize(
    ("system", "horizon", "expression", "maximum", "travel"),
    [
        (("x", "1 <= x <= 2", "x' == 0.5 * x"), 2, "x", 2 * math.e, 4.4),
        (("x v", "x == 0 and v == 0", "x' == v and -1 <= v' + x <= 1"), 9, "x", 5 - math.cos(9 - 2 * math.pi), 10),
        (("v", "1 <= v <= 2", "1 <= v' + 0.1 * v^2 <= 4"), 20, "v", math.sqrt(40), 5.3),
        (("x v", "x == 0 and 0.9 <= v <= 1", "x' == v and v' == -sin(x)"), 3, "x", math.pi / 3, 1),
        (("x y", "x == 1 and y == 0", "x' == -pi * y and y' == pi * x"), 1, "x * y", 0.5, 1),
        (
            ("x v", "5.8 <= x <= 6.2 and -0.2 <= v <= 0.2", "x' == v and v' == max(-1, min(1, -2 * x - 2 * v))"),
            6,
            "-x",
            1.0785,
            7.2,
        ),
        (("v m", "v == 0 and m == 2", "m * v' == 3 and m' == -1"), 1, "v", 3 * math.log(2), 2),
        (("x y", "x^2 + y^2 <= 1", "x' == -x and y' == -y"), 0.1, "x + 0.3 * y", math.sqrt(1.09), 2),
        (("x y", "x == 0 and y == 0", "x' + y' == 1 - x and 0 <= y' <= 0.5"), 5, "x", 1 - math.exp(-5), 1),
        (("x y", "0.9 <= x <= 1 and y == 0", "x' == -0.1 * y and y' == 1e6 * (x - y)"), 10, "y", 1, 1),
        (
            (
                "x v",
                "x == 0 and 19 <= v <= 20",
                {"braking": ("x' == v and v' == -1 - 0.001 * v^2", "v >= 0"), "stopped": "x' == 0 and v' == 0"},
                [("braking", "stopped", "v <= 0")],
            ),
            30,
            "x",
            500 * math.log(1.4),
            168,
        ),
    ],
)
def test_bounds_within_two_percent_are_decided(system, horizon, expression, maximum, travel):
    limits = {"above": maximum + 0.02 * travel, "below": maximum - 0.02 * travel}
    properties = {name: f"{expression} <= {limit:.6f}" for name, limit in limits.items()}
    result = prove(build_model(*system, horizon=horizon, **properties))
    assert get_verdicts(result) == {"above": "safe", "below": "unsafe", "keeps_running": "safe"}


def test_independent_cars_are_compared_at_equal_times():
    text = """
        horizon: 12
        parameters: {gap: 20, n: 4}
        automata:
          car:
            each: i in 1..n
            variables: [x, v]
            start: braking
            initially: x == -gap * i and v == 20
            modes:
              braking: {flow: x' == v and -8 <= v' <= -6, invariant: v >= 0}
              stopped: {flow: x' == 0 and v' == 0}
            jumps: [{from: braking, to: stopped, when: v <= 0}]
        properties:
          apart: {each: i in 2..n, always: "car[i - 1].x > car[i].x"}
          stopped: {each: i in 1..n, at_horizon: "car[i].stopped"}
    """
    model, critical_gap = parse_model(text), 400 / 12 - 400 / 16
    assert prove(model, {"gap": round(critical_gap + 0.6, 2)}).verdict is Verdict.SAFE
    last = prove(model, {"gap": round(critical_gap - 0.6, 2)}, properties="apart[3]")["apart[3]"].trace[-1]
    assert last.values["car[2].x"] <= last.values["car[3].x"]
    assert len(last.modes) == 4
    assert prove(model, horizon=3, properties="stopped[1]")["stopped[1]"].trace[-1].time == 3


def test_trace_follows_the_solution():
    *_, last = trace = prove(build_model(*THERMOSTAT, horizon=3, cool="x < 22"))["cool"].trace
    switch = next(state for state in trace if state.modes["plant"] == "on")
    assert float(switch.values["plant.x"]) == pytest.approx(20 * math.exp(-0.1 * switch.time))
    assert last.values["plant.x"] == 22
    assert float(last.time - switch.time) == pytest.approx(10 * math.log((50 - switch.values["plant.x"]) / 28), 1e-5)


def test_fixed_points_prove_all_time():
    assert prove(build_model(*THERMOSTAT, bounded="18 <= x <= 22")).verdict is Verdict.SAFE
    damped = build_model("x v", "x == 1 and v == 0", "x' == v and -0.1 <= v' + x + v <= 0.1", small="abs(x) <= 1.2")
    assert prove(damped).verdict is Verdict.SAFE


def test_bmc_and_path_bound_the_runs():
    model = build_model(*THERMOSTAT, horizon=30, late="plant.on => time < 6 or time > 7")
    assert bmc(model, jumps=1)["late"].verdict is Verdict.BOUNDED
    assert bmc(model, jumps=5)["late"].verdict is Verdict.UNSAFE
    short = check_path(model, {"plant": ["off", "on", "off"]}, jumps=2)["late"]
    assert (short.verdict, short.note) == (Verdict.SAFE, "on this path only, which is feasible")
    long = check_path(model, {"plant": ["off", "on"] * 3}, jumps=2)["late"]
    assert long.trace[-1].modes == {"plant": "on"}


def test_range_encloses_a_nonlinear_expression():
    bounds = value_range(build_model("x", "1 <= x <= 2", "x' == -x", horizon=1, positive="x > 0"), "x^2")
    assert not bounds.exact
    assert math.exp(-2) - 0.05 < bounds.min <= math.exp(-2)
    assert 4 <= bounds.max < 4.05


def test_a_lustre_controller_drives_an_ode():
    text = (MODELS / "tank_closed_loop.yaml").read_text("utf-8")
    plant = """
horizon: 30
automata:
  tank:
    variables: [level]
    start: filling
    initially: 6 <= level <= 7
    modes:
      filling: {flow: level' == 2 - 0.1 * level}
      draining: {flow: level' == -0.1 * level}
    jumps: [{from: filling, to: draining, receive: stop}, {from: draining, to: filling, receive: run}]
parameters: {period: 1}
properties: {holds: {always: tank.level <= 11.1}, fails: {always: tank.level <= 10.8}}
"""
    controller = text[text.index("controllers:") :].split("\nproperties:")[0]
    result = prove(parse_model(plant + controller, str(MODELS / "plant.yaml")))
    assert get_verdicts(result) == {"holds": "safe", "fails": "unsafe", "keeps_running": "safe"}


def test_switching_on_a_shared_boundary_lets_time_pass():
    modes = {"right": ("x' == v and v' == -x", "x >= 0"), "left": ("x' == v and v' == -4 * x", "x <= 0")}
    jumps = [("right", "left", "x <= 0"), ("left", "right", "x >= 0")]
    model = build_model("x v", "1 <= x <= 1.1 and v == 0", modes, jumps, 8, small="x >= -0.58")
    assert prove(model).verdict is Verdict.SAFE


def test_a_jump_before_a_strict_boundary_lets_time_pass():
    model = build_model("x", "x == 1", ("x' == x", "x < 2"), [("run", "run", "x > 1.9", {"x": 1})], 2, low="x < 2")
    assert prove(model).verdict is Verdict.SAFE


def test_a_clock_may_start_unbounded():
    modes = {"idle": ("x' == 0 and t' == 1", "true"), "heating": ("x' == 2 - x and t' == 1", "t <= 1")}
    jumps = [("idle", "heating", "t >= 5", {"t": 0}), ("heating", "idle", "t >= 1", {"t": 0})]
    model = build_model("x t", "x == 0 and t >= 0", modes, jumps, 3, holds="x <= 1.29", fails="x <= 1.24")
    assert get_verdicts(prove(model)) == {"holds": "safe", "fails": "unsafe", "keeps_running": "safe"}


def test_a_rate_band_beside_an_ode_meets_its_bound_exactly():
    system = "x y", "x == 1 and y == 92", "x' == -x and -1 <= y' <= 0"
    result = prove(build_model(*system, horizon=2, holds="y >= 90", fails="y > 90.001"))
    assert get_verdicts(result) == {"holds": "safe", "fails": "unsafe", "keeps_running": "safe"}


def test_sqrt_may_reach_zero_on_the_boundary():
    modes = {"draining": ("h' == -0.2 * sqrt(h)", "h >= 0"), "empty": "h' == 0"}
    model = build_model("h", "1 <= h <= 1.5", modes, [("draining", "empty", "h <= 0")], 20, low="h <= 1.5")
    assert prove(model).verdict is Verdict.SAFE


@pytest.mark.parametrize(
    ("system", "note"),
    [
        (("x", "1 <= x <= 2", ("x' == x", "x <= 10")), "time stops"),
        (("x", "1 <= x <= 2", ("x' == -x", "x <= 1.5")), "invariant of plant.run; if a reading may lie past it"),
        (("x", "x <= 1 and x >= 2", "x' == -x"), "no initial state"),
        (
            ("x", "x == 1", {"a": ("x' == x", "x <= 2"), "b": ("x' == x", "x >= 3")}, [("a", "b", "x >= 2")]),
            "time stops",
        ),
    ],
)
def test_timelocks_are_blocked(system, note):
    result = prove(build_model(*system, horizon=5), properties="keeps_running")["keeps_running"]
    assert result.verdict is Verdict.BLOCKED
    assert note in result.note


@pytest.mark.parametrize(
    "system",
    [
        ("x", "0.9 <= x <= 1", "x' == x^2"),
        ("x y", "x == 1 and y == 0", "x' == -1 and y' == sqrt(x)"),
        ("x y", "x == 1 and y == 0", "x' == -1 and y' == 1 / x"),
        ("x", "x == 1", "x - 2 <= x' <= 0 - 0 * x and x' >= 1 - x + time"),
        ("x", "x == 1", ("x' == x", "x < 2"), [("run", "run", "x >= 2", {"x": 1})]),
        ("x", "x == 1", ("x' == x", "x <= 2"), [("run", "run", "x >= 2", {"x": [1, "x - 1.5"]})]),
        (
            "x",
            "x == 1",
            {"a": ("x' == -1 - x", "x >= 0"), "b": ("x' == 1 - x", "x <= 0")},
            [("a", "b", "x <= 0"), ("b", "a", "x >= 0")],
        ),
        (
            "x v",
            "x == 1 and v == 0",
            ("x' == v and v' == -10", "x >= 0"),
            [("run", "run", "x <= 0 and v <= 0", {"v": "-0.5 * v"})],
        ),
    ],
    ids=["escape", "domain", "pole", "empty flow", "strict invariant", "empty update", "sliding", "zeno"],
)
def test_runs_that_cannot_reach_the_horizon_are_never_safe(system, few_rounds, monkeypatch):
    monkeypatch.setattr("cpsverify.parametric.offline_enclosures._MAX_SECONDS", 1)
    result = prove(build_model(*system, horizon=3), properties="keeps_running")["keeps_running"]
    assert result.verdict in (Verdict.UNKNOWN, Verdict.BLOCKED)
    assert result.note


def test_a_tangential_guard_is_not_excluded(few_rounds):
    modes = {"circling": "x' == y and y' == -x", "hit": "x' == 0 and y' == 0"}
    model = build_model("x y", "x == 0 and y == 1", modes, [("circling", "hit", "x >= 1")], 2, missed="not plant.hit")
    result = prove(model)["missed"]
    assert result.verdict is Verdict.UNKNOWN
    assert "at time 1.5" in result.note


def test_a_violation_between_samples_is_found():
    model = build_model("x y", "x == 0 and y == 1", "x' == 50 * y and y' == -50 * x", horizon=1, small="x < 0.99")
    assert prove(model)["small"].trace[-1].values["plant.x"] >= Fraction(99, 100)


@pytest.mark.parametrize(
    ("initially", "flow", "note"),
    [
        ("x == 1e399", "x' == -x", "floating-point range"),
        ("x >= 1", "x' == -x", "initial value of plant.x is unbounded"),
        ("x == 1", "x' >= -x", "nothing bounds plant.x'"),
        ("x == 1", "x' == 1 / (x - x)", "divisor may be 0"),
        ("x == 1", "x' == (((x - x + 9)^999)^999)^999", "floating-point range"),
    ],
)
def test_unknown_names_its_cause(initially, flow, note, few_rounds):
    result = prove(build_model("x", initially, flow, horizon=1, positive="x > 0"), engine="flowpipes")["positive"]
    assert result.verdict is Verdict.UNKNOWN
    assert note in result.note


def test_a_maximum_of_many_terms_stays_small():
    bounds = ", ".join(f"x * {index} - {index * index}" for index in range(1, 41))
    assert prove(build_model("x", "x == 4", "x' == -x", horizon=1, low=f"max({bounds}) <= 4.1")).verdict is Verdict.SAFE


def test_options_of_the_exact_engines_are_refused():
    with pytest.raises(InputError, match="needs constant rates"):
        prove(build_model(*THERMOSTAT, low="x <= 22"), engine="pdr")
