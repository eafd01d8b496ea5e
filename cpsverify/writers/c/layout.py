"""The static shape of an exported monitor: its fields, their valid values, and the bounds of sizes and loops."""

import math
import sys
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from cpsverify.arithmetic.interval import multiply_intervals
from cpsverify.kernel.parametric.obligations import Obligation
from cpsverify.lowering.evaluation import MAX_INSTANCES
from cpsverify.lowering.symbolic.query import ParametricQuery
from cpsverify.lowering.symbolic.symbols import MAX_INDEX
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.model.expressions import Expression, Index, Operation, Parameter, walk_expression
from cpsverify.model.template import IndexRanges, ParameterDeclaration
from cpsverify.parametric.codegen.exact_tests import find_threshold
from cpsverify.parametric.runtime.instances import iter_parameter_names, make_evaluator
from cpsverify.readers.parameters import format_value
from cpsverify.writers.c.identifiers import Namespace

DEFAULT_MAX_SIZE = 64
_INT32_LIMIT = 2**31


class IntegerExpression(NamedTuple):
    """C `code` whose value, for a valid request, lies from `low` to `high`."""

    code: str
    low: int
    high: int


class Field(NamedTuple):
    """A live parameter. Its valid values lie from `low` to `high`; a choice is its index. An array has a `size`."""

    declaration: ParameterDeclaration
    identifier: str
    low: float
    high: float
    size: IntegerExpression | None = None

    @property
    def capacity(self) -> int:
        """C has no empty array."""
        return max(self.size.high, 1) if self.size else 1


class SizeCheck(NamedTuple):
    """The size of the array `name` must lie from `low` to `high`. It reads the live `parameter`."""

    name: str
    parameter: str
    size: IntegerExpression
    low: int
    high: int


class Loop(NamedTuple):
    low: IntegerExpression
    high: IntegerExpression


