"""Asks z3 for an instance of one obligation to which no stored proof applies, or for a proof that there is none."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.kernel.parametric.checker import Seed
from cpsverify.lowering.symbolic.evaluator import SymbolicEvaluator, UndefinedValueError
from cpsverify.lowering.symbolic.symbols import Symbol
from cpsverify.parametric.coverage.encoding import ConditionEncoder, format_bounds, format_number
from cpsverify.parametric.coverage.requests import get_shape_parameters
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.solvers.smt.solver import Solver, format_and, format_or
from cpsverify.util.budget import Budget, BudgetExceededError

_SIZE_LIMITS = (8, 64, 1024)
_EXCLUDED_FRACTION = Fraction(1, 8)


class GapSolver:
    """Invariant: if `find_gap` returns None and `has_exclusions` is False, the proofs cover every valid request."""

    def __init__(self, cache: ProofCache, obligation_index: int) -> None:
        self._cache = cache
        self._obligation = obligation = cache.obligations[obligation_index]
        self._solver = Solver()
        self._encoder = encoder = ConditionEncoder(self._solver, cache.query)
        self._selectors: dict[CompiledProof, str] = {}
        self._shape_parameters = get_shape_parameters(cache)
        self._size_limits = list(_SIZE_LIMITS) if self._shape_parameters else []
        self._excluded_regions: set[str] = set()
        self.has_exclusions = False
        self._indices = [encoder.encode_index(dimension) for dimension in range(len(obligation.ranges))]
        initial_values = cache.query.encode_initial_values()
        evaluator = SymbolicEvaluator(cache.query, obligation.ranges, initial_values, (1,) * len(self._indices))
        guards = encoder.encode_conjunction(evaluator.guards, evaluator.symbols)
        in_ranges = encoder.encode_conjunction(evaluator.assumptions, evaluator.symbols)
        self._solver.add_assertions(f"(=> {guards} {in_ranges})")
        if obligation.selected_indices is not None:
            selected = sorted(obligation.selected_indices)
            self._solver.add_assertions(format_or(map(self._format_instance, selected)))

    def find_gap(self, budget: Budget) -> Seed | None:
        """Return a candidate, small sizes first. Raises BudgetExceededError if z3 is inconclusive."""
        for proof in self._cache.proof_indexes[self._obligation.index]:
            if proof not in self._selectors:
                formula = self._encoder.encode_proof(proof)
                self._selectors[proof] = selector = self._solver.declare_constant(f"p{len(self._selectors)}", "Bool")
                self._solver.add_assertions(f"(=> {selector} (not {formula}))")
        while not self._solver.check_sat([*self._selectors.values(), *self._format_size_limits()], budget):
            if not self._size_limits:
                return None
            del self._size_limits[0]
        get_values = self._solver.get_values
        inputs = [
            (name, None if index is None else int(get_values([index])[0]), Fraction(get_values([term])[0]))
            for name, index, term in self._encoder.inputs
        ]
        return Seed(self._obligation.index, tuple(map(int, get_values(self._indices))), tuple(inputs))

    def refine_functions(self) -> bool:
        """Learn from a candidate that a proof does cover. Return False if there is nothing to learn."""
        return self._encoder.refine_functions()

    def exclude_invalid(self, error: UndefinedValueError) -> bool:
        """Stop looking where the model is undefined, as no valid request lies there. False if that is not new."""
        return self.exclude_region(error.conditions, error.symbols)

    def exclude_region(self, conditions: Iterable[SignCondition], symbols: Mapping[str, Symbol]) -> bool:
        """Stop looking where `conditions` hold, since no proof is needed there. False if that is not new."""
        formula = self._encoder.encode_conjunction(conditions, symbols)
        is_new = formula not in self._excluded_regions
        self._excluded_regions.add(formula)
        self._solver.add_assertions(f"(not {formula})")
        return is_new

    def exclude_neighborhood(self, gap: Seed) -> None:
        """Stop looking near the last candidate, `gap`."""
        self.has_exclusions = True
        bounds = []
        for (name, _, value), (_, _, term) in zip(gap.inputs, self._encoder.inputs, strict=False):
            declaration = self._cache.query.template.parameters[name]
            low, high = declaration.low, declaration.high
            width = max(value, -value, 1) if low is None or high is None else high - low
            radius = _EXCLUDED_FRACTION * width if declaration.type in ("real", "int") else 0
            bounds.append(format_bounds(term, value - radius, value + radius))
        self._solver.add_assertions(f"(not {format_and(bounds)})")

    def find_required_proofs(self, budget: Budget) -> list[CompiledProof]:
        """Return a small subset of the proofs that covers everything. Precondition: `find_gap` returned None."""
        required = self._solver.get_unsat_core()
        longest_first = sorted(self._selectors, key=lambda proof: -len(proof.conditions))
        with suppress(BudgetExceededError):
            for selector in map(self._selectors.__getitem__, longest_first):
                others = [other for other in required if other != selector]
                if len(others) < len(required) and not self._solver.check_sat(others, budget):
                    required = self._solver.get_unsat_core()
        return [proof for proof, selector in self._selectors.items() if selector in required]

    def _format_instance(self, index: Sequence[int]) -> str:
        return format_and(f"(= {term} {format_number(item)})" for term, item in zip(self._indices, index, strict=False))

    def _format_size_limits(self) -> list[str]:
        sizes = [term for name, _, term in self._encoder.inputs if name in self._shape_parameters]
        return [format_bounds(term, None, limit) for limit in self._size_limits[:1] for term in sizes]
