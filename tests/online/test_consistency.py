"""The monitor and `sweep` must bind, range-check and evaluate values as `prove` does."""

import json
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from random import Random

import numpy as np
import pytest

import cpsverify
from cpsverify import InputError
from cpsverify.analysis.sweep.batch import Batch
from cpsverify.analysis.sweep.grid import read_grid
from cpsverify.analysis.sweep.runner import SweepConfig, sweep_locally
from cpsverify.parametric.runtime.proof_index import MIN_VECTOR_SIZE
from cpsverify.readers.yaml_model import parse_model, read_model
from tests.parametric.helpers import InProcessMonitor

DATA = Path(__file__).parent / "data"
DTYPES = [np.dtype(code) for code in [*"bBhHiIqQefdg", ">i4", ">f8"]]
MAGNITUDES = [1, 100, 60_000, 3_100_000_000, 2**53, 2**63, 2**64, 10**30, 10**160]

SPREAD = parse_model("""
parameters:
  n: {type: int, default: 2, range: [2, 40], live: true}
  pos: {size: n, default: 0, range: [0, 1e160], live: true}
  limit: {default: 1, range: [0, 1e160], live: true}
horizon: 1
automata: {a: {clocks: [c], modes: {m: {}}}}
properties:
  pairs: {each: "i in 1..n, j in i+1..n", always: "(pos[i] - pos[j])^2 + a.c <= limit^2 + 1"}
  items: {each: i in 1..n, always: "pos[i] * pos[i] + a.c <= limit * limit + 1"}
""")


def get_prove_reason(template, params, **options):
    try:
        return cpsverify.prove(template, params, **options).verdict.value
    except InputError:
        return "invalid"


def get_monitor_reason(monitor, params):
    try:
        return (monitor.decide_with_prover(params) or monitor.decide_offline(params)).reason
    except InputError:
        return "invalid"


def make_array(random, integers, kind):
    """Return `integers` as a list of the type `kind`, or as a possibly strided array of the dtype `kind`."""
    if not isinstance(kind, np.dtype):
        return [kind(integer) for integer in integers]
    stride = random.choice([1, 2, -1])
    array = np.zeros(abs(stride) * len(integers), kind)[::stride]
    array[:] = [float(integer) for integer in integers] if kind.kind == "f" else integers
    return array