class Layout:
    """`limits` bounds live sizes. `tables` has the values of the fixed arrays that proofs may index."""

    def __init__(self, query: ParametricQuery, obligations: tuple[Obligation, ...], limits: Mapping[str, int]) -> None:
        self._query = query
        template = query.template
        arrays = [declaration for declaration in template.parameters.values() if declaration.size is not None]
        shapes = [declaration.size for declaration in arrays if declaration.size is not None]
        shapes += [end for item in obligations for span in item.ranges for end in (span.low, span.high)]
        if template.has_measured_variables:
            spans = [span for automaton in template.automata.values() for span in automaton.index_ranges]
            shapes += [end for span in spans for end in (span.low, span.high)]
        read_names = {name for shape in shapes for name in iter_parameter_names(template, shape)}
        self.size_names = [name for name in query.open if name in read_names]
        for name in limits:
            if name not in self.size_names:
                hint = f"use one of {', '.join(self.size_names)}" if self.size_names else "this model has none"
                raise InputError(f"--max names {format_value(name)}, which is not a live size; {hint}")
        namespace = Namespace()
        # Names that need no change are issued first, so that they keep their spelling.
        identifiers = {
            name: namespace.add_name(name)
            for name in sorted(query.open, key=lambda name: Namespace().add_name(name) != name)
        }
        self.fields = {
            name: self._make_field(template.parameters[name], identifiers[name], limits) for name in query.open
        }
        self.size_checks: list[SizeCheck] = []
        self.tables = {name: list(items) for name, items in query.tables.exact.items()}
        for declaration in arrays:
            self._add_array(declaration)
        self.loops = [self._make_loops(obligation) for obligation in obligations]

    def _make_field(self, declaration: ParameterDeclaration, identifier: str, limits: Mapping[str, int]) -> Field:
        name, low, high = declaration.name, declaration.low, declaration.high
        if declaration.type in ("bool", "choice"):
            return Field(declaration, identifier, 0, (len(declaration.choices) or 2) - 1)
        if declaration.type == "real":
            low_float = -sys.float_info.max if low is None else find_threshold(low, 1)
            return Field(
                declaration, identifier, low_float, sys.float_info.max if high is None else find_threshold(high, -1)
            )
        least = max(-_INT32_LIMIT, -_INT32_LIMIT if low is None else math.ceil(low))
        maximum = min(_INT32_LIMIT - 1, _INT32_LIMIT if high is None else math.floor(high))
        if name in self.size_names and declaration.size is None:
            limit = limits.get(name, max(DEFAULT_MAX_SIZE, least, int(self._query.initial_values[name])))  # type: ignore[arg-type]
            least, maximum = max(least, -max(abs(limit), DEFAULT_MAX_SIZE)), min(maximum, limit)
        if least > maximum:
            raise InputError(
                f"{name} has no valid value up to {maximum}; raise --max or its range", declaration.location
            )
        return Field(declaration, identifier, least, maximum)

    def _add_array(self, declaration: ParameterDeclaration) -> None:
        name, query = declaration.name, self._query
        assert declaration.size is not None
        size = self._translate_integer(declaration.size, {}, f"the size of {name}", declaration.location)
        if size.high > MAX_INSTANCES:
            raise InputError(f"{name} can have over {MAX_INSTANCES:,} elements; lower --max", declaration.location)
        low, high = 0, size.high
        if name in self.fields:
            self.fields[name] = self.fields[name]._replace(size=size)
        elif name in query.resizable and not isinstance(query.resizable[name], tuple):
            low = max(query.elements[name])
            self.tables[name] = query.resize_table(name, max(high, low)).exact[name]
        elif name in self.tables:
            low = high = len(self.tables[name])
        if size.low < low or size.high > high:
            parameter = next(
                item for item in iter_parameter_names(query.template, declaration.size) if item in query.open
            )
            self.size_checks.append(SizeCheck(name, parameter, size, low, high))

    def _make_loops(self, obligation: Obligation) -> list[Loop]:
        subject = f"the range of {obligation.format_description()}"
        if obligation.selected_indices is not None and obligation.name_index_count:
            raise InputError(f"one instance of a property cannot be exported; use --property {obligation.names[0]}")
        return self.make_loops(obligation.ranges, subject)

    def make_loops(self, ranges: IndexRanges, subject: str) -> list[Loop]:
        loops: list[Loop] = []
        scope: dict[str, IntegerExpression] = {}
        for dimension, span in enumerate(ranges):
            low, high = (self._translate_integer(end, scope, subject, span.location) for end in (span.low, span.high))
            scope[span.name] = IntegerExpression(f"index[{dimension}]", low.low, max(low.low, high.high))
            loops.append(Loop(low, high))
            if count_instances(loops) > MAX_INSTANCES:
                raise InputError(f"{subject} can have over {MAX_INSTANCES:,} instances; lower --max", span.location)
        return loops

    def _translate_integer(
        self, node: Expression, scope: Mapping[str, IntegerExpression], subject: str, location: SourceLocation
    ) -> IntegerExpression:
        """Raises InputError, naming `subject`, unless `node` is integer arithmetic that cannot overflow."""
        query, template = self._query, self._query.template
        is_indexed = any(isinstance(part, Index) and part.name in scope for part in walk_expression(node))
        if not is_indexed and set(iter_parameter_names(template, node)).isdisjoint(query.open):
            value = make_evaluator(query, query.encode_initial_values()).evaluate_integer(node, {})
            result = IntegerExpression(f"({value})" if value < 0 else str(value), value, value)
        elif isinstance(node, Index):
            result = scope[node.name]
        elif isinstance(node, Parameter) and node.index is None and node.name in template.derived:
            result = self._translate_integer(template.derived[node.name].value, {}, subject, location)
        elif isinstance(node, Parameter) and node.index is None and template.parameters[node.name].type == "int":
            field = self.fields[node.name]
            result = IntegerExpression(f"params->{field.identifier}", int(field.low), int(field.high))
        elif isinstance(node, Operation) and node.operator in ("+", "*", "neg", "min", "max"):
            operands = [self._translate_integer(operand, scope, subject, location) for operand in node.operands]
            if node.operator == "neg":
                operands.append(IntegerExpression("(-1)", -1, -1))
            result = reduce(lambda left, right: _combine_integers(node.operator, left, right), operands)
        else:
            construct = getattr(node, "name", None) or getattr(node, "operator", "this")
            hint = "use only live parameters of type int, indices, +, -, *, min and max"
            raise InputError(f"{subject} cannot be exported, since it uses `{construct}`; {hint}", location)
        if max(-result.low, result.high) > MAX_INDEX // 64:
            raise InputError(f"{subject} can exceed {MAX_INDEX // 64:,}; lower --max", location)
        return result


def _combine_integers(operator: str, left: IntegerExpression, right: IntegerExpression) -> IntegerExpression:
    if operator == "+":
        return IntegerExpression(f"({left.code} + {right.code})", left.low + right.low, left.high + right.high)
    if operator in ("*", "neg"):
        return IntegerExpression(f"({left.code} * {right.code})", *multiply_intervals(left[1:], right[1:]))
    select = min if operator == "min" else max
    return IntegerExpression(
        f"CPSVERIFY_{operator.upper()}({left.code}, {right.code})",
        select(left.low, right.low),
        select(left.high, right.high),
    )


def count_instances(loops: list[Loop]) -> int:
    """Return an upper bound on the iterations of the innermost of `loops`."""
    return math.prod(max(0, loop.high.high - loop.low.low + 1) for loop in loops)
