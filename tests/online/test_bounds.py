import json
import logging
import math
from fractions import Fraction
from random import Random
from time import monotonic

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpsverify import Monitor
from cpsverify.client import Guard
from cpsverify.daemon.process import DaemonProcess
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.bounds.roots import find_sign_changes
from cpsverify.parametric.bounds.search import IntervalSearch
from cpsverify.parametric.explanation import Explainer
from cpsverify.readers.yaml_model import parse_model, read_model
from cpsverify.util.budget import Budget
from tests.analysis.synthesis.test_synth import ONE_MODE
from tests.parametric.helpers import InProcessMonitor
from tests.parametric.random_models import generate_model, generate_request
from tests.paths import MODELS

TANK = MODELS / "tank.yaml"
SAFE = {"fill": 1, "drain": 2, "delay": 2, "level0": 1}
LONG_BUDGET_MS = 60_000


@pytest.fixture(scope="module")
def tank():
    with Monitor(TANK) as monitor:
        yield monitor


def create_search(monitor, has_sweep=True):
    search = IntervalSearch(monitor.cache)
    if has_sweep:
        search.load_sweep()
    return search


def find_interval(monitor, params, name, element=None, has_sweep=True):
    """Return (interval, whether it is known to be maximal). Gaps are proved as the monitor's worker would."""
    declaration, values = monitor.query.template.parameters[name], monitor.read_values(params)
    axis = Axis(name, element, declaration.low, declaration.high, declaration.type == "int")
    search = create_search(monitor, has_sweep)
    while True:
        proof_count, status = len(monitor.cache), monitor.cache.evaluate_obligations(values)
        interval, gaps = search.find_interval(values, status, axis, Budget())
        for gap in gaps:
            list(
                monitor.learner.prove_open_instances(monitor.cache.evaluate_obligations(gap), gap, Budget(work=20_000))
            )
        if len(monitor.cache) == proof_count:
            return interval, not gaps


def make_monitor(start="0", rate="0", safe="always: p.x <= 2"):
    text = ONE_MODE.format(start=start, rate=rate, safe=safe).replace("{default:", "{live: true, default:")
    return InProcessMonitor(parse_model(text))


@pytest.mark.parametrize(
    ("changes", "name", "expected"),
    [
        ({"delay": 1}, "delay", (0, 2)),
        ({"delay": 2.5}, "delay", (0, 2)),
        ({"level0": 11}, "level0", (1, 10)),
        ({"delay": 1.1, "drain": 1}, "fill", (0.1, 1.81818181818)),
        ({"delay": 2.5}, "level0", None),
    ],
)
def test_tank_intervals(tank, changes, name, expected):
    assert tank.check(SAFE | changes, LONG_BUDGET_MS, bounds=[name]).bounds == {name: expected}
    assert tank.submit(SAFE | changes, monotonic() + 60, [name]).result().bounds == {name: expected}


@pytest.mark.parametrize(
    ("model", "sent", "name", "expected"),
    [
        ({"start": "a", "safe": "never: p.x == 1"}, 0.5, "a", (0, 0.999999999999)),
        ({"start": "a", "safe": "never: 1 <= p.x <= 3"}, 2.1, "a", (3.00000000001, 4)),
        ({"start": "a^2"}, 3, "a", (0, pytest.approx(math.sqrt(2), rel=1e-11))),
        ({"start": "3 - a^2 + 3"}, 1, "a", (2, 4)),
        ({"start": "min(a^2, 2) + max(a - 3, 0)"}, 1, "a", (0, 3)),
        ({"start": "exp(a)"}, 0.1, "a", (0, pytest.approx(math.log(2), rel=1e-5))),
        ({"start": "sqrt(max(a - 1, 0)) + 1"}, 1.5, "a", (0, pytest.approx(2, rel=1e-5))),
        ({"rate": "1 / (a - 1)"}, 3, "a", (2, 4)),
        ({"start": "3 * k - 6"}, 7, "k", (0, 2)),
        ({"start": "w[min(max(k, 1), 3)]"}, 1, "k", (0, 2)),
    ],
    ids=["open", "nearest", "irrational", "square", "seam", "exp", "tie", "division", "integer", "index"],
)
@pytest.mark.parametrize("has_sweep", [True, False])
def test_intervals_of_one_mode(model, sent, name, expected, has_sweep):
    params = {"a": 1, "b": 1, "k": 1, "w": [1, 2, 3]} | {name: sent}
    assert find_interval(make_monitor(**model), params, name, has_sweep=has_sweep)[0] == expected


