"""The compiled enclosures: against simulation, closed forms and the interpreter, and on hard cases."""

import math

import pytest

from cpsverify.kernel.enclosure.requests import decide_request
from cpsverify.parametric.runtime import enclosure_programs
from tests.parametric.ode.helpers import Decider, RandomPlant, write_model
from tests.paths import MODELS, ROOT


@pytest.mark.parametrize("seed", range(14, 44))
def test_no_simulated_run_contradicts_a_verdict(tmp_path, seed):
    plant = RandomPlant(seed)
    if (extent := plant.simulate_range()) is None:
        return
    decider, (low, high) = Decider(write_model(tmp_path, plant.format_model()), seconds=0.1), map(float, extent)
    travel = max(high - low, 1e-3)
    assert decider.decide(**plant.get_request(high - 1e-5 * travel)) != "safe"
    if not any(map(any, plant.noise)) and not any(plant.radii):
        assert decider.decide(**plant.get_request(high + 1e-3 * travel)) != "unsafe"


def write_plant(directory, modes, initially, bad, horizon=1, jumps="[]", variables="[x]"):
    return write_model(
        directory,
        f"""
horizon: {horizon}
parameters: {{p: {{default: 1, live: true}}}}
automata:
  plant:
    variables: {variables}
    clocks: [t]
    start: a
    initially: {initially}
    modes: {modes}
    jumps: {jumps}
properties:
  bounded: {{never: "{bad}"}}
""",
    )


BALL = {
    "variables": "[x, v]",
    "modes": """{a: {flow: "x' == v and v' == -9.81", invariant: x >= 0}}""",
    "jumps": """[{from: a, to: a, when: x <= 0 and v < 0, set: {v: -0.75 * v}}]""",
    "initially": "10 <= x <= 10.2 and v == 0",
}
SATURATION = {
    "modes": """{a: {flow: "x' == 2", invariant: x <= 1}, b: {flow: "x' == 3 - x", invariant: x >= 1}}""",
    "jumps": "[{from: a, to: b, when: x >= 1}, {from: b, to: a, when: x <= 1}]",
    "initially": "0 <= x <= 0.1",
}
SLIDING = SATURATION | {"modes": SATURATION["modes"].replace("3 - x", "-x")}


def build_flow(text):
    return f"""{{a: {{flow: "{text}"}}}}"""


@pytest.mark.parametrize(
    ("plant", "extreme", "travel"),
    [
        ({"modes": build_flow("x' == -2000 * (x - cos(t))"), "initially": "x == 0", "bad": "x >= p"}, 1, 1),
        ({"modes": build_flow("x' == x^2"), "initially": "0.4 <= x <= 0.5", "bad": "x >= p"}, 1, 0.5),
        (
            {
                "modes": """{a: {flow: "x' == -sqrt(x) and y' == x", invariant: x >= 0}}""",
                "variables": "[x, y]",
                "initially": "0.9 <= x <= 1 and y == 0",
                "horizon": 1.8,
                "bad": "y >= p",
            },
            0.666,
            0.666,
        ),
        (
            {
                "modes": build_flow("x' == -sqrt(max(x, 0)) and y' == x"),
                "variables": "[x, y]",
                "initially": "x == 1 and y == 0",
                "horizon": 3,
                "bad": "y >= p",
            },
            2 / 3,
            2 / 3,
        ),
        (BALL | {"horizon": 7, "bad": "t >= 2 and x >= p"}, 10.2 * 0.75**2, 10),
        (SATURATION | {"bad": "x >= p"}, 3 - 2 * math.exp(-0.55), 2),
        (
            {
                "modes": """{a: {flow: "x' == v and -1 <= v' <= 2", invariant: v <= 1}}""",
                "variables": "[x, v]",
                "initially": "x == 0 and v == 0",
                "horizon": 0.45,
                "bad": "x >= p",
            },
            0.45**2,
            0.2,
        ),
        (
            {
                "modes": build_flow("x' == y and y' == (1 - x^2) * y - x"),
                "variables": "[x, y]",
                "initially": "1.25 <= x <= 1.55 and 2.35 <= y <= 2.45",
                "horizon": 7,
                "bad": "y >= p",
            },
            2.679,
            5.3,
        ),
    ],
    ids=["stiff", "quadratic", "draining", "sqrt_at_0", "bounces", "two_way_surface", "inclusion", "van_der_pol"],
)
def test_the_verdict_changes_within_two_percent_of_the_extreme(tmp_path, plant, extreme, travel):
    decider = Decider(write_plant(tmp_path, **plant))
    assert decider.decide(p=extreme + 0.02 * travel) == "safe"
    assert decider.decide(p=extreme - 0.02 * travel) == "unsafe"


@pytest.mark.parametrize(
    "plant",
    [
        {"modes": build_flow("x' == x^2"), "initially": "x == 1.1"},
        {"modes": build_flow("x' == -1 + 0 * sqrt(x) + sqrt(x) / 100"), "initially": "x == 0.5"},
        {"modes": build_flow("x' == log(x)"), "initially": "x == 0.5"},
        {"modes": """{a: {flow: "x' == x", invariant: x <= 2}}""", "initially": "x == 1"},
        {"modes": """{a: {flow: "x' == x", invariant: x < 2}}""", "initially": "x == 1"},
        {"modes": build_flow("x <= x' <= 1.5"), "initially": "x == 1"},
        {"modes": """{a: {flow: "x' == -x", invariant: x <= 2}}""", "initially": "1 <= x <= 2.001"},
        BALL | {"horizon": 10},
        SLIDING,
    ],
    ids=["escape", "sqrt", "log", "timelock", "strict", "empty_flow", "bad_start", "zeno", "sliding"],
)
def test_a_plant_that_cannot_reach_the_horizon_gets_no_go(tmp_path, plant):
    for learns in (False, True):
        assert Decider(write_plant(tmp_path, bad="x <= -100 * p", **plant), learns, seconds=0.1).decide(p=1) != "safe"


