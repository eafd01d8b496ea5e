"""Parses and validates parameter values from the command line, a JSON file or Python."""

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from os import PathLike
from typing import Any

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.model.template import ParameterDeclaration, Scalar, Value
from cpsverify.readers.source import Source, compute_digest, read_source

MAX_EXPONENT = 400
MAX_DIGITS = 1000
MAX_MAGNITUDE = 10**MAX_EXPONENT

_DECIMAL = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"\s*({_DECIMAL})\s*(?:/\s*({_DECIMAL})\s*)?")
BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def parse_number(text: str) -> Fraction:
    """Parse a decimal, or a quotient of two decimals, without rounding."""
    match = _NUMBER.fullmatch(text)
    if not match:
        hint = "write a decimal point" if re.fullmatch(r"[-+]?\d+,\d+", text) else "write it like 2.5 or 1/3"
        raise InputError(f"{format_value(text)} is not a finite number; {hint}")
    if not match[2]:
        return _parse_decimal(match[1])
    if not (divisor := _parse_decimal(match[2])):
        raise InputError(f"{format_value(text)} divides by zero; change the divisor")
    return _parse_decimal(match[1]) / divisor


def _parse_decimal(text: str) -> Fraction:
    digits, _, exponent = text.lower().partition("e")
    if len(digits) > MAX_DIGITS:
        raise InputError(f"a number has more than the limit of {MAX_DIGITS} digits; shorten it")
    if len(exponent) > 10 or abs(int(exponent or 0)) > MAX_EXPONENT:
        raise InputError(f"{format_value(text)} has an exponent beyond the limit of {MAX_EXPONENT}; use other units")
    return Fraction(Decimal(text))


def to_fraction(raw_value: object) -> Fraction:
    """Convert a Python number to a Fraction. A float is read as the decimal that it prints as."""
    if isinstance(raw_value, bool) or not isinstance(raw_value, Real | Decimal):
        raise InputError(f"{format_value(raw_value)} is not a number; give a number")
    if not isinstance(raw_value, Integral | Fraction):
        # A subclass of float, such as NumPy's, may print fewer digits than it holds.
        return parse_number(float.__repr__(raw_value) if isinstance(raw_value, float) else str(raw_value))
    value = raw_value if isinstance(raw_value, Fraction) else Fraction(int(raw_value))
    if abs(value.numerator) > MAX_MAGNITUDE * value.denominator or value.denominator > MAX_MAGNITUDE**4:
        raise InputError(f"a number is beyond the limit of 1e{MAX_EXPONENT} or too long; use other units")
    return value


def format_value(value: object) -> str:
    """Format `value` for an error message: truncated, on one line, and in file syntax."""
    if isinstance(value, bool) or value is None:
        return json.dumps(value)
    if isinstance(value, str):
        return repr(value[:40] + "..." * (len(value) > 40))
    if isinstance(value, int | Fraction):
        return _format_fraction(Fraction(value))
    if isinstance(value, Real | Decimal):
        return str(value)[:40]
    if isinstance(value, list | tuple):
        return "a list"
    return "a mapping" if isinstance(value, Mapping) else f"a value of type {type(value).__name__}"


def _format_fraction(value: Fraction) -> str:
    rounded = Decimal(value.numerator) / value.denominator
    if rounded == value or max(abs(value.numerator), value.denominator) > 10**40:
        return str(rounded if abs(value) < 10**20 else rounded.normalize())
    return str(value)


def validate_value(declaration: ParameterDeclaration, raw_value: object, strict: bool = False) -> Value:
    """Return `raw_value` converted and checked against `declaration`. The caller checks array lengths.

    Unless `strict`, a number may be a string such as "1/3", and a scalar is accepted for an array.
    """
    name = declaration.name
    if getattr(raw_value, "ndim", 0) > 0:
        raw_value = list(raw_value)  # type: ignore[call-overload]  # NumPy's scalars print as their own precision does.
    if not isinstance(raw_value, list | tuple | range):
        if strict and declaration.size is not None:
            raise InputError(f"{name} is an array; give a list, not {format_value(raw_value)}")
        return validate_scalar(declaration, raw_value, name, strict)
    if declaration.size is None:
        raise InputError(f"{name} takes one value, not a list; a decimal has a point, not a comma")
    return tuple(
        [validate_scalar(declaration, item, f"{name}[{index}]", strict) for index, item in enumerate(raw_value, 1)]
    )


