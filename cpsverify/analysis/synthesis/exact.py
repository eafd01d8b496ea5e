"""The safe region of a model with constant rates, from the conditions of parametric proofs.

z3 proposes a point that is neither known safe nor known unsafe, and the prover decides it. The conditions of its proofs
extend that verdict to a region. When no such point is left, the safe regions are the exact answer. This is behavioural
cartography (Andre and Fribourg, 2010), with a solver to choose the points.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from random import Random
from typing import Any

from cpsverify.analysis.synthesis.axes import RegionAxis, declare_axes
from cpsverify.analysis.synthesis.formula import Cube, RegionFormula
from cpsverify.analysis.synthesis.minimization import FormulaMinimizer
from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, evaluate_polynomial, get_symbols, make_symbol
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.symbolic.evaluator import UndefinedValueError
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.model.errors import InputError
from cpsverify.model.linear import EQ
from cpsverify.parametric.coverage.encoding import ConditionEncoder, format_bounds
from cpsverify.parametric.coverage.requests import build_values, get_shape_parameters
from cpsverify.parametric.runtime.instances import to_index_tuples
from cpsverify.parametric.runtime.proof_cache import ProofCache
from cpsverify.parametric.runtime.proof_index import find_applicable_proof
from cpsverify.parametric.search.learner import Learner
from cpsverify.parametric.search.polynomial_factors import find_factors
from cpsverify.solvers.smt.solver import Solver, format_and, format_or
from cpsverify.util.budget import Budget, BudgetExceededError

type _Coordinates = tuple[Fraction, ...]

_SEARCH_SHARE, _STEP_SHARE = 0.75, 0.25
_EXCLUDED_FRACTIONS = (Fraction(1, 8), Fraction(1, 32), Fraction(1, 128))
_MAX_FRUITLESS_POINTS = 300
_JITTER_SCALES = (0.3, 0.1, 0.03, 0.01, 0.001, 0.00001)
_FALLBACK_SAMPLES = 50
_ALGEBRAIC_OPERATORS = (Operator.INPUT, Operator.MAX, Operator.RECIPROCAL)


def find_exact_region(cache: ProofCache, axes: Sequence[RegionAxis], budget: Budget) -> tuple[RegionFormula, bool]:
    """Return a subset of the safe region, and whether it is proved to be all of it."""
    search = _RegionSearch(cache, axes)
    is_exact = False
    with suppress(BudgetExceededError):
        is_exact = search.decide_space(budget.create_child(_SEARCH_SHARE * budget.get_remaining_seconds()))
    formula, is_whole = search.build_formula(budget)
    return formula, is_exact and is_whole


class _RegionSearch:
    """A shape is a cube that fixes the axes on which the set of instances depends."""

    def __init__(self, cache: ProofCache, axes: Sequence[RegionAxis]) -> None:
        self._cache = cache
        self._axes = axes
        self._undefined: list[UndefinedValueError] = []
        self._learner = Learner(cache, on_undefined=self._undefined.append, backs_off=False)
        self._random = Random(0)
        self._symbols = declare_axes(axes)
        self._labels = {(axis.name, axis.element): axis.label for axis in axes}
        self._shape_parameters = get_shape_parameters(cache)
        initial = cache.query.encode_initial_values()
        self._defaults = tuple([axis.clamp_value(Fraction(initial.get_rational(*axis[:2]))) for axis in axes])
        self._windows = [axis.get_window(default) for axis, default in zip(axes, self._defaults, strict=True)]
        self._safe: dict[Cube, dict[tuple[int, InstanceIndex], set[Cube]]] = {}
        self._unsafe: set[Cube] = set()
        self._solver = Solver()
        self._encoder = ConditionEncoder(self._solver, cache.query)
        self._terms = [self._encoder.encode_input(axis.name, axis.element) for axis in axes]
        for axis, term in zip(axes, self._terms, strict=True):
            self._solver.add_assertions(format_bounds(term, axis.low, axis.high))

    def decide_space(self, budget: Budget) -> bool:
        """Return whether every point is decided. The neighborhood of an undecided point is skipped, ever smaller."""
        step_seconds = _STEP_SHARE * budget.get_remaining_seconds()
        self._decide_point(self._move_off_ties(self._defaults), budget.create_child(step_seconds))
        fruitless: list[_Coordinates] = []
        for fraction in _EXCLUDED_FRACTIONS:
            while len(fruitless) < _MAX_FRUITLESS_POINTS:
                excluded = [self._format_neighborhood(point, fraction) for point in fruitless]
                try:
                    point = self._find_undecided(excluded, budget.create_child(step_seconds))
                except BudgetExceededError:
                    for sample in self._sample_points():
                        budget.charge_work()
                        self._decide_point(sample, budget.create_child(step_seconds))
                    return False
                if point is None and (not fruitless or self._is_decided(budget.create_child(step_seconds))):
                    return True
                if point is None:
                    break
                self._encoder.refine_functions()
                is_new = self._decide_point(self._move_off_ties(point), budget.create_child(step_seconds))
                if not is_new and not self._decide_point(point, budget.create_child(step_seconds)):
                    fruitless.append(point)
        return False

    def build_formula(self, budget: Budget) -> tuple[RegionFormula, bool]:
        safe_cubes = [cube for by_instance in self._safe.values() for cubes in by_instance.values() for cube in cubes]
        minimizer = FormulaMinimizer(
            self._solver, self._encoder, self._symbols, [*safe_cubes, *self._safe], self._unsafe
        )
        formula, is_whole = minimizer.minimize_formula(self._format_safe(), budget)
        if not is_whole and (equations := self._encoder.format_multiples()):
            self._solver.add_assertions(*equations)
            if (retried := minimizer.minimize_formula(self._format_safe(), budget))[1]:
                return retried
        return formula, is_whole

    def _format_cubes(self, cubes: set[Cube] | frozenset[Cube]) -> str:
        return format_or(sorted(self._encoder.encode_conjunction(cube, self._symbols) for cube in cubes))

    def _format_safe(self) -> str:
        return format_or(
            format_and(sorted(map(self._format_cubes, {frozenset([shape]), *map(frozenset, by_instance.values())})))
            for shape, by_instance in self._safe.items()
        )

    def _format_neighborhood(self, point: _Coordinates, fraction: Fraction) -> str:
        radii = [fraction * (high - low) for low, high in self._windows]
        triples = zip(self._terms, point, radii, strict=True)
        return format_and(format_bounds(term, value - radius, value + radius) for term, value, radius in triples)

    def _find_undecided(self, excluded: list[str], budget: Budget) -> _Coordinates | None:
        decided = format_or([self._format_safe(), self._format_cubes(self._unsafe), *excluded])
        if not self._solver.check_sat([f"(not {decided})"], budget):
            return None
        return tuple(map(Fraction, self._solver.get_values(self._terms)))

    def _is_decided(self, budget: Budget) -> bool:
        """Without the equations, z3 finds slivers where two boundaries with an irrational constant coincide."""
        decided = format_or([self._format_safe(), self._format_cubes(self._unsafe)])
        with suppress(BudgetExceededError):
            return not self._solver.check_sat([f"(not {decided})", *self._encoder.format_multiples()], budget)
        return False

    def _sample_points(self) -> Iterator[_Coordinates]:
        for _ in range(_FALLBACK_SAMPLES):
            shares = (Fraction(self._random.randrange(1001), 1000) for _ in self._axes)
            triples = zip(self._axes, self._windows, shares, strict=True)
            yield tuple([axis.clamp_value(low + share * (high - low)) for axis, (low, high), share in triples])

    def _to_values(self, point: _Coordinates) -> ParameterValues:
        pairs = zip(self._axes, point, strict=True)
        return build_values(self._cache.query, [(axis.name, axis.element, value) for axis, value in pairs])

    def _is_open(self, point: _Coordinates) -> bool:
        with suppress(InputError):
            status = self._cache.evaluate_obligations(self._to_values(point))
            return bool(status.open) and not status.failures
        return True

    def _move_off_ties(self, point: _Coordinates) -> _Coordinates:
        """Return a random undecided point near `point`, since z3's lie on boundaries, where proofs are degenerate."""
        if not self._is_open(point):
            return point
        for position, (axis, (low, high)) in [*enumerate(zip(self._axes, self._windows, strict=True))] * 2:
            sizes = (Fraction(f"{scale * self._random.uniform(0.3, 1):.3g}") * (high - low) for scale in _JITTER_SCALES)
            for step in () if axis.is_integer else (sign * size for size in sizes for sign in (1, -1)):
                moved = (*point[:position], point[position] + step, *point[position + 1 :])
                is_inside = axis.clamp_value(moved[position]) == moved[position]
                if is_inside and self._is_open(moved):
                    point = moved
                    break
        return point

    def _decide_point(self, point: _Coordinates, budget: Budget) -> bool:
        """Record the regions that decide `point`. Return whether any is new."""
        cache = self._cache
        pairs = zip(self._axes, point, strict=True)
        shape = tuple(
            [SignCondition(EQ, make_symbol(a.label) - value) for a, value in pairs if a.name in self._shape_parameters]
        )
        try:
            values = self._to_values(point)
            status = cache.evaluate_obligations(values)
        except InputError:
            return bool(shape) and self._add_unsafe(shape)
        self._undefined.clear()
        with suppress(InputError):
            for _ in () if status.failures else self._learner.prove_open_instances(status, values, budget):
                if status.failures or self._undefined:
                    break
        for error in self._undefined[:1]:
            return self._add_unsafe(
                shape + self._specialize_conditions(error.conditions, error.symbols, values, error.instance)
            )
        for obligation_index, index, _ in status.failures[:1]:
            return self._add_unsafe(shape + self._find_cube(obligation_index, values, index))
        if status.open:
            return False
        by_instance, is_new = self._safe.setdefault(shape, {}), False
        for obligation_index, enumerator in enumerate(cache.enumerators):
            is_trivial = cache.proof_indexes[obligation_index].always_holds
            for index in () if is_trivial else to_index_tuples(enumerator.get_instances(values)):
                cubes = by_instance.setdefault((obligation_index, index), set())
                is_new |= (cube := self._find_cube(obligation_index, values, index)) not in cubes
                cubes.add(cube)
        for instance in [instance for instance in by_instance if cache.proof_indexes[instance[0]].always_holds]:
            del by_instance[instance]
            is_new = True
        return is_new or not by_instance

    def _add_unsafe(self, cube: Cube) -> bool:
        is_new = cube not in self._unsafe
        self._unsafe.add(cube)
        return is_new

    def _find_cube(self, obligation_index: int, values: ParameterValues, index: InstanceIndex) -> Cube:
        candidates = self._cache.proof_indexes[obligation_index].get_candidates(values.floats)
        proof = find_applicable_proof(sorted(candidates, key=lambda item: len(item.conditions)), values, index)
        assert proof is not None
        keys = [(self._labels.get(key), value) for key, value in zip(proof.key_parameters, proof.key, strict=True)]
        equations = tuple([SignCondition(EQ, make_symbol(label) - value) for label, value in keys if label])
        return equations + self._specialize_conditions(proof.conditions, proof.symbols, values, index)

    def _specialize_conditions(
        self, conditions: Sequence[SignCondition], symbols: SymbolTable, values: ParameterValues, index: InstanceIndex
    ) -> Cube:
        """Put in the instance and every value but the axes. Precondition: `conditions` hold at `values`."""
        point, equations = Point(symbols, values, index), []
        images: dict[str, Coefficient] = {}
        for name, symbol in symbols.collect_dependencies(value for _, value in conditions).items():
            operands = [evaluate_polynomial(operand, images) for operand in symbol.operands]
            if symbol.operator is Operator.INPUT:
                element: Any = point.evaluate_polynomial(symbol.operands[0]) if operands else None
                equations += [SignCondition(EQ, operand - element) for operand in operands]
                label = self._labels.get((str(symbol.source), element))
                images[name] = make_symbol(label) if label else point[name]
            elif symbol.operator is Operator.ALIAS:
                images[name] = operands[0]
            elif any(isinstance(value, Polynomial) for value in (*operands, point[name])):
                images[name] = self._symbols.apply_operator(symbol.operator, operands)
            else:
                images[name] = point[name]
                read = [axis for axis in self._axes if axis.name == symbol.source]
                equations += [SignCondition(EQ, make_symbol(a.label) - values.get_rational(*a[:2])) for a in read]
        specialized = [SignCondition(relation, evaluate_polynomial(value, images)) for relation, value in conditions]
        specialized = [factor for condition in specialized for factor in self._split_condition(condition, values)]
        return tuple(dict.fromkeys(item for item in equations + specialized if isinstance(item.value, Polynomial)))

    def _split_condition(self, condition: SignCondition, values: ParameterValues) -> list[SignCondition]:
        """Return conditions on the factors that imply `condition` and hold at `values`, if it has a function.

        z3 knows functions only by bounds, so it cannot tell that a product and its factor share their roots.
        """
        relation, value = condition
        has_function = any(self._symbols[name].operator not in _ALGEBRAIC_OPERATORS for name in get_symbols(value))
        if relation is EQ or not has_function or len(factors := find_factors(value)) < 2:
            return [condition]
        signs = list(map(Point(self._symbols, values, ()).get_sign, factors))
        pairs = zip(signs, factors, strict=True)
        return [SignCondition(relation, (sign or 0) * factor) for sign, factor in pairs] if all(signs) else [condition]
