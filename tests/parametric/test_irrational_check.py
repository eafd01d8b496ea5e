import pytest

from cpsverify.parametric.irrational_check import confirm_properties
from cpsverify.readers.yaml_model import parse_model
from cpsverify.util.budget import Budget
from tests.parametric.helpers import InProcessMonitor

MODEL = """
name: roots
horizon: 1
parameters: {square: {default: 2, live: true, range: [0, 9]}, limit: {default: 1.5, live: true}}
automata:
  a: {variables: [x], start: m, initially: x == 0, modes: {m: {flow: x' == sqrt(square)}}}
properties:
  low: {each: i in 1..2, always: a.x <= limit * i}
  own: {always: a.x * sqrt(square) <= square}
"""
NAMES = ["low[1]", "low[2]", "own", "keeps_running"]
# The root of 2 is 1.41421356237309504880168872420969807856967187537694...
BELOW, ABOVE = "1.4142135623730950488016887242096980", "1.4142135623730950488016887242096981"


@pytest.mark.parametrize(("limit", "missing"), [("1.5", set()), (ABOVE, set()), (BELOW, {"low[1]"})])
def test_safe_is_confirmed_only_for_the_true_value(limit, missing):
    confirmed = confirm_properties(parse_model(MODEL), {"limit": limit}, None, NAMES, Budget())
    assert confirmed | {"own"} == set(NAMES) - missing


def test_nothing_is_confirmed_without_a_budget():
    assert confirm_properties(parse_model(MODEL), {}, None, ["low[1]", "own"], Budget(0)) == set()


def test_a_proof_with_an_irrational_rate_is_reused():
    monitor = InProcessMonitor(parse_model(MODEL), properties=["low"])
    assert monitor.get_reason({"square": 2, "limit": 1.5}) == "safe"
    assert monitor.decide_from_cache({"square": 3, "limit": 1.7320508075688774}).reason == "safe"
    assert monitor.get_reason({"square": 3, "limit": 1.7320508075688772}) == "unsafe"
