"""SMT-LIB printing of linear formulas, and intersection queries on state sets."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from cpsverify.model.linear import EQ, RELATION_SYMBOLS, And, Formula, InMode, LinearConstraint
from cpsverify.solvers.smt.solver import Solver, format_and, format_or, format_symbol
from cpsverify.util.budget import Budget


def _format_real(value: int) -> str:
    return f"{value}.0" if value >= 0 else f"(- {-value}.0)"


def format_constraint(constraint: LinearConstraint, format_variable: Callable[[str], str]) -> str:
    """Return `constraint` in SMT-LIB, with each variable printed by `format_variable`."""
    summands = [
        format_variable(name) if weight == 1 else f"(* {_format_real(weight)} {format_variable(name)})"
        for name, weight in constraint.terms
    ]
    total = f"(+ {' '.join(summands)})" if len(summands) > 1 else summands[0] if summands else "0.0"
    return (
        f"({'=' if constraint.relation is EQ else RELATION_SYMBOLS[constraint.relation]} "
        f"{total} {_format_real(constraint.bound)})"
    )


def format_formula(
    formula: Formula, format_variable: Callable[[str], str], format_mode_test: Callable[[InMode], str] = str
) -> str:
    """Return `formula` in SMT-LIB. `format_mode_test` is required only if it has mode tests."""
    if isinstance(formula, LinearConstraint):
        return format_constraint(formula, format_variable)
    if isinstance(formula, InMode):
        return format_mode_test(formula)
    operands = [format_formula(operand, format_variable, format_mode_test) for operand in formula.operands]
    return format_and(operands) if isinstance(formula, And) else format_or(operands)


class IntersectionSolver:
    """`mode_counts` is by automaton. Each state set is defined once and reused across queries."""

    def __init__(self, mode_counts: Sequence[int]) -> None:
        self._mode_counts = mode_counts
        self._solver = Solver()
        self._set_count = 0

    def define_set(self, states: Formula) -> str:
        self._set_count += 1
        self._solver.load_script(f"(define-fun set{self._set_count} () Bool {self._format_formula(states)})")
        return f"set{self._set_count}"

    def find_common_state(
        self, sets: Sequence[str], bad: Formula, budget: Budget, requested: Sequence[int | str] = ()
    ) -> Mapping[int | str, Fraction] | None:
        """Return the `requested` modes and values of a state in all `sets` and in `bad`, or None."""
        with self._solver.open_scope(*sets, self._format_formula(bad)):
            if not self._solver.check_sat(budget=budget):
                return None
            terms = [
                self._declare_mode(key) if isinstance(key, int) else self._declare_variable(key) for key in requested
            ]
            return dict(zip(requested, map(Fraction, self._solver.get_values(terms)), strict=True))

    def _format_formula(self, formula: Formula) -> str:
        return format_formula(formula, self._declare_variable, self._format_mode_test)

    def _declare_variable(self, name: str) -> str:
        return self._solver.declare_constant(format_symbol(name))

    def _declare_mode(self, automaton: int) -> str:
        return self._solver.declare_constant(f"mode{automaton}")

    def _format_mode_test(self, test: InMode) -> str:
        modes = test.modes if test.inside else set(range(self._mode_counts[test.automaton])) - test.modes
        return format_or(f"(= {self._declare_mode(test.automaton)} {mode}.0)" for mode in sorted(modes))
