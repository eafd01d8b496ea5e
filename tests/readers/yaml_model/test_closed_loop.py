"""Closed-loop verification of a plant with its controller program."""

import json
from fractions import Fraction
from itertools import pairwise

import pytest

import cpsverify
from cpsverify.model.errors import InputError
from tests.paths import MODELS

TANK, LASER = MODELS / "tank_closed_loop.yaml", MODELS / "laser_closed_loop.yaml"


def simulate_tank_levels(period, horizon):
    """A reference simulation. The level is monotone between samples, so the samples include its extremes."""
    level, is_pump_on, time = Fraction(6), True, Fraction(0)
    while time < horizon:
        yield level
        is_pump_on = level < 10 and (level <= 5 or is_pump_on)
        level += (1 if is_pump_on else -2) * min(period, horizon - time)
        time += period
    yield level


@pytest.mark.parametrize("period", ["1.5", "0.7", "3"])
def test_tank_range_matches_reference_simulation(period, cli):
    levels = list(simulate_tank_levels(Fraction(period), 30))
    actual = json.loads(cli("range", TANK, "tank.level", "--set", f"period={period}", "--json").stdout)
    assert (Fraction(actual["min"]), Fraction(actual["max"])) == (min(levels), max(levels))
    assert actual["min_attained"] and actual["max_attained"]


@pytest.mark.parametrize(
    ("path", "long_period", "violated_property"), [(TANK, 3, "in_range"), (LASER, 4, "no_hypoxia")]
)
def test_examples_are_safe_at_their_period_and_unsafe_at_a_longer_one(path, long_period, violated_property):
    model = cpsverify.load(path)
    assert cpsverify.prove(model).verdict == "safe"
    for check in cpsverify.bmc, cpsverify.prove:
        result = check(model, params={"period": long_period})
        assert [
            property_result.name for property_result in result.properties if property_result.verdict == "unsafe"
        ] == [violated_property]


def test_trace_has_one_instant_per_period():
    trace = cpsverify.bmc(cpsverify.load(TANK), params={"period": 3})["in_range"].trace
    instants = [
        after
        for before, after in pairwise(trace)
        if after.values["switch.since_instant"] < before.values["switch.since_instant"]
    ]
    assert [state.time for state in instants] == [3 * index for index in range(len(instants))]
    assert [state.values["tank.level"] for state in instants] == list(simulate_tank_levels(3, 30))[: len(instants)]
    assert all(state.values["switch.on"] == (state.modes["tank"] == "filling") for state in instants)
    assert len(instants) > 3


def test_controller_state_is_a_live_parameter_online():
    request = {"level0": 2, "pump": "draining", "switch_state": "none"}
    with cpsverify.Monitor(cpsverify.load(TANK)) as monitor:
        reasons = [monitor.check(request | {"switch_due": due}, budget_ms=60_000).reason for due in (0.5, 0.6)]
        assert reasons == ["safe", "unsafe"]
        assert "switch_due" in monitor.check(request).detail


PLANT = """\
parameters: {gain: {default: 2, type: int}}
horizon: 3.5
automata:
  plant: {variables: [x], initially: x == 0, modes: {m: {flow: x' == 1}}}
controllers:
  c: {file: %s, %s}
properties:
  p: {always: "%s"}
"""


@pytest.fixture
def load_closed_loop(tmp_path):
    def load_model(program, wiring, invariant="true"):
        name = "c.strl" if program.startswith("module") else "c.lus"
        (tmp_path / name).write_text(program)
        (tmp_path / "loop.yaml").write_text(PLANT % (name, wiring, invariant))
        return cpsverify.load(tmp_path / "loop.yaml")

    return load_model


def make_lustre_node(body, inputs="x: real", outputs="y: real"):
    return f"node C({inputs}) returns ({outputs}); {'' if 'let' in body else 'let'} {body}; tel"


