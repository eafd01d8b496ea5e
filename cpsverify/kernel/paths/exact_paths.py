"""Decides in exact arithmetic whether one path is feasible."""

from collections.abc import Container, Mapping, Sequence
from fractions import Fraction
from math import gcd, lcm
from time import monotonic
from typing import override

from cpsverify.arithmetic.simplex import Equation, Tableau, substitute_column
from cpsverify.kernel.paths.coefficients import Enclosure, IrrationalPart
from cpsverify.kernel.paths.graphs import MAX_ROWS, MAX_SLOTS, Graph, Row, Step
from cpsverify.model.linear import LE, LT, LinearConstraint

_EXTRA_BITS = 40
"""A witness meets a tight strict row by one unit, which must be small enough for the other rows."""

_ONE = -1
"""The key of a linear form's constant. The key of a step's variable is `depth * MAX_SLOTS + slot`."""


class _TimedTableau(Tableau):
    __slots__ = ("_deadline",)

    def __init__(self, constraints: Sequence[LinearConstraint], deadline: float) -> None:
        self._deadline = deadline
        super().__init__(constraints)

    @override
    def _expand_definitions(self, equation: Equation) -> Equation:
        _check_deadline(self._deadline)
        return super()._expand_definitions(equation)

    @override
    def _pivot_columns(self, leaving: int, entering: int) -> Equation:
        _check_deadline(self._deadline)
        return super()._pivot_columns(leaving, entering)


