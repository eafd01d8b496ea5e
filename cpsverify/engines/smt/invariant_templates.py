"""Abstract domains of candidate invariants, each weakened minimally to include every state that it is given.

Each has finite height, which is why bounds are restricted to thresholds.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Protocol

from cpsverify.engines.smt.linear_constraints import ConstraintTable
from cpsverify.model.linear import EQ, LinearConstraint, Rational, make_constraint
from cpsverify.model.terms import TRUE, Op, Sort, Term, Value, const, eq, implies, make_operation, not_

_MAX_PAIRED_ATOMS = 100


class InvariantTemplate(Protocol):
    def include_state(self, values: Mapping[Term, Value]) -> None: ...

    def get_candidates(self) -> list[Term]: ...


class EqualityTemplate:
    """The linear equations among some variables (Karr, 1976)."""

    def __init__(self, variables: Sequence[Term]) -> None:
        self._constraint_table = ConstraintTable()
        self._variables = {self._constraint_table.get_key(variable): variable for variable in variables}
        self._equations: list[LinearConstraint] | None = None

    def include_state(self, values: Mapping[Term, Value]) -> None:
        point = {key: values[variable] for key, variable in self._variables.items()}
        if self._equations is None:
            self._equations = [make_constraint({key: 1}, EQ, value) for key, value in point.items()]
        residuals = {
            equation: sum(coefficient * point[key] for key, coefficient in equation.terms) - equation.bound
            for equation in self._equations
        }
        if violated := [equation for equation in self._equations if residuals[equation]]:
            pivot = min(violated, key=lambda equation: len(equation.terms))
            self._equations = [
                _subtract_multiple(equation, pivot, Fraction(residuals[equation], residuals[pivot]))
                if residuals[equation]
                else equation
                for equation in self._equations
                if equation is not pivot
            ]

    def get_candidates(self) -> list[Term]:
        return [self._constraint_table.to_literal(equation) for equation in self._equations or ()]


def _subtract_multiple(equation: LinearConstraint, pivot: LinearConstraint, factor: Fraction) -> LinearConstraint:
    coefficients: dict[str, Rational] = dict(equation.terms)
    for key, coefficient in pivot.terms:
        coefficients[key] = coefficients.get(key, 0) - factor * coefficient
    return make_constraint(coefficients, EQ, equation.bound - factor * pivot.bound)


class BoundTemplate:
    """A least and a greatest value for each term, from among its thresholds."""

    def __init__(self, thresholds: Mapping[Term, set[Rational]]) -> None:
        self._remaining_thresholds = {
            (term, sign): sorted(sign * value for value in values)
            for term, values in thresholds.items()
            for sign in (1, -1)
        }

    def include_state(self, values: Mapping[Term, Value]) -> None:
        for (term, sign), thresholds in self._remaining_thresholds.items():
            del thresholds[: bisect_left(thresholds, sign * values[term])]

    def get_candidates(self) -> list[Term]:
        candidates = []
        for (term, sign), thresholds in self._remaining_thresholds.items():
            if thresholds:
                bound = const((int if term.sort is Sort.INT else Fraction)(sign * thresholds[0]))
                candidates.append(make_operation(Op.LE, *(term, bound)[::sign]))
        return candidates


class ImplicationTemplate:
    """The constant atoms, the equivalent atoms and, if there are few classes, the implications between them."""

    def __init__(self, atoms: Sequence[Term]) -> None:
        self._signatures = dict.fromkeys([TRUE, *atoms], 0)
        """For each atom, a bit for each state."""

    def include_state(self, values: Mapping[Term, Value]) -> None:
        for atom, signature in self._signatures.items():
            self._signatures[atom] = signature * 2 + (atom is TRUE or bool(values[atom]))

    def get_candidates(self) -> list[Term]:
        all_ones = self._signatures[TRUE]
        literals: dict[int, Term] = {}
        candidates = []
        for atom, signature in self._signatures.items():
            if signature in literals:
                candidates.append(eq(atom, literals[signature]))
            else:
                literals[signature], literals[all_ones ^ signature] = atom, not_(atom)
        if len(literals) <= 2 * _MAX_PAIRED_ATOMS:
            varying = sorted((signature for signature in literals if 0 < signature < all_ones), key=int.bit_count)
            for index, signature in enumerate(varying):
                for superset in _find_minimal_supersets(signature, varying[index + 1 :]):
                    # Each implication also occurs as its contrapositive; keep one.
                    if signature < all_ones ^ superset:
                        candidates.append(implies(literals[signature], literals[superset]))
        return candidates


def _find_minimal_supersets(signature: int, candidates: list[int]) -> list[int]:
    minimal: list[int] = []
    for other in [other for other in candidates if other & signature == signature]:
        if all(other & superset != superset for superset in minimal):
            minimal.append(other)
    return minimal
