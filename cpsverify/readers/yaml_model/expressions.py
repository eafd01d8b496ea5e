"""Reads YAML values that contain expressions."""

from cpsverify.model.errors import InputError
from cpsverify.model.expressions import TRUE, Aggregate, Expression, Indexed, Operation
from cpsverify.model.template import IndexRanges
from cpsverify.readers.yaml_model.expression_parser import parse_expression
from cpsverify.readers.yaml_model.symbol_table import NameScope, ValueType
from cpsverify.readers.yaml_model.type_checker import (
    FORMULA_CONTEXT,
    SUBSCRIPT_CONTEXT,
    ExpressionContext,
    ExpressionResolver,
)
from cpsverify.readers.yaml_nodes import SequenceNode, YamlNode, require_scalar


def read_expression(
    node: YamlNode, scope: NameScope, expression_context: ExpressionContext, expected_type: ValueType | None = "real"
) -> Expression:
    syntax, locate = parse_expression(
        require_scalar(node, "an expression, such as x <= 2" if expected_type == "bool" else "an expression")
    )
    return ExpressionResolver(scope, expression_context, locate).resolve_expression(syntax, expected_type)


def read_interval(
    node: YamlNode, scope: NameScope, expression_context: ExpressionContext
) -> tuple[Expression, Expression | None]:
    """Read `[LO, HI]` as (low, high), or a single value as (value, None)."""
    if not isinstance(node, SequenceNode):
        return read_expression(node, scope, expression_context), None
    if len(node.values) != 2:
        hint = "write [LO, HI], and quote an end that holds a comma"
        raise node.make_error(f"an interval has two ends, not {len(node.values)}; {hint}")
    return read_expression(node.values[0], scope, expression_context), read_expression(
        node.values[1], scope, expression_context
    )


def read_formula(
    node: YamlNode | None, scope: NameScope, expression_context: ExpressionContext = FORMULA_CONTEXT
) -> Expression:
    """Read a formula. An absent `node` is true, and a list is the conjunction of its items."""
    if node is None:
        return TRUE
    if isinstance(node, SequenceNode) and node.values:
        conjuncts = [read_expression(item, scope, expression_context, "bool") for item in node.values]
        return Operation("and", tuple(conjuncts), node.location)
    return read_expression(node, scope, expression_context, "bool")


def read_conjunction(node: YamlNode | None, scope: NameScope, expression_context: ExpressionContext) -> Expression:
    formula = read_formula(node, scope, expression_context)
    _check_convex(formula, True, expression_context)
    return formula


def _check_convex(node: Expression, positive: bool, expression_context: ExpressionContext) -> None:
    """Reject a disjunction unless at most one operand reads the state, as in `heated => x' >= 1`."""
    if not node.reads_state or not isinstance(node, Operation | Aggregate) or node.operator in ("<", "<="):
        return
    operands = node.operands if isinstance(node, Operation) else (node.body,)
    location = node.location if isinstance(node, Operation) else node.ranges[0].location
    if node.operator == "==":
        if not positive:
            raise InputError(
                f"{expression_context.description} must be a conjunction, so it cannot use `!=`; split the mode in two",
                location,
            )
        return
    has_state_cases = isinstance(node, Aggregate) or sum(operand.reads_state for operand in operands) > 1
    if has_state_cases and node.operator == ("or" if positive else "and"):
        raise InputError(
            f"{expression_context.description} must be a conjunction, and this is an `or`; make a mode for each case",
            location,
        )
    for operand in operands:
        _check_convex(operand, positive != (node.operator == "not"), expression_context)


def read_index_ranges(node: YamlNode | None, scope: NameScope) -> tuple[IndexRanges, NameScope]:
    """Read an `each` value. Return its index ranges, and `scope` extended with their indices."""
    if node is None:
        return (), scope
    syntax, locate = parse_expression(require_scalar(node, "a range, such as i in 1..n"), "ranges")
    return ExpressionResolver(scope, SUBSCRIPT_CONTEXT, locate).resolve_ranges(syntax)


def read_event(node: YamlNode, scope: NameScope) -> Indexed:
    syntax, locate = parse_expression(require_scalar(node, "one event's name"), "name")
    return ExpressionResolver(scope, SUBSCRIPT_CONTEXT, locate).name_resolver.resolve_indexed(syntax)
