"""Solves constraints for their unknowns, in terms of the state and of inputs that range over [-1, 1].

This turns a differential inclusion into an ODE with inputs, and a relational update into an assignment.
Invariant: the unknowns satisfy the constraints exactly when, for some inputs, they equal their solutions and
the residual holds.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from cpsverify.kernel.ode.conditions import NONPOSITIVE, NULL, Bounds, Case, make_case, normalize_term
from cpsverify.model.real_terms import ONE, ZERO, RealTerm, apply_operator, to_term

type Constraint = tuple[RealTerm, Bounds]


def get_input_name(index: int) -> str:
    return f"#{index}"


class Parametrization(NamedTuple):
    """An unknown that the constraints do not bound has no solution, and may appear in the others'."""

    solutions: dict[str, RealTerm]
    inputs: list[str]
    residual: Case | None


def parametrize_constraints(
    constraints: Iterable[Constraint], unknowns: Collection[str], first_input: int
) -> Parametrization:
    """Eliminate equations by Gaussian elimination, and make each two-sided bound an equation with an input."""
    pending, remaining = list(constraints), set(unknowns)
    solutions: dict[str, RealTerm] = {}
    inputs: list[str] = []
    while remaining:
        equations = (
            (index, solved)
            for index, (term, bounds) in enumerate(pending)
            if bounds.point is not None and (solved := _solve_equation(term - bounds.point, remaining))
        )
        index, solution = next(equations, (0, None))
        if solution:
            del pending[index]
        else:
            input_name = get_input_name(first_input + len(inputs))
            if not (solution := _solve_band(pending, remaining, input_name)):
                break
            inputs += [input_name] * any(input_name in value.variables for value in solution.values())
        remaining -= solution.keys()
        solutions = {name: value.substitute(solution) for name, value in solutions.items()} | solution
        pending = [(term.substitute(solution), bounds) for term, bounds in pending]
    return Parametrization(solutions, inputs, make_case(pending))


def _solve_equation(term: RealTerm, unknowns: set[str]) -> dict[str, RealTerm] | None:
    """Solve term == 0 for an unknown whose coefficient reads no unknown; a constant one is preferred."""
    candidates = [(name, term.differentiate({name: ONE})) for name in sorted(term.variables & unknowns)]
    for name, coefficient in sorted(candidates, key=lambda candidate: len(candidate[1].weights)):
        if coefficient != ZERO and coefficient.variables.isdisjoint(unknowns):
            return {name: -term.substitute({name: ZERO}) / coefficient}
    return None


def _solve_band(pending: list[Constraint], unknowns: set[str], input_name: str) -> dict[str, RealTerm] | None:
    """Solve for a combination of unknowns that is bounded on both sides, and consume its closed bounds."""
    bands: dict[RealTerm, tuple[list[RealTerm], list[RealTerm], list[int]]] = {}
    for index, (term, bounds) in enumerate(pending):
        if term.variables.isdisjoint(unknowns):
            continue
        known = term.substitute(dict.fromkeys(term.variables & unknowns, ZERO))
        combination, factor = normalize_term(term - known)
        lows, highs, consumed = bands.setdefault(combination, ([], [], []))
        for ends, (end, _) in zip((lows, highs)[:: 1 if factor > 0 else -1], (bounds.lower, bounds.upper), strict=True):
            if not isinstance(end, float):
                ends.append((to_term(end) - known) / factor)
        consumed += [index] * (bounds == bounds.closure)
    for combination, (lows, highs, consumed) in sorted(bands.items(), key=lambda band: len(band[0].variables)):
        if lows and highs:
            low, high = apply_operator("max", lows), apply_operator("min", highs)
            value = (low + high) / 2 + (high - low) / 2 * to_term(input_name)
            if solution := _solve_equation(combination - value, unknowns):
                for index in consumed:
                    pending[index] = ZERO, NULL
                pending.append((low - high, NONPOSITIVE))
                return solution
    return None
