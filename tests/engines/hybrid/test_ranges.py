"""The reachable range of an expression, through the command, the API and the engine."""

import json
from fractions import Fraction
from itertools import islice

import pytest

import cpsverify
from cpsverify.engines.hybrid.range.bound_search import iter_value_ranges
from cpsverify.kernel.offline.initial_states import has_initial_state
from cpsverify.lowering.network import instantiate_template
from cpsverify.model.linear import LE, LT, make_constraint
from cpsverify.model.results import Range
from cpsverify.model.settings import Settings
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.engines.hybrid.interleaving import InterleavingOracle
from tests.engines.hybrid.random_networks import generate_network
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"
CLOCKS = """
name: clocks
automata:
  free:    {clocks: [x], start: on, modes: {on: {}}}
  stopper: {clocks: [y], start: on, modes: {on: {invariant: y < 3}}}
properties: {fine: {always: x >= 0}}
"""
HALVES = """
name: halves
variables: [x]
initially: x == 0
automata:
  halver: {start: on, modes: {on: {}}, jumps: [{from: on, to: on, set: {x: (x + 1) / 2}}]}
properties: {fine: {always: x >= 0}}
"""


def iter_variable_ranges(network, name):
    return iter_value_ranges(network, {name: Fraction(1)}, Fraction(0), Settings(), Budget())


def test_range_command_output(cli):
    process = cli("range", TANK, "tank.level", "--json")
    assert process.returncode == 0
    assert json.loads(process.stdout) == {
        "min": "1",
        "max": "12",
        "min_attained": True,
        "max_attained": True,
        "exact": True,
    }
    assert cli("range", TANK, "-level", "--set", "delay=2.25").stdout.startswith("-level in [-49/4, -1/2]\n")


@pytest.mark.parametrize(
    ("expression", "options", "expected"),
    [
        ("level", {"params": {"delay": "2.25"}}, Range(Fraction(1, 2), Fraction(49, 4), True, True)),
        ("level / 2 + 1", {"horizon": 5}, Range(Fraction(3, 2), 4, True, True)),
        ("level - time", {}, Range(None, 1, False, True)),
        ("7", {}, Range(7, 7, True, True)),
    ],
)
def test_tank_ranges(expression, options, expected):
    assert cpsverify.value_range(TANK, expression, **options) == expected


def test_timelock_in_another_component_limits_range():
    *_, final_range = iter_variable_ranges(instantiate_template(parse_model(CLOCKS), {}), "free.x")
    assert final_range == Range(0, 3, True, False)


def test_unattained_limit_is_enclosed():
    *_, final_range = islice(iter_variable_ranges(instantiate_template(parse_model(HALVES), {}), "x"), 3)
    assert (final_range.min, final_range.max, final_range.min_attained, final_range.exact) == (0, 1, True, False)


def test_timeout_gives_inexact_range(cli, tmp_path):
    (tmp_path / "halves.yaml").write_text(HALVES)
    process = cli("range", tmp_path / "halves.yaml", "x", "--timeout", "1", "--json")
    assert (process.returncode, json.loads(process.stdout)["exact"]) == (3, False)


def test_oracle_runs_stay_within_range():
    attained_count = 0
    for network in (n for n in map(generate_network, range(20)) if has_initial_state(n, Budget())):
        name, oracle = network.variables[0], InterleavingOracle(network, 3)
        *_, result = islice(iter_variable_ranges(network, name), 2)
        for sign, bound, is_attained in (
            (-1, result.min, result.min_attained),
            (1, result.max, result.max_attained),
        ):
            if bound is not None:
                relation = LE if result.exact and not is_attained else LT
                assert not oracle.is_reachable(make_constraint({name: -sign}, relation, -sign * bound))
                attained_count += oracle.is_reachable(make_constraint({name: -sign}, LE, -sign * bound))
    assert attained_count > 20


def test_rounded_rate_gives_approximate_range(cli, tmp_path):
    (tmp_path / "root.yaml").write_text(
        "horizon: 1\nautomata: {a: {variables: [x], initially: x == 0, modes: {on: {flow: x' == sqrt(2)}}}}"
    )
    process = cli("range", tmp_path / "root.yaml", "x")
    assert process.returncode == 3 and "approximately" in process.stdout and "enclosure" not in process.stdout
    result = cpsverify.value_range(tmp_path / "root.yaml", "x")
    assert result.approximate and not result.exact and abs(result.max**2 - 2) < Fraction(1, 10**30)
