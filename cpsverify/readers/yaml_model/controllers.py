"""Reads `controllers`: Lustre nodes and Esterel modules, and their connections to the plant."""

from fractions import Fraction
from pathlib import Path

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.esterel import VALUE_PREFIX, EsterelProgram, assume_present
from cpsverify.model.expressions import (
    Constant,
    Expression,
    Index,
    Indexed,
    Operation,
    Parameter,
    Variable,
    walk_expression,
)
from cpsverify.model.system import Signal, TransitionSystem
from cpsverify.model.template import AutomatonTemplate, ParameterDeclaration
from cpsverify.model.terms import Sort, Term
from cpsverify.readers.parameters import BOOLEANS, format_value
from cpsverify.readers.yaml_model.controller_fsm import get_output_terms
from cpsverify.readers.yaml_model.expressions import read_event, read_expression, read_index_ranges, read_interval
from cpsverify.readers.yaml_model.sampled_controller import ControllerWiring, EventOutput, SampledController
from cpsverify.readers.yaml_model.symbol_table import AutomatonSignature, NameScope, SymbolTable, read_identifier
from cpsverify.readers.yaml_model.type_checker import CONSTANT_CONTEXT, FORMULA_CONTEXT, VALUE_CONTEXT
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    ScalarNode,
    SequenceNode,
    YamlNode,
    get_entries,
    get_fields,
    read_string,
)
lazy from cpsverify.readers.esterel import read_esterel
lazy from cpsverify.readers.lustre import read_lustre

CONTROLLER_KEYS = ("file", "main", "each", "period", "inputs", "sends")
SENSOR_KEYS = ("value", "error")


