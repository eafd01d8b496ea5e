"""Converts an expression's syntax tree into a typed Expression, and notes if it is nonlinear in the state."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, cast

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.expressions import (
    Aggregate,
    Constant,
    Expression,
    IndexRange,
    ModeTest,
    Operation,
    Operator,
    Parameter,
    Variable,
    walk_expression,
)
from cpsverify.readers.parameters import parse_number
from cpsverify.readers.yaml_model.expression_parser import OffsetLocator, SyntaxNode
from cpsverify.readers.yaml_model.name_resolution import NameResolver
from cpsverify.readers.yaml_model.symbol_table import RESERVED_WORDS, NameScope, SymbolTable, ValueType

MAX_NESTED_EQUIVALENCES = 6
FUNCTIONS = ("min", "max", "abs", "sqrt", "exp", "log", "sin", "cos")
AGGREGATE_OPERATORS = {"sum": "+", "all": "and", "any": "or"}
_BOOLEAN_OPERATORS = ("==", "<=", "<", "and", "or", "not")
_TYPE_MISMATCH_MESSAGES: dict[tuple[ValueType, ValueType], str] = {
    ("bool", "real"): "a condition is needed here, not a number; compare it, as in x >= 1",
    ("bool", "choice"): "a condition is needed here; compare the parameter with one of its choices",
    ("real", "bool"): "a number is needed here, not a condition; use 0 and 1 for a flag that counts",
    ("real", "choice"): "a number is needed here, not a name; compare the parameter with one of its choices",
}


@dataclass(frozen=True, slots=True)
class ExpressionContext:
    """The constructs allowed in one part of the file. Error messages name that part by `description`."""

    description: str
    allows_variables: bool = True
    allows_rates: bool = False
    allows_modes: bool = False
    allows_extrema: bool = False
    """Whether abs, min and max of variables are linear here, since they can become a case split."""


CONSTANT_CONTEXT = ExpressionContext("this value", allows_variables=False)
SUBSCRIPT_CONTEXT = ExpressionContext("an index or a range", allows_variables=False)
FLOW_CONTEXT = ExpressionContext("a flow", allows_rates=True)
INVARIANT_CONTEXT = ExpressionContext("an invariant")
VALUE_CONTEXT = ExpressionContext("this value")
FORMULA_CONTEXT = ExpressionContext("a condition", allows_modes=True, allows_extrema=True)


def infer_type(node: Expression, symbol_table: SymbolTable) -> ValueType:
    if isinstance(node, Parameter):
        return symbol_table.parameters[node.name].value_type
    if isinstance(node, Constant) and not isinstance(node.value, Fraction):
        return "bool" if isinstance(node.value, bool) else "choice"
    is_condition = isinstance(node, Operation | Aggregate) and node.operator in _BOOLEAN_OPERATORS
    return "bool" if is_condition or isinstance(node, ModeTest) else "real"


@dataclass
class ExpressionResolver:
    scope: NameScope
    expression_context: ExpressionContext
    locate: OffsetLocator
    depth: int = 0
    equivalence_depth: int = 0
    max_depth: ClassVar[int] = 60

    @property
    def name_resolver(self) -> NameResolver:
        return NameResolver(self.scope, self.locate, self._resolve_subscript)

    def _resolve_subscript(self, node: SyntaxNode) -> Expression:
        return replace(self, expression_context=SUBSCRIPT_CONTEXT).resolve_expression(node, "real")

    def _make_error(self, node: SyntaxNode, message: str) -> InputError:
        return InputError(message, self.locate(node.offset))

    def _make_operation(self, node: SyntaxNode, operator: str, *operands: Expression) -> Operation:
        return Operation(cast(Operator, operator), operands, self.locate(node.offset))

    def resolve_expression(self, node: SyntaxNode, expected_type: ValueType | None) -> Expression:
        if self.depth >= self.max_depth:
            raise self._make_error(node, f"this is nested deeper than the limit of {self.max_depth}; use `derived`")
        self.depth += 1
        if node.kind == "member":
            result = self._resolve_member(node, expected_type)
        else:
            result = getattr(self, f"_resolve_{node.kind}")(node)
        self.depth -= 1
        return self._check_type(node, result, expected_type)

    def _check_type(self, node: SyntaxNode, result: Expression, expected_type: ValueType | None) -> Expression:
        actual_type = infer_type(result, self.scope.symbol_table)
        if expected_type is not None and actual_type != expected_type:
            message = _TYPE_MISMATCH_MESSAGES.get(
                (expected_type, actual_type), "this is not one of the parameter's choices; give one"
            )
            raise self._make_error(node, message)
        return result

    def _resolve_number(self, node: SyntaxNode) -> Expression:
        try:
            return Constant(parse_number(node.text))
        except InputError as error:
            raise self._make_error(node, error.message) from None

    def _resolve_name(self, node: SyntaxNode) -> Expression:
        return self._check_reference_allowed(node, self.name_resolver.resolve_name(node))

    def _resolve_member(self, node: SyntaxNode, expected_type: ValueType | None) -> Expression:
        return self._check_reference_allowed(node, self.name_resolver.resolve_member(node, expected_type))

    def _check_reference_allowed(self, node: SyntaxNode, reference: Expression) -> Expression:
        description = self.expression_context.description
        if isinstance(reference, ModeTest) and not self.expression_context.allows_modes:
            raise self._make_error(node, f"{description} cannot test a mode; test it in a jump's `when`")
        if reference.reads_state and self.expression_context.allows_rates:
            self.scope.symbol_table.is_linear = False
        if reference.reads_state and not self.expression_context.allows_variables:
            raise self._make_error(node, f"{description} cannot read the variable '{node.text}'; use parameters only")
        return reference

    def _resolve_rate(self, node: SyntaxNode) -> Expression:
        if not self.expression_context.allows_rates:
            raise self._make_error(node, "a rate is allowed in a `flow` only; remove the apostrophe")
        return self.name_resolver.resolve_rate(node)

    def _resolve_prefix(self, node: SyntaxNode) -> Expression:
        operand = self.resolve_expression(node.children[0], "bool" if node.text == "not" else "real")
        if node.text == "+":
            return operand
        return self._make_operation(node, "not" if node.text == "not" else "neg", operand)

    def _resolve_binary(self, node: SyntaxNode) -> Expression:
        if node.text == "=>":
            premise, conclusion = [self.resolve_expression(child, "bool") for child in node.children]
            return self._make_operation(node, "or", self._make_operation(node, "not", premise), conclusion)
        left, right = [self.resolve_expression(child, "real") for child in node.children]
        is_nonlinear = {"*": left.reads_state and right.reads_state, "/": right.reads_state}
        if is_nonlinear.get(node.text, left.reads_state or right.reads_state):
            return self._check_nonlinear(node, self._make_operation(node, node.text, left, right))
        if node.text == "/" and left.reads_state:
            return self._make_operation(node, "*", left, self._make_operation(node, "/", Constant(Fraction(1)), right))
        return self._make_operation(node, node.text, left, right)

    def _resolve_series(self, node: SyntaxNode) -> Expression:
        if node.text in ("and", "or"):
            return self._make_operation(
                node, node.text, *[self.resolve_expression(child, "bool") for child in node.children]
            )
        if node.text not in ("+", "-"):
            return self._resolve_comparison_chain(node)
        first, *remaining_terms = [self.resolve_expression(child, "real") for child in node.children]
        signed_terms = [
            term if sign == "+" else self._make_operation(node, "neg", term)
            for sign, term in zip(node.operators, remaining_terms, strict=True)
        ]
        return self._make_operation(node, "+", first, *signed_terms)

    def _resolve_comparison_chain(self, node: SyntaxNode) -> Expression:
        if node.operators in (("==",), ("!=",)):
            equality = self._resolve_equality(node)
            return equality if node.text == "==" else self._make_operation(node, "not", equality)
        operands = [self.resolve_expression(child, "real") for child in node.children]
        comparisons = []
        for operator, left, right in zip(node.operators, operands, operands[1:], strict=False):
            if operator == "!=":
                comparisons.append(self._make_operation(node, "not", self._make_operation(node, "==", left, right)))
            elif ">" in operator:
                comparisons.append(self._make_operation(node, operator.replace(">", "<"), right, left))
            else:
                comparisons.append(self._make_operation(node, operator, left, right))
        return comparisons[0] if len(comparisons) == 1 else self._make_operation(node, "and", *comparisons)

    def _resolve_equality(self, node: SyntaxNode) -> Expression:
        for operand, other_operand in (node.children, node.children[::-1]):
            if choices := self._get_choices(operand):
                return self._make_operation(
                    node, "==", self.resolve_expression(operand, "choice"), self._resolve_choice(other_operand, choices)
                )
        # An equivalence expands to two copies of each operand, so every nesting level doubles the size.
        if self.equivalence_depth >= MAX_NESTED_EQUIVALENCES:
            raise self._make_error(node, f"`==` is nested more than {MAX_NESTED_EQUIVALENCES} deep; use `and` and `or`")
        self.equivalence_depth += 1
        left = self.resolve_expression(node.children[0], "real" if node.children[1].kind == "number" else None)
        operand_type = infer_type(left, self.scope.symbol_table)
        right = self.resolve_expression(node.children[1], operand_type)
        self.equivalence_depth -= 1
        if operand_type != "bool":
            return self._make_operation(node, "==", left, right)
        both_false = self._make_operation(node, "not", self._make_operation(node, "or", left, right))
        return self._make_operation(node, "or", self._make_operation(node, "and", left, right), both_false)

    def _get_choices(self, node: SyntaxNode) -> tuple[str, ...]:
        parameter = self.scope.symbol_table.parameters.get(node.text) if node.kind == "name" else None
        return parameter.choices if parameter and node.text not in self.scope.indices else ()

    def _resolve_choice(self, node: SyntaxNode, choices: tuple[str, ...]) -> Expression:
        if node.kind == "name" and not node.children and node.text in choices:
            return Constant(node.text)
        if not self._get_choices(node):
            raise self._make_error(
                node, f"'{node.text}' is not one of the choices{format_suggestion(node.text, choices)}"
            )
        return self.resolve_expression(node, "choice")

    def _resolve_call(self, node: SyntaxNode) -> Expression:
        name = node.text
        if name in AGGREGATE_OPERATORS:
            raise self._make_error(node, f"{name} needs a range; write {name}(i in 1..n: ...)")
        if name not in FUNCTIONS:
            raise self._make_error(node, f"unknown function '{name}'{format_suggestion(name, FUNCTIONS)}")
        if (len(node.children) > 1) != (name in ("min", "max")):
            expected_arguments = (
                "two or more values" if len(node.children) == 1 else "one value, with a point in a decimal"
            )
            raise self._make_error(node, f"{name} has the wrong number of arguments; give it {expected_arguments}")
        call = self._make_operation(
            node, name, *[self.resolve_expression(argument, "real") for argument in node.children]
        )
        is_case_split = name in ("abs", "min", "max") and self.expression_context.allows_extrema
        return self._check_nonlinear(node, call) if call.reads_state and not is_case_split else call

    def _check_nonlinear(self, node: SyntaxNode, operation: Operation) -> Operation:
        """Note that the model is nonlinear. Of rates, only a factor or a numerator may be an operand."""
        self.scope.symbol_table.is_linear = False
        has_rate = [
            any(isinstance(part, Variable) and part.rate for part in walk_expression(operand))
            for operand in operation.operands * self.expression_context.allows_rates
        ]
        if any(has_rate) and {"*": all(has_rate), "/": has_rate[-1]}.get(operation.operator, True):
            hint = "solve it for the rate, or write its bounds out, as in -1 <= x' <= 1"
            raise self._make_error(node, f"a flow must be linear in the rates; {hint}")
        return operation

    def _resolve_repeated(self, node: SyntaxNode) -> Expression:
        if node.text not in AGGREGATE_OPERATORS:
            raise self._make_error(node, f"'{node.text}' takes no range; use all, any or sum")
        ranges, scope = self.resolve_ranges(node.children[0])
        body = replace(self, scope=scope).resolve_expression(node.children[1], "real" if node.text == "sum" else "bool")
        return Aggregate(AGGREGATE_OPERATORS[node.text], ranges, body)  # type: ignore[arg-type]

    def _is_index_name_taken(self, name: str, scope: NameScope) -> bool:
        return (
            name in RESERVED_WORDS
            or name in scope.symbol_table.parameters
            or name in scope.symbol_table.shared_variables
        )

    def resolve_ranges(self, node: SyntaxNode) -> tuple[tuple[IndexRange, ...], NameScope]:
        """Return the index ranges, and the scope extended with their indices."""
        scope, ranges = self.scope, []
        if len(scope.indices) + len(node.children) > self.max_depth:
            raise self._make_error(node, f"there are more indices than the limit of {self.max_depth}; use fewer")
        for range_node in node.children:
            if self._is_index_name_taken(range_node.text, scope):
                raise self._make_error(range_node, f"the name '{range_node.text}' is taken; give the index another")
            low, high = map(replace(self, scope=scope)._resolve_subscript, range_node.children)
            scope = scope.add_index(range_node.text)
            ranges.append(IndexRange(scope.indices[range_node.text], low, high, self.locate(range_node.offset)))
        return tuple(ranges), scope
