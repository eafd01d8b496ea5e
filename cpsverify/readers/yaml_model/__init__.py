"""Reads the YAML model format, which docs/format.md describes."""

from fractions import Fraction
from os import PathLike
from pathlib import Path

from cpsverify.model.expressions import Expression, Operation
from cpsverify.model.results import KEEPS_RUNNING
from cpsverify.model.template import FORMAT_VERSION, ParameterDeclaration, PropertyTemplate, Template
from cpsverify.model.terms import Sort
from cpsverify.readers.source import Source, compute_digest
from cpsverify.readers.yaml_model.automata import AutomatonReader, check_events
from cpsverify.readers.yaml_model.expressions import read_expression, read_formula, read_index_ranges
from cpsverify.readers.yaml_model.parameters import read_derived, read_parameters
from cpsverify.readers.yaml_model.symbol_table import (
    AutomatonSignature,
    NameScope,
    ParameterSignature,
    SymbolTable,
    read_identifier,
    read_label,
    require_unique_names,
)
from cpsverify.readers.yaml_model.type_checker import CONSTANT_CONTEXT, FORMULA_CONTEXT, VALUE_CONTEXT
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    ScalarNode,
    YamlNode,
    check_format_version,
    get_entries,
    get_fields,
    get_items,
    is_null,
    parse_yaml,
    read_number,
    read_yaml,
)
lazy from cpsverify.readers.yaml_model.controllers import ControllerReader

MODEL_KEYS = (
    *("name", "format", "parameters", "derived", "horizon", "cycle", "fallback"),
    *("variables", "initially", "automata", "controllers", "properties"),
)
PROPERTY_KEYS = ("each", "always", "never", "at_horizon")


def read_model(path: str | PathLike[str]) -> Template:
    return _read_template(read_yaml(path))


def parse_model(text: str, name: str = "model.yaml") -> Template:
    """Parse the model in `text`. `name` is the file name for error messages and relative paths."""
    return _read_template(parse_yaml(Source(name, text)))


def _read_template(root: YamlNode) -> Template:
    check_format_version(root, FORMAT_VERSION)
    fields = get_fields(root, "the model", MODEL_KEYS, required=["automata"])
    symbol_table = SymbolTable()
    parameters = read_parameters(fields.get("parameters"), symbol_table)
    derived = read_derived(fields.get("derived"), symbol_table)
    _declare_shared_variables(get_items(fields.get("variables")), symbol_table)
    readers = [AutomatonReader(key, node, symbol_table) for key, node in get_entries(fields["automata"], "`automata`")]
    if not readers:
        raise fields["automata"].make_error("the model has no automaton; add one")
    controllers = _create_controller_readers(fields.get("controllers"), symbol_table, parameters)
    automata = [reader.read_automaton() for reader in readers]
    initially = read_formula(fields.get("initially"), NameScope(symbol_table))
    properties = [
        _read_property(key, node, symbol_table) for key, node in get_entries(fields.get("properties"), "`properties`")
    ]
    wirings = [controller.read_wiring() for controller in controllers]
    # All expressions have been read, so `outputs_read` now lists the outputs that need an initial value.
    automata += [controller.build_automaton(wiring) for controller, wiring in zip(controllers, wirings, strict=True)]
    check_events(automata)
    return Template(
        Path(root.source.name).stem if is_null(fields.get("name")) else read_label(fields["name"], "the model"),
        root.location,
        parameters,
        derived,
        None if is_null(fields.get("horizon")) else _read_horizon(fields["horizon"], symbol_table),
        _read_cycle(fields["cycle"]) if "cycle" in fields else None,
        read_label(fields["fallback"], "the fallback") if "fallback" in fields else None,
        tuple(symbol_table.shared_variables),
        initially,
        {automaton.name: automaton for automaton in automata},
        {property_template.name: property_template for property_template in properties},
        compute_digest([root.source.text, *[controller.system.digest for controller in controllers]]),
        tuple(symbol_table.notes),
        symbol_table.is_linear,
    )


