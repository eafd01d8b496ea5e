"""`bmc` and `path` on small models with analytically known verdicts."""

from fractions import Fraction

import pytest

import cpsverify
from cpsverify.engines.hybrid.bmc.path_search import PathSearch
from cpsverify.engines.hybrid.forward.reachability import ForwardReachability
from cpsverify.engines.hybrid.trace.path_encoding import PathEncoder
from cpsverify.lowering.network import instantiate_template
from cpsverify.lowering.widening import lower_with_widened_properties
from cpsverify.model.linear import is_satisfied
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.paths import MODELS

TANK = cpsverify.load(MODELS / "tank.yaml")

COUNTER = """
name: counter
automata:
  a:
    variables: [count]
    clocks: [t]
    start: on
    initially: count == 0
    modes: {on: {invariant: t <= 1}}
    jumps: [{from: on, to: on, when: t >= 1, set: {t: 0, count: count + 1}}]
properties:
  few: {always: count <= 4}
"""

INDEPENDENT_TIMER = """
name: bystander
parameters: {limit: 3}
automata:
  runner: {variables: [x], start: on, initially: x == 0, modes: {on: {flow: 1 <= x' <= 2}}}
  timer: {clocks: [t], start: on, modes: {on: {invariant: t <= limit}}}
properties:
  near: {always: x < 10}
"""

# The valve reaches its invariant's boundary, and only an optional jump of the operator enables its exit.
EXTERNALLY_ENABLED_EXIT = """
name: rescue
parameters: {by: 1}
automata:
  valve:
    clocks: [t]
    start: shut
    modes: {shut: {invariant: t <= 2}, open: {}}
    jumps: [{from: shut, to: open, when: operator.ready}]
  operator:
    clocks: [t]
    start: away
    modes: {away: {}, ready: {}}
    jumps: [{from: away, to: ready, when: t >= by}]
"""

# The hose switches to whichever tank is empty. With too little inflow the run is Zeno, converging to time 4.
TWO_TANKS = """
name: two_tanks
parameters: {inflow: 1.5}
automata:
  hose:
    variables: [x, y]
    start: left
    initially: x == 1 and y == 1
    modes:
      left: {flow: x' == inflow - 1 and y' == -1, invariant: y >= 0}
      right: {flow: y' == inflow - 1 and x' == -1, invariant: x >= 0}
    jumps:
      - {from: left, to: right, when: y <= 0}
      - {from: right, to: left, when: x <= 0}
"""


def get_verdicts(result):
    return [property_result.verdict for property_result in result.properties]


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, ["safe", "safe"]),
        ({"delay": "2.000000000000000001"}, ["unsafe", "safe"]),
        ({"level0": 10.01}, ["safe", "blocked"]),
        ({"delay": 0, "on_mark": 10}, ["safe", "blocked"]),
    ],
)
def test_tank_verdicts(params, expected):
    assert get_verdicts(cpsverify.bmc(TANK, params=params)) == expected


@pytest.mark.parametrize("missing", range(4))
def test_tank_without_a_jump_is_blocked(missing):
    lines = (MODELS / "tank.yaml").read_text().splitlines()
    lines.remove([line for line in lines if "from:" in line][missing])
    assert cpsverify.bmc(parse_model("\n".join(lines)))["keeps_running"].verdict == "blocked"


@pytest.mark.parametrize("engine", [None, "paths", "forward"])
def test_jump_bound_is_exact(engine):
    counter = parse_model(COUNTER)
    assert get_verdicts(cpsverify.bmc(counter, 4, engine=engine)) == ["bounded", "safe"]
    assert cpsverify.bmc(counter, 5, engine=engine)["few"].trace[-1].values["a.count"] == 5
    assert cpsverify.bmc(counter, 4, engine=engine, horizon=4.5).verdict == "safe"


def test_timelock_in_one_component_prevents_violation_in_another():
    model = parse_model(INDEPENDENT_TIMER)
    assert get_verdicts(cpsverify.bmc(model, params={"limit": 4.9})) == ["safe", "blocked"]
    final_state = cpsverify.bmc(model, params={"limit": 5})["near"].trace[-1]
    assert (final_state.time, final_state.values) == (5, {"runner.x": 10, "timer.t": 5})


def test_time_diverges_through_optional_jump_of_another_automaton():
    model = parse_model(EXTERNALLY_ENABLED_EXIT)
    assert cpsverify.bmc(model, properties="keeps_running", params={"by": 2}).verdict == "safe"
    assert cpsverify.bmc(model, properties="keeps_running", params={"by": 2.001}).verdict == "blocked"
    assert cpsverify.bmc(model, properties="keeps_running", params={"by": 3}, horizon=2).verdict == "safe"


