"""The values of one parameter at which a proof applies, the other parameters being fixed.

Unfolding leaves conditions that are polynomials in the parameter, whose roots are found exactly. So the sets of two
proofs that meet at a boundary leave no gap, and a closed boundary stays closed. Conditions with irrational symbols are
enclosed instead. Invariant: the proof applies at every value in the segments that `solve_proof` returns.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from cpsverify.arithmetic.polynomial import Coefficient, Polynomial, get_symbols, get_terms, make_polynomial
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.arithmetic.validated.intervals import enclose_rational
from cpsverify.lowering.symbolic.operators import Operator
from cpsverify.lowering.symbolic.query import InstanceIndex, ParameterValues
from cpsverify.lowering.symbolic.symbols import Point, SymbolTable
from cpsverify.model.linear import EQ, LE
from cpsverify.parametric.bounds.axis import Axis
from cpsverify.parametric.bounds.enclosure import Cell, SignEncloser, find_dependent
from cpsverify.parametric.bounds.roots import Number, Root, find_sign_changes, get_enclosure
from cpsverify.parametric.bounds.segments import End, Segments, intersect_segments, merge_segments
from cpsverify.parametric.bounds.unfolding import Disjunction, unfold_last_symbol
from cpsverify.parametric.runtime.compiled_proof import CompiledProof
from cpsverify.util.budget import Budget

_RATIONAL_OPERATORS = {Operator.INPUT, Operator.INDEX, Operator.FIND, Operator.ALIAS, Operator.RECIPROCAL, Operator.MAX}
_MAX_ROOT_WIDTH = 1e-5
_HALF = Fraction(1, 2)
_MAX_CACHED_PLANS = 4096


class _Polynomial(NamedTuple):
    """A condition's value, as the coefficients of the parameter's powers from the highest down. None if it is none."""

    coefficients: list[Coefficient] | None


@dataclass
class _Plan:
    """What does not depend on a request's values. `free` are the symbols that denote the parameter."""

    proof: CompiledProof
    free: frozenset[str]
    dependent: set[str]
    conditions: list[SignCondition]
    is_used_as_index: bool
    steps: dict[SignCondition, Disjunction | _Polynomial] = field(default_factory=dict)

    def get_step(self, condition: SignCondition) -> Disjunction | _Polynomial:
        if (step := self.steps.get(condition)) is None:
            step = unfold_last_symbol(condition, self.proof.symbols, self.dependent)
            step = self.steps[condition] = step or self._collect_powers(condition.value)
        return step

    def _collect_powers(self, value: Coefficient) -> _Polynomial:
        dependent = get_symbols(value) & self.dependent
        operators = {symbol.operator for symbol in self.proof.symbols.collect_dependencies([value]).values()}
        if not dependent <= self.free or (dependent and not operators <= _RATIONAL_OPERATORS):
            return _Polynomial(None)
        powers: dict[int, Coefficient] = {0: 0}
        for monomial, weight in get_terms(value).items():
            others = tuple([name for name in monomial if name not in self.free])
            degree = len(monomial) - len(others)
            powers[degree] = powers.get(degree, 0) + make_polynomial({others: weight})
        return _Polynomial([powers.get(degree, 0) for degree in range(max(powers), -1, -1)])


@lru_cache(maxsize=_MAX_CACHED_PLANS)
def _build_plan(proof: CompiledProof, free: frozenset[str]) -> _Plan:
    dependent = find_dependent(proof.symbols, free)
    inputs = [symbol for symbol in proof.symbols.values() if symbol.operator is Operator.INPUT]
    is_used_as_index = any(get_symbols(operand) & dependent for symbol in inputs for operand in symbol.operands)
    conditions = [condition for condition in proof.conditions if get_symbols(condition.value) & dependent]
    return _Plan(proof, free, dependent, conditions, is_used_as_index)


@lru_cache(maxsize=_MAX_CACHED_PLANS)
def _get_readers(proof: CompiledProof, name: str) -> tuple[str, ...]:
    """Return the symbols by which `proof` reads the parameter `name`."""
    return tuple([symbol_name for symbol_name, symbol in proof.symbols.items() if symbol.source == name])