@pytest.mark.parametrize("learns", [False, True])
def test_an_invariant_may_limit_an_inclusion(tmp_path, learns):
    """The speed reaches its limit at 0.5 s, and the position 1.75 at the horizon."""
    modes = """{a: {flow: "x' == v and -1 <= v' <= 2", invariant: v <= 1}}"""
    decider = Decider(write_plant(tmp_path, modes, "x == 0 and v == 0", "x >= p", 2, variables="[x, v]"), learns)
    assert decider.decide(p=1.75 * 1.02) == "safe"
    assert decider.decide(p=1.749) != "safe"


def test_pi_has_an_enclosure(tmp_path):
    """The solution is x = sin(pi * time), and the bound is p * pi."""
    modes = """{a: {flow: "x' == pi * v and v' == -pi * x"}}"""
    decider = Decider(write_plant(tmp_path, modes, "x == 0 and v == 1", "x >= p * pi", variables="[x, v]"))
    assert (decider.decide(p=1.02 / math.pi), decider.decide(p=0.98 / math.pi)) == ("safe", "unsafe")


def test_a_tangential_guard_is_followed(tmp_path):
    """The parabola touches x == 1 at its top, where the jump is enabled."""
    path = write_plant(
        tmp_path,
        """{a: {flow: "x' == v and v' == -2"}, b: {flow: "x' == 1 and v' == 0"}}""",
        "x == 0 and v == 2",
        "x >= p",
        horizon=2,
        jumps="[{from: a, to: b, when: x >= 1}]",
        variables="[x, v]",
    )
    assert Decider(path, seconds=0.1).decide(p=1.9) != "safe"
    assert Decider(path).decide(p=2.04) == "safe"


CONTROLLERS = {
    "relay.lus": (
        "node relay(heat: real) returns (on: bool);\n"
        "let on = if heat <= 19.5 then true else if heat >= 20.5 then false else (false -> pre on); tel\n",
        "{heat: {value: room.heat, error: 0.05}}",
        "{run: on, stop: not on}",
    ),
    "relay.strl": (
        "module Relay:\ninput COLD, HOT;\noutput RUN, STOP;\n"
        "loop await immediate COLD; emit RUN; pause; await immediate HOT; emit STOP; pause end loop\nend module\n",
        "{COLD: room.heat <= 19.55, HOT: room.heat >= 20.55}",
        "{run: RUN, stop: STOP}",
    ),
}


@pytest.mark.parametrize("file", CONTROLLERS)
def test_a_plant_under_a_sampled_controller(tmp_path, file):
    program, inputs, sends = CONTROLLERS[file]
    (tmp_path / file).write_text(program)
    model = f"""
horizon: 12
parameters:
  reading: {{default: 18, live: true, range: [0, 40]}}
  limit: {{default: 22, live: true}}
automata:
  room:
    variables: [heat]
    start: cooling
    initially: reading - 0.3 <= heat <= reading + 0.3
    modes:
      cooling: {{flow: heat' == (10 - heat) / 20}}
      heating: {{flow: heat' == (40 - heat) / 20}}
    jumps:
      - {{from: cooling, to: heating, receive: run}}
      - {{from: heating, to: cooling, receive: stop}}
controllers:
  relay: {{file: {file}, period: 0.5, inputs: {inputs}, sends: {sends}}}
properties:
  comfortable: {{always: room.heat <= limit}}
"""
    decider, peak = Decider(write_model(tmp_path, model)), 40 - 19.45 * math.exp(-0.5 / 20)
    request = {"reading": 18, "relay_state": "start", "relay_due": 0}
    assert decider.decide(**request, limit=peak + 0.06) == "safe"
    assert decider.decide(**request, limit=peak - 0.2) == "unsafe"
    assert decider.decide(**request, limit=peak - 0.001) != "safe"


@pytest.mark.parametrize(
    ("path", "requests"),
    [
        (MODELS / "boiler.yaml", [
            {"reading": 81.7, "ambient": 20, "power": power, "setpoint": 80, "is_heating": True} for power in (1, 3)
        ]),
        (ROOT / "benchmarks/ode_models/pendulum.yaml", [{"x0": -0.1, "v0": 0.85, "a0": 0, "w0": 0}]),
    ],
    ids=["boiler", "pendulum"],
)  # fmt: skip
def test_the_interpreter_agrees_with_the_machine_code(monkeypatch, path, requests):
    decider = Decider(path, seconds=60)
    compiled = [decider.decide(**request) for request in requests]

    def interpret(system, *arguments):
        return decide_request(system.value, *map(list, arguments[:1]), *arguments[1:-1], math.inf)

    monkeypatch.setattr(enclosure_programs, "load_engine", lambda: interpret)
    assert [decider.decide(**request) for request in requests] == compiled
    assert "safe" in compiled
