"""Enclosures contain the true value, as computed by sympy, and are tight."""

import random
from fractions import Fraction

import pytest
import sympy

from cpsverify.arithmetic.polynomial import Polynomial
from cpsverify.lowering.network import create_exact_evaluator
from cpsverify.readers.yaml_model import parse_model


def evaluate_derived(text):
    evaluator = create_exact_evaluator(
        parse_model(f'derived: {{v: "{text}"}}\nautomata: {{p: {{modes: {{m: }}}}}}'), {}
    )
    return evaluator.get_value("v"), evaluator.real_arithmetic


def generate_positive_expression(rng, depth):
    """Return the text of a random positive expression, and its sympy value."""
    if not depth:
        numerator, denominator = rng.randint(1, 30), rng.randint(2, 9)
        return f"({numerator}/{denominator})", sympy.Rational(numerator, denominator)
    (left_text, left), (right_text, right) = (
        generate_positive_expression(rng, depth - 1),
        generate_positive_expression(rng, rng.randrange(depth)),
    )
    candidates = {
        f"({left_text} + {right_text})": lambda: left + right,
        f"({left_text} * {right_text})": lambda: left * right,
        f"({left_text} / {right_text})": lambda: left / right,
        f"sqrt({left_text})": lambda: sympy.sqrt(left),
        f"exp(-{left_text})": lambda: sympy.exp(-left),
        f"log(1 + {left_text})": lambda: sympy.log(1 + left),
        f"(2 + sin({left_text}) * cos({right_text}))": lambda: 2 + sympy.sin(left) * sympy.cos(right),
        f"({left_text}^(2/3))": lambda: left ** sympy.Rational(2, 3),
        f"max({left_text}, {right_text})": lambda: sympy.Max(left, right),
    }
    text = rng.choice(list(candidates))
    return text, candidates[text]()


@pytest.mark.parametrize("seed", range(30))
def test_enclosure_contains_the_true_value(seed):
    text, expected = generate_positive_expression(random.Random(seed), 3)
    value, arithmetic = evaluate_derived(text)
    low, high = (sympy.Rational(bound.numerator, bound.denominator) for bound in arithmetic.compute_interval(value))
    expected = expected if expected.is_Rational else expected.evalf(150)
    assert low <= expected <= high
    assert high - low < expected / 10**50


@pytest.mark.parametrize("text", ["sqrt(8) / sqrt(2)", "sqrt(2)^2", "exp(1) - exp(1) + 2", "(8/27)^(1/3) * 3"])
def test_cancelled_irrationals_give_an_exact_rational(text):
    value, _ = evaluate_derived(text)
    assert not isinstance(value, Polynomial)
    assert value == 2


def test_a_very_long_fraction_is_enclosed():
    value, arithmetic = evaluate_derived("0.999^10000")
    low, high = arithmetic.compute_interval(value)
    assert low <= Fraction(999, 1000) ** 10000 <= high < low * (1 + Fraction(1, 10**60))
