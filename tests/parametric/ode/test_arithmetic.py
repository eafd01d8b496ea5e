"""The arithmetic of the compiled enclosures, run by the interpreter, against exact and 60-digit results."""

import operator
from fractions import Fraction
from random import Random

import mpmath
import pytest
from scipy.optimize import linprog

from cpsverify.kernel.enclosure.affine_forms import bound_form, contract_domain, create_form
from cpsverify.kernel.enclosure.scalars import Range
from cpsverify.kernel.enclosure.tables import Opcode
from cpsverify.kernel.enclosure.tapes import linearize_function


def draw_range(random):
    ends = [random.choice([0.0, 1.0, -1.0, 3.0, 1e-200, -1e-200, random.uniform(-5, 5)]) for _ in range(2)]
    return Range(ends[0], ends[0]) if random.random() < 0.4 else Range(min(ends), max(ends))


@pytest.mark.parametrize("operation", [operator.add, operator.mul])
def test_ranges_and_balls_contain_the_exact_result(operation):
    random = Random(0)
    for _ in range(3000):
        left, right = draw_range(random), draw_range(random)
        exact = [
            operation(Fraction(one), Fraction(other)) for one in vars(left).values() for other in vars(right).values()
        ]
        for result in (operation(left, right), operation(left.to_ball(), right.to_ball()).to_range()):
            assert result.low <= min(exact) and max(exact) <= result.high


def test_integer_arithmetic_stays_exact():
    assert Range(3.0, 3.0) * Range(2.0, 2.0) + Range(1.0, 1.0) == Range(7.0, 7.0)


@pytest.mark.parametrize(
    ("opcode", "function", "least"),
    [
        (Opcode.SQUARE, lambda value: value**2, -4),
        (Opcode.RECIPROCAL, lambda value: 1 / value, 0.1),
        (Opcode.SQRT, mpmath.sqrt, 0),
        (Opcode.EXP, mpmath.exp, -4),
        (Opcode.LOG, mpmath.log, 0.1),
        (Opcode.SIN, mpmath.sin, -4),
        (Opcode.COS, mpmath.cos, -4),
        (Opcode.ABS, abs, -4),
        (Opcode.RAMP, lambda value: max(value, 0), -4),
    ],
)
def test_a_linearization_contains_its_function(opcode, function, least):
    random = Random(1)
    with mpmath.workdps(60):
        for _ in range(60):
            low = random.choice([least, random.uniform(least, 4)])
            high = low + random.choice([0, 1e-13, 1e-6, 0.3, 5])
            slope, offset = linearize_function(opcode, Range(float(low), float(high)))
            for point in mpmath.linspace(low, high, 9):
                assert offset.low <= function(point) - slope * point <= offset.high


def test_bounds_under_equations_contain_the_optimum():
    random = Random(2)
    for _ in range(60):
        objective, *equations = (
            create_form(random.uniform(-2, 2), [random.uniform(-1, 1) for _ in range(6)], 0.0)
            for _ in range(random.randint(2, 4))
        )
        system = {"A_eq": [form.coefficients for form in equations], "b_eq": [-form.center for form in equations]}
        if (solution := linprog(objective.coefficients, **system, bounds=(-1, 1))).success:
            bound, least = bound_form(objective, equations).low, objective.center + solution.fun
            assert bound <= least + 1e-9
            assert len(equations) > 1 or bound == pytest.approx(least)
            for value, limits in zip(solution.x, contract_domain(equations, 6), strict=True):
                assert limits.low - 1e-9 <= value <= limits.high + 1e-9
