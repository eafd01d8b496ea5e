"""Proposes the Farkas multipliers and vertices that the kernel checks. Nothing here is trusted.

The exact simplex finds an infeasible subset of constraints at one concrete point. Its multipliers are then recomputed
as polynomials, from the null space of that subset, so that one certificate covers a region of parameter values.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Polynomial,
    evaluate_polynomial,
    get_symbols,
    make_parametric_constraint,
)
from cpsverify.arithmetic.simplex import Tableau
from cpsverify.kernel.parametric.farkas import MARGIN, FarkasCertificate, LemmaIndex, combine_constraints
from cpsverify.kernel.parametric.reachability import negate_after_step
from cpsverify.lowering.symbolic.symbols import Point
from cpsverify.model.linear import LT, LinearConstraint, Rational, make_constraint, negate_constraint
from cpsverify.parametric.search.polynomial_factors import extract_common_factor
from cpsverify.parametric.search.range_implication import RangeImplicationChecker
from cpsverify.util.budget import Budget

_MAX_EXTRA_CONSTRAINTS = 4


class _Simplex(Tableau):
    """A tableau over inequalities that reports its infeasible subset and its tight constraints."""

    __slots__ = ()

    def get_farkas_multipliers(self) -> dict[int, int]:
        """Return the multipliers, by constraint index, that sum the constraints to a contradiction."""
        candidates = (
            {key: -coefficient for key, coefficient in equation.items() if key >= 0}
            for equation in self._basic.values()
            if (equation.get(-1) or equation.get(-2, 0)) < 0
        )
        return min((multipliers for multipliers in candidates if min(multipliers.values()) > 0), key=len)

    def get_tight_indices(self) -> list[int]:
        return [index for index in range(len(self._constraints)) if index not in self._basic]


def find_farkas_multipliers(constraints: Sequence[LinearConstraint]) -> dict[int, int] | None:
    """Return multipliers by index for inequalities with rational coefficients, or None if they are feasible."""
    simplex = _Simplex(constraints)
    return None if simplex.is_feasible else simplex.get_farkas_multipliers()


class _LinearCombination(NamedTuple):
    """A combination of constraints: the coefficient of each variable to cancel, and each constraint's multiplier."""

    terms: dict[str, Coefficient]
    multipliers: dict[LinearConstraint, Coefficient]

    def add_scaled(self, scale: Coefficient, other: _LinearCombination, other_scale: Coefficient) -> _LinearCombination:
        terms = {name: scale * value for name, value in self.terms.items()}
        multipliers = {constraint: scale * value for constraint, value in self.multipliers.items()}
        for name, value in other.terms.items():
            terms[name] = terms.get(name, 0) + other_scale * value
        for constraint, value in other.multipliers.items():
            multipliers[constraint] = multipliers.get(constraint, 0) + other_scale * value
        return _LinearCombination({name: value for name, value in terms.items() if value}, multipliers)

    def eliminate_variable(self, name: str, pivot: _LinearCombination) -> _LinearCombination:
        return self.add_scaled(pivot.terms[name], pivot, -self.terms[name]) if name in self.terms else self


