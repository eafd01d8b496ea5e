"""Linear constraints over a system's terms, and the operations with which PDR generalizes them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import gcd

from cpsverify.model.linear import EQ, LE, LT, LinearConstraint, Relation, make_integer_constraint
from cpsverify.model.terms import Op, Sort, Term, const, make_operation


def combine_constraints(
    left_factor: int, left: LinearConstraint, right_factor: int, right: LinearConstraint, relation: Relation
) -> LinearConstraint:
    coefficients = {key: left_factor * coefficient for key, coefficient in left.terms}
    for key, coefficient in right.terms:
        coefficients[key] = coefficients.get(key, 0) + right_factor * coefficient
    return make_integer_constraint(coefficients, relation, left_factor * left.bound + right_factor * right.bound)


class ConstraintTable:
    """A two-way mapping between linear constraints over term keys and their literals."""

    def __init__(self) -> None:
        self.terms: dict[str, Term] = {}
        self.constraints: dict[Term, LinearConstraint] = {}
        self._keys: dict[Term, str] = {}
        self._literals: dict[LinearConstraint, Term] = {}

    def get_key(self, term: Term) -> str:
        if term not in self._keys:
            self._keys[term] = key = str(len(self._keys))
            self.terms[key] = term
        return self._keys[term]

    def is_integral(self, constraint: LinearConstraint) -> bool:
        return all(self.terms[key].sort is Sort.INT for key, _ in constraint.terms)

    def tighten_bound(self, constraint: LinearConstraint) -> LinearConstraint:
        if constraint.relation is EQ or not constraint.terms or not self.is_integral(constraint):
            return constraint
        divisor = gcd(*[coefficient for _, coefficient in constraint.terms])
        terms = tuple([(key, coefficient // divisor) for key, coefficient in constraint.terms])
        return LinearConstraint(terms, LE, (constraint.bound - (constraint.relation is LT)) // divisor)

    def to_literal(self, constraint: LinearConstraint) -> Term:
        if constraint not in self._literals:
            number_type = int if self.is_integral(constraint) else Fraction
            summands = []
            for key, coefficient in constraint.terms:
                term = self.terms[key]
                if number_type is Fraction and term.sort is Sort.INT:
                    term = make_operation(Op.TO_REAL, term)
                summands.append(
                    term if coefficient == 1 else make_operation(Op.MUL, const(number_type(coefficient)), term)
                )
            total = make_operation(Op.ADD, *summands) if len(summands) != 1 else summands[0]
            op = {EQ: Op.EQ, LE: Op.LE, LT: Op.LT}[constraint.relation]
            self._literals[constraint] = literal = make_operation(op, total, const(number_type(constraint.bound)))
            self.constraints[literal] = constraint
        return self._literals[constraint]


def _compute_gcd(constraint: LinearConstraint) -> int:
    return gcd(*[coefficient for _, coefficient in constraint.terms])


def get_direction(constraint: LinearConstraint) -> tuple[tuple[str, int], ...]:
    """Return the coefficients divided by their gcd, which parallel constraints share."""
    scale = _compute_gcd(constraint)
    return tuple([(key, coefficient // scale) for key, coefficient in constraint.terms])


def extrapolate_constraints(
    earlier: Sequence[LinearConstraint], later: Sequence[LinearConstraint]
) -> Iterator[list[LinearConstraint]]:
    """Yield the hull of the polyhedra on the line through `earlier` and `later`, then of those on the ray."""
    earlier_bounds = {
        get_direction(constraint): Fraction(constraint.bound, _compute_gcd(constraint)) for constraint in earlier
    }
    bound_deltas = {
        constraint: constraint.bound - earlier_bounds[get_direction(constraint)] * _compute_gcd(constraint)
        for constraint in later
    }
    line_hull = [constraint for constraint in later if not bound_deltas[constraint]]
    tightening = [constraint for constraint in later if bound_deltas[constraint] < 0]
    for loosening in [constraint for constraint in later if bound_deltas[constraint] > 0]:
        for constraint in tightening:
            ratio = bound_deltas[loosening] / -bound_deltas[constraint]
            relation = max(loosening.relation, constraint.relation)
            line_hull.append(combine_constraints(ratio.denominator, loosening, ratio.numerator, constraint, relation))
    line_hull = [constraint for constraint in line_hull if constraint.terms]
    if any(bound_deltas.values()):
        yield line_hull
    if 0 < len(tightening) < sum(map(bool, bound_deltas.values())):
        yield line_hull + tightening
