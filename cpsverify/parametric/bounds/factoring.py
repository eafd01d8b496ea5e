"""Splits a condition's value into a factor and a function, so that proofs that meet at a root of it can be joined."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Monomial,
    divide_by_monomial,
    get_symbols,
    get_terms,
    make_polynomial,
)
from cpsverify.parametric.search.polynomial_factors import find_common_monomial


def iter_factorizations(
    value: Coefficient, functions: Iterable[Coefficient]
) -> Iterator[tuple[Coefficient, Coefficient]]:
    """Yield pairs (factor, function) whose product is `value`. The last one has a monomial as its factor."""
    term_count, symbols = len(get_terms(value)), get_symbols(value)
    for function in functions:
        is_candidate = 1 < len(get_terms(function)) < term_count and get_symbols(function) <= symbols
        if is_candidate and (quotient := _divide_exactly(value, function)) is not None:
            yield quotient, function
    common = find_common_monomial([value]) if term_count > 1 else ()
    yield make_polynomial({common: 1}), divide_by_monomial(value, common)


def _divide_exactly(dividend: Coefficient, divisor: Coefficient) -> Coefficient | None:
    """Return None if there is a remainder."""
    leading, quotient = _get_leading_monomial(divisor), make_polynomial({})
    while dividend:
        if not Counter(leading) <= Counter(monomial := _get_leading_monomial(dividend)):
            return None
        weight = Fraction(get_terms(dividend)[monomial], get_terms(divisor)[leading])
        term = divide_by_monomial(make_polynomial({monomial: weight}), leading)
        dividend, quotient = dividend - term * divisor, quotient + term
    return quotient


def _get_leading_monomial(value: Coefficient) -> Monomial:
    """By degree and then by sorted names, which is a monomial order."""
    return max(get_terms(value), key=lambda monomial: (len(monomial), monomial))
