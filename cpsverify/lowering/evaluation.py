"""Evaluates expressions over parameters and indices, and converts comparisons to linear constraints.

These are the only lowering steps that depend on parameter values. `ParameterEvaluator` uses exact values; a subclass
may keep some symbolic, and then obtains a parametric network from the same code.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import reduce
from math import prod
from operator import mul
from typing import Any, NamedTuple

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Monomial,
    Polynomial,
    evaluate_polynomial,
    get_symbols,
    get_terms,
)
from cpsverify.lowering.real_enclosures import RealArithmetic
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import Aggregate, Constant, Expression, Index, Operation, Parameter
from cpsverify.model.linear import (
    EQ,
    FALSE,
    FALSE_CONSTRAINT,
    LE,
    LT,
    TRUE,
    TRUE_CONSTRAINT,
    Formula,
    LinearConstraint,
    Rational,
    Relation,
    make_and,
    make_constraint,
    make_or,
    negate_formula,
)
from cpsverify.model.network import Enclosure
from cpsverify.model.real_terms import ONE, RealTerm, sum_terms, to_term
from cpsverify.model.template import DerivedValue, IndexRanges, Template, Value
from cpsverify.readers.parameters import format_value

MAX_INSTANCES = 1_000_000
MAX_REPETITIONS = 10_000_000
RELATIONS = {"==": EQ, "<=": LE, "<": LT}

IndexScope = Mapping[str, int]
"""The value of each index."""


class RawConstraint(NamedTuple):
    """`sum(coefficients[v] * v) relation bound`, not yet normalized. Coefficients may be polynomials."""

    coefficients: Mapping[str, Coefficient]
    relation: Relation
    bound: Coefficient


class ParameterEvaluator:
    """`unknowns` and `rounded` collect the irrational values that constraints use, as in Network."""

    def __init__(self, template: Template, values: Mapping[str, Value]) -> None:
        self.template = template
        self.values = values
        self.real_arithmetic = RealArithmetic()
        self.unknowns: dict[str, Enclosure] = {}
        self.rounded: dict[str, Enclosure] = {}
        self._derived_values: dict[str, Any] = {}
        self._repetition_count = 0
        self._range_lengths: dict[str, int] = {}

    def evaluate_all_derived(self) -> None:
        """Evaluate all derived values in order, so that errors are reported even in unused ones."""
        for name in self.template.derived:
            self.get_value(name)

    def reset_unknowns(self) -> None:
        """Prepare to lower again with `rounded` kept. Derived conditions hold unknowns, so are recomputed."""
        self.unknowns, self._derived_values, self._repetition_count = {}, {}, 0
        self.evaluate_all_derived()

    def get_value(self, name: str) -> Any:
        """Return a parameter or derived value. An array is a tuple, and a derived condition is a Formula."""
        if name in self.values:
            return self.values[name]
        if name not in self._derived_values:
            self._derived_values[name] = self._compute_derived(self.template.derived[name])
        return self._derived_values[name]

    def _compute_derived(self, derived: DerivedValue) -> Any:
        evaluators: dict[str, Callable[[Expression, IndexScope], Any]] = {
            "real": self.evaluate_number,
            "bool": self.evaluate_condition,
            "choice": self.evaluate_choice,
        }
        compute = evaluators[derived.type]
        if derived.index is None:
            return compute(derived.value, {})
        return tuple(
            [
                compute(derived.value, {derived.index: index})
                for index in range(1, self.get_array_size(derived.name) + 1)
            ]
        )

    def get_array_size(self, name: str) -> int:
        """Return the length of the array parameter or derived array `name`."""
        if name in self.values or name in self._derived_values:
            return len(self.get_value(name))
        derived = self.template.derived[name]
        sizes = {array: self.get_array_size(array) for array in derived.over}
        if len(set(sizes.values())) > 1:
            size_text = ", ".join(f"{array} has {size}" for array, size in sizes.items())
            raise InputError(f"the arrays differ in length ({size_text}); give them one size", derived.location)
        return sizes[derived.over[0]]

    def evaluate_parameter(self, node: Parameter, scope: IndexScope) -> Any:
        value = self.get_value(node.name)
        if node.index is None:
            return value
        index = self.evaluate_integer(node.index, scope)
        if not 1 <= index <= len(value):
            message = f"{node.name}[{format_value(index)}] is out of range; keep the index from 1 to {len(value)}"
            raise InputError(message + format_scope(scope), node.location)
        return value[index - 1]

    def evaluate_index(self, name: str, scope: IndexScope) -> Coefficient:
        """Return the value of the index `name` where it is used as a number."""
        return scope[name]

    def evaluate_number(self, node: Expression, scope: IndexScope) -> Coefficient:
        if isinstance(node, Parameter):
            value: Coefficient = self.evaluate_parameter(node, scope)
            return value
        if isinstance(node, Constant):
            assert isinstance(node.value, Fraction)
            return node.value.numerator if node.value.denominator == 1 else node.value
        if isinstance(node, Index):
            return self.evaluate_index(node.name, scope)
        if isinstance(node, Aggregate):
            return self._evaluate_sum(node, scope)
        assert isinstance(node, Operation)
        operands = [self.evaluate_number(operand, scope) for operand in node.operands]
        if node.operator == "+":
            return sum(operands[1:], operands[0])
        if node.operator == "neg":
            return -operands[0]
        if node.operator == "*":
            return self.multiply_coefficients(operands[0], operands[1], node.location)
        return self.apply_function(node, operands, scope)

    def _evaluate_sum(self, node: Aggregate, scope: IndexScope) -> Coefficient:
        total: Coefficient = 0
        for count, summand in enumerate(self.expand_operands(node, scope), 1):
            total += self.evaluate_number(*summand)
            if isinstance(total, Fraction) or count % 1000 == 0:
                total = self._simplify_coefficient(total, node.ranges[0].location)
        return self._simplify_coefficient(total, node.ranges[0].location)

    def multiply_coefficients(self, left: Coefficient, right: Coefficient, location: SourceLocation) -> Coefficient:
        return self._simplify_coefficient(left * right, location)

    def _simplify_coefficient(self, value: Coefficient, location: SourceLocation) -> Coefficient:
        try:
            return self.real_arithmetic.simplify_value(value)
        except InputError as error:
            raise InputError(error.message, location) from None

    def apply_function(self, node: Operation, operands: list[Coefficient], scope: IndexScope) -> Coefficient:
        """Apply any arithmetic operator except `+`, `neg` and `*`."""
        try:
            return self.real_arithmetic.apply_operator(node.operator, operands)
        except InputError as error:
            raise InputError(error.message + format_scope(scope), node.location) from None

    def evaluate_integer(self, node: Expression, scope: IndexScope) -> int:
        """Evaluate a subscript, size or range bound, which must be an integer."""
        if isinstance(node, Index):
            return scope[node.name]
        value = self.evaluate_number(node, scope)
        if isinstance(value, Polynomial) or value.denominator != 1:
            text = str(value) if isinstance(value, Polynomial) else format_value(value)
            message = f"an index or size is {text}{format_scope(scope)}; make it an integer"
            raise InputError(message, getattr(node, "location", self.template.location))
        return value.numerator

    def evaluate_choice(self, node: Expression, scope: IndexScope) -> str:
        return str(self.evaluate_parameter(node, scope) if isinstance(node, Parameter) else getattr(node, "value", ""))

    def evaluate_boolean_parameter(self, node: Parameter, scope: IndexScope) -> Formula:
        value: Formula | bool = self.evaluate_parameter(node, scope)
        return to_formula(value) if isinstance(value, bool) else value

    def evaluate_condition(self, node: Expression, scope: IndexScope) -> Formula:
        """Return TRUE or FALSE, or a formula if the enclosures of irrational values do not decide a comparison."""
        if isinstance(node, Constant):
            return to_formula(bool(node.value))
        if isinstance(node, Parameter):
            return self.evaluate_boolean_parameter(node, scope)
        assert isinstance(node, Operation | Aggregate)
        if isinstance(node, Aggregate) or node.operator not in RELATIONS:
            return apply_connective(
                node.operator, (self.evaluate_condition(*operand) for operand in self.expand_operands(node, scope))
            )
        left, right = node.operands
        if self._is_choice(left):
            return to_formula(self.evaluate_choice(left, scope) == self.evaluate_choice(right, scope))
        difference = self.evaluate_number(right, scope) - self.evaluate_number(left, scope)
        return self.build_atom({}, RELATIONS[node.operator], difference)

    def _is_choice(self, node: Expression) -> bool:
        if isinstance(node, Parameter):
            declaration = self.template.parameters.get(node.name) or self.template.derived[node.name]
            return declaration.type == "choice"
        return isinstance(node, Constant) and isinstance(node.value, str)

    def expand_operands(
        self, node: Operation | Aggregate, scope: IndexScope
    ) -> Iterable[tuple[Expression, IndexScope]]:
        """Return (expression, scope) for each operand, or for the body at every index value."""
        if isinstance(node, Aggregate):
            return ((node.body, body_scope) for body_scope in self.enumerate_scopes(node.ranges, scope))
        return [(operand, scope) for operand in node.operands]

    def enumerate_scopes(self, ranges: IndexRanges, scope: IndexScope) -> Iterator[IndexScope]:
        """Yield `scope` extended with each combination of the indices of `ranges`, in lexicographic order."""
        if not ranges:
            yield scope
            return
        first_range = ranges[0]
        low, high = self.evaluate_integer(first_range.low, scope), self.evaluate_integer(first_range.high, scope)
        length = self._range_lengths[first_range.name] = max(0, high - low + 1)
        self._repetition_count += length
        # Reject nested ranges by their estimated total size, before iterating over them.
        estimated_count = length * prod([self._range_lengths.get(name, 1) for name in scope])
        if length > MAX_INSTANCES or max(estimated_count, self._repetition_count) > MAX_REPETITIONS:
            limits = f"{MAX_INSTANCES:,} in one range and {MAX_REPETITIONS:,} in all"
            raise InputError(f"this repeats too often (the limits are {limits}); narrow it", first_range.location)
        for value in range(low, high + 1):
            yield from self.enumerate_scopes(ranges[1:], {**scope, first_range.name: value})

    def build_constraint(
        self, coefficients: Mapping[str, Coefficient], relation: Relation, bound: Coefficient
    ) -> LinearConstraint:
        """Return the linear constraint `sum(coefficients[v] * v) relation bound`."""
        if isinstance(bound, Polynomial) or Polynomial in map(type, coefficients.values()):
            return self._build_irrational_constraint(coefficients, relation, bound)
        return make_constraint(coefficients, relation, bound)  # type: ignore[arg-type]  # None is a Polynomial.

    def build_atom(self, coefficients: Mapping[str, Coefficient], relation: Relation, bound: Coefficient) -> Formula:
        """Return a comparison as a formula, folding a variable-free one to TRUE or FALSE."""
        constraint = self.build_constraint(coefficients, relation, bound)
        return constraint if constraint.terms else make_and([constraint])

    def build_invariant_constraints(self, constraints: list[RawConstraint]) -> list[LinearConstraint]:
        return [self.build_constraint(*constraint) for constraint in constraints]

    def build_flow_constraints(self, constraints: list[RawConstraint]) -> list[LinearConstraint]:
        """Return the constraints of a flow. Flows cannot read unknowns, so irrational bounds are rounded."""
        for constraint in constraints:
            if isinstance(constraint.bound, Polynomial) and self.template.is_linear:
                self._round_symbols(constraint.bound)
        return [self.build_constraint(*constraint) for constraint in constraints]

    def _build_irrational_constraint(
        self, coefficients: Mapping[str, Coefficient], relation: Relation, bound: Coefficient
    ) -> LinearConstraint:
        if not any(coefficients.values()) and (sign := self.real_arithmetic.compute_sign(bound)) is not None:
            return TRUE_CONSTRAINT if LinearConstraint((), relation, sign).is_satisfied_by({}) else FALSE_CONSTRAINT
        if not self.template.is_linear:
            term = self.to_real_term(coefficients, -bound)
            return make_constraint(term.weights, relation, -term.constant)
        for coefficient in coefficients.values():
            self._round_symbols(coefficient)
        rational_coefficients = {
            name: get_terms(self._substitute_rounded(coefficient)).get((), 0)
            for name, coefficient in coefficients.items()
        }
        unknown_coefficients, constant = self.split_unknowns(self._substitute_rounded(bound))
        return make_constraint(
            rational_coefficients | {name: -coefficient for name, coefficient in unknown_coefficients.items()},
            relation,
            constant,
        )

    def to_real_term(self, coefficients: Mapping[str, Coefficient], constant: Coefficient) -> RealTerm:
        """Return `sum(coefficients[v] * v) + constant`, in which each symbol of a coefficient becomes a variable."""
        summands = []
        for factor, coefficient in [(ONE, constant), *[(to_term(name), value) for name, value in coefficients.items()]]:
            for monomial, weight in get_terms(coefficient).items():
                summands.append(
                    (weight, reduce(mul, [to_term(self.name_symbol(symbol)) for symbol in monomial], factor))
                )
        return sum_terms(summands)

    def name_symbol(self, symbol: str) -> str:
        """Return the name of the variable that stands for `symbol` in a nonlinear term."""
        return self._declare_unknown((symbol,))

    def split_unknowns(self, value: Coefficient) -> tuple[dict[str, Rational], Rational]:
        """Return `value` as coefficients of unknowns and a rational constant."""
        terms = get_terms(value)
        coefficients = {
            self._declare_unknown(monomial): coefficient for monomial, coefficient in terms.items() if monomial
        }
        return coefficients, terms.get((), 0)

    def _declare_unknown(self, monomial: Monomial) -> str:
        name = "*".join(monomial)
        if name not in self.unknowns:
            self.unknowns[name] = self.real_arithmetic.compute_enclosure(monomial)
        return name

    def _round_symbols(self, value: Coefficient) -> None:
        for name in sorted(get_symbols(value) - self.rounded.keys()):
            self.rounded[name] = self.real_arithmetic.compute_enclosure((name,))

    def _substitute_rounded(self, value: Coefficient) -> Coefficient:
        substitution = {
            name: self.rounded[name].midpoint if name in self.rounded else Polynomial({(name,): 1})
            for name in get_symbols(value)
        }
        result: Coefficient = evaluate_polynomial(value, substitution)
        return result


def to_formula(value: bool) -> Formula:
    return TRUE if value else FALSE


def apply_connective(operator: str, operands: Iterable[Formula]) -> Formula:
    """Combine `operands` with short-circuiting, so that `i > 1 => pos[i - 1] > 0` is valid at i = 1."""
    if operator == "not":
        return negate_formula(make_and(operands))
    return make_and(operands) if operator == "and" else make_or(operands)


def format_scope(scope: IndexScope) -> str:
    """Return an error message suffix with the index values of `scope`, such as " (at i = 2)"."""
    indices = ", ".join(f"{name.partition('#')[0]} = {value}" for name, value in scope.items())
    return f" (at {indices})" if scope else ""
