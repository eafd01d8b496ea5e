"""An exact simplex on sparse integer equations, for the small systems that describe polyhedra.

Constraint i gets a slack s_i >= 0, and a strict one is tightened by an infinitesimal (Dutertre and de Moura,
"A fast linear-arithmetic solver for DPLL(T)", 2006). Free variables are eliminated once, which leaves a
tableau over slacks only. Bland's rule guarantees termination.

Invariant: an equation is `sum(weight * column) == 0`, in which the column that it defines has a negative
weight. So the other weights' signs are their effects on that column, and nonbasic columns are 0.
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import gcd
from typing import NamedTuple

from cpsverify.model.linear import EQ, LT, LinearConstraint

# Slack columns are numbered from 0 up; free variables are below _OBJECTIVE.
_ONE, _EPSILON, _OBJECTIVE = -1, -2, -3

Equation = dict[int, int]


class Optimum(NamedTuple):
    value: Fraction
    attained: bool


def substitute_column(equation: Equation, column: int, definition: Equation) -> Equation:
    weight, scale = equation[column], -definition[column]
    result = equation.copy() if scale == 1 else {key: scale * value for key, value in equation.items()}
    for key, value in definition.items():
        if total := result.get(key, 0) + weight * value:
            result[key] = total
        else:
            del result[key]
    divisor = gcd(*result.values())
    return result if divisor <= 1 else {key: value // divisor for key, value in result.items()}


def _solve_for_column(column: int, equation: Equation) -> Equation:
    return equation if equation[column] < 0 else {key: -value for key, value in equation.items()}


def _is_negative(equation: Equation) -> bool:
    return (equation.get(_ONE) or equation.get(_EPSILON, 0)) < 0


class Tableau:
    """A simplex tableau. If `is_feasible`, its basic solution stays feasible through every query."""

    __slots__ = ("_basic", "_columns", "_constraints", "_definitions", "is_feasible")

    def __init__(self, constraints: Sequence[LinearConstraint]) -> None:
        self._constraints = constraints
        self._columns: dict[str, int] = {}
        self._basic: dict[int, Equation] = {}
        self._definitions: list[tuple[int, Equation]] = []
        self.is_feasible = self._load_constraints() and self._restore_feasibility()

    def _make_equation(self, terms: Iterable[tuple[str, int]], bound: int) -> Equation:
        """Return `bound - terms` over the free variables."""
        columns = self._columns
        equation = {columns.setdefault(name, _OBJECTIVE - 1 - len(columns)): -weight for name, weight in terms}
        if bound:
            equation[_ONE] = bound
        return equation

    def _expand_definitions(self, equation: Equation) -> Equation:
        for column, definition in self._definitions:
            if column in equation:
                equation = substitute_column(equation, column, definition)
        return equation

    def _load_constraints(self) -> bool:
        # Equalities go first, so that each still has a free variable to solve for; short constraints keep it sparse.
        order = sorted(enumerate(self._constraints), key=lambda item: (item[1].relation is not EQ, len(item[1].terms)))
        for slack, constraint in order:
            equation = self._make_equation(constraint.terms, constraint.bound)
            if constraint.relation is not EQ:
                equation[slack] = -1
                if constraint.relation is LT:
                    equation[_EPSILON] = -1
            equation = self._expand_definitions(equation)
            if (free_column := min(equation, default=0)) < _OBJECTIVE:
                self._definitions.append((free_column, _solve_for_column(free_column, equation)))
            elif constraint.relation is not EQ:
                self._basic[slack] = equation
            elif equation:
                return False
        return True

    def _pivot_columns(self, leaving: int, entering: int) -> Equation:
        basic = self._basic
        definition = _solve_for_column(entering, basic.pop(leaving))
        for slack, equation in basic.items():
            if entering in equation:
                basic[slack] = substitute_column(equation, entering, definition)
        basic[entering] = definition
        return definition

    def _restore_feasibility(self) -> bool:
        while negative_slacks := [slack for slack, equation in self._basic.items() if _is_negative(equation)]:
            leaving = min(negative_slacks)
            candidates = [key for key, weight in self._basic[leaving].items() if key >= 0 and weight > 0]
            if not candidates:
                return False
            self._pivot_columns(leaving, min(candidates))
        return True

    def _select_leaving_slack(self, entering: int, least_preferred: int | None = None) -> int | None:
        """Ratio test: return the slack that reaches 0 first as `entering` increases."""
        best, best_one, best_epsilon, best_rate = None, 0, 0, 0
        for slack, equation in self._basic.items():
            if (rate := -equation.get(entering, 0)) > 0:
                one, epsilon = equation.get(_ONE, 0), equation.get(_EPSILON, 0)
                if best is not None:
                    ratio_difference = one * best_rate - best_one * rate or epsilon * best_rate - best_epsilon * rate
                    if ratio_difference > 0 or (
                        ratio_difference == 0 and (slack == least_preferred, slack) > (best == least_preferred, best)
                    ):
                        continue
                best, best_one, best_epsilon, best_rate = slack, one, epsilon, rate
        return best

    def _minimize_slack(self, terms: Iterable[tuple[str, int]], bound: int, stop_below_zero: bool) -> Equation | None:
        """Minimize `bound - terms`. Return its equation; None if unbounded or stopped below zero."""
        objective = self._make_equation(terms, bound)
        objective[_OBJECTIVE] = -1
        objective = self._expand_definitions(objective)
        if min(objective) < _OBJECTIVE:
            return None
        for slack in [key for key in objective if key in self._basic]:
            objective = substitute_column(objective, slack, self._basic[slack])
        while not (stop_below_zero and _is_negative(objective)):
            entering = min([key for key, weight in objective.items() if key >= 0 and weight < 0], default=None)
            if entering is None:
                return objective
            if (leaving := self._select_leaving_slack(entering)) is None:
                break
            objective = substitute_column(objective, entering, self._pivot_columns(leaving, entering))
        return None

    def get_supremum(self, terms: Iterable[tuple[str, int]]) -> Optimum | None:
        """Return the supremum of the weighted sum `terms`, or None if it is unbounded."""
        objective = self._minimize_slack(terms, 0, stop_below_zero=False)
        return (
            None
            if objective is None
            else Optimum(Fraction(objective.get(_ONE, 0), objective[_OBJECTIVE]), _EPSILON not in objective)
        )

    def implies_constraint(self, constraint: LinearConstraint) -> bool:
        """Return whether every solution satisfies the inequality `constraint`."""
        objective = self._minimize_slack(constraint.terms, constraint.bound, stop_below_zero=True)
        return objective is not None and (constraint.relation is not LT or _ONE in objective or _EPSILON in objective)

    def drop_if_redundant(self, slack: int) -> bool:
        """Remove the inequality with index `slack` if the others imply it. Return whether it was removed."""
        basic = self._basic
        if slack not in basic:
            tight = [s for s, e in basic.items() if e.get(slack, 0) > 0 and _ONE not in e and _EPSILON not in e]
            if not tight:
                return False
            self._pivot_columns(min(tight), slack)
        while lowering := [key for key, weight in basic[slack].items() if key >= 0 > weight and key != slack]:
            entering = min(lowering)
            leaving = self._select_leaving_slack(entering, least_preferred=slack)
            if leaving is None or leaving == slack:
                return False
            self._pivot_columns(leaving, entering)
        self._definitions.append((slack, basic.pop(slack)))
        return True

    def get_point(self) -> Mapping[str, Fraction]:
        """Return a solution, with a value for every variable of the constraints."""
        epsilon = Fraction(1)
        for equation in self._basic.values():
            if (weight := equation.get(_EPSILON, 0)) < 0:
                epsilon = min(epsilon, Fraction(equation[_ONE], -weight))
        values = {_ONE: Fraction(1), _EPSILON: epsilon}
        for column, equation in [*self._basic.items(), *reversed(self._definitions)]:
            if total := sum(weight * values[key] for key, weight in equation.items() if key in values):
                values[column] = Fraction(total) / -equation[column]
        zero = Fraction(0)
        return {name: values.get(column, zero) for name, column in self._columns.items()}
