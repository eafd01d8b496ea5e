"""Binds each parameter to the user's value, or else to its default."""

import re
from collections.abc import Mapping

from cpsverify.lowering.evaluation import MAX_INSTANCES, ParameterEvaluator
from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import ParameterDeclaration, Template, Value
from cpsverify.readers.parameters import format_value, validate_scalar, validate_value

_ELEMENT_KEY = re.compile(r"(\w+)\[\s*(-?[0-9]{1,9})\s*\]")


def bind_parameters(template: Template, params: Mapping[str, object]) -> dict[str, Value]:
    """Return every parameter's value. A key of `params` names a parameter or an element, as in `pos[2]`."""
    element_overrides = parse_elements(template, params)
    values: dict[str, Value] = {}
    for declaration in sorted(template.parameters.values(), key=lambda parameter: parameter.size is not None):
        name = declaration.name
        try:
            value = validate_value(declaration, params[name]) if name in params else _get_default(declaration)
            if declaration.size is not None:
                size = ParameterEvaluator(template, values).evaluate_integer(declaration.size, {})
                value = build_array(declaration, value, size, element_overrides.get(name, {}))
        except InputError as error:
            raise InputError(error.message, error.place or declaration.location) from None
        values[name] = value
    return values


def parse_elements(template: Template, params: Mapping[str, object]) -> dict[str, dict[int, object]]:
    """Return the values of keys such as `pos[2]`, by array name and index. Validates every key."""
    overrides: dict[str, dict[int, object]] = {}
    for key, raw_value in params.items():
        match = _ELEMENT_KEY.fullmatch(str(key))
        name = match[1] if match else str(key)
        if name in template.derived:
            message = f"'{name}' is derived, so it cannot be set; set the parameters that it reads"
            raise InputError(message, template.derived[name].location)
        if name not in template.parameters:
            raise InputError(
                f"unknown parameter {format_value(name)}{format_suggestion(name, template.parameters)}",
                template.location,
            )
        if match and template.parameters[name].size is None:
            raise InputError(f"{name} is not an array; set it without an index", template.parameters[name].location)
        if match:
            overrides.setdefault(name, {})[int(match[2])] = raw_value
    return overrides


def _get_default(declaration: ParameterDeclaration) -> Value:
    if declaration.default is None:
        name = declaration.name
        raise InputError(f"{name} has no value; give it a `default`, or use --set {name}=VALUE")
    return declaration.default


def check_size(name: str, size: int, length: int | None) -> None:
    """Raise InputError if the array's `size` is out of range, or differs from the `length` given for it."""
    if not 0 <= size <= MAX_INSTANCES:
        raise InputError(f"the size of {name} is {format_value(size)}; keep it from 0 to {MAX_INSTANCES:,}")
    if length is not None and length != size:
        raise InputError(f"{name} has {length} values but its size is {size}; give it {size} values")


def build_array(declaration: ParameterDeclaration, value: Value, size: int, overrides: Mapping[int, object]) -> Value:
    """Return the array that `value` lists or fills, with the elements in `changes` applied last."""
    name = declaration.name
    check_size(name, size, len(value) if isinstance(value, tuple) else None)
    items = list(value) if isinstance(value, tuple) else [value] * size
    for index, raw_value in overrides.items():
        if not 1 <= index <= size:
            raise InputError(f"{name}[{index}] is out of range; use an index from 1 to {size}")
        items[index - 1] = validate_scalar(declaration, raw_value, f"{name}[{index}]")
    return tuple(items)
