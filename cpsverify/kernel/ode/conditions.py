"""Conditions on the state, in disjunctive normal form, with exact bounds on normalized terms.

Comparisons of the same term share one key, so `x <= 0` contradicts `x > 0` without any arithmetic. That is
how a guard is matched with the boundary of an invariant, which no enclosure could do.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import inf

from cpsverify.arithmetic.validated.intervals import EnclosureError, FloatInterval, enclose_rational
from cpsverify.model.real_terms import RealTerm, sum_terms, to_term

MAX_CASES = 20_000

type Endpoint = tuple[Fraction | int | float, int]
"""A rational or an infinity, and the sign of an infinitesimal offset, which makes a bound strict."""


@dataclass(frozen=True)
class Bounds:
    lower: Endpoint = (-inf, 0)
    upper: Endpoint = (inf, 0)

    @staticmethod
    def from_ends(low: Fraction | float, high: Fraction | float) -> Bounds:
        low, high = [Fraction(end) if isinstance(end, float) and abs(end) < inf else end for end in (low, high)]
        return Bounds((low, 0), (high, 0))

    @cached_property
    def interval(self) -> FloatInterval:
        return enclose_rational(self.lower[0])[0], enclose_rational(self.upper[0])[1]

    @cached_property
    def point(self) -> Fraction | None:
        return Fraction(self.lower[0]) if self.lower == self.upper else None

    @property
    def closure(self) -> Bounds:
        return Bounds((self.lower[0], 0), (self.upper[0], 0))

    def intersect_bounds(self, other: Bounds) -> Bounds | None:
        lower, upper = max(self.lower, other.lower), min(self.upper, other.upper)
        return Bounds(lower, upper) if lower <= upper else None

    def join_bounds(self, other: Bounds) -> Bounds:
        return Bounds(min(self.lower, other.lower), max(self.upper, other.upper))

    def contains_bounds(self, other: Bounds) -> bool:
        return self.lower <= other.lower and other.upper <= self.upper

    def excludes_values(self, values: FloatInterval) -> bool:
        low, high = self.interval
        return (values[1], 0) < (low, self.lower[1]) or (values[0], 0) > (high, self.upper[1])

    def list_complement(self) -> list[Bounds]:
        (low, low_offset), (high, high_offset) = self.lower, self.upper
        below = [Bounds(upper=(low, low_offset - 1))] if low > -inf else []
        return below + ([Bounds(lower=(high, high_offset + 1))] if high < inf else [])

    def transform_affinely(self, factor: Fraction | int, offset: Fraction | int = 0) -> Bounds:
        """Return the bounds of factor * value + offset, for a nonzero `factor`."""
        ends = [(value * factor + offset, side if factor > 0 else -side) for value, side in (self.lower, self.upper)]
        return Bounds(*(ends if factor > 0 else ends[::-1]))

    def __add__(self, other: Bounds) -> Bounds:
        lower = self.lower[0] + other.lower[0], max(self.lower[1], other.lower[1])
        return Bounds(lower, (self.upper[0] + other.upper[0], min(self.upper[1], other.upper[1])))


UNBOUNDED = Bounds()
NONPOSITIVE, NEGATIVE, NULL = Bounds(upper=(0, 0)), Bounds(upper=(0, -1)), Bounds((0, 0), (0, 0))
UNIT = Bounds.from_ends(-1, 1)

type Case = Mapping[RealTerm, Bounds]
"""A conjunction. Each term has no constant, and its first weight is 1."""

type Condition = list[Case]
"""A disjunction: `[]` is false and `[{}]` is true."""


def normalize_term(term: RealTerm) -> tuple[RealTerm, Fraction]:
    """Return (key, factor) with term == factor * key + term.constant, for a nonconstant `term`."""
    factor = Fraction(next(iter(term.weights.values())))
    if factor == 1 and not term.constant:
        return term, factor
    return sum_terms([(1 / factor, RealTerm(term.weights))]), factor


def make_case(constraints: Iterable[tuple[RealTerm, Bounds]], start: Case | None = None) -> Case | None:
    """Conjoin `constraints` with `start`. Return None if their bounds contradict each other."""
    case = dict(start or {})
    for term, bounds in constraints:
        if not term.weights:
            if not bounds.contains_bounds(Bounds.from_ends(term.constant, term.constant)):
                return None
            continue
        key, factor = normalize_term(term)
        if key is not term:
            bounds = bounds.transform_affinely(1 / factor, -term.constant / factor)
        intersection = bounds.intersect_bounds(case[key]) if key in case else bounds
        if intersection is None:
            return None
        case[key] = intersection
    return case


def conjoin_cases(left: Case, right: Case) -> Case | None:
    case = dict(left)
    for term, bounds in right.items():
        intersection = bounds.intersect_bounds(case[term]) if term in case else bounds
        if intersection is None:
            return None
        case[term] = intersection
    return case


def conjoin_conditions(left: Condition, right: Condition) -> Condition:
    if len(left) * len(right) > MAX_CASES:
        raise EnclosureError(f"a condition has more than {MAX_CASES:,} cases")
    return [case for one in left for other in right if (case := conjoin_cases(one, other)) is not None]


def subtract_condition(condition: Condition, removed: Condition) -> Condition:
    """Return `condition` and not `removed`, splitting only the cases that overlap."""
    for case in removed:
        remaining: Condition = []
        for current in condition:
            if conjoin_cases(current, case) is None:
                remaining.append(current)
                continue
            for term, bounds in case.items():
                remaining += conjoin_conditions([current], [{term: outside} for outside in bounds.list_complement()])
                (current,) = conjoin_conditions([current], [{term: bounds}])
        if len(condition := remaining) > MAX_CASES:
            raise EnclosureError(f"a condition has more than {MAX_CASES:,} cases")
    return condition


def substitute_case(case: Case, replacements: Mapping[str, RealTerm]) -> Case | None:
    return make_case([(term.substitute(replacements), bounds) for term, bounds in case.items()])


def join_cases(cases: list[Case]) -> Case:
    """Return a case that each of `cases` implies."""
    joined = cases[0]
    for case in cases[1:]:
        joined = {term: bounds.join_bounds(case[term]) for term, bounds in joined.items() if term in case}
    return joined


def get_exact_values(facts: Case) -> dict[str, RealTerm]:
    """Return the variables that `facts` fixes."""
    return {
        term.text: to_term(bounds.point)
        for term, bounds in facts.items()
        if bounds.point is not None and term.text in term.variables
    }


def restrict_case(case: Case, facts: Case) -> Case | None:
    """Conjoin `case` with `facts`, after deciding each term whose variables the facts fix."""
    values = get_exact_values(facts)
    constraints = [
        (term.substitute(values) if term.variables <= values.keys() else term, bounds) for term, bounds in case.items()
    ]
    return make_case(constraints, facts)


def derive_bounds(term: RealTerm, facts: Case) -> Bounds:
    """Bound `term` exactly, from the facts on it and on its summands."""
    bounds = Bounds.from_ends(term.constant, term.constant)
    for name, weight in term.weights.items():
        bounds += facts.get(to_term(name), UNBOUNDED).transform_affinely(weight)
    if len(term.weights) > 1:
        key, factor = normalize_term(term)
        return bounds.intersect_bounds(facts.get(key, UNBOUNDED).transform_affinely(factor, term.constant)) or bounds
    return bounds