def test_random_intervals_are_safe_and_maximal():
    end_count = 0
    for seed in range(14):
        random = Random(seed)
        monitor = InProcessMonitor(template := parse_model(generate_model(random)))
        params, name = generate_request(random, template), random.choice("abd")
        interval, is_maximal = find_interval(monitor, params, name)
        if interval and is_maximal:
            assert find_interval(monitor, params, name, has_sweep=False)[0] == pytest.approx(interval, rel=1e-5), seed
        low, high = interval or (0, 0)
        for value in (low, high, random.uniform(low, high)) if interval else ():
            assert monitor.decide_offline(params | {name: value}).reason == "safe", (seed, value)
        declaration = template.parameters[name]
        for value in (low - 0.001, high + 0.001) if interval and is_maximal else ():
            if declaration.low <= value <= declaration.high:
                assert monitor.decide_offline(params | {name: value}).reason != "safe", (seed, value)
                end_count += 1
    assert end_count >= 2


def test_interval_of_one_train_depends_on_its_neighbors():
    monitor = InProcessMonitor(read_model(MODELS / "trains.yaml"))
    params = {"n": 3, "pos": [2000, 1300, 600], "speed": [20, 21, 19], "ma": [2600, 1850, 1150], "wind": 0}
    params |= {"slope": [0, 0, 0], "silence": [0, 0, 0]}
    low, high = find_interval(monitor, params, "speed", 2)[0]
    reasons = [monitor.get_reason(params | {"speed": [20, speed, 19]}) for speed in (low, high, high + 1e-6)]
    assert (low, reasons) == (0, ["safe", "safe", "unsafe"])


@pytest.mark.parametrize(("sent", "is_go"), [(0.1, True), (3, False)])
def test_interval_of_a_differential_equation(sent, is_go):
    monitor = make_monitor(start="b", rate="a * x")
    params = {"a": 0.5, "b": sent, "k": 1, "w": [1, 2, 3]}
    monitor.decide_with_prover(params)
    axis = Axis("b", None, Fraction(0), Fraction(4), False)
    values = monitor.read_values(params)
    status = monitor.cache.decide_obligations(values, monotonic() + 60)
    assert (not status.failures) == is_go
    low, high = create_search(monitor).find_interval(values, status, axis, Budget(600)).interval
    assert low == 0 and 0.99 * 2 / math.e < high <= 2 / math.e


def test_interval_of_a_parameter_that_all_of_many_trains_read():
    monitor, count = InProcessMonitor(read_model(MODELS / "trains.yaml")), 40
    positions = [5000 * (count - index) for index in range(count)]
    params = {"n": count, "pos": positions, "ma": [position + 600 for position in positions], "wind": 0}
    params |= {"speed": [20] * count, "slope": [0] * count, "silence": [0] * count}
    params["ma"][7], params["ma"][31] = positions[7] + 322, positions[31] + 318
    monitor.decide_with_prover(params)
    low, high = find_interval(monitor, params, "wind")[0]
    outcomes = [monitor.decide_with_prover(params | {"wind": wind}) for wind in (high, high + 1e-6)]
    assert (low, outcomes[0].reason, outcomes[1].failed) == (-30, "safe", ("within_authority[32]",))


def test_interval_of_a_differential_equation_ends_before_an_unsafe_hole():
    monitor = make_monitor(start="b", rate="-a * x * x", safe="never: 2 <= p.x <= 2.01 and p.x >= b")
    params = {"a": 0.5, "b": 0.5, "k": 1, "w": [1, 2, 3]}
    monitor.decide_with_prover(params)
    values, axis = monitor.read_values(params), Axis("b", None, Fraction(0), Fraction(4), False)
    status = monitor.cache.decide_obligations(values, monotonic() + 60)
    low, high = create_search(monitor).find_interval(values, status, axis, Budget(600)).interval
    assert low == 0 and 1.98 < high < 2


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), min_size=2, max_size=5))
def test_roots_of_a_product_of_linear_factors(factors):
    coefficients = [1]
    for scale, offset in factors:
        coefficients = [scale * a - offset * b for a, b in zip([*coefficients, 0], [0, *coefficients], strict=True)]
    roots, signs = find_sign_changes(coefficients, Fraction(-9), Fraction(9))
    expected = sorted({Fraction(offset, scale) for scale, offset in factors})
    assert roots == expected
    assert signs[:-1] == [
        (-1) ** sum(Fraction(offset, scale) >= root for scale, offset in factors) for root in expected
    ]


