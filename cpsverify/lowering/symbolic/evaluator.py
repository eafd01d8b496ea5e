"""Lowers a model with its open parameters and an obligation's indices left as symbols.

The offline lowering runs unchanged, on polynomials. Where it has to branch (a choice, a comparison of parameters, the
length of a range, whether two indices name one instance), it takes the branch of one concrete point and records the
path condition, as concolic execution does (Sen, Marinov and Agha, 2005). Invariant: at all values that satisfy these
guards, the model lowers to the same constraints.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import inf, prod
from typing import Any

from cpsverify.arithmetic.polynomial import (
    Coefficient,
    Polynomial,
    get_symbols,
    get_terms,
    make_parametric_constraint,
    make_polynomial,
    to_primitive,
)
from cpsverify.arithmetic.sign_condition import SignCondition
from cpsverify.lowering.evaluation import IndexScope, ParameterEvaluator, RawConstraint
from cpsverify.lowering.expressions import ExpressionLowering
from cpsverify.lowering.real_enclosures import MAX_BITS
from cpsverify.lowering.symbolic.operators import OPERATORS, Operator
from cpsverify.lowering.symbolic.query import (
    InstanceIndex,
    ParameterValues,
    ParametricQuery,
    encode_value,
    get_size_expression,
)
from cpsverify.lowering.symbolic.symbols import MAX_INDEX, Point, Symbol, SymbolTable
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import Expression, Indexed, Operation, Parameter, Variable
from cpsverify.model.linear import EQ, FALSE_CONSTRAINT, LE, LT, TRUE_CONSTRAINT, LinearConstraint, Relation
from cpsverify.model.template import DerivedValue, IndexRanges, ParameterDeclaration
from cpsverify.util.budget import BudgetExceededError

_MAX_TERMS, _MAX_POWER, _MAX_REPEATS = 12, 6, 1000
_MAX_EXP_ARGUMENT = 900
_DOMAIN_VIOLATIONS = {"/": EQ, "sqrt": LT, "log": LE}  # Each relates 0 to the negated last operand.


class SymbolicIndex(int):
    """An index's value at the concrete point, with its symbolic `term`. Names use the term, so they are
    point-independent.
    """

    term: Coefficient

    def __new__(cls, value: int, term: Coefficient) -> SymbolicIndex:
        index = super().__new__(cls, value)
        index.term = term
        return index

    def __str__(self) -> str:
        return str(self.term)

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)


def get_term(index: int) -> Coefficient:
    return index.term if isinstance(index, SymbolicIndex) else index


class UndefinedValueError(InputError):
    """The model is undefined, as by a division by 0, wherever `conditions` hold for the obligation's `instance`."""

    def __init__(
        self, error: InputError, conditions: list[SignCondition], symbols: SymbolTable, instance: InstanceIndex
    ) -> None:
        super().__init__(error.message, error.place)
        self.conditions, self.symbols, self.instance = conditions, symbols, instance

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


