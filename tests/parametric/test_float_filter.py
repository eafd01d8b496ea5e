"""Floating-point filters and range implication may leave a sign uncertain, but never report a wrong one."""

import math
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, Symbol, SymbolTable
from cpsverify.model.errors import InputError
from cpsverify.model.linear import LE, LT
from cpsverify.parametric.runtime.proof_index import ProofIndex, evaluate_batch, find_applicable_proof
from cpsverify.parametric.search.range_implication import RangeImplicationChecker
from tests.parametric.helpers import forge_proof

RANGES = {"a": (0, 3), "b": (Fraction(1, 10), 50), "c": (-math.inf, math.inf)}
EXTREMES = [1e-320, 1e-170, 1e-9, 1e9, 1e170]


def generate_expression(random, symbols, depth):
    if not depth:
        name = random.choice(list(RANGES))
        return symbols.declare_symbol(name, Symbol(Operator.INPUT, (), *RANGES[name], source=name))
    left, right = (generate_expression(random, symbols, random.randrange(depth)) for _ in range(2))
    left += Fraction(random.randint(-9, 9), 10)
    operator = random.choice(
        ["+", "-", "*", "*", "max", "max", Operator.ALIAS, Operator.RECIPROCAL, "sqrt", "exp", "log", "sin", "atan"]
    )
    if operator in ("+", "-", "*"):
        return left * right if operator == "*" else left + right if operator == "+" else left - right
    if operator in (Operator.RECIPROCAL, "sqrt", "log"):
        left = symbols.apply_operator("max", [left, -left])
    return symbols.apply_operator(operator, [left, right] if operator == "max" else [left])


def sample_values(random):
    floats = {
        "a": random.randint(0, 30) / 10,
        "b": random.randint(1, 500) / 10,
        "c": random.randint(-30, 30) / 10,
    }
    if random.random() < 0.2:
        floats["c"] = random.choice(EXTREMES)
    return ParameterValues(floats, {})


class SampleBatch:
    def __init__(self, samples):
        self.samples = samples

    def get_arguments(self, selection):
        return [{name: np.array([self.samples[lane].floats[name] for lane in selection]) for name in RANGES}]

    def get_lane(self, lane):
        return self.samples[lane], ()


def make_point_if_defined(symbols, value, values):
    point = Point(symbols, values, ())
    try:
        return point if all(point[name] is not None for name in symbols) and point.get_sign(value) is not None else None
    except InputError:
        return None


@pytest.mark.parametrize("seed", range(4))
def test_signs_near_zero(seed):
    random, satisfied_count = Random(seed), 0
    for _ in range(40):
        symbols = SymbolTable()
        value, center = generate_expression(random, symbols, 3), sample_values(random)
        if not isinstance(value, Polynomial) or not (point := make_point_if_defined(symbols, value, center)):
            continue
        # The condition is zero at the center, or within the enclosure's width of zero.
        low, _ = point.real_arithmetic.compute_interval(point.evaluate_polynomial(value))
        condition = SignCondition(
            random.choice([LE, LT]),
            random.choice([1, -1]) * (value - low * Fraction(10**30 - random.randrange(2), 10**30)),
        )
        adjacent = [
            ParameterValues({**center.floats, "c": math.nextafter(center.floats["c"], direction)}, {})
            for direction in (-9, 9)
        ]
        samples = [
            values
            for values in [center, *adjacent, *(sample_values(random) for _ in range(9))]
            if make_point_if_defined(symbols, value, values)
        ]
        expected = [Point(symbols, values, ()).satisfies_condition(condition) for values in samples]
        proof = forge_proof([condition], symbols)
        assert [bool(find_applicable_proof([proof], values, ())) for values in samples] == expected
        with np.errstate(all="ignore"):
            assert (
                evaluate_batch(ProofIndex(), [proof], SampleBatch(samples), np.arange(len(samples))).tolist()
                == expected
            )
        satisfied_count += sum(expected)
    assert satisfied_count > 50


def test_implied_conditions_hold_at_sampled_points():
    random, proved_count = Random(0), 0
    for _ in range(400):
        symbols = SymbolTable()
        condition = SignCondition(
            random.choice([LE, LT]), generate_expression(random, symbols, 3) + random.randint(0, 3)
        )
        if RangeImplicationChecker(symbols).is_implied(condition):
            proved_count += 1
            points = (make_point_if_defined(symbols, condition.value, sample_values(random)) for _ in range(8))
            assert all(point.satisfies_condition(condition) for point in points if point)
    assert proved_count > 50