class SimplexFarkasOracle(LemmaIndex):
    """Finds certificates at one point. An irrational value is replaced by the midpoint of its enclosure."""

    def __init__(self, range_checker: RangeImplicationChecker, point: Point, budget: Budget) -> None:
        super().__init__()
        self.range_checker = range_checker
        self._point = point
        self._budget = budget
        self._rational_values: dict[Polynomial, Rational] = {}
        self._concrete_constraints: dict[LinearConstraint, LinearConstraint] = {}
        self._feasible_sets: set[frozenset[LinearConstraint]] = set()
        self._vertices: dict[tuple[LinearConstraint, ...], list[int] | None] = {}

    def reuse_answers(self, other: SimplexFarkasOracle) -> None:
        """Share the caches of `other`, which must be for the same point."""
        self._lemmas, self._feasible_sets, self._vertices = other._lemmas, other._feasible_sets, other._vertices
        self._concrete_constraints = other._concrete_constraints

    def evaluate_coefficient(self, value: Coefficient) -> Rational:
        if not isinstance(value, Polynomial):
            return value
        if value not in self._rational_values:
            exact_value = self._point.evaluate_polynomial(value)
            midpoints = {
                name: self._point.real_arithmetic.compute_enclosure((name,)).midpoint
                for name in get_symbols(exact_value)
            }
            self._rational_values[value] = (
                evaluate_polynomial(exact_value, midpoints) if isinstance(exact_value, Polynomial) else exact_value
            )
        return self._rational_values[value]

    def get_sign(self, value: Coefficient) -> int:
        number = self.evaluate_coefficient(value)
        return (number > 0) - (number < 0)

    def evaluate_constraint(self, constraint: LinearConstraint) -> LinearConstraint:
        if (concrete := self._concrete_constraints.get(constraint)) is None:
            coefficients = {name: self.evaluate_coefficient(coefficient) for name, coefficient in constraint.terms}
            concrete = self._concrete_constraints[constraint] = make_constraint(
                coefficients, constraint.relation, self.evaluate_coefficient(constraint.bound)
            )
        return concrete

    def find_certificate(self, constraints: Sequence[LinearConstraint]) -> FarkasCertificate | None:
        if certificate := self.find_lemma(constraints):
            return certificate
        if (key := frozenset(constraints)) in self._feasible_sets:
            return None
        self._budget.charge_work()
        constraints = list(dict.fromkeys(constraints))
        core = find_farkas_multipliers([self.evaluate_constraint(constraint) for constraint in constraints])
        if core is None:
            self._feasible_sets.add(key)
            return None
        support = {constraints[index]: multiplier for index, multiplier in sorted(core.items())}
        return self.cache_certificate(self.compute_multipliers(support, constraints))

    def derive_facts(
        self, facets: Iterable[LinearConstraint], constraints: Sequence[LinearConstraint], variables: Iterable[str]
    ) -> list[LinearConstraint]:
        """Return the combinations of `constraints`, over `variables`, that at the point are `facets`."""
        constraints, names, facts = list(dict.fromkeys(constraints)), {name: name for name in variables}, []
        concrete = list(map(self.evaluate_constraint, constraints))
        for facet in facets:
            if facet in concrete:
                facts.append(constraints[concrete.index(facet)])
                continue
            multipliers = sorted((find_farkas_multipliers([*concrete, *negate_constraint(facet)]) or {}).items())
            support = {constraints[index]: weight for index, weight in multipliers if index < len(constraints)}
            facts.append(self.derive_fact(facet, support, constraints, names))
        return facts

    def derive_fact(
        self,
        facet: LinearConstraint,
        support: Mapping[LinearConstraint, int],
        constraints: Sequence[LinearConstraint],
        final_names: Mapping[str, str],
    ) -> LinearConstraint:
        """Return the combination of `constraints` that `support` gives, which at the point is `facet` after a step."""
        names = {final_name: name for name, final_name in final_names.items()}
        preserved = {final_names[name] for name, _ in facet.terms}
        multipliers = self.compute_multipliers(support, constraints, preserved, names)
        total = combine_constraints(multipliers.items())
        terms = {names[name]: coefficient for name, coefficient in total.terms if name in names}
        scaled, factor = extract_common_factor([total.bound, *terms.values()])
        sign = self.get_sign(factor) or 1
        bound, *coefficients = (sign * value for value in scaled)
        fact = make_parametric_constraint(dict(zip(terms, coefficients, strict=True)), facet.relation, bound)
        self.cache_certificate({**multipliers, negate_after_step(fact, final_names): sign * factor})
        return fact

    def cache_certificate(self, multipliers: Mapping[LinearConstraint, Coefficient]) -> FarkasCertificate:
        self.add_lemma(certificate := self.make_certificate(multipliers))
        return certificate

    def make_certificate(self, multipliers: Mapping[LinearConstraint, Coefficient]) -> FarkasCertificate:
        strict = [
            constraint
            for constraint, multiplier in multipliers.items()
            if constraint.relation is LT and self.get_sign(multiplier) > 0
        ]
        return FarkasCertificate(
            multipliers,
            min(strict, key=lambda constraint: isinstance(multipliers[constraint], Polynomial), default=None),
        )

    def compute_multipliers(
        self,
        support: Mapping[LinearConstraint, int],
        extra_constraints: Sequence[LinearConstraint],
        preserved_variables: Container[str] = (),
        optional_variables: Container[str] = (),
    ) -> dict[LinearConstraint, Coefficient]:
        """Return polynomial multipliers that cancel all but `preserved_variables`, as `support` does at the point.

        A coefficient may be 0 at this point only. Unless its variable is in `optional_variables`, one of
        `extra_constraints` cancels it.
        """

        def to_combination(constraint: LinearConstraint) -> _LinearCombination:
            return _LinearCombination(
                {name: coefficient for name, coefficient in constraint.terms if name not in preserved_variables},
                {constraint: 1},
            )

        combinations = {constraint: to_combination(constraint) for constraint in support}
        pivots: list[tuple[str, _LinearCombination]] = []
        while len(combinations) > 1 and (choice := self._choose_pivot(combinations)):
            constraint, name = choice
            pivots.append((name, combinations.pop(constraint)))
            combinations = {
                key: combination.eliminate_variable(*pivots[-1]) for key, combination in combinations.items()
            }
        total = _LinearCombination({}, {})
        for constraint, combination in combinations.items():
            multiplier = self.evaluate_coefficient(combination.multipliers[constraint])
            total = total.add_scaled(
                1,
                combination,
                self.get_sign(multiplier)
                if len(combinations) == 1
                else support[constraint] * self._get_scale(constraint) / multiplier,
            )
        for _ in range(_MAX_EXTRA_CONSTRAINTS):
            if (name := next((variable for variable in total.terms if variable not in optional_variables), "")) == "":
                break
            if (
                pivot := self._choose_extra_pivot(
                    total.terms[name], name, pivots, list(map(to_combination, extra_constraints))
                )
            ) is None:
                break
            pivots.append((name, pivot))
            total = _LinearCombination({}, {}).add_scaled(
                1, total.eliminate_variable(name, pivot), self.get_sign(pivot.terms[name])
            )
        constraints = [
            constraint
            for constraint in [*(constraint for constraint in total.multipliers if constraint not in support), *support]
            if total.multipliers.get(constraint)
        ]
        multipliers, factor = extract_common_factor([total.multipliers[constraint] for constraint in constraints])
        return {
            constraint: coefficient * (self.get_sign(factor) or 1)
            for constraint, coefficient in zip(constraints, multipliers, strict=True)
        }

    def _get_scale(self, constraint: LinearConstraint) -> Fraction:
        """Return the factor by which `constraint` was multiplied to normalize its concrete form."""
        for name, coefficient in self.evaluate_constraint(constraint).terms:
            return Fraction(coefficient) / self.evaluate_coefficient(dict(constraint.terms)[name])
        return Fraction(1)

    def _choose_pivot(
        self, combinations: Mapping[LinearConstraint, _LinearCombination]
    ) -> tuple[LinearConstraint, str] | None:
        best, min_cost = None, (True, 0)
        for constraint, combination in combinations.items():
            for name, coefficient in combination.terms.items():
                cost = isinstance(coefficient, Polynomial), len(combination.terms)
                if (best is None or cost < min_cost) and self.get_sign(coefficient):
                    best, min_cost = (constraint, name), cost
        return best

    def _choose_extra_pivot(
        self,
        residue: Coefficient,
        name: str,
        pivots: list[tuple[str, _LinearCombination]],
        candidates: list[_LinearCombination],
    ) -> _LinearCombination | None:
        """Return the shortest candidate whose multiplier is non-negative wherever `residue` is not 0."""
        for pivot in pivots:
            candidates = [candidate.eliminate_variable(*pivot) for candidate in candidates]
        low, high = self.range_checker.symbols.get_interval(residue)
        excluded_sign = (low >= 0) - (high <= 0)
        usable = [
            candidate
            for candidate in candidates
            if self.get_sign(candidate.terms.get(name, 0) * next(iter(candidate.multipliers.values())))
            not in (0, excluded_sign)
        ]
        return min(usable, key=lambda candidate: len(candidate.terms), default=None)

    def find_vertex(self, constraints: Sequence[LinearConstraint]) -> Sequence[int] | None:
        if (key := tuple(constraints)) not in self._vertices:
            self._budget.charge_work()
            self._vertices[key] = self._find_max_margin_vertex(list(map(self.evaluate_constraint, constraints)))
        return self._vertices[key]

    def _find_max_margin_vertex(self, constraints: list[LinearConstraint]) -> list[int] | None:
        """The last two `constraints` require a positive margin and bound it. The bound is used only if needed."""
        *system, _, margin_bound = constraints
        for variant in (system, [*system, margin_bound]):
            simplex = _Simplex(variant)
            if not simplex.is_feasible:
                return None
            if (optimum := simplex.get_supremum([(MARGIN, 1)])) is not None:
                return (
                    [index + (index == len(system)) for index in simplex.get_tight_indices()]
                    if optimum.value > 0
                    else None
                )
        return None
