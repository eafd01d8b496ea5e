"""Exact convex polyhedra, not necessarily closed: emptiness, projection, inclusion and bounds.

Projection is integer Fourier-Motzkin elimination, with the simplex to remove redundant constraints. A
`Polyhedron` is never empty: an operation whose result is empty returns None.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from math import gcd, lcm

from cpsverify.arithmetic.simplex import Optimum, Tableau
from cpsverify.model.linear import (
    EQ,
    LE,
    LT,
    And,
    Formula,
    InMode,
    LinearConstraint,
    Or,
    make_integer_constraint,
    negate_constraint,
    rename_variables,
    to_inequalities,
)
from cpsverify.util.budget import Budget

LinearTerms = tuple[tuple[str, int], ...]

# Below this many constraints, eliminating another variable is cheaper than removing redundant ones.
_REDUNDANCY_CHECK_THRESHOLD = 14


class Polyhedron:
    """The solution set of `constraints`. Construct with `make_polyhedron` or `project_constraints`."""

    __slots__ = ("_excluded", "_sample", "_tableau", "constraints")

    def __init__(self, constraints: tuple[LinearConstraint, ...], tableau: Tableau | None = None) -> None:
        self.constraints = constraints
        self._tableau = tableau
        self._sample: tuple[dict[str, int], int] | None = None
        self._excluded: dict[LinearConstraint, bool] = {}

    def __reduce__(self) -> tuple[type[Polyhedron], tuple[tuple[LinearConstraint, ...]]]:
        return Polyhedron, (self.constraints,)

    def __repr__(self) -> str:
        return " and ".join(map(str, self.constraints)) or "true"

    @property
    def tableau(self) -> Tableau:
        if self._tableau is None:
            self._tableau = Tableau(self.constraints)
        return self._tableau

    def get_point(self) -> Mapping[str, Fraction]:
        return self.tableau.get_point()

    def get_supremum(self, terms: Iterable[tuple[str, int]]) -> Optimum | None:
        """Return the supremum of the weighted sum `terms`, or None if it is unbounded."""
        return self.tableau.get_supremum(terms)

    def is_sample_in(self, constraints: Iterable[LinearConstraint]) -> bool:
        """Return whether a cached sample point satisfies `constraints`: a cheap filter for most queries."""
        if self._sample is None:
            point = self.get_point()
            scale = lcm(*(value.denominator for value in point.values()))
            self._sample = {n: v.numerator * (scale // v.denominator) for n, v in point.items()}, scale
        values, scale = self._sample
        for terms, relation, bound in constraints:
            slack = bound * scale
            for name, weight in terms:
                slack -= weight * values.get(name, 0)
            if slack < 0 or (relation is EQ if slack else relation is LT):
                return False
        return True

    def implies_constraint(self, constraint: LinearConstraint) -> bool:
        return constraint in self.constraints or all(map(self.tableau.implies_constraint, to_inequalities(constraint)))

    def excludes_constraint(self, constraint: LinearConstraint) -> bool:
        """Return whether no point of the polyhedron satisfies `constraint`."""
        if constraint not in self._excluded:
            self._excluded[constraint] = not self.is_sample_in([constraint]) and any(
                map(self.implies_constraint, negate_constraint(constraint))
            )
        return self._excluded[constraint]

    def is_subset_of(self, constraints: Sequence[LinearConstraint]) -> bool:
        """Return whether every point of the polyhedron satisfies `constraints`."""
        return self.is_sample_in(constraints) and all(map(self.implies_constraint, constraints))

    def intersect_with(self, constraints: Iterable[LinearConstraint]) -> Polyhedron | None:
        return make_polyhedron([*self.constraints, *constraints])

    def has_point_in(self, constraints: Sequence[LinearConstraint]) -> bool:
        return self.is_sample_in(constraints) or self.intersect_with(constraints) is not None

    def apply_renaming(self, rename: Callable[[str], str]) -> Polyhedron:
        """Return the polyhedron over renamed variables. `rename` must be injective."""
        return Polyhedron(tuple(sorted([rename_variables(constraint, rename) for constraint in self.constraints])))


UNIVERSE = Polyhedron(())


def _negate_terms(terms: LinearTerms) -> LinearTerms:
    return tuple([(name, -weight) for name, weight in terms])


def tighten_constraints(constraints: Iterable[LinearConstraint]) -> list[LinearConstraint] | None:
    """Keep the tightest constraint per direction, merging opposite pairs into equalities. None if empty."""
    tightest: dict[LinearTerms, tuple[LinearConstraint, int]] = {}
    for original in constraints:
        if not original.terms:
            if not original.is_satisfied_by({}):
                return None
            continue
        for constraint in to_inequalities(original):
            terms = constraint.terms
            scale = 1 if terms[0][1] in (1, -1) else gcd(*[weight for _, weight in terms])
            direction = terms if scale == 1 else tuple([(name, weight // scale) for name, weight in terms])
            if previous := tightest.get(direction):
                bound_difference = constraint.bound * previous[1] - previous[0].bound * scale
                if bound_difference > 0 or (bound_difference == 0 and constraint.relation is LE):
                    continue
            tightest[direction] = constraint, scale
    merged: dict[LinearTerms, LinearConstraint] = {
        direction: constraint for direction, (constraint, _) in tightest.items()
    }
    for direction, (constraint, scale) in tightest.items():
        if direction[0][1] > 0 and (opposite := tightest.get(reverse := _negate_terms(direction))):
            width = constraint.bound * opposite[1] + opposite[0].bound * scale
            if width < 0 or (width == 0 and LT in (constraint.relation, opposite[0].relation)):
                return None
            if width == 0:
                merged[direction] = LinearConstraint(constraint.terms, EQ, constraint.bound)
                del merged[reverse]
    return list(merged.values())


def make_polyhedron(constraints: Iterable[LinearConstraint]) -> Polyhedron | None:
    """Return the solution set of `constraints`, or None if it is empty. Redundant constraints may remain."""
    tightened = tighten_constraints(constraints)
    if tightened is None:
        return None
    tableau = Tableau(tightened)
    return Polyhedron(tuple(tightened), tableau) if tableau.is_feasible else None


def make_minimal_polyhedron(
    constraints: Collection[LinearConstraint], budget: Budget | None = None
) -> Polyhedron | None:
    """As `make_polyhedron`, with constraints sorted and redundant inequalities removed, longest first."""
    if budget:
        budget.charge_work(len(constraints) ** 2 / 40)
    polyhedron = make_polyhedron(constraints)
    if polyhedron is None:
        return None
    tableau = polyhedron.tableau
    by_length = sorted(enumerate(polyhedron.constraints), key=lambda item: -len(item[1].terms))
    irredundant = [
        constraint
        for index, constraint in by_length
        if constraint.relation is EQ or not tableau.drop_if_redundant(index)
    ]
    return Polyhedron(tuple(sorted(irredundant)), tableau)


def _cancel_variable(
    constraint: LinearConstraint, weight: int, other: LinearConstraint, other_weight: int
) -> LinearConstraint:
    """Cancel the variable with these weights, which differ in sign unless `other` is an equality."""
    scale, other_scale = abs(other_weight), -weight if other_weight > 0 else weight
    weights = {name: scale * value for name, value in constraint.terms}
    for name, value in other.terms:
        weights[name] = weights.get(name, 0) + other_scale * value
    relation = max(constraint.relation, other.relation)
    return make_integer_constraint(weights, relation, scale * constraint.bound + other_scale * other.bound)


def _partition_by_variable(
    constraints: Iterable[LinearConstraint], variable: str
) -> tuple[list[LinearConstraint], list[tuple[LinearConstraint, int]]]:
    """Return the constraints without `variable`, and those with it, paired with its weight."""
    without_variable, with_variable = [], []
    for constraint in constraints:
        for name, weight in constraint.terms:
            if name == variable:
                with_variable.append((constraint, weight))
                break
        else:
            without_variable.append(constraint)
    return without_variable, with_variable


def _solve_equalities(constraints: list[LinearConstraint], eliminated: Collection[str]) -> list[LinearConstraint]:
    while solvable := [
        constraint
        for constraint in constraints
        if constraint.relation is EQ and any(n in eliminated for n, _ in constraint.terms)
    ]:
        pivot = min(solvable, key=lambda constraint: len(constraint.terms))
        variable, pivot_weight = next(term for term in pivot.terms if term[0] in eliminated)
        constraints, with_variable = _partition_by_variable(constraints, variable)
        constraints += [
            _cancel_variable(constraint, weight, pivot, pivot_weight)
            for constraint, weight in with_variable
            if constraint is not pivot
        ]
    return constraints


def _choose_variable(constraints: Iterable[LinearConstraint], eliminated: Collection[str]) -> str | None:
    """Return the variable whose elimination adds the fewest constraints."""
    signs: dict[str, list[int]] = {}
    for constraint in constraints:
        for name, weight in constraint.terms:
            if name in eliminated:
                signs.setdefault(name, [0, 0])[weight > 0] += 1
    return min(signs, key=lambda name: (signs[name][0] - 1) * (signs[name][1] - 1), default=None)


def eliminate_variables(
    constraints: Iterable[LinearConstraint], eliminated: Collection[str], budget: Budget | None = None
) -> list[LinearConstraint] | None:
    """Existentially quantify `eliminated` in `constraints`. The result may be redundant or unsatisfiable."""
    current = tighten_constraints(_solve_equalities(list(constraints), eliminated))
    baseline_count = max(_REDUNDANCY_CHECK_THRESHOLD, len(current or ()))
    while current is not None and (variable := _choose_variable(current, eliminated)) is not None:
        without_variable, with_variable = _partition_by_variable(current, variable)
        if any(constraint.relation is EQ for constraint, _ in with_variable):
            current = tighten_constraints(_solve_equalities(current, eliminated))
            continue
        upper_bounds = [entry for entry in with_variable if entry[1] > 0]
        lower_bounds = [entry for entry in with_variable if entry[1] < 0]
        if budget:
            budget.charge_work(len(upper_bounds) * len(lower_bounds) / 20)
        current = tighten_constraints(
            without_variable + [_cancel_variable(*upper, *lower) for upper in upper_bounds for lower in lower_bounds]
        )
        if current and len(current) > baseline_count * 1.5:
            if (reduced := make_minimal_polyhedron(current, budget)) is None:
                return None
            current = list(reduced.constraints)
            baseline_count = max(_REDUNDANCY_CHECK_THRESHOLD, len(current))
    return current


def project_constraints(
    constraints: Iterable[LinearConstraint], eliminated: Collection[str], budget: Budget | None = None
) -> Polyhedron | None:
    """Return the solution set of `constraints` with the `eliminated` variables projected out."""
    remaining = eliminate_variables(constraints, eliminated, budget)
    return None if remaining is None else make_minimal_polyhedron(remaining, budget)


def subtract_union(
    region: Polyhedron, others: Iterable[Sequence[LinearConstraint]], budget: Budget | None = None
) -> Iterator[Polyhedron]:
    """Lazily yield disjoint polyhedra whose union is `region` minus the union of `others`."""
    candidates = list(others)
    pending = [(region, 0)]
    while pending:
        remainder, start = pending.pop()
        if budget:
            budget.charge_work(1 + (len(candidates) - start) / 4)
        index = next((i for i in range(start, len(candidates)) if remainder.has_point_in(candidates[i])), None)
        if index is None:
            yield remainder
            continue
        preceding: list[LinearConstraint] = []
        for constraint in candidates[index]:
            if not remainder.implies_constraint(constraint):
                outside = (
                    remainder.intersect_with([*preceding, negation]) for negation in negate_constraint(constraint)
                )
                pending += [(difference, index + 1) for difference in outside if difference]
                preceding.append(constraint)


def is_covered(region: Polyhedron, others: Sequence[Sequence[LinearConstraint]], budget: Budget | None = None) -> bool:
    """Return whether `region` is included in the union of `others`."""
    if any(map(region.is_subset_of, others)):
        return True
    if len(others) < 2 or not any(map(region.is_sample_in, others)):
        return False
    return next(subtract_union(region, others, budget), None) is None


def intersect_formula(region: Polyhedron, formula: Formula, budget: Budget | None = None) -> Iterator[Polyhedron]:
    """Yield polyhedra whose union is `region` intersected with `formula`, which has no mode tests."""
    pending: list[tuple[Polyhedron, tuple[Formula, ...]]] = [(region, (formula,))]
    while pending:
        current, conjuncts = pending.pop()
        constraints: list[LinearConstraint] = []
        disjunctions: list[Or] = []
        stack = list(conjuncts)
        while stack:
            operand = stack.pop()
            assert not isinstance(operand, InMode)
            if isinstance(operand, And):
                stack += operand.operands
            elif isinstance(operand, Or):
                disjunctions.append(operand)
            else:
                constraints.append(operand)
        if budget:
            budget.charge_work()
        if (narrowed := current.intersect_with(constraints) if constraints else current) is None:
            continue
        if len(disjunctions) > 1:
            disjunctions = [
                c
                for c in disjunctions
                if not any(isinstance(p, LinearConstraint) and narrowed.implies_constraint(p) for p in c.operands)
            ]
        if not disjunctions:
            yield narrowed
            continue
        shortest, *remaining = sorted(disjunctions, key=lambda disjunction: len(disjunction.operands))
        pending += [(narrowed, (disjunct, *remaining)) for disjunct in reversed(shortest.operands)]
