"""Reads a scenario's constants, variables, derived values, rules and properties."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cpsverify.model.errors import InputError, SourceLocation, format_suggestion
from cpsverify.model.template import ParameterDeclaration, Template
from cpsverify.readers.parameters import format_value, validate_value
from cpsverify.readers.yaml_model.expression_parser import parse_expression
from cpsverify.readers.yaml_model.symbol_table import read_identifier
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    ScalarNode,
    SequenceNode,
    YamlNode,
    get_entries,
    get_fields,
    get_items,
    read_number,
    read_string,
    require_scalar,
)
from cpsverify.sim.compiler import compile_expression, compile_ranges, compile_subscript, make_constant
from cpsverify.sim.evaluation import CompiledExpression, CompiledRange, PlantState, Quantity, Scope, ValueType
from cpsverify.sim.scenario import Assignment, Requirement, Rule
from cpsverify.sim.type_checker import ScenarioSymbols, Symbol

_MAX_DISPLAYED_QUANTITIES = 6


class DeclarationReader:
    """Declares the plant's names in file order. An expression may read only earlier names; a rate may read all."""

    def __init__(self, model: Template, sections: Mapping[str, YamlNode], settings: Mapping[str, object]) -> None:
        self.model = model
        self.symbol_table = ScenarioSymbols(
            {"time": Symbol("number", reads_state=True), "fallback": Symbol("bool", reads_state=True)},
            list(dict.fromkeys(name for entry in model.parameters.values() for name in entry.choices)),
        )
        self._settings = dict(settings)
        self._ranges, self._locate = {}, None
        if "each" in sections:
            ranges, self._locate = parse_expression(
                require_scalar(sections["each"], "a range, as in i in 1..n"), "ranges"
            )
            self._ranges = {span.text: span for span in ranges.children}
        self.constants = tuple(
            self._read_constant(*entry) for entry in get_entries(sections.get("constants"), "`constants`")
        )
        rates: dict[str, YamlNode] = {}
        variables = [
            self._read_variable(*entry, rates) for entry in get_entries(sections.get("variables"), "`variables`")
        ]
        derived = [self._read_derived(*entry) for entry in get_entries(sections.get("derived"), "`derived`")]
        self.variables = {entry.name: entry for entry in variables}
        self.derived = {entry.name: entry for entry in derived}
        self.rates = tuple(self._read_rate(self.variables[name], node) for name, node in rates.items())
        self.clocks = [name for name, node in rates.items() if isinstance(node, ScalarNode) and node.value == "1"]

    def _compile_range(self, index: str, error_node: YamlNode) -> CompiledRange:
        """Compile the scenario's top-level range of `index`."""
        if index not in self._ranges or not self._locate:
            raise error_node.make_error(f"the index {index} has no range; add `each: {index} in 1..n` at the top")
        syntax = self._ranges[index]
        index_range = compile_ranges(syntax._replace(children=(syntax,)), self._locate, self.symbol_table)[0]
        if syntax.children[0].text != "1" or index_range.high.reads_state or index_range.high.is_random:
            raise InputError(
                "an array has a fixed size; let its range run from 1 to a constant", index_range.high.source_location
            )
        return index_range

    def _read_quantity(
        self, key: ScalarNode, node: YamlNode, kind: ValueType | None = None, unit: YamlNode | None = None
    ) -> Quantity:
        """`NAME: EXPR`, `NAME[i]: EXPR`, or `NAME[i]: [EXPR, ...]`."""
        name, _ = parse_expression(key, "name")
        if len(name.children) > 1 or any(part.kind != "name" or part.children for part in name.children):
            raise key.make_error(f"write {name.text} for one value, or {name.text}[i] for a whole array")
        index_range = self._compile_range(name.children[0].text, key) if name.children else None
        if index_range and isinstance(node, SequenceNode) and node.values:
            first_element = compile_expression(node.values[0], self.symbol_table, (), kind)
            other_elements = [
                compile_expression(element_node, self.symbol_table, (), kind or first_element.kind)
                for element_node in node.values[1:]
            ]
            equation = _compile_list([first_element, *other_elements], index_range, node.location)
        else:
            equation = compile_expression(node, self.symbol_table, [index_range.name] if index_range else [], kind)
        return Quantity(
            name.text, replace(equation, kind=kind or equation.kind), index_range, read_string(unit) if unit else ""
        )

    def _declare_quantity(
        self, key: ScalarNode, quantity: Quantity, reads_state: bool, is_random: bool = False
    ) -> Quantity:
        name = quantity.name
        if name in self.symbol_table.symbols or name in self.symbol_table.choices or name in self._ranges:
            raise key.make_error(f"the name '{name}' is in use already; choose another")
        self.symbol_table.symbols[name] = Symbol(
            quantity.expression.kind, quantity.index_range is not None, reads_state, is_random
        )
        return quantity

    def _read_constant(self, key: ScalarNode, node: YamlNode) -> Quantity:
        quantity = self._read_quantity(key, node)
        if quantity.name in self._settings:
            raw_value = self._settings.pop(quantity.name)
            quantity = replace(quantity, expression=self._compile_setting(quantity, raw_value))
        return self._declare_quantity(key, quantity, reads_state=False)

    def _compile_setting(self, quantity: Quantity, raw_value: object) -> CompiledExpression:
        kind, source_location = quantity.expression.kind, quantity.expression.source_location
        declaration = ParameterDeclaration(quantity.name, source_location, "bool" if kind == "bool" else "real")
        if isinstance(kind, frozenset):
            declaration = replace(declaration, type="choice", choices=tuple(self.symbol_table.choices))

        def compile_scalar(raw_value: object) -> CompiledExpression:
            try:
                value: Any = validate_value(declaration, raw_value)
                if isinstance(value, str):
                    return make_constant(
                        np.intp(self.symbol_table.choices.index(value)), frozenset([value]), source_location
                    )
                return make_constant(np.bool_(value) if kind == "bool" else np.float64(value), kind, source_location)
            except InputError as error:
                raise InputError(error.message, source_location) from None
            except OverflowError:
                raise InputError(f"{quantity.name} is too large; use other units", source_location) from None

        if quantity.index_range and isinstance(raw_value, list) and raw_value:
            return _compile_list(
                [compile_scalar(element) for element in raw_value], quantity.index_range, source_location
            )
        return compile_scalar(raw_value)

    def _read_variable(self, key: ScalarNode, node: YamlNode, rates: dict[str, YamlNode]) -> Quantity:
        field_nodes = {"start": node}
        if isinstance(node, MappingNode):
            field_nodes = get_fields(node, f"the variable {key.value}", ("start", "rate", "choices", "unit"), ["start"])
        choices = frozenset(map(self._declare_choice, get_items(field_nodes.get("choices"))))
        quantity = self._read_quantity(key, field_nodes["start"], choices or None, field_nodes.get("unit"))
        if isinstance(quantity.expression.kind, frozenset) and not choices:
            raise key.make_error(f"{quantity.name} starts as a name; list its `choices`")
        if "rate" in field_nodes:
            if quantity.expression.kind != "number":
                raise field_nodes["rate"].make_error("only a number has a rate; change this one in a rule")
            rates[quantity.name] = field_nodes["rate"]
        return self._declare_quantity(key, quantity, reads_state=True)

    def _declare_choice(self, node: YamlNode) -> str:
        if (name := read_identifier(node, "a choice")) in self.symbol_table.symbols:
            raise node.make_error(f"the name '{name}' is in use already; choose another")
        if name not in self.symbol_table.choices:
            self.symbol_table.choices.append(name)
        return name

    def _read_derived(self, key: ScalarNode, node: YamlNode) -> Quantity:
        field_nodes = (
            get_fields(node, key.value, ("value", "unit"), ["value"])
            if isinstance(node, MappingNode)
            else {"value": node}
        )
        quantity = self._read_quantity(key, field_nodes["value"], None, field_nodes.get("unit"))
        return self._declare_quantity(key, quantity, quantity.expression.reads_state, quantity.expression.is_random)

    def _read_rate(self, variable: Quantity, node: YamlNode) -> Quantity:
        rate = compile_expression(
            node, self.symbol_table, [variable.index_range.name] if variable.index_range else [], "number"
        )
        if rate.is_random:
            raise node.make_error("a rate cannot be random; let a rule set a variable at random, and read that")
        return replace(variable, expression=rate)

    def read_assignments(
        self, node: YamlNode | None, section_name: str, indices: Sequence[str] = ()
    ) -> tuple[Assignment, ...]:
        return tuple(self._read_assignment(key, value, indices) for key, value in get_entries(node, section_name))

    def _read_assignment(self, key: ScalarNode, node: YamlNode, indices: Sequence[str]) -> Assignment:
        target, locate = parse_expression(key, "name")
        if (variable := self.variables.get(target.text)) is None:
            raise key.make_error(f"'{target.text}' is not a variable{format_suggestion(target.text, self.variables)}")
        if target.children and not variable.index_range:
            raise key.make_error(f"{target.text} is not an array; remove the index")
        unbound_indices = [
            part.text for part in target.children if part.text in self._ranges and part.text not in indices
        ]
        bound_indices = (*indices, *unbound_indices)
        return Assignment(
            target.text,
            compile_expression(node, self.symbol_table, bound_indices, variable.expression.kind),
            compile_subscript(target, locate, self.symbol_table, bound_indices) if variable.index_range else None,
            tuple(self._compile_range(index, key) for index in unbound_indices),
        )

    def _read_index_ranges(self, field_nodes: Mapping[str, YamlNode]) -> tuple[tuple[CompiledRange, ...], list[str]]:
        if "each" not in field_nodes:
            return (), []
        ranges, locate = parse_expression(require_scalar(field_nodes["each"], "a range, as in i in 1..n"), "ranges")
        index_ranges = compile_ranges(ranges, locate, self.symbol_table)
        return tuple(index_ranges), [index_range.name for index_range in index_ranges]

    def read_rule(self, node: YamlNode) -> Rule:
        field_nodes = get_fields(node, "a rule", ("each", "when", "at", "set", "say"))
        index_ranges, indices = self._read_index_ranges(field_nodes)
        return Rule(
            self.read_assignments(field_nodes.get("set"), "`set`", indices),
            index_ranges,
            compile_expression(field_nodes["when"], self.symbol_table, indices, "bool")
            if "when" in field_nodes
            else None,
            read_number(field_nodes["at"]) if "at" in field_nodes else None,
            read_string(field_nodes["say"]) if "say" in field_nodes else "",
        )

    def read_requirement(self, key: ScalarNode, node: YamlNode) -> Requirement:
        field_nodes = get_fields(node, f"the property {key.value}", ("each", "always", "never"))
        if ("always" in field_nodes) == ("never" in field_nodes):
            raise key.make_error(f"{key.value} needs exactly one of `always` and `never`; write {{always: FORMULA}}")
        index_ranges, indices = self._read_index_ranges(field_nodes)
        condition = compile_expression(
            field_nodes.get("always") or field_nodes["never"], self.symbol_table, indices, "bool"
        )
        return Requirement(key.value, condition, "always" in field_nodes, index_ranges)

    def _read_parameter(self, key: ScalarNode, node: YamlNode, is_live: bool) -> Quantity:
        name = parse_expression(key, "name")[0].text
        if (declaration := self.model.parameters.get(name)) is None:
            raise key.make_error(f"the model has no parameter '{name}'{format_suggestion(name, self.model.parameters)}")
        if declaration.live != is_live:
            hint = "live; give it under `request`" if declaration.live else "not live; give it under `params`"
            raise key.make_error(f"{name} is {hint}")
        quantity = self._read_quantity(key, node, _get_value_type(declaration))
        if (declaration.size is None) != (quantity.index_range is None) and (is_live or quantity.index_range):
            raise key.make_error(
                f"the model expects {'one value' if quantity.index_range else f'an array, {name}[i],'} here"
            )
        return quantity

    def read_fixed_params(self, node: YamlNode | None) -> tuple[Quantity, ...]:
        return tuple(self._read_parameter(key, value, False) for key, value in get_entries(node, "`params`"))

    def get_overrides(self) -> dict[str, object]:
        """Return the settings that name no constant. Each must name a fixed parameter of the model."""
        fixed_names = [name for name, declaration in self.model.parameters.items() if not declaration.live]
        for name in self._settings:
            if name.partition("[")[0] not in fixed_names:
                known_names = [*(declaration.name for declaration in self.constants), *fixed_names]
                raise InputError(
                    f"{format_value(name)} is no constant and no fixed parameter{format_suggestion(name, known_names)}"
                )
        return self._settings

    def read_request(self, node: YamlNode | None, root: YamlNode) -> tuple[Quantity, ...]:
        quantities = tuple(self._read_parameter(key, value, True) for key, value in get_entries(node, "`request`"))
        provided_names = {declaration.name for declaration in quantities}
        if missing_names := [
            name
            for name, declaration in self.model.parameters.items()
            if declaration.live and name not in provided_names
        ]:
            raise (node or root).make_error(
                f"`request` lacks the live {', '.join(missing_names)}; give each an expression"
            )
        return quantities

    def read_displayed_quantities(self, node: YamlNode | None) -> tuple[Quantity, ...]:
        """Read `show`. The default is the first variables that have a rate and are not clocks, or else the first
        variables.
        """
        quantities = {**self.variables, **self.derived}
        for entry in get_items(node):
            if read_string(entry) not in quantities:
                raise entry.make_error(
                    f"{format_value(read_string(entry))} is no variable or derived value"
                    f"{format_suggestion(read_string(entry), quantities)}"
                )
        continuous_names = [entry.name for entry in self.rates if entry.name not in self.clocks]
        names = (
            list(map(read_string, get_items(node)))
            or (continuous_names or list(self.variables))[:_MAX_DISPLAYED_QUANTITIES]
        )
        return tuple(quantities[name] for name in names)


def _get_value_type(declaration: ParameterDeclaration) -> ValueType:
    return frozenset(declaration.choices) or ("bool" if declaration.type == "bool" else "number")


def _compile_list(
    elements: Sequence[CompiledExpression], index_range: CompiledRange, source_location: SourceLocation
) -> CompiledExpression:
    def compute_elements(frame: PlantState, scope: Scope) -> Any:
        if len(scope[index_range.name]) != len(elements):
            raise InputError(
                f"the list has {len(elements)} values; give {len(scope[index_range.name])}", source_location
            )
        return np.array([element.compute(frame, {}) for element in elements])

    return CompiledExpression(
        compute_elements,
        elements[0].kind,
        source_location,
        any(element.reads_state for element in elements),
        any(element.is_random for element in elements),
    )