DEFAULT_WIRING = "period: 1, inputs: {x: plant.x}"
ENUMERATION_PROGRAM = "type phase = enum {Fill, Rest};" + make_lustre_node(
    "var p: phase; let p = Fill -> if pre p = Fill then Rest else Fill; y = if p = Rest then x else 0.0"
)
# Each case is (program, wiring, maximum of the output up to time 3.5).
OUTPUT_MAXIMA = {
    "integrator": (make_lustre_node("y = x + (0.0 -> pre y)"), DEFAULT_WIRING, 6),
    "two delays": (make_lustre_node("y = 0.0 -> pre (0.0 -> pre x)"), DEFAULT_WIRING, 1),
    "late nested pre": (
        make_lustre_node("y = if (true -> pre (true -> false)) then 0.0 else pre pre x"),
        DEFAULT_WIRING,
        1,
    ),
    "saturation": (make_lustre_node("y = if x / 2.0 > 1.25 then 1.25 else x / 2.0"), DEFAULT_WIRING, "5/4"),
    "counter": (make_lustre_node("y = 1 -> pre y + k", "k: int", "y: int"), "period: 1, inputs: {k: gain}", 7),
    "cyclic counter": (make_lustre_node("y = 0 -> (pre y + 2) mod 5", outputs="y: int"), DEFAULT_WIRING, 4),
    "gain": (make_lustre_node("y = k * x", "x: real; const k: real"), "period: 1, inputs: {x: plant.x, k: gain}", 6),
    "enumeration": (ENUMERATION_PROGRAM, "period: 0.8, inputs: {x: plant.x}", "12/5"),
    "jitter": (make_lustre_node("y = x"), "period: [1, 1.5], inputs: {x: plant.x}", "7/2"),
    "sensor error": (
        make_lustre_node("y = x + (0.0 -> pre y)"),
        "period: 1, inputs: {x: {value: plant.x, error: 0.5}}",
        8,
    ),
    "free input": (
        make_lustre_node("y = (0 -> pre y) + (if b then 1 else 0)", "b: bool", "y: int"),
        "period: 1, inputs: {b: [false, true]}",
        4,
    ),
}


@pytest.mark.parametrize("name", OUTPUT_MAXIMA)
def test_output_maximum_is_exact(name, load_closed_loop):
    program, wiring, maximum = OUTPUT_MAXIMA[name]
    assert cpsverify.bmc(load_closed_loop(program, wiring, f"c.y <= {maximum}")).verdict == "safe"
    assert cpsverify.bmc(load_closed_loop(program, wiring, f"c.y < {maximum}")).verdict == "unsafe"


def test_a_boolean_output_is_held_until_the_next_instant(load_closed_loop):
    program = "module C: input HIGH; output O; await HIGH; emit O end module"
    wiring = "period: 1, inputs: {HIGH: plant.x > 1}"
    model = load_closed_loop(program, wiring, "(2 < time < 3 => c.O) and (c.O => 2 <= time <= 3)")
    assert cpsverify.bmc(model).verdict == "safe"
    assert cpsverify.bmc(model, params={"c_O": True}).verdict == "unsafe"


def test_each_instance_has_its_own_state(load_closed_loop):
    model = load_closed_loop(
        make_lustre_node("y = x + (0.0 -> pre y)"), "each: i in 1..gain, period: i, inputs: {x: i}", "c[2].y <= 4"
    )
    assert cpsverify.bmc(model).verdict == "safe"
    assert cpsverify.bmc(model, params={"c_state": "none", "c_y": [0, 1]}).verdict == "unsafe"


def test_plant_that_violates_an_assertion_is_blocked(load_closed_loop):
    assert (
        cpsverify.bmc(load_closed_loop(make_lustre_node("assert x < 3.0; y = x"), DEFAULT_WIRING)).verdict == "blocked"
    )


def test_an_input_outside_its_subrange_is_blocked(load_closed_loop):
    model = load_closed_loop(
        make_lustre_node("y = k", "k: subrange [0, 2] of int", "y: int"), "period: 1, inputs: {k: gain}"
    )
    assert [cpsverify.bmc(model, params={"gain": gain}).verdict for gain in (2, 3)] == ["safe", "blocked"]


def test_digest_depends_on_the_controller_program(load_closed_loop):
    assert (
        load_closed_loop(make_lustre_node("y = x"), DEFAULT_WIRING).digest
        != load_closed_loop(make_lustre_node("y = -x"), DEFAULT_WIRING).digest
    )


@pytest.mark.parametrize(
    ("program", "wiring", "expected_message"),
    [
        (make_lustre_node("y = x * x"), DEFAULT_WIRING, "multiplies two values"),
        (make_lustre_node("y = 0 -> (pre y + k) mod 3", "k: int", "y: int"), "period: 1, inputs: {k: gain}", "`mod`"),
        (make_lustre_node("y = pre x"), DEFAULT_WIRING, "has no value yet"),
        (make_lustre_node("y = 0.0 -> pre pre x"), DEFAULT_WIRING, "has no value yet"),
        (make_lustre_node("y = x", "x: int", "y: int"), DEFAULT_WIRING, "may not be an integer"),
        (make_lustre_node("y = x"), "period: 1", "'x' is not bound"),
        (make_lustre_node("y = x"), "period: 0, inputs: {x: 1}", "period is 0"),
        (make_lustre_node("y = x"), "period: 1, inputs: {xx: 1}", "did you mean 'x'"),
        (make_lustre_node("y = x"), DEFAULT_WIRING + ", sends: {go: y}", "no Boolean output"),
        ("module C: output O; present O else emit O end end module", "period: 1", "not constructive"),
    ],
    ids=range(10),
)
def test_unsupported_controller_or_wiring_is_rejected(program, wiring, expected_message, load_closed_loop):
    with pytest.raises(InputError, match=expected_message):
        load_closed_loop(program, wiring)
