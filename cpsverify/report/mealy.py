"""A Mealy machine as JSON, as text and as a Graphviz drawing."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from cpsverify.engines.finite.mealy import MealyMachine, MealyTransition
from cpsverify.model.system import Signal
from cpsverify.model.terms import Sort, Value
from cpsverify.solvers.bdd.manager import Bdd, compute_isop
from cpsverify.util.digits import format_exact

SerializedValue = bool | str
Cube = dict[str, bool | list[SerializedValue]]
"""Inputs that all have the value, or one of the values, listed. The others may have any."""


def serialize_value(signal: Signal, value: Value) -> SerializedValue:
    """Return a Boolean as it is, and a number as its label or exact string, as in a trace."""
    return value if isinstance(value, bool) else signal.labels.get(int(value), format_exact(value))


def serialize_machine(machine: MealyMachine) -> dict[str, Any]:
    """Return the JSON object, from which the DOT and text forms are derived."""

    @cache
    def serialize_guard(inputs: Bdd) -> dict[str, Any]:
        cubes = [_decode_cube(machine, bits) for bits in compute_isop(inputs)]
        return {
            "when": " or ".join(" and ".join(_format_literals(cube)) or "true" for cube in cubes),
            "inputs": cubes,
        }

    def serialize_transition(mealy_transition: MealyTransition) -> dict[str, Any]:
        outputs = zip(machine.outputs.items(), mealy_transition.outputs, strict=True)
        values = {name: serialize_value(signal, value) for (name, signal), value in outputs}
        return {
            "from": mealy_transition.source,
            "to": mealy_transition.target,
            **serialize_guard(mealy_transition.guard),
            "outputs": values,
        }

    return {
        "model": machine.system.name,
        "states": machine.state_count,
        "initial": 0,
        "inputs": [variable.value for variable in machine.inputs],
        "outputs": list(machine.outputs),
        "transitions": list(map(serialize_transition, machine.transitions)),
    }


def _decode_cube(machine: MealyMachine, bits: Mapping[int, bool]) -> Cube:
    encoding = machine.graph.encoding
    cube: Cube = {}
    for variable, signal in machine.inputs.items():
        fixed_bits = {bit_index: bits[bit] for bit_index, bit in enumerate(encoding.bits[variable]) if bit in bits}
        if fixed_bits and variable.sort is Sort.BOOL:
            cube[variable.value] = fixed_bits[0]
        elif fixed_bits:
            cube[variable.value] = [
                serialize_value(signal, value)
                for code, value in enumerate(encoding.domains[variable])
                if all(code >> bit_index & 1 == bit for bit_index, bit in fixed_bits.items())
            ]
    return cube


def _format_literals(cube: Cube) -> Iterator[str]:
    for name, value in cube.items():
        if isinstance(value, bool):
            yield name if value else f"not {name}"
        else:
            yield f"{name} in {{{', '.join(map(str, value))}}}" if value[1:] else f"{name} = {value[0]}"


def format_outputs(outputs: Mapping[str, SerializedValue]) -> str:
    """The signals that are present, and the value of each other output."""
    present_outputs = {name: value for name, value in outputs.items() if value is not False}
    return " ".join(name if value is True else f"{name}={value}" for name, value in present_outputs.items())


def _format_label(transition: Mapping[str, Any]) -> str:
    return " / ".join(filter(None, [transition["when"], format_outputs(transition["outputs"])]))


def format_transition(transition: Mapping[str, Any]) -> str:
    return f"{transition['from']} -> {transition['to']}: {_format_label(transition)}"


def _quote_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def format_dot(machine_json: Mapping[str, Any]) -> str:
    lines = [f"digraph {_quote_string(machine_json['model'])} {{", "  rankdir=LR;", "  node [shape=circle];"]
    lines += ["  start [shape=point];", "  start -> 0;"]
    lines += [
        f"  {transition['from']} -> {transition['to']} [label={_quote_string(_format_label(transition))}];"
        for transition in machine_json["transitions"]
    ]
    return "\n".join([*lines, "}\n"])