class SymbolicEvaluator(ParameterEvaluator):
    """`scope` holds the obligation's indices. Their ranges are `assumptions`, since only instances are tested.

    `guards` maps each recorded condition to the number of symbols that existed at that time.
    """

    def __init__(
        self, query: ParametricQuery, ranges: IndexRanges, values: ParameterValues, index: InstanceIndex
    ) -> None:
        super().__init__(query.template, query.fixed)
        self.query, self._instance = query, index
        self.symbols = SymbolTable()
        self.point = Point(self.symbols, values, index)
        self.real_arithmetic = self.point.real_arithmetic
        self.guards: dict[SignCondition, int] = {}
        self.assumptions: list[SignCondition] = []
        self._symbolic_derived_values: dict[tuple[str, Coefficient | None], Any] = {}
        self._parameter_values: dict[tuple[str, Coefficient | None], Any] = {}
        self.symbol_by_variable: dict[str, str] = {}
        self._variable_by_symbol: dict[str, str] = {}
        self.scope: dict[str, int] = {}
        for dimension, index_range in enumerate(ranges):
            low, high = (
                get_term(self.evaluate_integer(bound, self.scope)) for bound in (index_range.low, index_range.high)
            )
            bounds = (
                max(self.symbols.get_interval(low)[0], -MAX_INDEX),
                min(self.symbols.get_interval(high)[1], MAX_INDEX),
            )
            term = self.symbols.declare_symbol(
                f"#{dimension}", Symbol(Operator.INDEX, (), *bounds, is_integer=True, source=dimension)
            )
            self.scope[index_range.name] = SymbolicIndex(index[dimension], term)
            self.assumptions += [SignCondition(LE, term - low), SignCondition(LE, high - term)]

    def name_symbol(self, symbol: str) -> str:
        variable = self._variable_by_symbol.setdefault(symbol, f"${len(self._variable_by_symbol)}")
        self.symbol_by_variable[variable] = symbol
        return variable

    def get_sign(self, value: Coefficient) -> int:
        if (sign := self.point.get_sign(value)) is None:
            raise BudgetExceededError(f"the sign of {value} is undetermined at these values")
        return sign

    def decide_condition(self, relation: Relation, value: Coefficient) -> bool:
        """Return whether `0 relation value` holds at the point, and record the condition for that branch."""
        condition = SignCondition(relation, value)
        branch = condition.get_branch(self.get_sign(value))
        if isinstance(value, Polynomial):
            self.guards.setdefault(branch, len(self.symbols))
        return branch is condition

    def _concretize_value(self, value: Coefficient) -> Coefficient:
        concrete = self.point.evaluate_polynomial(value)
        if not isinstance(concrete, Polynomial):
            self.decide_condition(EQ, value - concrete)
        return concrete

    def evaluate_index(self, name: str, scope: IndexScope) -> Coefficient:
        return get_term(scope[name])

    def evaluate_integer(self, node: Expression, scope: IndexScope) -> SymbolicIndex:
        term = self.evaluate_number(node, scope)
        value = self.point.evaluate_polynomial(term)
        if isinstance(value, Polynomial) or value.denominator != 1:
            raise InputError(
                "an index or size is not an integer; make it a whole number", getattr(node, "location", None)
            )
        return SymbolicIndex(
            value.numerator, term if self.symbols.is_exact_integer(term) else self._concretize_value(term)
        )

    def enumerate_scopes(self, ranges: IndexRanges, scope: IndexScope) -> Iterator[IndexScope]:
        if not ranges:
            yield scope
            return
        low, high = self.evaluate_integer(ranges[0].low, scope), self.evaluate_integer(ranges[0].high, scope)
        if high - low > _MAX_REPEATS:
            raise BudgetExceededError(f"a repeated expression has over {_MAX_REPEATS} instances")
        if high < low:
            self.decide_condition(LT, low.term - high.term)
        else:
            self._concretize_value(high.term - low.term)
        for offset in range(high - low + 1):
            yield from self.enumerate_scopes(
                ranges[1:], {**scope, ranges[0].name: SymbolicIndex(low + offset, low.term + offset)}
            )

    def evaluate_parameter(self, node: Parameter, scope: IndexScope) -> Any:
        index = None if node.index is None else self.evaluate_integer(node.index, scope)
        if (key := (node.name, None if index is None else index.term)) not in self._parameter_values:
            self._parameter_values[key] = self._lower_reference(node, index)
        return self._parameter_values[key]

    def evaluate_element_index(self, node: Parameter, scope: IndexScope) -> SymbolicIndex | None:
        """Return the index in `node`, guarded by its array's bounds, without reading the element."""
        index = None if node.index is None else self.evaluate_integer(node.index, scope)
        self._check_index(node, index)
        return index

    def _check_index(self, node: Parameter, index: SymbolicIndex | None) -> None:
        if index is not None:
            size = self.get_array_length(node.name)
            if not (self.decide_condition(LE, index.term - 1) and self.decide_condition(LE, size.term - index.term)):
                raise InputError(
                    f"{node.name}[{index}] is out of range; keep the index from 1 to {size}", node.location
                )

    def _lower_reference(self, node: Parameter, index: SymbolicIndex | None) -> Any:
        self._check_index(node, index)
        if node.name in self.template.derived:
            return self.evaluate_derived(self.template.derived[node.name], index)
        return self._lower_parameter(self.template.parameters[node.name], index)

    def get_array_length(self, name: str) -> SymbolicIndex:
        return self.evaluate_integer(get_size_expression(self.template, name), {})

    def evaluate_derived(self, derived: DerivedValue, index: SymbolicIndex | None) -> Any:
        key = derived.name, None if index is None else index.term
        if key not in self._symbolic_derived_values:
            scope = {} if index is None or derived.index is None else {derived.index: index}
            if derived.type == "real":
                name = derived.name if index is None else f"{derived.name}[{index!s}]"
                self._symbolic_derived_values[key] = self._make_alias(self.evaluate_number(derived.value, scope), name)
            else:
                compute = self.evaluate_condition if derived.type == "bool" else self.evaluate_choice
                self._symbolic_derived_values[key] = compute(derived.value, scope)
        return self._symbolic_derived_values[key]

    def _make_alias(self, value: Coefficient, name: str = "") -> Coefficient:
        terms = get_terms(value)
        if self.symbols.is_exact_integer(value) or (len(terms) == 1 and len(next(iter(terms))) <= 1):
            return value
        return self.symbols.apply_operator(Operator.ALIAS, [value], name)

    def _lower_parameter(self, declaration: ParameterDeclaration, index: SymbolicIndex | None) -> Any:
        fixed_value = self.values.get(declaration.name)
        if isinstance(fixed_value, tuple) and index is not None and not isinstance(index.term, Polynomial):
            fixed_value = fixed_value[index - 1]
        if fixed_value is not None and not isinstance(fixed_value, tuple):
            return encode_value(declaration, fixed_value) if isinstance(fixed_value, Fraction) else fixed_value
        value = self._declare_input(declaration, index, fixed_value or ())
        if declaration.type == "choice":
            return declaration.choices[int(self._concretize_value(value))]  # type: ignore[arg-type]  # It is an integer.
        return bool(self._concretize_value(value)) if declaration.type == "bool" else value

    def _declare_input(
        self, declaration: ParameterDeclaration, index: SymbolicIndex | None, table: tuple[Any, ...]
    ) -> Polynomial:
        name = declaration.name
        label = name if index is None else f"{name}[{index!s}]"
        low, high = (
            bound if bound is not None else default
            for bound, default in ((declaration.low, -inf), (declaration.high, inf))
        )
        if declaration.type in ("bool", "choice"):
            low, high = 0, max(1, len(declaration.choices) - 1)
        elif table and label not in self.symbols:
            low, high = min(table), max(table)
        elif any(
            isinstance(other.size, Parameter) and other.size.name == name for other in self.template.parameters.values()
        ):
            low, high = max(low, 0), min(high, MAX_INDEX)
        operands = () if index is None else (index.term,)
        return self.symbols.declare_symbol(
            label, Symbol(Operator.INPUT, operands, low, high, declaration.type != "real", name)
        )

    def _simplify_coefficient(self, value: Coefficient, location: SourceLocation) -> Coefficient:
        if not isinstance(value, Polynomial):
            if not isinstance(enclosed := super()._simplify_coefficient(value, location), Polynomial):
                return value
            # The constant is too long to stay exact. Its first power is a symbol with the same enclosure.
            return (1 if value > 0 else -1) * self.symbols.apply_operator(
                Operator.POWER, [max(value, -value), 1], str(enclosed)
            )
        if any(coefficient.denominator.bit_length() > MAX_BITS for coefficient in value.terms.values()):
            value = sum(
                self._simplify_coefficient(coefficient, location) * make_polynomial({monomial: 1})
                for monomial, coefficient in value.terms.items()
            )
            assert isinstance(value, Polynomial)
        is_large = len(value.terms) > _MAX_TERMS or max(map(len, value.terms)) > _MAX_POWER
        return self.symbols.apply_operator(Operator.ALIAS, [value]) if is_large else value

    def apply_function(self, node: Operation, operands: list[Coefficient], scope: IndexScope) -> Coefficient:
        try:
            concrete = super().apply_function(node, list(map(self.point.evaluate_polynomial, operands)), scope)
        except InputError as error:
            domain = _DOMAIN_VIOLATIONS.get(node.operator)
            if domain is not None and self.point.satisfies_condition(cause := SignCondition(domain, -operands[-1])):
                raise UndefinedValueError(error, [*self.guards, cause], self.symbols, self._instance) from None
            raise
        if not any(isinstance(value, Polynomial) for value in [concrete, *operands]):
            return concrete
        first = operands[0]
        if node.operator == "/":
            return self.multiply_coefficients(first, self._make_reciprocal(operands[1]), node.location)
        if node.operator == "^":
            return self._make_power(first, operands[1], node.location)
        if node.operator == "min":
            return -self.make_maximum([-operand for operand in operands])
        if node.operator in ("max", "abs"):
            return self.make_maximum(operands if node.operator == "max" else [first, -first])
        return self.apply_unary(Operator(node.operator), first)

    def apply_unary(self, operator: Operator, operand: Coefficient) -> Coefficient:
        """Apply `operator`, recording the guards under which the result is defined and finite."""
        if (domain := OPERATORS[operator].domain) is not None and not self.decide_condition(domain, operand):
            raise InputError(f"the operand of {operator} is outside its domain; check the parameters that it reads")
        if operator is Operator.EXP and not self.decide_condition(LE, _MAX_EXP_ARGUMENT - operand):
            self._concretize_value(operand)
        return self.symbols.apply_operator(operator, [operand])

    def _make_reciprocal(self, value: Coefficient) -> Coefficient:
        if not isinstance(value, Polynomial):
            return 1 / Fraction(value)
        scale = self.get_sign(value) / abs(Fraction(value.terms[max(value.terms)]))
        return scale * self.apply_unary(Operator.RECIPROCAL, scale * value)

    def make_maximum(self, values: list[Coefficient]) -> Coefficient:
        names = [name for value in values for name in get_symbols(value)]
        if not all(map(self.symbols.is_exact_integer, values)) or all(
            self.symbols[symbol_name].operator is not Operator.INDEX for symbol_name in names
        ):
            return self.symbols.apply_operator(Operator.MAX, sorted(set(values), key=str))
        # Indices stay linear, so that two ways to write one of them have the same term.
        maximum = values[0]
        for value in values[1:]:
            maximum = maximum if self.decide_condition(LE, maximum - value) else value
        return maximum

    def _make_power(self, base: Coefficient, exponent: Coefficient, location: SourceLocation) -> Coefficient:
        if not isinstance(exponent, Polynomial) and exponent.denominator <= 2 and -_MAX_POWER <= exponent <= _MAX_POWER:
            root = self._make_alias(base) if exponent.denominator == 1 else self.apply_unary(Operator.SQRT, base)
            factor = self._make_reciprocal(root) if exponent < 0 else root
            return self._simplify_coefficient(prod([factor] * abs(exponent.numerator), start=1), location)
        if not self.decide_condition(LT, base):
            self._concretize_value(base)
            self._concretize_value(exponent)
        return self.symbols.apply_operator(Operator.POWER, [base, exponent])

    def build_constraint(
        self, coefficients: Mapping[str, Coefficient], relation: Relation, bound: Coefficient
    ) -> LinearConstraint:
        if not any(coefficients.values()):
            return TRUE_CONSTRAINT if self.decide_condition(relation, bound) else FALSE_CONSTRAINT
        bound, *scaled = to_primitive([bound, *coefficients.values()])
        return make_parametric_constraint(dict(zip(coefficients, scaled, strict=True)), relation, bound)

    def build_flow_constraints(self, constraints: list[RawConstraint]) -> list[LinearConstraint]:
        return [self.build_constraint(*constraint) for constraint in constraints]


