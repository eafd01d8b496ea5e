"""Reads `parameters` and `derived`."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.expressions import Constant, Expression, Index, Parameter, walk_expression
from cpsverify.model.template import DerivedValue, ParameterDeclaration, Scalar, Value
from cpsverify.readers.parameters import BOOLEANS, format_value, is_number, validate_scalar
from cpsverify.readers.yaml_model.expression_parser import parse_expression
from cpsverify.readers.yaml_model.expressions import read_expression
from cpsverify.readers.yaml_model.symbol_table import (
    NameScope,
    ParameterSignature,
    SymbolTable,
    read_identifier,
    read_label,
    require_unique_names,
)
from cpsverify.readers.yaml_model.type_checker import CONSTANT_CONTEXT, infer_type
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    ScalarNode,
    SequenceNode,
    YamlNode,
    get_entries,
    get_fields,
    get_items,
    read_boolean,
    read_number,
    read_string,
    require_scalar,
)

PARAMETER_KEYS = ("default", "range", "unit", "live", "type", "size", "choices")
PARAMETER_TYPES = ("real", "int", "bool")


def read_parameters(node: YamlNode | None, symbol_table: SymbolTable) -> dict[str, ParameterDeclaration]:
    declarations, sizes = {}, {}
    for key, value in get_entries(node, "`parameters`"):
        name = read_identifier(key, "a parameter")
        fields = (
            get_fields(value, f"the parameter {name}", PARAMETER_KEYS)
            if isinstance(value, MappingNode)
            else {"default": value}
        )
        declaration = declarations[name] = _read_declaration(name, key, fields)
        if "size" in fields:
            sizes[name] = fields["size"]
        is_array = declaration.size is not None or name in sizes
        symbol_table.parameters[name] = ParameterSignature(
            "real" if declaration.type == "int" else declaration.type, is_array, declaration.choices
        )
    for name, size in sizes.items():
        declarations[name] = replace(declarations[name], size=_read_size(size, symbol_table))
    return declarations


def _read_declaration(name: str, key: ScalarNode, fields: dict[str, YamlNode]) -> ParameterDeclaration:
    choice_nodes = get_items(fields.get("choices"))
    declaration = ParameterDeclaration(
        name,
        key.location,
        _read_type(fields),
        choices=require_unique_names(choice_nodes, [_read_choice(choice) for choice in choice_nodes]),
        live="live" in fields and read_boolean(fields["live"]),
        unit=read_string(fields["unit"]) if "unit" in fields else "",
    )
    if "range" in fields:
        declaration = _apply_range(declaration, fields["range"])
    if "default" not in fields:
        return declaration
    default = _read_default(declaration, fields["default"])
    size = Constant(Fraction(len(default))) if isinstance(default, tuple) else None
    return replace(declaration, default=default, size=size)


def _read_type(fields: dict[str, YamlNode]) -> Any:
    if "choices" in fields:
        if "type" in fields or not get_items(fields["choices"]):
            raise fields["choices"].make_error("`choices` needs a list of names and no `type`; write [open, shut]")
        return "choice"
    if "type" not in fields:
        first_default = get_items(fields.get("default"))[:1]
        return (
            "bool"
            if first_default and isinstance(first_default[0], ScalarNode) and first_default[0].value in BOOLEANS
            else "real"
        )
    if (name := read_string(fields["type"])) not in PARAMETER_TYPES:
        raise fields["type"].make_error(f"unknown type {format_value(name)}{format_suggestion(name, PARAMETER_TYPES)}")
    return name


def _read_choice(node: YamlNode) -> str:
    name = read_label(node, "a choice")
    if is_number(name) or name in BOOLEANS:
        raise node.make_error(f"a choice is a name, not {name}; use `type` and `range` for numbers and flags")
    return name


def _apply_range(declaration: ParameterDeclaration, node: YamlNode) -> ParameterDeclaration:
    if declaration.type not in ("real", "int"):
        raise node.make_error("only a number has a range; remove it")
    if not isinstance(node, SequenceNode) or len(node.values) != 2:
        raise node.make_error("a range has two ends; write [LO, HI], with a point and not a comma in a decimal")
    low, high = (
        None
        if require_scalar(bound_node, "a number").value.lower().removeprefix("+") == infinity_literal
        else read_number(bound_node)
        for bound_node, infinity_literal in zip(node.values, ("-.inf", ".inf"), strict=True)
    )
    if low is not None and high is not None and low > high:
        raise node.make_error("this range is empty; put the lower end first")
    return replace(declaration, low=low, high=high)


def _read_default(declaration: ParameterDeclaration, node: YamlNode) -> Value:
    if isinstance(node, SequenceNode):
        return tuple(
            [
                _read_scalar(declaration, item, f"{declaration.name}[{index}]")
                for index, item in enumerate(node.values, 1)
            ]
        )
    return _read_scalar(declaration, node, declaration.name)


def _read_scalar(declaration: ParameterDeclaration, node: YamlNode, name: str) -> Scalar:
    readers = {"bool": read_boolean, "choice": read_string}
    try:
        return validate_scalar(declaration, readers.get(declaration.type, read_number)(node), name)
    except InputError as error:
        source_text = node.value if isinstance(node, ScalarNode) else ""
        is_formula = declaration.type == "real" and any(operator in source_text for operator in "*^(")
        formula_message = f"{format_value(source_text)} is not a number; put a formula under `derived`"
        raise node.make_error(formula_message if is_formula else error.message) from None


def _read_size(node: YamlNode, symbol_table: SymbolTable) -> Expression:
    size = read_expression(node, NameScope(symbol_table), CONSTANT_CONTEXT)
    if _find_array_accesses(size):
        raise node.make_error("a size cannot read an array; use a parameter such as n")
    return size


def read_derived(node: YamlNode | None, symbol_table: SymbolTable) -> dict[str, DerivedValue]:
    entries = get_entries(node, "`derived`")
    symbol_table.pending_derived.update(key.value.partition("[")[0].strip() for key, _ in entries)
    derived = {}
    for key, value in entries:
        name, index = _read_derived_name(key, symbol_table)
        scope = NameScope(symbol_table).add_index(index) if index else NameScope(symbol_table)
        expression = read_expression(value, scope, CONSTANT_CONTEXT, None)
        source_arrays = _find_indexed_arrays(expression, index) if index else ()
        if index and not source_arrays:
            raise key.make_error(f"{name}[{index}] reads no array, so it has no length; read one, or drop the index")
        value_type = infer_type(expression, symbol_table)
        choices = symbol_table.parameters[expression.name].choices if isinstance(expression, Parameter) else ()
        derived[name] = DerivedValue(name, key.location, expression, value_type, index, source_arrays)
        symbol_table.parameters[name] = ParameterSignature(value_type, index is not None, choices)
        symbol_table.pending_derived.discard(name)
    return derived


def _read_derived_name(key: ScalarNode, symbol_table: SymbolTable) -> tuple[str, str | None]:
    syntax, _ = parse_expression(key, "name")
    name = read_identifier(replace(key, value=syntax.text), "a derived value")
    if name in symbol_table.parameters:
        raise key.make_error(f"'{name}' is declared twice; remove or rename one")
    if not syntax.children:
        return name, None
    index = syntax.children[0]
    if len(syntax.children) > 1 or index.kind != "name" or index.children or index.text in symbol_table.parameters:
        raise key.make_error(f"a derived array has one index, with a name of its own; write {name}[i]")
    return name, index.text


def _find_array_accesses(expression: Expression) -> list[tuple[str, Expression]]:
    return [
        (node.name, node.index) for node in walk_expression(expression) if isinstance(node, Parameter) and node.index
    ]


def _find_indexed_arrays(expression: Expression, index: str) -> tuple[str, ...]:
    """Return the arrays that `index` ranges over: `gear` and `pos` in `gain[gear[i]] * pos[i]`."""
    accesses = _find_array_accesses(expression)
    direct_arrays = [name for name, subscript in accesses if subscript == Index(index)]
    indirect_arrays = [name for name, subscript in accesses if Index(index) in walk_expression(subscript)]
    return tuple(dict.fromkeys(direct_arrays or indirect_arrays or [name for name, _ in accesses]))