class ControllerReader:
    """The constructor reads the program and declares its outputs in the symbol table."""

    def __init__(
        self, key: ScalarNode, node: YamlNode, symbol_table: SymbolTable, parameters: dict[str, ParameterDeclaration]
    ) -> None:
        self.key, self.parameters = key, parameters
        self.name = read_identifier(key, "a controller")
        if self.name in symbol_table.automata:
            raise key.make_error(f"'{self.name}' is also the name of an automaton; rename one")
        self.fields = get_fields(node, f"the controller {self.name}", CONTROLLER_KEYS, required=["file", "period"])
        self.index_ranges, scope = read_index_ranges(self.fields.get("each"), NameScope(symbol_table))
        self._check_index_range()
        self.self_reference = Indexed(
            self.name, tuple([Index(index_range.name) for index_range in self.index_ranges]), key.location
        )
        self.scope = scope
        self.system = _read_program(
            self.fields["file"], read_string(self.fields["main"]) if "main" in self.fields else None
        )
        self.outputs = get_output_terms(self.system)
        sorts = {name: term.sort for name, term in self.outputs.items()}
        symbol_table.automata[self.name] = AutomatonSignature(len(self.index_ranges), tuple(sorts), (), {}, sorts)

    def _check_index_range(self) -> None:
        """Require `i in 1..n`: each instance's state is an element of array parameters of size n."""
        bound_parameters = [
            node
            for index_range in self.index_ranges
            for node in walk_expression(index_range.high)
            if isinstance(node, Parameter)
        ]
        is_scalar_bound = all(node.name in self.parameters and node.index is None for node in bound_parameters)
        if self.index_ranges and not (
            len(self.index_ranges) == 1 and self.index_ranges[0].low == Constant(Fraction(1)) and is_scalar_bound
        ):
            raise self.fields["each"].make_error("a controller repeats over one range from 1; write i in 1..n")

    def read_wiring(self) -> ControllerWiring:
        min_period, max_period = read_interval(self.fields["period"], self.scope, CONSTANT_CONTEXT)
        if any(isinstance(period, Constant) and not period.value for period in (min_period, max_period)):
            raise self.fields["period"].make_error("the period is 0; give the time between two instants")
        sends = [self._read_send(*entry) for entry in get_entries(self.fields.get("sends"), "`sends`")]
        wiring = ControllerWiring(
            self.self_reference, self.index_ranges, self.system, min_period, max_period or min_period, sends
        )
        signals = self.system.signals.items()
        inputs = {name.removesuffix(".input"): signal for name, signal in signals if signal.role == "input"}
        values = {name[1:]: inputs.pop(name) for name in list(inputs) if name.startswith(VALUE_PREFIX)}
        declared, always_present = inputs | values, []
        for key, node in get_entries(self.fields.get("inputs"), "`inputs`"):
            if key.value not in declared:
                raise key.make_error(
                    f"{self.system.name} has no input {format_value(key.value)}{format_suggestion(key.value, declared)}"
                )
            if declared[key.value].labels:
                raise key.make_error("an input of an enumeration or string type is not supported; use Boolean inputs")
            if key.value in values and key.value in inputs:
                always_present += self._bind_valued_signal(wiring, inputs[key.value], values[key.value], node)
            else:
                self._bind_input(wiring, declared[key.value].term, node)
        if missing := [name for name, signal in declared.items() if signal.term not in wiring.inputs]:
            raise self.key.make_error(f"the input '{missing[0]}' is not bound; give it an expression under `inputs`")
        if isinstance(self.system, EsterelProgram) and self.system.control:
            wiring.system = assume_present(self.system, always_present)
        return wiring

    def _bind_valued_signal(
        self, wiring: ControllerWiring, status: Signal, value: Signal, node: YamlNode
    ) -> list[Term]:
        """Bind an Esterel input's value and status. Return the status if the signal is present in every instant."""
        if isinstance(node, MappingNode):
            keys = ("value", "present", "error") if value.term.sort is Sort.REAL else ("value", "present")
            fields = get_fields(node, "a valued signal", keys, required=["value"])
            self._bind_input(wiring, value.term, fields["value"])
            if "error" in fields:
                wiring.sensor_errors[value.term] = read_expression(fields["error"], self.scope, CONSTANT_CONTEXT)
            if "present" in fields:
                self._bind_input(wiring, status.term, fields["present"])
                return []
        else:
            self._bind_input(wiring, value.term, node)
        return [status.term]

    def build_automaton(self, wiring: ControllerWiring) -> AutomatonTemplate:
        """Return the controller's automaton, and add the live parameters for its state to `parameters`."""
        symbol_table = self.scope.symbol_table
        controller = SampledController(
            wiring, {output for owner, output in symbol_table.outputs_read if owner == self.name}
        )
        for parameter in controller.parameters:
            if parameter.name in symbol_table.parameters or parameter.name in self.parameters:
                message = f"the controller's state needs the parameter name '{parameter.name}', which is taken"
                raise self.key.make_error(f"{message}; rename the controller or that parameter")
            self.parameters[parameter.name] = parameter
        return controller.automaton

    def _bind_input(self, wiring: ControllerWiring, term: Term, node: YamlNode) -> None:
        is_constant = term in self.system.updates
        if term.sort is Sort.BOOL and isinstance(node, SequenceNode) and not is_constant:
            if {BOOLEANS.get(read_string(item)) for item in node.values} != {False, True}:
                raise node.make_error("this input is Boolean; give a condition, or [false, true] to leave it free")
            wiring.free_inputs.add(term)
            wiring.inputs[term] = Constant(True)
            return
        if term.sort is Sort.REAL and isinstance(node, MappingNode) and not is_constant:
            fields = get_fields(node, "a sensor", SENSOR_KEYS, required=SENSOR_KEYS)
            wiring.sensor_errors[term], node = (
                read_expression(fields["error"], self.scope, CONSTANT_CONTEXT),
                fields["value"],
            )
        expression_context = (
            CONSTANT_CONTEXT if is_constant else FORMULA_CONTEXT if term.sort is Sort.BOOL else VALUE_CONTEXT
        )
        wiring.inputs[term] = read_expression(
            node, self.scope, expression_context, "bool" if term.sort is Sort.BOOL else "real"
        )
        if term.sort is Sort.INT and not self._is_integer_expression(wiring.inputs[term]):
            raise node.make_error("this input is an int, but its value may not be an integer; declare the input real")

    def _is_integer_expression(self, node: Expression) -> bool:
        if isinstance(node, Operation):
            return node.operator in ("+", "neg", "*", "min", "max", "abs") and all(
                map(self._is_integer_expression, node.operands)
            )
        if isinstance(node, Parameter):
            return node.name in self.parameters and self.parameters[node.name].type == "int"
        if isinstance(node, Variable) and node.owner:
            return (self.scope.symbol_table.automata[node.owner.name].outputs or {}).get(node.name) is Sort.INT
        return isinstance(node, Index) or (isinstance(node, Constant) and Fraction(node.value).denominator == 1)

    def _read_send(self, key: ScalarNode, node: YamlNode) -> EventOutput:
        *negation, output = read_string(node).split() or [""]
        boolean_outputs = [name for name, term in self.outputs.items() if term.sort is Sort.BOOL]
        if negation not in ([], ["not"]):
            raise node.make_error("an event is sent by one output; write OUTPUT or `not OUTPUT`")
        if output not in boolean_outputs:
            raise node.make_error(
                f"{self.system.name} has no Boolean output {format_value(output)}"
                f"{format_suggestion(output, boolean_outputs)}"
            )
        return EventOutput(read_event(key, self.scope), output, not negation)


def _read_program(node: YamlNode, main: str | None) -> TransitionSystem:
    path = Path(node.source.name).parent / read_string(node).replace("\\", "/")
    try:
        if path.suffix.lower() in (".lus", ".luce"):
            return read_lustre(path, main)
        if path.suffix.lower() == ".strl":
            return read_esterel(path, main=main)
    except InputError as error:
        raise (error if error.place and error.place.line else node.make_error(str(error))) from None
    raise node.make_error("a controller is a Lustre or Esterel program; give a .lus or .strl file")