@pytest.mark.parametrize(
    ("inflow", "horizon", "verdict"),
    [(1.5, None, "blocked"), (1.5, 4.1, "blocked"), (1.5, 3.9, "safe"), (2, None, "safe")],
)
def test_zeno_run_is_blocked_unless_horizon_precedes_its_limit(inflow, horizon, verdict):
    assert (
        cpsverify.bmc(
            parse_model(TWO_TANKS), properties="keeps_running", params={"inflow": inflow}, horizon=horizon
        ).verdict
        == verdict
    )


def test_incomplete_forward_search_gives_no_safe_verdict(monkeypatch):
    monkeypatch.setattr(ForwardReachability, "_iter_successors", lambda *_: iter(()))
    result = cpsverify.bmc(TANK, params={"delay": 3}, engine="forward")
    assert result.verdict == "unknown" and "did not check" in result.properties[0].note
    assert cpsverify.bmc(TANK, params={"delay": 3}).verdict == "unsafe"


def test_learned_conflicts_reduce_work(monkeypatch):
    network = instantiate_template(cpsverify.load(MODELS / "fischer.yaml"), {"n": 2})

    def measure_work():
        budget = Budget(work=10**6)
        assert PathSearch(network, network.properties[0].bad, 5).find_next_violation(budget) is None
        return 10**6 - budget.work

    with_cores = measure_work()
    monkeypatch.setattr(PathSearch, "_learn_conflict", lambda *_: None)
    assert with_cores < measure_work()


def test_fixed_path_checks_intermediate_states():
    params = {"delay": 2.5}
    assert cpsverify.check_path(TANK, {"tank": ["on"]}, params).verdict == "safe"
    result = cpsverify.check_path(TANK, {"tank": ["on", "going_off", "off", "going_on"]}, params)
    assert result["in_range"].trace[-1].modes == {"tank": "going_off"}
    assert 12 < result["in_range"].trace[-1].values["tank.level"] <= Fraction(25, 2)


def test_composed_path_note_reports_feasibility():
    crossing = cpsverify.load(MODELS / "crossing.yaml")
    paths = {
        "train[1]": ["far", "near"],
        "controller": ["idle", "closing", "holding"],
        "gate": ["open", "lowering"],
    }
    assert "is feasible" in cpsverify.check_path(crossing, paths, {"n": 1})["gate_closed[1]"].note
    assert cpsverify.check_path(crossing, paths, {"n": 1, "delay": 10}).verdict == "unsafe"
    infeasible_paths = paths | {"train[1]": ["far"]}
    assert "is infeasible" in cpsverify.check_path(crossing, infeasible_paths, {"n": 1})["gate_closed[1]"].note


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"tnak": ["on"]}, "did you mean 'tank'"),
        ({"tank": ["on", "going_of"]}, "did you mean 'going_off'"),
        ({"tank": ["off"]}, "starts in on"),
        ({"tank": ["on", "off"]}, "no jump from on to off; go on to going_off"),
    ],
)
def test_path_outside_graph_raises_input_error(paths, message):
    with pytest.raises(cpsverify.InputError, match=message):
        cpsverify.check_path(TANK, paths)


def test_long_trace_is_built_without_the_solver(monkeypatch):
    monkeypatch.setattr(PathEncoder, "decode_run", None)
    model = parse_model(COUNTER.replace("count <= 4", "count <= 320").replace("t <= 1", "t <= 2"))
    assert cpsverify.prove(model, engine="backward")["few"].trace[-1].values["a.count"] == 321


@pytest.mark.parametrize(("margin", "verdict"), [("1e-6", "safe"), ("-1e-6", "unsafe"), ("1e-20", "safe")])
def test_irrational_factor_in_a_property(margin, verdict):
    text = INDEPENDENT_TIMER.replace("x < 10", f"sqrt(2) * x <= sqrt(72) + {margin}")
    assert cpsverify.prove(parse_model(text))["near"].verdict == verdict


def test_widened_property_contains_the_true_bad_states():
    text = INDEPENDENT_TIMER.replace("x < 10", "sqrt(2) * x <= sqrt(3) * timer.t")
    (widened,) = lower_with_widened_properties(parse_model(text), {}, None, []).properties
    ratio = Fraction(1224744871391589049098642, 10**24)  # Just below sqrt(3 / 2).
    for sign, offset, expected in [(1, 10**-20, True), (-1, -(10**-20), True), (1, -1e-6, False), (-1, 1e-6, False)]:
        values = {"runner.x": sign * (ratio + Fraction(offset)), "timer.t": Fraction(sign)}
        assert is_satisfied(widened.bad, (0, 0), values) == expected
    assert (
        lower_with_widened_properties(parse_model(INDEPENDENT_TIMER.replace("<= 2}", "<= sqrt(5)}")), {}, None, [])
        is None
    )