def sample_integers(random, kind, count):
    """Return `count` integers that `kind` holds, all zero but the last, and a limit next to the last."""
    maximum = MAGNITUDES[-1] + 1
    if isinstance(kind, np.dtype):
        maximum = int(np.finfo(kind).max if kind.kind == "f" else np.iinfo(kind).max)
    magnitudes = [magnitude for magnitude in MAGNITUDES if magnitude <= maximum]
    peak = random.choice([*magnitudes, min(maximum, MAGNITUDES[-1] + 1)])
    return [0] * (count - 1) + [peak], random.choice([peak - 1, peak, peak // 2, 2 * peak])


@pytest.mark.parametrize(("name", "size"), [("pairs", 8), ("pairs", 9), ("items", MIN_VECTOR_SIZE + 1)])
def test_the_monitor_agrees_with_prove(name, size):
    """8 positions make 28 pairs, below MIN_VECTOR_SIZE; 9 make 36, from an array that is below it."""
    random, reasons = Random(size), Counter()
    monitor = InProcessMonitor(SPREAD, properties=[name])
    for kind in [int, float, Decimal, Fraction, *DTYPES, int, int]:
        integers, limit = sample_integers(random, kind, size)
        params = {
            "n": random.choice([int, float, np.uint8, Decimal])(size),
            "pos": make_array(random, integers, kind),
            "limit": random.choice([int, float, Decimal, np.float64])(limit),
        }
        expected = get_prove_reason(SPREAD, params, properties=name)
        assert get_monitor_reason(monitor, params) == expected, params
        reasons[expected] += 1
    assert min(reasons["safe"], reasons["unsafe"]) >= 2


@pytest.mark.parametrize("kind", [int, float, Decimal, Fraction, *DTYPES], ids=str)
def test_a_sweep_agrees_with_prove(kind):
    random = Random(str(kind))
    (peak,), limit = sample_integers(random, kind, 1)
    params = {"limit": min(limit, MAGNITUDES[-1])}
    points = make_array(random, [0, peak // 2, peak], kind)
    expected = [get_prove_reason(SPREAD, params | {"pos[2]": point}) for point in points]
    batch = Batch(SPREAD, ["pos[2]"], params=params)
    for repeat_count in (1, MIN_VECTOR_SIZE):
        column = np.tile(points, repeat_count) if isinstance(kind, np.dtype) else points * repeat_count
        assert [outcome.reason for outcome in batch.decide_points({"pos[2]": column})] == expected * repeat_count


def test_a_float32_in_a_sweep_means_the_decimal_that_it_prints_as():
    batch = Batch(SPREAD, ["limit"], params={"pos": "0.100000001"})
    assert {outcome.reason for outcome in batch.decide_points({"limit": np.full(20, 0.1, np.float32)})} == {"unsafe"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("integer_overflow", ["safe", "unsafe", "unsafe"]),
        ("large_integer", ["safe", "unsafe"]),
        ("size_range", ["safe", "invalid", "invalid"]),
        ("comma_name", ["safe"]),
        ("long_fraction", ["safe", "unsafe"]),
    ],
)
def test_recorded_requests(name, expected):
    monitor = InProcessMonitor(read_model(DATA / f"{name}.yaml"))
    requests = [json.loads(line)["params"] for line in (DATA / f"{name}.jsonl").read_text().splitlines()]
    assert [get_monitor_reason(monitor, params) for params in requests] == expected


@pytest.mark.parametrize("value", ["10 * decay", "10 * (rate * half * half * half + decay)", "-10 * (-half * half)"])
def test_a_proof_with_a_long_constant_is_stored(value):
    monitor = InProcessMonitor(parse_model((DATA / "long_fraction.yaml").read_text().replace("10 * decay", value)))
    assert monitor.get_reason({"rate": 1}) == monitor.decide_from_cache({"rate": 2}).reason == "safe"


def test_a_property_name_with_a_comma_can_be_selected():
    assert cpsverify.prove(DATA / "comma_name.yaml", properties="low, in total")["low, in total"]
    assert cpsverify.prove(SPREAD, properties="pairs[1, 2]")["pairs[1,2]"].verdict == "safe"


TABLE = (DATA / "sweep_table.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "params", "axes", "expected"),
    [
        (TABLE, {"speed[1]": 1}, ["n=1,2,3"], "safe unsafe unsafe"),
        (TABLE, {"n": 2, "speed[2]": 100}, ["speed=1,2"], "unsafe unsafe"),
        (TABLE, {"n": 2}, ["speed[2]=1,100", "speed=1"], "safe unsafe"),
        (TABLE, {"speed": 1, "speed[3]": 2}, ["n=2,3,4"], "invalid safe safe"),
        (TABLE, {"speed": [1, 2]}, ["n=1,2,3"], "invalid safe invalid"),
        (TABLE.replace(", default: 100", ""), {}, ["speed=1,100"], "safe unsafe"),
        (TABLE.replace("default: 100", "default: [100]"), {}, ["n=1,2", "speed=1"], "safe safe"),
        (
            TABLE.replace("horizon: 1", "horizon: sqrt(t)").replace("parameters:", "parameters:\n  t: 1"),
            {"speed": 1},
            ["t=4,2,9"],
            "safe invalid safe",
        ),
    ],
    ids=range(8),
)
def test_a_sweep_binds_arrays_and_the_horizon_as_prove_does(text, params, axes, expected):
    template = parse_model(text)
    grid = read_grid(axes, template)
    chunks = sweep_locally(SweepConfig(template, tuple(grid.names), params, None, (), 60), grid, 1)
    assert [chunk.outcomes[code].reason for chunk in chunks for code in chunk.codes] == expected.split()
    points = zip(*grid.get_columns(range(grid.size)).values(), strict=True)
    reasons = [get_prove_reason(template, params | dict(zip(grid.names, point, strict=True))) for point in points]
    assert reasons == expected.split()


def test_a_table_with_set_elements_follows_a_live_size():
    template = parse_model(TABLE.replace("type: int", "live: true, type: int"))
    monitor = InProcessMonitor(template, params={"n": 2, "speed": 1, "speed[2]": 5})
    assert [get_monitor_reason(monitor, {"n": n}) for n in (2, 5, 1)] == ["safe", "safe", "invalid"]
    monitor = InProcessMonitor(template, params={"speed[1]": 1})
    assert [get_monitor_reason(monitor, {"n": n}) for n in (1, 2, 1)] == ["safe", "unsafe", "safe"]


@pytest.mark.parametrize("size", [Decimal("2.00000000000000000001"), 2.5, -1, 10**6 + 1])
def test_a_real_size_is_checked_exactly(size):
    template = parse_model((DATA / "size_range.yaml").read_text().replace("type: int, ", ""))
    monitor = InProcessMonitor(template)
    assert monitor.get_reason({"n": 2.0}) == "safe"
    assert get_monitor_reason(monitor, {"n": size}) == get_prove_reason(template, {"n": size}) == "invalid"


@pytest.mark.parametrize("item", [Decimal("1e-500"), Decimal("0." + "1" * 1001)], ids=["exponent", "digits"])
def test_a_decimal_past_the_limits_is_invalid_in_an_array(item):
    template = read_model(DATA / "integer_overflow.yaml")
    params = {"n": 2, "pos": [0, item]}
    assert get_monitor_reason(InProcessMonitor(template), params) == get_prove_reason(template, params) == "invalid"


def test_a_selected_instance_must_exist():
    text = TABLE.replace("type: int", "live: true, type: int").replace(
        "car[i].x <= 10", "all(j in 1..i: car[j].x <= 1000)"
    )
    monitor = InProcessMonitor(parse_model(text), params={"n": 2}, properties=["slow[2]"])
    assert [get_monitor_reason(monitor, {"n": n}) for n in (2, 1)] == ["safe", "invalid"]


def test_an_initial_state_must_exist_at_the_true_irrational_value():
    text = (DATA / "irrational_start.yaml").read_text()
    assert cpsverify.prove(parse_model(text)).verdict == "unknown"
    assert get_monitor_reason(InProcessMonitor(parse_model(text)), {"b": 3}) in ("unknown", "blocked")
    assert cpsverify.prove(parse_model(text.replace("sqrt(2 * b)", "sqrt(2 * b) + 1e-9"))).verdict == "safe"


def test_a_derived_condition_on_irrational_values_survives_rounding():
    result = cpsverify.prove(DATA / "irrational_condition.yaml")
    assert result["p"].verdict in ("unsafe", "unknown") and "failed" not in result["p"].note