class SymbolicLowering(ExpressionLowering):
    """Indexes automaton instances in order of first reference, and records the `owners` of their variables."""

    evaluator: SymbolicEvaluator

    def __init__(self, evaluator: SymbolicEvaluator) -> None:
        super().__init__(evaluator)
        self.instances: list[tuple[str, tuple[int, ...]]] = []
        self.owners: dict[str, int] = {}
        self.discrete = set(evaluator.template.variables)
        self._canonical_indices: dict[int, int] = {}

    def canonicalize_index(self, index: int) -> int:
        """Return the representative index of this value, recording its equality or disequality with earlier ones."""
        decide_condition, term = self.evaluator.decide_condition, get_term(index)
        if index in self._canonical_indices:
            decide_condition(EQ, term - get_term(self._canonical_indices[index]))
        else:
            for other in self._canonical_indices.values():
                decide_condition(EQ, term - get_term(other))
        return self._canonical_indices.setdefault(index, index)

    def evaluate_indices(self, node: Indexed, scope: IndexScope) -> tuple[int, ...]:
        return tuple(map(self.canonicalize_index, super().evaluate_indices(node, scope)))

    def find_automaton_index(self, name: str, indices: tuple[int, ...]) -> int | None:
        if (name, indices) not in self.instances:
            evaluator = self.evaluator
            scope: dict[str, int] = {}
            for index_range, index in zip(evaluator.template.automata[name].index_ranges, indices, strict=True):
                low, high, term = (
                    evaluator.evaluate_integer(index_range.low, scope),
                    evaluator.evaluate_integer(index_range.high, scope),
                    get_term(index),
                )
                if not (
                    evaluator.decide_condition(LE, term - low.term) and evaluator.decide_condition(LE, high.term - term)
                ):
                    return None
                scope[index_range.name] = index
            self.instances.append((name, indices))
        return self.instances.index((name, indices))

    def lower_variable(self, node: Variable, scope: IndexScope) -> str:
        name = super().lower_variable(node, scope)
        if node.owner and not node.rate:
            self.owners[name] = self._resolve_owner(node.owner, scope)[1]
            if node.name in self.evaluator.template.automata[node.owner.name].discrete:
                self.discrete.add(name)
        return name
