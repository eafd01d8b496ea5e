"""Sparse polynomials with exact coefficients over named symbols.

They combine with Fractions and ints under `+`, `-` and `*`. A result without symbols is returned as a number,
so a Polynomial is never constant and never zero.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import gcd, lcm, prod
from typing import Any

from cpsverify.model.linear import LinearConstraint, Rational, Relation

Monomial = tuple[str, ...]
"""Symbols in sorted order, each as often as its power. The empty one is 1."""


class Polynomial:
    """`terms` must not be mutated. Construct with `make_symbol`, `make_polynomial` and the operators."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, Rational]) -> None:
        self.terms = terms
        self._hash: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached hash, since string hashes differ between processes."""
        return Polynomial, (self.terms,)

    def __add__(self, other: Coefficient) -> Coefficient:
        if not other:
            return self
        total = dict(self.terms)
        for monomial, weight in get_terms(other).items():
            total[monomial] = total.get(monomial, 0) + weight
        return make_polynomial(total)

    def __mul__(self, other: Coefficient) -> Coefficient:
        if not isinstance(other, Polynomial):
            if other == 1:
                return self
            return Polynomial({monomial: weight * other for monomial, weight in self.terms.items()}) if other else 0
        product: dict[Monomial, Rational] = {}
        for right, right_weight in get_terms(other).items():
            for left, left_weight in self.terms.items():
                monomial = tuple(sorted(left + right)) if right else left
                product[monomial] = product.get(monomial, 0) + left_weight * right_weight
        return make_polynomial(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -weight for monomial, weight in self.terms.items()})

    def __sub__(self, other: Coefficient) -> Coefficient:
        return self + -other

    def __rsub__(self, other: Coefficient) -> Coefficient:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __repr__(self) -> str:
        """Equal polynomials have equal text."""
        summands = []
        for monomial, weight in sorted(self.terms.items()):
            sign = "-" if weight < 0 else ""
            factors = monomial if monomial and abs(weight) == 1 else (str(abs(weight)), *monomial)
            summands.append(sign + "*".join(factors))
        return " + ".join(summands).replace("+ -", "- ")


Coefficient = Polynomial | Fraction | int


def make_symbol(name: str) -> Polynomial:
    return Polynomial({(name,): 1})


def make_polynomial(terms: Mapping[Monomial, Rational]) -> Coefficient:
    nonzero_terms = {monomial: weight for monomial, weight in terms.items() if weight}
    return Polynomial(nonzero_terms) if any(nonzero_terms) else nonzero_terms.get((), 0)


def get_terms(value: Coefficient) -> Mapping[Monomial, Rational]:
    if isinstance(value, Polynomial):
        return value.terms
    return {(): value} if value else {}


def get_symbols(value: Coefficient) -> set[str]:
    return {name for monomial in get_terms(value) for name in monomial}


def evaluate_polynomial(value: Coefficient, values: Mapping[str, Any]) -> Any:
    """Substitute `values`, which may be any objects that support `+` and `*`, for the symbols of `value`."""
    return sum(prod([values[name] for name in monomial], start=weight) for monomial, weight in get_terms(value).items())


def to_primitive(values: list[Coefficient]) -> list[Coefficient]:
    """Return `values` times the positive rational that makes their coefficients coprime integers."""
    coefficients = [coefficient for value in values for coefficient in get_terms(value).values()]
    scale = lcm(*(coefficient.denominator for coefficient in coefficients))
    divisor = gcd(*(coefficient.numerator * (scale // coefficient.denominator) for coefficient in coefficients))
    return [
        make_polynomial(
            {
                monomial: coefficient.numerator * (scale // coefficient.denominator) // divisor
                for monomial, coefficient in get_terms(value).items()
            }
        )
        for value in values
    ]


def divide_by_monomial(value: Coefficient, divisor: Monomial) -> Coefficient:
    def divide_monomial(monomial: Monomial) -> Monomial:
        names = list(monomial)
        for name in divisor:
            names.remove(name)
        return tuple(names)

    return make_polynomial(
        {divide_monomial(monomial): coefficient for monomial, coefficient in get_terms(value).items()}
    )


def make_parametric_constraint(
    weights: Mapping[str, Coefficient], relation: Relation, bound: Coefficient
) -> LinearConstraint:
    """Return a constraint whose coefficients may be polynomials. Only parametric code may read it."""
    terms = tuple(sorted([term for term in weights.items() if term[1]]))
    return LinearConstraint(terms, relation, bound)  # type: ignore[arg-type]


def split_by_symbol(value: Coefficient, name: str) -> tuple[Coefficient, Coefficient]:
    """Return (remainder, cofactor) such that `value` is remainder + name * cofactor, and remainder has no `name`."""
    terms = get_terms(value).items()
    remainder = make_polynomial({monomial: weight for monomial, weight in terms if name not in monomial})
    multiple = make_polynomial({monomial: weight for monomial, weight in terms if name in monomial})
    return remainder, divide_by_monomial(multiple, (name,))


def substitute_symbol(value: Coefficient, name: str, replacement: Coefficient) -> Coefficient:
    remainder, cofactor = split_by_symbol(value, name)
    return remainder + replacement * substitute_symbol(cofactor, name, replacement) if cofactor else remainder