def test_irrational_roots_of_different_polynomials_compare_exactly():
    root_two = find_sign_changes([1, 0, -2], Fraction(0), Fraction(9))[0][0]
    same, next_root = find_sign_changes([1, 0, -5, 0, 6], Fraction(0), Fraction(9))[0]
    nearly = find_sign_changes([10**30, 0, -2 * 10**30 - 1], Fraction(0), Fraction(9))[0][0]
    assert root_two == same < nearly < next_root


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [(["dely"], "delay"), (["on_mark"], "not a live"), (["fill[1]"], "not an array"), (3, "list")],
)
def test_bad_bounds_are_invalid(tank, bounds, expected):
    decision = tank.check(SAFE, bounds=bounds)
    assert decision.reason == "invalid" and expected in decision.detail


def test_a_search_that_never_ends_does_not_delay_the_go(tank, monkeypatch):
    def search_forever(_search, _values, _status, _axis, budget):
        while budget.get_remaining_seconds():
            pass
        return None, ()

    monkeypatch.setattr(IntervalSearch, "find_interval", search_forever)
    decision = tank.check(SAFE, 1000, bounds="delay")
    assert decision.go and decision.bounds == {"delay": (2, 2)}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"delay": 2.5}, "in_range can be violated: delay = 2.5 was sent, and at most 2 is needed"),
        ({"level0": 11}, "there is no initial state of tank: level0 = 11 was sent, and at most 10 is needed"),
    ],
)
def test_detail_gives_the_value_sent_and_the_value_needed(tank, changes, expected):
    tank.check(SAFE, LONG_BUDGET_MS, bounds=["delay", "level0"])
    assert tank.check(SAFE | changes, LONG_BUDGET_MS).detail.startswith(expected)


def test_detail_blames_a_parameter_without_a_range_that_is_far_from_its_default():
    monitor = InProcessMonitor(
        parse_model("""
parameters:
  speed: {default: 1, live: true, range: [0, 2]}
  limit: {default: 100, live: true}
horizon: 10
automata:
  cart: {variables: [x], initially: x == 0, start: moving, modes: {moving: {flow: x' == speed}}}
properties:
  inside: {never: cart.x > limit}
""")
    )
    params = {"speed": 1.1, "limit": 5}
    assert [monitor.get_reason(request) for request in (params | {"limit": 100}, params)] == ["safe", "unsafe"]
    values = monitor.read_values(params)
    status = monitor.cache.evaluate_obligations(values)
    assert (
        "limit = 5 was sent" in Explainer(monitor.cache).add_detail(status.compute_outcome()[0], status, values).detail
    )


def test_detail_of_the_offline_engines_gives_the_violating_state():
    detail = InProcessMonitor(read_model(TANK)).decide_offline(SAFE | {"fill": 2}).detail
    assert detail.startswith("in_range can be violated at time") and "tank.level = 1" in detail


def test_detail_of_a_late_go_says_that_the_values_are_safe(tank):
    tank.check(SAFE, LONG_BUDGET_MS)
    decision = tank.check(SAFE, 0)
    assert decision.reason == "timeout" and decision.detail.startswith("the values were proved safe")


def test_a_miss_is_counted_logged_and_marked(tank, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "cpsverify")
    monkeypatch.setattr(tank._cache, "proof_indexes", InProcessMonitor(read_model(TANK)).cache.proof_indexes)
    miss_count, decision = tank.stats.misses, tank.check(SAFE, LONG_BUDGET_MS, bounds=["delay"])
    assert decision.go and decision.is_miss and tank.stats.misses == miss_count + 1
    assert "miss: no stored proof decides the derived values" in caplog.text


@pytest.mark.realtime
def test_bounds_through_the_daemon_and_a_guard(tmp_path):
    log = tmp_path / "decisions.jsonl"
    with (
        DaemonProcess(TANK, options=["--log", log]) as daemon,
        Guard(daemon.url, "tank1", period=20, lease=60, fallback=lambda _: None) as guard,
    ):
        outcome = guard.check(SAFE | {"delay": 2.5}, bounds=["delay"])
    assert (outcome.reason, outcome.bounds) == ("unsafe", {"delay": (0, 2)}) and "at most 2" in outcome.detail
    assert json.loads(log.read_text().splitlines()[0])["decision"]["bounds"] == {"delay": [0, 2]}
