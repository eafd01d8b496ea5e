"""Removes common factors of polynomials, which would otherwise double the degree at each step of a proof."""

from collections import Counter
from fractions import Fraction
from functools import reduce
from typing import Any

lazy from sympy import ZZ, ring

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Monomial,
    divide_by_monomial,
    get_symbols,
    get_terms,
    make_polynomial,
    to_primitive,
)


def find_common_monomial(values: list[Coefficient]) -> Monomial:
    monomials = [monomial for value in values for monomial in get_terms(value)]
    if not monomials or () in monomials:
        return ()
    return tuple(sorted(reduce(Counter.__and__, map(Counter, monomials)).elements()))


def extract_common_factor(values: list[Coefficient]) -> tuple[list[Coefficient], Coefficient]:
    """Return the quotients, which have integer coefficients, and the common factor."""
    nonzero_index = next((index for index, value in enumerate(values) if value), None)
    if nonzero_index is None:
        return values, 1
    quotients = to_primitive(values)
    monomial, coefficient = next(iter(get_terms(values[nonzero_index]).items()))
    scale = Fraction(coefficient) / get_terms(quotients[nonzero_index])[monomial]
    if common := find_common_monomial(quotients):
        quotients = [divide_by_monomial(value, common) for value in quotients]
    factor = make_polynomial({common: scale.numerator if scale.denominator == 1 else scale})
    if any(len(get_terms(value)) == 1 for value in quotients):
        return quotients, factor
    quotients, divisor = _divide_by_gcd(quotients)
    return quotients, factor * divisor


def find_factors(value: Coefficient) -> list[Coefficient]:
    """Return the irreducible factors of `value`, up to constants."""
    if max(map(len, get_terms(value)), default=0) < 2:
        return [value]
    (element,), names = _to_ring(to_primitive([value]))
    return [_from_ring(factor, names) for factor, _ in element.factor_list()[1]]


def _divide_by_gcd(values: list[Coefficient]) -> tuple[list[Coefficient], Coefficient]:
    elements, names = _to_ring(values)
    divisor = reduce(lambda left, right: left.gcd(right), elements)
    return [_from_ring(element.exquo(divisor), names) for element in elements], _from_ring(divisor, names)


def _to_ring(values: list[Coefficient]) -> tuple[list[Any], list[str]]:
    """Return `values`, whose coefficients are integers, as elements of a SymPy ring, and the ring's symbols."""
    names = sorted({name for value in values for name in get_symbols(value)})
    domain = ring([f"x{index}" for index in range(len(names))], ZZ)[0]
    terms = ({tuple(map(monomial.count, names)): k for monomial, k in get_terms(value).items()} for value in values)
    return list(map(domain, terms)), names


def _from_ring(element: Any, names: list[str]) -> Coefficient:
    counts = ((Counter(dict(zip(names, powers, strict=True))), coefficient) for powers, coefficient in element.items())
    return make_polynomial({tuple(count.elements()): int(coefficient) for count, coefficient in counts})