class Line:
    """If `joins_enclosures`, a sign change that is only enclosed is a Root, which may raise AmbiguousOrderError."""

    def __init__(self, axis: Axis, budget: Budget, joins_enclosures: bool) -> None:
        self._axis = axis
        self._budget = budget
        self._joins_enclosures = joins_enclosures
        self.domain: Segments = [((axis.low, 0), (axis.high, 0))]
        self.span = enclose_rational(axis.low)[0], enclose_rational(axis.high)[1]
        self.is_exact = True
        self._sign_segments: dict[object, tuple[dict[int, Segments], list[Cell]]] = {}

    def solve_proof(self, proof: CompiledProof, values: ParameterValues, index: InstanceIndex) -> Segments:
        """Precondition: `proof` applies at `values`. For an integer, each solution is widened by 1/2 on both sides."""
        axis, symbols = self._axis, proof.symbols
        point, readers = Point(symbols, values, index), _get_readers(proof, axis.name)
        is_pinned = (axis.name, axis.element) in proof.key_parameters
        is_pinned |= any(symbols[name].operator is Operator.FIND for name in readers)
        if axis.element is not None and not is_pinned:
            readers = tuple([k for k in readers if point.evaluate_polynomial(symbols[k].operands[0]) == axis.element])
        plan, segments = _build_plan(proof, frozenset(readers)), self.domain
        if is_pinned or plan.is_used_as_index:
            value = Fraction(values.get_rational(axis.name, axis.element))
            segments = [((value, 0), (value, 0))]
        else:
            solver = _ConditionSolver(self, plan, point, index)
            for condition in plan.conditions:
                if not solver.holds_throughout(condition):
                    segments = solver.solve_condition(condition, segments)
        return _widen_integers(segments) if axis.is_integer else segments

    def check_budget(self) -> None:
        self._budget.charge_work()

    def enclose_condition(
        self, condition: SignCondition, symbols: SymbolTable, encloser: SignEncloser, index: InstanceIndex
    ) -> Segments:
        """A value and its negation share their Roots, so that proofs on both sides of one join."""
        value, self.is_exact = condition.value, False
        assert isinstance(value, Polynomial)
        orientation = 1 if value.terms[max(value.terms)] > 0 else -1
        value = orientation * value
        key = value, index, tuple(symbols.collect_dependencies([value]).items())
        if key not in self._sign_segments:
            cells = encloser.find_cells(value, self.span, self._budget)
            self._sign_segments[key] = _group_by_sign(cells, self._joins_enclosures)
        by_sign, undetermined = self._sign_segments[key]
        segments = [s for sign, part in by_sign.items() if condition.allows_sign(orientation * sign) for s in part]
        for low, high, _ in undetermined if condition.relation is LE else ():  # The value may be 0 over a stretch.
            cells = encloser.find_cells(condition.value, (float(low), float(high)), self._budget, is_zero_positive=True)
            segments += [((left, 0), (right, 0)) for left, right, sign in cells if sign > 0]
        return merge_segments(segments)


def _group_by_sign(cells: list[Cell], joins_enclosures: bool) -> tuple[dict[int, Segments], list[Cell]]:
    """Return the segments of each sign, and the undetermined cells. A narrow sign change may become a Root."""
    ends: list[list[End]] = [[(low, 0), (high, 0)] for low, high, _ in cells]
    by_sign: dict[int, list[list[End]]] = {-1: [], 0: [], 1: []}
    undetermined = []
    for position, (low, high, sign) in enumerate(cells):
        is_crossing = len({cell[2] for cell in cells[max(position - 1, 0) : position + 2]}) == 3
        if sign:
            by_sign[sign].append(ends[position])
        elif joins_enclosures and is_crossing and high - low < _MAX_ROOT_WIDTH * max(abs(float(low)), 1.0):
            root = Root(low, high)
            ends[position - 1][1], ends[position + 1][0] = (root, -1), (root, 1)
            by_sign[0].append([(root, 0), (root, 0)])
        else:
            undetermined.append(cells[position])
    return {sign: [(low, high) for low, high in part] for sign, part in by_sign.items()}, undetermined


