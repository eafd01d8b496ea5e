"""Interval arithmetic with exact bounds (Moore, 1966). The only floats are the infinities."""

from collections.abc import Callable
from itertools import groupby
from math import inf
from typing import Any

from cpsverify.arithmetic.polynomial import Coefficient, Monomial, get_terms
from cpsverify.model.linear import Rational

type Interval[Bound = Rational | float] = tuple[Bound, Bound]


def _add_bounds(left: Any, right: Any) -> Any:
    """Avoid converting a rational to float, which could overflow."""
    return left if type(left) is float else right if type(right) is float else left + right


def _multiply_bounds(left: Any, right: Any) -> Any:
    if type(left) is not float and type(right) is not float:
        return left * right
    return 0 if not left or not right else inf if (left > 0) == (right > 0) else -inf


def multiply_intervals[Bound](left: Interval[Bound], right: Interval[Bound]) -> Interval[Bound]:
    products = [_multiply_bounds(left_bound, right_bound) for left_bound in left for right_bound in right]
    return min(products), max(products)


def enclose_monomial[Bound](monomial: Monomial, get_interval: Callable[[str], Interval[Bound]]) -> Interval[Bound]:
    total: Interval[Any] = (1, 1)
    for name, repeats in groupby(monomial):
        power: Interval[Any] = get_interval(name)
        exponent = len(list(repeats))
        for _ in range(exponent - 1):
            power = multiply_intervals(power, get_interval(name))
        total = multiply_intervals(total, power if exponent % 2 else (max(power[0], 0), power[1]))
    return total


def enclose_polynomial[Bound](
    value: Coefficient, get_interval: Callable[[Monomial], Interval[Bound]]
) -> Interval[Bound]:
    low: Any = 0
    high: Any = 0
    for monomial, coefficient in get_terms(value).items():
        term_low, term_high = get_interval(monomial)[:: 1 if coefficient > 0 else -1]
        low = _add_bounds(low, _multiply_bounds(coefficient, term_low))
        high = _add_bounds(high, _multiply_bounds(coefficient, term_high))
    return low, high
