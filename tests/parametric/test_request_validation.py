import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from cpsverify.model.errors import InputError
from cpsverify.parametric.runtime.request_validation import copy_values
from cpsverify.readers.yaml_model import parse_model
from tests.parametric.helpers import InProcessMonitor

MONITOR = InProcessMonitor(
    parse_model("""
    name: fields
    parameters:
      n: {default: 2, type: int, live: true, range: [0, 100]}
      pos: {size: n, default: 1, live: true, range: [0.1, 9]}
      ok: {size: n, default: true, type: bool, live: true}
      mode: {default: a, choices: [a, b], live: true}
      rate: {live: true}
      limit: 3
    derived: {time_left: 1 / rate}
    automata: {a: {start: m, modes: {m: {}}}}
    """)
)


def make_request(n=2, **overrides):
    return {"n": n, "pos": [1.5] * 2, "ok": [True] * 2, "mode": "b", "rate": 1.0} | overrides


def make_array_request(pos):
    return make_request(len(pos), pos=pos, ok=[False] * len(pos))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        (make_request(rate=math.nan), "rate"),
        (make_request(rate=math.inf), "rate"),
        (make_request(rate=True), "rate"),
        (make_request(rate="1"), "rate"),
        (make_request(rate=None), "rate"),
        (make_request(rate=[1]), "rate"),
        (make_request(n=2.5), "n is"),
        (make_request(n=3), "pos has 2 values"),
        (make_request(ok=[True]), "ok has 1 values"),
        (make_request(ok=[1, 0]), r"ok\[1\]"),
        (make_request(mode="c"), "mode"),
        (make_request(mode=0), "mode"),
        (make_request(pos=1.5), "pos is an array"),
        (make_request(pos=[1, [1]]), r"pos\[2\]"),
        (make_request(pos=np.ones((2, 2))), r"pos\[1\]"),
        (make_request(pos=[1, Decimal("9.00000000000000000001")]), r"pos\[2\]"),
        (make_request(limit=9), "limit is not live"),
        (make_request(rates=9), "did you mean 'rate'"),
        ({"n": 2}, "pos, ok, mode, rate"),
        ([1], "params"),
    ],
)
def test_a_bad_request_names_its_cause(params, cause):
    with pytest.raises(InputError, match=cause):
        MONITOR.read_values(params)


@pytest.mark.parametrize("length", [2, 50])
@pytest.mark.parametrize("wrap", [list, np.array])
@pytest.mark.parametrize("bad", [math.nan, math.nextafter(0.1, 0), math.nextafter(9, 10)])
def test_one_bad_element_is_found(length, wrap, bad):
    assert MONITOR.read_values(make_array_request(wrap([0.1, 9.0] * (length // 2))))
    with pytest.raises(InputError, match=rf"pos\[{length}\]"):
        MONITOR.read_values(make_array_request(wrap([1.0] * (length - 1) + [bad])))


@pytest.mark.parametrize("length", [2, 50])
def test_boolean_in_numeric_array_is_rejected(length):
    with pytest.raises(InputError, match=r"pos\[1\]"):
        MONITOR.read_values(make_array_request([True] + [1.0] * (length - 1)))


@pytest.mark.parametrize("length", [2, 50])
@pytest.mark.parametrize("item", [0.1, np.float32(0.1), np.float64(0.1), Decimal("0.10"), Fraction(1, 10)])
@pytest.mark.parametrize("wrap", [list, tuple, np.array])
def test_a_number_means_the_decimal_that_it_prints_as(length, item, wrap):
    assert MONITOR.read_values(make_array_request(wrap([item] * length))).get_rational("pos", length) == Fraction(1, 10)


def test_empty_arrays_are_valid():
    assert MONITOR.get_reason(make_array_request([])) == "safe"


def test_undefined_derived_value_is_invalid_despite_cached_proofs():
    assert MONITOR.get_reason(make_request()) == "safe"
    with pytest.raises(InputError, match="divides by zero"):
        MONITOR.decide_with_prover(make_request(rate=0))


def test_copied_values_do_not_alias_the_request():
    pos = np.ones(50)
    values = copy_values(MONITOR.read_values(make_array_request(pos)))
    pos[0] = 2
    assert values.get_rational("pos", 1) == 1
