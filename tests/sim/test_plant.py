import math

import numpy as np
import pytest

from cpsverify.model.errors import InputError
from cpsverify.sim.stream import requests
from tests.paths import SCENARIOS
from tests.sim.helpers import advance_plant, make_plant

ARRAYS = "each: i in 1..4\nconstants: {'a[i]': [3, 1, 4, 1]}\n"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("2 - 3 - 4 + -2^2", [-9] * 4),
        ("i^-1 * 12", [12, 6, 4, 3]),
        ("round(a[i] / 3, 1) + mod(i, 2)", [2, 0.3, 2.3, 0.3]),
        ("if(i > 1, a[i - 1], 0)", [0, 3, 1, 4]),
        ("i > 1 and a[i - 1] > a[i]", [False, True, False, True]),
        ("i == 4 or a[i + 1] == 1", [True, False, True, True]),
        ("i < 4 => a[i + 1] > 1", [False, True, False, True]),
        ("1 < a[i] <= 3", [True, False, False, False]),
        ("a[a[i]]", [4, 3, 1, 3]),
        ("sum(k in 1..i: a[k])", [3, 4, 8, 9]),
        ("sum(j in 1..i, k in j+1..i: 1)", [0, 1, 3, 6]),
        ("any(k in i+1..4: a[k] == a[i])", [False, True, False, False]),
        ("all(k in 1..i-1: a[k] < a[i])", [True, False, True, False]),
        ("sum(k in 3..2: a[9])", [0] * 4),
        ("max(a[i], 2, i)", [3, 2, 4, 4]),
    ],
)
def test_expressions(tmp_path, expression, expected):
    plant = make_plant(tmp_path, ARRAYS + f"derived: {{'y[i]': '{expression}'}}")
    assert plant.get_values("y").tolist() == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["RK45", "DOP853", "LSODA", "Radau", "BDF"])
def test_a_draining_tank_follows_torricelli(tmp_path, solver):
    plant = make_plant(tmp_path, f"solver: {solver}\nvariables: {{h: {{start: 9, rate: -0.4 * sqrt(h)}}}}")
    advance_plant(plant, 2)
    assert plant.get_values("h")[0] == pytest.approx((3 - 0.2 * 2) ** 2, rel=1e-5)


def test_rates_read_each_other_and_the_time(tmp_path):
    variables = "x: {start: 0, rate: v}, v: {start: 1, rate: -x}, w: {start: 0, rate: cos(time)}"
    plant = make_plant(tmp_path, f"variables: {{{variables}}}")
    advance_plant(plant, 3)
    assert [plant.get_values("x")[0], plant.get_values("w")[0]] == pytest.approx([math.sin(3)] * 2, abs=1e-6)


def test_a_clock_meets_its_decimal_bound_exactly(tmp_path):
    rules = "rules: [{when: t == 0.7, set: {t: 0, laps: laps + 1}}]"
    plant = make_plant(tmp_path, "variables: {t: {start: 0, rate: 1}, laps: 0}\n" + rules)
    advance_plant(plant, 7)
    assert plant.get_values("laps")[0] == 10


def test_assignments_are_simultaneous_and_rules_are_sequential(tmp_path):
    rules = "rules: [{at: 0, set: {x: y, y: x}}, {at: 0, set: {z: 10 * x + y}}]"
    plant = make_plant(tmp_path, "variables: {x: 1, y: 2, z: 0}\n" + rules)
    advance_plant(plant, 1)
    assert [plant.get_values(name)[0] for name in "xyz"] == [2, 1, 21]


def test_rule_emits_its_message_on_a_rising_edge(tmp_path):
    plant = make_plant(tmp_path, "rules: [{when: sin(time) > 0.5, say: high}, {at: 2, say: once}]")
    advance_plant(plant, 8)
    assert plant.messages == ["high", "once", "high"]


def test_violations_are_named_by_instance(tmp_path):
    distinct = "distinct: {each: 'i in 1..4, j in i+1..4', never: 'a[i] == a[j]'}"
    plant = make_plant(tmp_path, ARRAYS + f"properties: {{{distinct}, small: {{always: 'a[3] < 4'}}}}")
    assert plant.find_violations() == ["distinct[2,4]", "small"]


def test_command_changes_no_state_until_it_is_applied(tmp_path):
    plant = make_plant(tmp_path, ARRAYS + "variables: {'x[i]': 0}\ncommand: {'x[i]': 'a[i]'}")
    proposal = plant.propose_command()
    assert plant.get_values("x").tolist() == [0, 0, 0, 0]
    plant.apply_command(proposal.command)
    assert plant.get_values("x").tolist() == [3, 1, 4, 1]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ("x: {start: 1, rate: '-sqrt(x) - 1'}", "not finite at time 0.6"),
        ("x: {start: 0.05, rate: 'if(x > 0, -1, 1)'}", "cannot be integrated"),
        ("x: 'a[5]'", "the index 5 is out of range"),
        ("x: 'a[1.5]'", "not a whole number"),
        ("x: 'sum(k in 1..1e9: 1)'", "repeats more than the limit"),
    ],
)
def test_runtime_error_names_its_line(tmp_path, variables, message):
    with pytest.raises(InputError, match=message) as caught:
        advance_plant(make_plant(tmp_path, ARRAYS + f"variables: {{{variables}}}"), 2)
    assert caught.value.place.line == 6


def test_a_stream_depends_on_its_seed_alone():
    first, repeated, other = (list(requests(SCENARIOS / "trains.yaml", 5, seed=seed)) for seed in (1, 1, 2))
    assert first == repeated != other


def test_stream_has_the_requested_size_and_types():
    params = next(requests(SCENARIOS / "trains.yaml", 1, constants={"n": 1000}, arrays=True))
    assert params["n"] == 1000 and isinstance(params["n"], int)
    assert params["pos"].shape == (1000,) and (np.diff(params["pos"]) < 0).all()