class _ConditionSolver:
    def __init__(self, line: Line, plan: _Plan, point: Point, index: InstanceIndex) -> None:
        self._line = line
        self._plan = plan
        self._point = point
        self._index = index
        self._encloser = SignEncloser(plan.proof.symbols, plan.free, plan.dependent, point)

    def holds_throughout(self, condition: SignCondition) -> bool:
        """A quick test in floating point, which most conditions pass."""
        relation, value = condition
        return relation is not EQ and self._encloser.get_sign(value, self._line.span, relation is LE) > 0

    def solve_condition(self, condition: SignCondition, domain: Segments) -> Segments:
        """Return the part of `domain` in which `condition` holds."""
        if not domain:
            return domain
        self._line.check_budget()
        step = self._plan.get_step(condition)
        if isinstance(step, _Polynomial):
            return self._solve_polynomial(condition, step.coefficients, domain)
        solutions: Segments = []
        for conjunction in step:
            segments = domain
            for conjunct in conjunction:
                segments = self.solve_condition(conjunct, segments)
            if segments is domain or len(step) == 1:
                return segments
            solutions += segments
        return merge_segments(solutions)

    def _solve_polynomial(
        self, condition: SignCondition, coefficients: list[Coefficient] | None, domain: Segments
    ) -> Segments:
        if coefficients is not None and len(coefficients) == 1:
            if sign := self._encloser.get_sign(coefficients[0], self._line.span):
                return domain if condition.allows_sign(sign) else []
            return domain if self._point.satisfies_condition(SignCondition(condition.relation, coefficients[0])) else []
        if coefficients is None:
            enclosed = self._line.enclose_condition(condition, self._plan.proof.symbols, self._encloser, self._index)
            return intersect_segments(domain, enclosed)
        numbers: list[Any] = list(map(self._point.evaluate_polynomial, coefficients))
        if any(isinstance(number, Polynomial) for number in numbers):
            return self._solve_polynomial(condition, None, domain)
        scale = math.lcm(*(number.denominator for number in numbers))
        integers = [number.numerator * (scale // number.denominator) for number in numbers]
        while len(integers) > 1 and not integers[0]:
            del integers[0]
        if len(integers) == 1:
            return domain if condition.allows_sign((integers[0] > 0) - (integers[0] < 0)) else []
        low, high = get_enclosure(domain[0][0][0])[0], get_enclosure(domain[-1][1][0])[1]
        roots, signs = find_sign_changes(integers, low, high)
        if len(roots) == 1 and not low <= roots[0] <= high:
            roots, signs = [], [signs[roots[0] < low]]
        if not roots:
            return domain if condition.allows_sign(signs[0]) else []
        return intersect_segments(domain, _select_segments(condition, [low - 1, *roots, high + 1], signs))


def _select_segments(condition: SignCondition, points: list[Number], signs: list[int]) -> Segments:
    """`signs` hold between consecutive `points`, all of which but the first and last are roots."""
    is_closed = condition.allows_sign(0)
    segments: Segments = [((root, 0), (root, 0)) for root in points[1:-1]] if is_closed else []
    for (left, right), sign in zip(pairwise(points), signs, strict=True):
        if condition.allows_sign(sign):
            segments.append(((left, 1), (right, -1)))
    return merge_segments(segments)


def round_end_to_integer(end: End, direction: int) -> int:
    """Return the outermost integer inside a segment whose end in `direction` (1 is upward) is `end`."""
    candidate = direction * math.floor(direction * get_enclosure(end[0])[direction > 0])
    while (end < (Fraction(candidate), 0)) if direction > 0 else (end > (Fraction(candidate), 0)):
        candidate -= direction
    return candidate


def _widen_integers(segments: Segments) -> Segments:
    bounds = [(round_end_to_integer(low, -1), round_end_to_integer(high, 1)) for low, high in segments]
    return merge_segments(((low - _HALF, 0), (high + _HALF, 0)) for low, high in bounds if low <= high)
