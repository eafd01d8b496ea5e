"""Each validated operation contains the value that mpmath computes with 60 digits."""

import random
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from cpsverify.arithmetic.validated import intervals
from cpsverify.arithmetic.validated.evaluation import TermProgram
from cpsverify.arithmetic.validated.intervals import EnclosureError
from cpsverify.arithmetic.validated.matrices import enclose_exponential
from cpsverify.arithmetic.validated.taylor_models import AffineAlgebra, get_algebra, get_basis
from cpsverify.model.real_terms import ONE, Application, apply_operator, to_term

EXACT_FUNCTIONS = {
    "*": mpmath.fmul,
    "^": mpmath.power,
    "abs": abs,
    "ramp": lambda value: max(value, 0),
    "step": lambda value: int(value > 0),
    **{name: getattr(mpmath, name) for name in ("sqrt", "exp", "log", "sin", "cos")},
}


@pytest.fixture(autouse=True)
def high_precision():
    with mpmath.workdps(60):
        yield


def evaluate_exactly(term, values):
    def evaluate(name):
        if isinstance(name, Application):
            return EXACT_FUNCTIONS[name.operator](*[evaluate_exactly(operand, values) for operand in name.operands])
        return values[name]

    summands = [(term.constant, 1), *[(weight, evaluate(name)) for name, weight in term.weights.items()]]
    return sum(mpmath.mpf(weight.numerator) / weight.denominator * value for weight, value in summands)


def draw_term(generator, depth):
    if depth == 0:
        return to_term(generator.choice("xy")) * Fraction(generator.randint(1, 30), 10) + Fraction(
            generator.randint(-9, 30), 7
        )
    first, second = draw_term(generator, depth - 1), draw_term(generator, generator.randrange(depth))
    operator = generator.choice(["+", "*", "/", "^", "min", "max", "abs", "sqrt", "exp", "log", "sin", "cos", "tan"])
    if operator == "^":
        second = to_term(generator.choice([2, 3, 5, -2, Fraction(3, 2), Fraction(7, 10)]))
    is_binary = operator in ("*", "/", "^", "min", "max")
    return first + second if operator == "+" else apply_operator(operator, [first, second][: 1 + is_binary])


@pytest.mark.parametrize("is_affine", [False, True])
def test_intervals_and_taylor_models_contain_the_exact_value(is_affine):
    generator, basis, checked_count = random.Random(1), get_basis(2, 1 if is_affine else 3), 0
    order = 1 if is_affine else 3
    algebra = AffineAlgebra() if is_affine else get_algebra(basis, order - 1)
    for _ in range(250):
        term, size = draw_term(generator, generator.randint(1, 3)), generator.choice([1e-17, 1e-3, 0.03, 0.1])
        coefficients = np.array([[generator.uniform(-size, size) for _ in range(order * basis.size)] for _ in "xy"])
        coefficients[:, 0] = generator.uniform(-1, 2), generator.uniform(-1, 2)
        radius = generator.choice([0, size])
        spreads = np.abs(coefficients[:, 1:]).sum(axis=1) + radius + 1e-15
        box = list(zip((coefficients[:, 0] - spreads).tolist(), (coefficients[:, 0] + spreads).tolist(), strict=True))
        program = TermProgram([term], ["x", "y"], {})
        try:
            ((low, high),) = program.enclose_intervals(box)
            (model,), (model_radius,) = program.enclose_models(algebra, coefficients, np.full(2, float(radius)), box)
        except EnclosureError:
            continue
        for _ in range(4):
            time, *symbols = [mpmath.mpf(generator.choice([-1, 1, generator.uniform(-1, 1)])) for _ in range(3)]
            monomials = [
                time**power * mpmath.fprod(symbols[symbol] for symbol in monomial)
                for power in range(order)
                for monomial in basis.monomials
            ]
            point = [mpmath.fdot(row.tolist(), monomials) + generator.choice([-1, 1]) * radius for row in coefficients]
            value = evaluate_exactly(term, dict(zip("xy", point, strict=True)))
            assert low <= value <= high, term
            assert abs(value - mpmath.fdot(model.tolist(), monomials)) <= model_radius, term
        checked_count += 1
    assert checked_count > 150


def test_symbolic_derivatives_match_difference_quotients():
    generator, step, checked_count = random.Random(2), mpmath.mpf(10) ** -25, 0
    for _ in range(150):
        term, x, y = draw_term(generator, 2), generator.uniform(0.5, 2), generator.uniform(0.5, 2)
        try:
            TermProgram([term], ["x", "y"], {}).enclose_intervals([(x, x), (y, y)])
        except EnclosureError:
            continue
        before, after = (
            evaluate_exactly(term, {"x": mpmath.mpf(x) + offset, "y": mpmath.mpf(y)}) for offset in (0, step)
        )
        derivative = evaluate_exactly(term.differentiate({"x": ONE}), {"x": mpmath.mpf(x), "y": mpmath.mpf(y)})
        assert mpmath.almosteq(derivative, (after - before) / step, 1e-12, 1e-12), term
        checked_count += 1
    assert checked_count > 100


@pytest.mark.parametrize("scale", [0.01, 1, 30, 1e4])
def test_matrix_exponential_bounds_hold_throughout_the_step(scale):
    generator = np.random.default_rng(3)
    matrix = generator.uniform(-1, 1, (3, 3)) * [1, 1, scale] - np.diag([1, 1, 2 * scale])
    radius = np.abs(matrix) * 1e-9
    exponential = enclose_exponential(matrix, radius, 0.7)
    perturbed = mpmath.matrix(matrix.tolist()) + mpmath.matrix((radius * generator.choice([-1, 1], (3, 3))).tolist())
    values = [np.array(mpmath.expm(perturbed * time).tolist()) for time in (0.7, 0.3, 1e-4, 0)]
    assert (abs(values[0] - exponential.value) <= exponential.error).all()
    assert all((abs(value) <= exponential.supremum).all() for value in values)
    integral = perturbed**-1 * (mpmath.matrix(values[0].tolist()) - mpmath.eye(3))
    assert (abs(np.array(integral.tolist())) <= exponential.integral).all()
    assert exponential.error.max() < 1e-6 * (1 + scale)


def test_interval_products_keep_exact_zeros_and_cover_underflow():
    assert intervals.multiply_intervals((0.0, 2.0), (-3.0, -1.0))[1] == 0
    assert intervals.enclose_power((-1.0, 2.0), 2)[0] == 0
    assert intervals.multiply_intervals((1e-200, 1e-200), (1e-200, 1e-200))[1] > 0
    assert intervals.multiply_intervals((-1e-200, -1e-200), (1e-200, 1e-200))[0] < 0


@pytest.mark.parametrize(("operator", "operand"), [("sqrt", (-1e-300, 1.0)), ("log", (0.0, 1.0)), ("exp", (0.0, 1e3))])
def test_leaving_a_domain_is_an_error(operator, operand):
    with pytest.raises(EnclosureError):
        intervals.FUNCTIONS[operator](operand)
