from decimal import Context
from fractions import Fraction
from math import factorial

import pytest

from cpsverify.arithmetic.transcendental import enclose_transcendental

ARGUMENT = Fraction(3, 4)
REFERENCES = {
    "exp": Fraction(Context(60).exp(Context(60).divide(3, 4))),
    "log": Fraction(Context(60).ln(Context(60).divide(3, 4))),
    "sin": sum((-1) ** term * ARGUMENT ** (2 * term + 1) / factorial(2 * term + 1) for term in range(30)),
    "cos": sum((-1) ** term * ARGUMENT ** (2 * term) / factorial(2 * term) for term in range(30)),
}


@pytest.mark.parametrize("function", REFERENCES)
def test_enclosure_contains_an_independent_reference(function):
    low, high = enclose_transcendental(function, ARGUMENT, ARGUMENT, 100)
    assert low < REFERENCES[function] < high < low + Fraction(1, 2**95)


def test_enclosure_includes_an_interior_extremum():
    assert enclose_transcendental("sin", 1, 2, 100)[1] == 1
