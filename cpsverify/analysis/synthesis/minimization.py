"""Rewrites a region as a short formula: a cover by prime implicants, found with z3.

The literals are the polynomials in the proofs' conditions, unfolded and factored. A polynomial that occurs on both the
safe and the unsafe side is likely a true boundary, so it is dropped from a cube last.
Invariant: z3 has shown that each cube lies inside the set that it helps to cover.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from cpsverify.analysis.synthesis.formula import Cube, RegionFormula
from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_symbols, to_primitive
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.symbols import SymbolTable
from cpsverify.model.linear import LE, LT
from cpsverify.parametric.bounds.unfolding import unfold_last_symbol
from cpsverify.parametric.coverage.encoding import ConditionEncoder
from cpsverify.parametric.search.polynomial_factors import find_factors
from cpsverify.solvers.smt.solver import Solver, format_and, format_or
from cpsverify.util.budget import Budget, BudgetExceededError

_MAX_UNFOLDING_STEPS = 40
_CHECK_SECONDS = 1.0


class FormulaMinimizer:
    """`solver` has the intervals of the axes asserted, and nothing else but definitions."""

    def __init__(
        self,
        solver: Solver,
        encoder: ConditionEncoder,
        symbols: SymbolTable,
        safe_cubes: Iterable[Cube],
        unsafe_cubes: Iterable[Cube],
    ) -> None:
        self._solver = solver
        self._symbols = symbols
        safe, unsafe = self._collect_polynomials(safe_cubes), self._collect_polynomials(unsafe_cubes)

        def get_cost(value: Polynomial) -> tuple[object, ...]:
            function_count = sum(symbols[name].operator is not Operator.INPUT for name in get_symbols(value))
            return value not in safe or value not in unsafe, function_count, sum(map(len, value.terms)), str(value)

        literals = [
            SignCondition(relation, sign * value)
            for value in sorted(safe | unsafe, key=get_cost, reverse=True)
            for relation in (LT, LE)
            for sign in (1, -1)
        ]
        self._literals = {encoder.encode_conjunction([literal], symbols): literal for literal in literals}

    def minimize_formula(self, region: str, budget: Budget) -> tuple[RegionFormula, bool]:
        """Return a formula for a subset of the z3 formula `region`, and whether it is all of it."""
        cubes, is_whole = self._cover_set(region, budget.create_child(budget.get_remaining_seconds() / 2))
        formula = RegionFormula(cubes, self._symbols)
        if len(cubes) > 1 or not is_whole:
            max_cube_count = sum(map(len, cubes)) + 1 if is_whole else None
            others, is_complement_whole = self._cover_set(f"(not {region})", budget, max_cube_count)
            complement = RegionFormula(others, self._symbols, is_complement=True)
            if is_complement_whole and (not is_whole or len(complement.format_text()) < len(formula.format_text())):
                return complement, True
        return formula, is_whole

    def _collect_polynomials(self, cubes: Iterable[Cube]) -> set[Polynomial]:
        values: set[Coefficient] = set()
        for condition in {condition for cube in cubes for condition in cube}:
            pending = [condition]
            leaves: list[Coefficient] = []
            for _ in range(_MAX_UNFOLDING_STEPS):
                if not pending:
                    values.update(factor for leaf in leaves for factor in (leaf, *find_factors(leaf)))
                    break
                if cases := unfold_last_symbol(item := pending.pop(), self._symbols, self._symbols):
                    pending += [conjunct for case in cases for conjunct in case]
                else:
                    leaves.append(item.value)
            else:
                values.add(condition.value)
        primitives = (to_primitive([value])[0] for value in values if isinstance(value, Polynomial))
        return {v if v.terms[max(v.terms)] > 0 else -v for v in primitives if isinstance(v, Polynomial)}

    def _cover_set(self, target: str, budget: Budget, max_cube_count: int | None = None) -> tuple[list[Cube], bool]:
        """Return cubes inside `target`, and whether they cover it."""
        solver, outside, terms = self._solver, f"(not {target})", list(self._literals)
        cubes: list[list[str]] = []
        is_whole = False
        with suppress(BudgetExceededError):
            implied: list[str] | None = None
            while len(cubes) != max_cube_count:
                if not solver.check_sat([target, f"(not {format_or(map(format_and, cubes))})"], budget):
                    is_whole = True
                    break
                true_terms = [term for term, truth in zip(terms, solver.get_values(terms), strict=True) if truth]
                if implied is None:
                    implied = [term for term in true_terms if self._is_unsat([target, f"(not {term})"], budget)]
                # A literal that holds on the whole target never narrows a cube, so those are dropped last.
                cubes.append(
                    self._shrink_cube([*(t for t in true_terms if t not in implied), *implied], outside, budget)
                )
            for cube in sorted(cubes, key=len, reverse=True):
                others = [other for other in cubes if other is not cube]
                if self._is_unsat([*cube, f"(not {format_or(map(format_and, others))})"], budget):
                    cubes = others
        return [tuple([self._literals[term] for term in reversed(cube)]) for cube in cubes], is_whole

    def _shrink_cube(self, cube: Sequence[str], outside: str, budget: Budget) -> list[str]:
        """Drop literals, in their order, as long as `cube` does not meet `outside`."""
        if self._solver.check_sat([outside, *cube], budget):
            raise BudgetExceededError("the literals do not separate the region from its complement")
        core, kept = set(self._solver.get_unsat_core()), list(cube)
        for term in cube:
            others = [other for other in kept if other != term]
            if term not in core:
                kept = others
            elif self._is_unsat([outside, *others], budget):
                core, kept = set(self._solver.get_unsat_core()), others
        return kept

    def _is_unsat(self, assumptions: list[str], budget: Budget) -> bool:
        with suppress(BudgetExceededError):
            return not self._solver.check_sat(assumptions, budget.create_child(_CHECK_SECONDS))
        return False