def validate_scalar(declaration: ParameterDeclaration, raw_value: object, label: str, strict: bool = False) -> Scalar:
    """Return a validated scalar or array element. Error messages name it `label`."""
    if getattr(raw_value, "ndim", None) == 0:
        raw_value = _unwrap_numpy_scalar(raw_value)
    if declaration.type == "bool":
        if not isinstance(raw_value, bool):
            raise InputError(f"{label} is {format_value(raw_value)}; give true or false")
        return raw_value
    if declaration.type == "choice":
        if not isinstance(raw_value, str) or raw_value not in declaration.choices:
            hint = format_suggestion(raw_value if isinstance(raw_value, str) else "", declaration.choices)
            raise InputError(f"{label} is {format_value(raw_value)}, which is not one of its choices{hint}")
        return str(raw_value)
    try:
        value = parse_number(raw_value) if isinstance(raw_value, str) and not strict else to_fraction(raw_value)
    except InputError as error:
        raise InputError(f"{label}: {error.message}") from None
    if declaration.type == "int" and value.denominator != 1:
        raise InputError(f"{label} is {format_value(value)}; give an integer")
    low, high = declaration.low, declaration.high
    if (low is not None and value < low) or (high is not None and value > high):
        range_text = (
            f"[{'-inf' if low is None else format_value(low)}, {'inf' if high is None else format_value(high)}]"
        )
        raise InputError(f"{label} is {format_value(value)}, out of its range {range_text}; give a value within it")
    return value


def _unwrap_numpy_scalar(value: Any) -> object:
    return value[()] if value.dtype.kind == "f" else value.item()


def parse_settings(texts: Iterable[str]) -> dict[str, object]:
    """Parse NAME=VALUE or NAME[K]=VALUE strings. An array is `[1, 2]` or `1,2`. Later values override."""
    settings: dict[str, object] = {}
    for text in texts:
        name, separator, value = (part.strip() for part in text.partition("="))
        if not (name and separator and value):
            raise InputError(f"--set {format_value(text)}: write NAME=VALUE, as in --set delay=2.5")
        try:
            settings[name] = _parse_setting_value(value)
        except InputError as error:
            raise InputError(f"--set {name}: {error.message}") from None
    return settings


def _parse_setting_value(text: str) -> object:
    if text[0] + text[-1] == "[]":
        return [_parse_scalar(item) for item in text[1:-1].split(",")] if text[1:-1].strip() else []
    return [_parse_scalar(item) for item in text.split(",")] if "," in text else _parse_scalar(text)


def _parse_scalar(text: str) -> Scalar:
    text = text.strip().strip("\"'")
    return parse_number(text) if is_number(text) else BOOLEANS.get(text, text)


def read_params(path: str | PathLike[str]) -> dict[str, object]:
    """Read a JSON object of values by name. A request object, with `id` and `params`, is also accepted."""
    source = read_source(path)
    try:
        values = json.loads(
            source.text,
            parse_float=_parse_decimal,
            parse_int=_parse_decimal,
            object_pairs_hook=lambda pairs: _build_unique_dict(pairs, source),
        )
    except json.JSONDecodeError as error:
        location = source.get_location(error.lineno, error.colno)
        raise InputError(f"this is not valid JSON ({error.msg}); {_get_json_error_hint(error)}", location) from None
    except RecursionError:
        raise InputError("lists are nested too deeply; an array is a flat list", source.get_location(1)) from None
    except InputError as error:
        raise InputError(error.message, error.place or source.get_location(1)) from None
    if not isinstance(values, dict):
        raise InputError('expected values by name; write them like {"delay": 2.5}', source.get_location(1))
    request_params = values.get("params")
    return request_params if isinstance(request_params, dict) else values


def _get_json_error_hint(error: json.JSONDecodeError) -> str:
    previous_character, remaining_text = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos :]
    if remaining_text.startswith(("//", "/*", "#", "```")):
        return "remove the comment or fence"
    if previous_character == "," and remaining_text.startswith(("}", "]")):
        return "remove the last comma"
    if previous_character == "," and remaining_text[:1].isdigit():
        return "write a decimal point, not a comma"
    return 'write it like {"delay": 2.5, "beam": "off"}'


def _build_unique_dict(pairs: list[tuple[str, object]], source: Source) -> dict[str, object]:
    values: dict[str, object] = {}
    for name, value in pairs:
        if name in values:
            location = source.locate_offset(max(0, source.text.rfind(json.dumps(name))))
            raise InputError(f"{format_value(name)} is given twice; remove one", location)
        values[name] = value
    return values


def compute_model_hash(
    files_digest: str,
    params: Mapping[str, object] | None = None,
    horizon: Fraction | None = None,
    properties: Iterable[str] = (),
) -> str:
    """Return the hash of a model and its options, independent of option order and number notation."""
    options = {
        "params": {name: _canonicalize_value(value) for name, value in (params or {}).items()},
        "horizon": _canonicalize_value(horizon),
        "properties": sorted({name.replace(" ", "") for name in properties}),
    }
    return compute_digest([files_digest, json.dumps(options, sort_keys=True)])


def _canonicalize_value(value: Any) -> object:
    if getattr(value, "ndim", None) == 0:
        value = _unwrap_numpy_scalar(value)
    if isinstance(value, str):
        return str(parse_number(value)) if is_number(value) else value
    if value is None or isinstance(value, bool):
        return value
    return [_canonicalize_value(item) for item in value] if isinstance(value, Iterable) else str(to_fraction(value))