def _create_controller_readers(
    node: YamlNode | None, symbol_table: SymbolTable, parameters: dict[str, ParameterDeclaration]
) -> list[ControllerReader]:
    if is_null(node):
        return []
    return [ControllerReader(key, value, symbol_table, parameters) for key, value in get_entries(node, "`controllers`")]


def _declare_shared_variables(nodes: list[YamlNode], symbol_table: SymbolTable) -> None:
    symbol_table.shared_variables += require_unique_names(
        nodes, [read_identifier(node, "a variable") for node in nodes]
    )
    for node, name in zip(nodes, symbol_table.shared_variables, strict=True):
        if name in symbol_table.parameters:
            raise node.make_error(f"'{name}' is also the name of a parameter; rename one")


def _read_horizon(node: YamlNode, symbol_table: SymbolTable) -> Expression:
    if isinstance(node, ScalarNode) and node.value.lower() == ".inf":
        raise node.make_error("the horizon must be finite; leave it out to mean all time")
    # The one-operand sum carries the source location, for the error if the value is negative.
    return Operation("+", (read_expression(node, NameScope(symbol_table), CONSTANT_CONTEXT),), node.location)


def _read_cycle(node: YamlNode) -> Fraction:
    if (cycle := read_number(node)) <= 0:
        raise node.make_error("the cycle is not positive; give the control period in seconds")
    return cycle


def _read_property(key: ScalarNode, node: YamlNode, symbol_table: SymbolTable) -> PropertyTemplate:
    name = read_label(key, "a property")
    if name == KEEPS_RUNNING:
        raise key.make_error(f"every model has the property {KEEPS_RUNNING} already; rename this one")
    if name != key.value or "[" in name:
        raise key.make_error("a property's name has no index and no space at its ends; repeat it with `each`")
    fields = get_fields(node, f"the property {name}", PROPERTY_KEYS) if isinstance(node, MappingNode) else {}
    if len(fields.keys() - {"each"}) != 1:
        raise key.make_error(
            f"{name} needs exactly one of `always`, `never` and `at_horizon`; write {{always: FORMULA}}"
        )
    index_ranges, scope = read_index_ranges(fields.get("each"), NameScope(symbol_table))
    if "never" in fields:
        return PropertyTemplate(
            name, key.location, read_expression(fields["never"], scope, FORMULA_CONTEXT, "bool"), index_ranges
        )
    formula = fields["always" if "always" in fields else "at_horizon"]
    bad = Operation("not", (read_formula(formula, scope),), formula.location)
    return PropertyTemplate(name, key.location, bad, index_ranges, "at_horizon" in fields)


def read_state_expression(template: Template, text: str) -> Expression:
    """Parse `text` as an expression over the variables of `template`, for the `range` command."""
    symbol_table = SymbolTable(shared_variables=list(template.variables))
    for name, declaration in template.parameters.items():
        symbol_table.parameters[name] = ParameterSignature(
            "real" if declaration.type == "int" else declaration.type, declaration.size is not None
        )
    for name, derived in template.derived.items():
        symbol_table.parameters[name] = ParameterSignature(derived.type, derived.index is not None)
    for name, automaton in template.automata.items():
        modes = {mode.name: mode_index for mode_index, mode in enumerate(automaton.modes)}
        outputs = dict.fromkeys(automaton.variables, Sort.REAL) if automaton.is_controller else None
        symbol_table.automata[name] = AutomatonSignature(
            len(automaton.index_ranges), automaton.variables, automaton.clocks, modes, outputs
        )
    node = ScalarNode(Source("EXPR", text), 1, 1, text)
    expression = read_expression(node, NameScope(symbol_table), VALUE_CONTEXT)
    if template.is_linear and not symbol_table.is_linear:
        raise node.make_error("the expression is not linear, and the model is; give a linear expression")
    return expression
