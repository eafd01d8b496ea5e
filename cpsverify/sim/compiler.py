"""Compiles a scenario's typed expressions to functions over NumPy arrays. Their text is parsed, never executed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Context
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from cpsverify.model.errors import SourceLocation
from cpsverify.model.expressions import (
    Aggregate,
    Constant,
    Expression,
    Index,
    IndexRange,
    Operation,
    Parameter,
    walk_expression,
)
from cpsverify.readers.yaml_model.expression_parser import OffsetLocator, SyntaxNode, parse_expression
from cpsverify.readers.yaml_nodes import YamlNode, require_scalar
from cpsverify.sim.evaluation import (
    CompiledExpression,
    CompiledRange,
    EvaluationFunction,
    PlantState,
    Scope,
    ValueType,
    evaluate_index,
    get_scope_shape,
    make_conditional_function,
    make_sum_function,
    to_numpy_index,
)
from cpsverify.sim.type_checker import ScenarioSymbols

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": lambda *terms: reduce(np.add, terms),
    "neg": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.float_power,
    "==": np.equal,
    "<=": np.less_equal,
    "<": np.less,
    "not": np.logical_not,
    "round": lambda value, digits=0: np.rint(value * 10.0**digits) / 10.0**digits,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
"""Any other function has its own name in NumPy."""
_DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, Any, Any, tuple[int, ...]], Any]] = {
    "uniform": lambda rng, low, high, size: low + (high - low) * rng.random(size),
    "normal": lambda rng, mean, deviation, size: mean + deviation * rng.standard_normal(size),
}


def compile_expression(
    node: YamlNode, names: ScenarioSymbols, indices: Sequence[str] = (), kind: ValueType | None = None
) -> CompiledExpression:
    syntax, locate = parse_expression(require_scalar(node, "an expression"))
    expression = names.make_resolver(locate, tuple(indices)).resolve_as(syntax, kind)
    return _Compiler(names, node.location).compile_root(expression)


def compile_subscript(
    reference: SyntaxNode, locate: OffsetLocator, names: ScenarioSymbols, indices: Sequence[str]
) -> CompiledExpression:
    index = names.make_resolver(locate, tuple(indices)).resolve_element_index(reference)
    return _Compiler(names, locate(reference.offset)).compile_index(index)


def compile_ranges(ranges: SyntaxNode, locate: OffsetLocator, names: ScenarioSymbols) -> list[CompiledRange]:
    index_ranges, _ = names.make_resolver(locate).resolve_ranges(ranges)
    return [_compile_range(index_range, names) for index_range in index_ranges]


def make_constant(value: Any, kind: ValueType, source_location: SourceLocation) -> CompiledExpression:
    return CompiledExpression(lambda frame, scope: value, kind, source_location)


def _compile_range(index_range: IndexRange, names: ScenarioSymbols) -> CompiledRange:
    compiler = _Compiler(names, index_range.location)
    return CompiledRange(index_range.name, *map(compiler.compile_root, (index_range.low, index_range.high)))


def _make_connective(operator: str, operands: Sequence[EvaluationFunction]) -> EvaluationFunction:
    """Combine `operands` with a short-circuit `and` or `or`. A balanced tree keeps the recursion depth logarithmic."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    left, right = _make_connective(operator, operands[:middle]), _make_connective(operator, operands[middle:])
    if operator == "or":
        return make_conditional_function(left, lambda frame, scope: np.True_, right)
    return make_conditional_function(left, right, lambda frame, scope: np.False_)


@dataclass(frozen=True)
class _Compiler:
    """A run-time error is reported at `location`."""

    names: ScenarioSymbols
    location: SourceLocation

    def compile_root(self, root: Expression) -> CompiledExpression:
        nodes = list(walk_expression(root))
        symbols = [self.names.symbols[node.name] for node in nodes if isinstance(node, Parameter)]
        has_draw = any(isinstance(node, Operation) and node.operator in _DISTRIBUTIONS for node in nodes)
        return CompiledExpression(
            self._compile_node(root),
            self.names.infer_kind(root),
            self.location,
            any(symbol.reads_state for symbol in symbols),
            has_draw or any(symbol.is_random for symbol in symbols),
        )

    def compile_index(self, index: Expression) -> CompiledExpression:
        if isinstance(index, Index):
            return CompiledExpression(lambda frame, scope: scope[index.name], "number", self.location)
        return self.compile_root(index)

    def _compile_node(self, node: Expression) -> EvaluationFunction:
        match node:
            case Constant(value):
                constant = self._convert_constant(value)
                return lambda frame, scope: constant
            case Index(name):
                return lambda frame, scope: scope[name].astype(float)
            case Parameter(name, index, location):
                if index is None:
                    return lambda frame, scope: frame[name]
                return replace(self, location=location)._compile_element(name, index)
            case Aggregate():
                return self._compile_aggregate(node)
        assert isinstance(node, Operation)
        operator, operands = node.operator, [self._compile_node(operand) for operand in node.operands]
        if operator in ("and", "or"):
            return _make_connective(operator, operands)
        if operator == "if":
            return make_conditional_function(*operands)
        if draw := _DISTRIBUTIONS.get(operator):
            first, second = operands
            return lambda frame, scope: draw(
                frame.rng, first(frame, scope), second(frame, scope), get_scope_shape(scope)
            )
        function = _FUNCTIONS.get(operator) or getattr(np, operator)
        return lambda frame, scope: function(*[evaluate(frame, scope) for evaluate in operands])

    def _convert_constant(self, value: Fraction | bool | str) -> Any:
        if isinstance(value, Fraction):
            # Unlike a Fraction, a Decimal overflows to infinity, which evaluation reports.
            return np.float64(Context(prec=60).divide(value.numerator, value.denominator))
        return np.intp(self.names.choices.index(value)) if isinstance(value, str) else np.bool_(value)

    def _compile_element(self, name: str, index: Expression) -> EvaluationFunction:
        compiled_index = self.compile_index(index)

        def compute_element(frame: PlantState, scope: Scope) -> Any:
            array = frame[name]
            return array[to_numpy_index(array, evaluate_index(compiled_index, frame, scope), frame, self.location)]

        return compute_element

    def _compile_aggregate(self, node: Aggregate) -> EvaluationFunction:
        """`any` counts the instances that hold, and `all` those that do not."""
        body = Operation("not", (node.body,), self.location) if node.operator == "and" else node.body
        index_ranges = [_compile_range(index_range, self.names) for index_range in node.ranges]
        compute_sum = make_sum_function(index_ranges, self._compile_node(body))
        if node.operator == "+":
            return compute_sum
        compare = np.equal if node.operator == "and" else np.greater
        return lambda frame, scope: compare(compute_sum(frame, scope), 0)
