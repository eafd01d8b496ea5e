"""Reads the bridge's configuration, which docs/bridge.md describes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from os import PathLike
from typing import Any

from cpsverify.bridge.payloads import ParameterValue, Sensor, to_decimal
from cpsverify.client.lease import LeaseConfig
from cpsverify.model.errors import InputError
from cpsverify.protocol.codec import get_reset_topic, validate_topic_level
from cpsverify.readers.parameters import format_value
from cpsverify.readers.yaml_nodes import (
    MappingNode,
    ScalarNode,
    SequenceNode,
    YamlNode,
    check_format_version,
    get_entries,
    get_fields,
    get_items,
    read_number,
    read_string,
    read_yaml,
    to_python,
)

FORMAT_VERSION = 1
MAX_TOPIC_LENGTH = 1000
MAX_SECONDS = 10**9

_REQUIRED_KEYS = ("broker", "plant", "period", "lease", "inputs", "output")
_OPTIONAL_KEYS = ("format", "deadline", "reaction", "recover_after", "daemons", "model", "reset")
_SENSOR_KEYS = ("topic", "max_age", "field", "scale", "offset", "clamp", "map")
_ELEMENT_NAME = re.compile(r"(\w+)\s*\[\s*(\d{1,9})\s*\]")

type Source = Sensor | ParameterValue | list[Source]
"""Where a parameter's value comes from: a sensor, a constant, or one of those for each element."""


@dataclass(frozen=True)
class BridgeConfig:
    broker: str
    plant: str
    timing: LeaseConfig
    inputs: Mapping[str, Source]
    output_topic: str
    go_payload: bytes
    fallback_payload: bytes
    reset_topic: str


def iter_sensors(source: Source) -> Iterator[Sensor]:
    if isinstance(source, Sensor):
        yield source
    elif isinstance(source, list):
        for element in source:
            yield from iter_sensors(element)


def read_bridge_config(path: str | PathLike[str]) -> BridgeConfig:
    check_format_version(root := read_yaml(path), FORMAT_VERSION)
    fields = get_fields(root, "the bridge's configuration", (*_REQUIRED_KEYS, *_OPTIONAL_KEYS), _REQUIRED_KEYS)
    try:
        plant = validate_topic_level(read_string(fields["plant"]), "plant")
    except InputError as error:
        raise fields["plant"].make_error(error.message) from None
    inputs = _read_inputs(fields["inputs"])
    output = get_fields(fields["output"], "`output`", ("topic", "go", "fallback"), ["topic"])
    go, fallback = (
        read_string(output[key]) if key in output else text for key, text in (("go", "ON"), ("fallback", "OFF"))
    )
    if go == fallback:
        raise fields["output"].make_error("`go` and `fallback` are the same payload; give two different ones")
    output_topic = _read_topic(output["topic"])
    reset_topic = get_reset_topic(plant)
    if (reset := fields.get("reset")) is not None:
        is_mapping = isinstance(reset, MappingNode)
        reset_topic = _read_topic(get_fields(reset, "`reset`", ["topic"], ["topic"])["topic"] if is_mapping else reset)
    sensor_topics = {sensor.topic for sensor in iter_sensors(list(inputs.values()))}
    if len({*sensor_topics, output_topic, reset_topic}) < len(sensor_topics) + 2:
        raise (reset or output["topic"]).make_error(
            "the output, the reset and the sensors share a topic; separate them"
        )
    broker, timing = read_string(fields["broker"]), _read_timing(fields)
    return BridgeConfig(broker, plant, timing, inputs, output_topic, go.encode(), fallback.encode(), reset_topic)


def _read_timing(fields: Mapping[str, YamlNode]) -> LeaseConfig:
    options: dict[str, Any] = {
        key: _read_seconds(fields[key], key) for key in ("period", "lease", "deadline", "reaction") if key in fields
    }
    options.setdefault("deadline", options["period"] / 2)
    for key in {"recover_after", "daemons"} & fields.keys():
        if (count := read_number(fields[key])) < 1 or count.denominator != 1:
            raise fields[key].make_error(f"{key} is {format_value(count)}; give an integer, 1 or more")
        options[key] = int(count)
    try:
        return LeaseConfig(**options, model_hashes=tuple(map(read_string, get_items(fields.get("model")))))
    except InputError as error:
        raise fields["lease"].make_error(error.message) from None


def _read_seconds(node: YamlNode, key: str) -> float:
    if not 0 <= (seconds := read_number(node)) <= MAX_SECONDS or (seconds == 0 and key != "reaction"):
        raise node.make_error(f"{key} is {format_value(seconds)}; give a positive number of seconds")
    return float(seconds)


def _read_topic(node: YamlNode) -> str:
    topic = read_string(node)
    if not (0 < len(topic) <= MAX_TOPIC_LENGTH and topic.isprintable()) or "+" in topic or "#" in topic:
        hint = f"give 1 to {MAX_TOPIC_LENGTH} printable characters, with no wildcard"
        raise node.make_error(f"{format_value(topic)} is not one topic; {hint}")
    return topic


def _read_inputs(node: YamlNode) -> dict[str, Source]:
    """An array is a list of sources, or has a key NAME[K] for each element."""
    inputs: dict[str, Source] = {}
    elements: dict[str, dict[int, Source]] = {}
    for key, value in get_entries(node, "`inputs`"):
        if match := _ELEMENT_NAME.fullmatch(key.value):
            elements.setdefault(match[1], {})[int(match[2])] = _read_source(value, key.value)
        else:
            inputs[key.value] = _read_source(value, key.value)
    for name, sources in elements.items():
        if name in inputs or sorted(sources) != list(range(1, len(sources) + 1)):
            raise node.make_error(f"{name} is not one array; give each of {name}[1], {name}[2], ... exactly once")
        inputs[name] = [sources[index] for index in sorted(sources)]
    return inputs


def _read_source(node: YamlNode, name: str) -> Source:
    if isinstance(node, SequenceNode):
        return [_read_source(element, name) for element in node.values]
    if isinstance(node, ScalarNode):
        return to_decimal(value) if isinstance(value := _read_constant(node), Fraction) else value
    if isinstance(node, MappingNode) and "value" in node.values:
        return _read_source(get_fields(node, f"the constant input {name}", ["value"])["value"], name)
    fields = get_fields(node, f"the input {name}", (*_SENSOR_KEYS, "value"), ("topic", "max_age"))
    field_path = tuple(map(read_string, get_items(fields.get("field"))))
    if isinstance(fields.get("field"), ScalarNode) and field_path:
        field_path = tuple(re.sub(r"\[(\d+)\]", r".\1", field_path[0]).lstrip(".").split("."))
    clamp = tuple(map(read_number, get_items(fields.get("clamp"))))
    if "clamp" in fields and not (len(clamp) == 2 and clamp[0] <= clamp[1]):
        raise fields["clamp"].make_error("`clamp` is not an interval; write [LOW, HIGH]")
    return Sensor(
        _read_topic(fields["topic"]),
        _read_seconds(fields["max_age"], "max_age"),
        field_path,
        read_number(fields["scale"]) if "scale" in fields else None,
        read_number(fields["offset"]) if "offset" in fields else None,
        (clamp[0], clamp[1]) if clamp else None,
        {key.value.lower(): _read_constant(value) for key, value in get_entries(fields.get("map"), "`map`")},
    )


def _read_constant(node: YamlNode) -> bool | str | Fraction:
    read_string(node)  # Rejects a list, a mapping and null.
    value: bool | str | Fraction = to_python(node)
    return value