class ExactPath:
    """The rows of `steps` in integers. Each variable is scaled by one common denominator.

    To show a solution, irrational coefficients are rounded inwards. To show that there is none they are rounded
    outwards, but the irrational part of a bound is a variable within its enclosure, so that it can cancel.
    A check raises TimeoutError after `deadline`.
    """

    def __init__(
        self,
        graph: Graph,
        steps: Sequence[Step],
        coefficients: Sequence[Enclosure],
        irrational_parts: Mapping[int, IrrationalPart],
        deadline: float,
    ) -> None:
        self._graph, self._steps, self._coefficients, self._parts = graph, steps, coefficients, irrational_parts
        self._deadline = deadline
        self._unit = unit = lcm(*{denominator for _, _, denominator in coefficients}) << _EXTRA_BITS
        self._low_ends = low_ends = [low and low * (unit // denominator) for low, _, denominator in coefficients]
        self._slots: list[list[Equation]] = []
        state: list[Equation] = [{}] * graph.state_count
        for depth, step in enumerate(steps):
            first = depth * MAX_SLOTS + graph.state_count
            slots = state + [{key: 1} for key in range(first, first + step.variable_count)]
            self._slots.append(slots)
            for update in step.updates:
                state[update.slot] = form = {_ONE: low_ends[update.constant]}
                for term in update.terms:
                    factor = coefficients[term.coefficient][0]
                    for key, weight in slots[term.slot].items():
                        form[key] = form.get(key, 0) + factor * weight

    def check_infeasible(self, rows: Container[int] | None = None) -> bool:
        """Return True if the rows with these identifiers, or else all rows, have no common solution."""
        constraints = list(filter(None, self._build_constraints(rows, False)))
        for atom in {part.atom for part in self._parts.values()}:
            low, high, denominator = self._coefficients[atom]
            constraints += [
                LinearConstraint(((f"atom{atom}", sign),), LE, sign * end * (self._unit // denominator))
                for sign, end in ((-1, low), (1, high))
            ]
        return not _TimedTableau(constraints, self._deadline).is_feasible

    def check_feasible_at_ends(self) -> bool:
        """Return True if one atom is in bounds only, and each end of its enclosure has a solution.

        By convexity, each value between them has one too.
        """
        if not has_one_irrational_bound([row for step in self._steps for row in step.rows], self._parts):
            return False
        for end in (0, 1):
            coefficients = list(self._coefficients)
            for index, (offset, scale, atom) in self._parts.items():
                rational, irrational = self._coefficients[offset], self._coefficients[atom]
                value = Fraction(rational[0], rational[2]) + scale * Fraction(irrational[end], irrational[2])
                coefficients[index] = value.numerator, value.numerator, value.denominator
            if not ExactPath(self._graph, self._steps, coefficients, {}, self._deadline).check_feasible():
                return False
        return True

    def check_feasible(self, tight_rows: Sequence[int] | None = None) -> bool:
        """Return True if all rows have a common solution; if there are `tight_rows`, one that they determine."""
        if tight_rows is not None:
            return self._check_witness(self._solve_rows(tight_rows))
        constraints = self._build_constraints(None, True)
        return all(constraints) and _TimedTableau(list(filter(None, constraints)), self._deadline).is_feasible

    def _solve_rows(self, rows: Sequence[int]) -> Mapping[int, int]:
        """Propose a point at which `rows` are tight: the numerator of each variable, and at _ONE their denominator."""
        definitions: dict[int, Equation] = {}
        for identifier in sorted(rows):
            depth, index = divmod(identifier, MAX_ROWS)
            row = self._steps[depth].rows[index]
            equation, scale = self._build_terms(depth, row, True)
            equation[_ONE] = equation.get(_ONE, 0) - scale * self._low_ends[row.bound] + row.is_strict
            equation = {key: weight for key, weight in equation.items() if weight}
            for key, definition in definitions.items():
                if key in equation:
                    equation = substitute_column(equation, key, definition)
            if (key := max(equation, default=_ONE)) != _ONE:
                definitions[key] = equation
            _check_deadline(self._deadline)
        point = {_ONE: 1}
        for key, definition in reversed(definitions.items()):
            total = -sum([weight * point.get(other, 0) for other, weight in definition.items()])
            divisor = gcd(pivot := definition[key], total) * (1 if pivot > 0 else -1)
            if pivot != divisor:
                point = {other: value * (pivot // divisor) for other, value in point.items()}
            point[key] = total // divisor
        return point

    def _check_witness(self, point: Mapping[int, int]) -> bool:
        """Run the steps on the values of `point`, and return whether each row holds throughout its enclosures."""
        coefficients, low_ends, one = self._coefficients, self._low_ends, point[_ONE]
        state = [0] * self._graph.state_count
        for depth, step in enumerate(self._steps):
            first = depth * MAX_SLOTS + len(state)
            slots = state + [point.get(key, 0) for key in range(first, first + step.variable_count)]
            for row in step.rows:
                slack, scale = low_ends[row.bound] * one, 1
                for term in row.terms:
                    low, high, denominator = coefficients[term.coefficient]
                    value = slots[term.slot]
                    slack = slack * denominator - scale * (high if value > 0 else low) * value
                    scale *= denominator
                if slack < 0 or (row.is_strict and not slack):
                    return False
            for update in step.updates:
                value = low_ends[update.constant] * one
                for term in update.terms:
                    value += coefficients[term.coefficient][0] * slots[term.slot]
                state[update.slot] = value
        return one > 0

    def _build_constraints(self, rows: Container[int] | None, is_inner: bool) -> list[LinearConstraint | None]:
        return [
            self._build_constraint(depth, row, is_inner)
            for depth, step in enumerate(self._steps)
            for identifier, row in enumerate(step.rows, depth * MAX_ROWS)
            if rows is None or identifier in rows
        ]

    def _build_constraint(self, depth: int, row: Row, is_inner: bool) -> LinearConstraint | None:
        """Return None if an irrational coefficient multiplies a variable of unknown sign."""
        for term in row.terms:
            low, high, _ = self._coefficients[term.coefficient]
            if low != high and term.slot != self._steps[depth].duration_slot:
                return None
        form, scale = self._build_terms(depth, row, is_inner)
        part = None if is_inner else self._parts.get(row.bound)
        bound = scale * self._low_ends[part.offset if part else row.bound] - form.pop(_ONE, 0)
        numerator, denominator = part.scale.as_integer_ratio() if part else (0, 1)
        terms = [(str(key), weight * denominator) for key, weight in form.items() if weight]
        terms += [(f"atom{part.atom}", -numerator * scale)] if part else []
        return LinearConstraint(tuple(terms), LT if row.is_strict else LE, bound * denominator)

    def _build_terms(self, depth: int, row: Row, is_inner: bool) -> tuple[Equation, int]:
        """Return the sum of the row's terms times a positive scale, and that scale."""
        coefficients, slots, scale = self._coefficients, self._slots[depth], 1
        for term in row.terms:
            if (denominator := coefficients[term.coefficient][2]) != 1:
                scale = lcm(scale, denominator)
        form: Equation = {}
        for term in row.terms:
            low, high, denominator = coefficients[term.coefficient]
            factor = (high if is_inner else low) * (scale // denominator)
            for key, weight in slots[term.slot].items():
                form[key] = form.get(key, 0) + factor * weight
        return form, scale


def has_one_irrational_bound(rows: Sequence[Row], parts: Mapping[int, IrrationalPart]) -> bool:
    """Return whether the irrational coefficients of `rows` are all bounds, and have at most one atom."""
    atoms = {parts[row.bound].atom for row in rows if row.bound in parts}
    return len(atoms) <= 1 and not any(term.coefficient in parts for row in rows for term in row.terms)


def _check_deadline(deadline: float) -> None:
    if monotonic() > deadline:
        raise TimeoutError
