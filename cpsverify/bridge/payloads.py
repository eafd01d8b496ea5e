"""Converts a sensor's MQTT payload to a parameter value. Anything ambiguous raises InputError."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Context, Decimal
from fractions import Fraction

from cpsverify.daemon.request_parser import reject_duplicate_keys
from cpsverify.model.errors import InputError
from cpsverify.readers.parameters import format_value, parse_number

MAX_PAYLOAD_BYTES = 2**20
SWITCH_STATES = {"on": True, "true": True, "off": False, "false": False}

# A scale such as 10/4095 gives no finite decimal, which JSON needs.
_DECIMAL_CONTEXT = Context(prec=34)
_PADDING = " \t\r\n\0"

type ParameterValue = bool | str | Decimal | list[ParameterValue]


@dataclass(frozen=True, slots=True)
class Sensor:
    """`field_path` leads into a JSON payload. With a `value_map`, only its keys are readable."""

    topic: str
    max_age: float
    field_path: tuple[str, ...] = ()
    scale: Fraction | None = None
    offset: Fraction | None = None
    clamp: tuple[Fraction, Fraction] | None = None
    value_map: Mapping[str, bool | str | Fraction] = field(default_factory=dict)

    def convert_reading(self, document: object) -> ParameterValue:
        """Return the value in `document`, a result of `parse_payload`. A list gives an array."""
        for key in self.field_path:
            if isinstance(document, list) and key.isdecimal() and int(key) < len(document):
                document = document[int(key)]
            elif isinstance(document, dict) and key in document:
                document = document[key]
            else:
                raise InputError(f"the payload has no field {format_value('.'.join(self.field_path))}")
        if isinstance(document, list):
            return [self._convert_scalar(element) for element in document]
        return self._convert_scalar(document)

    def _convert_scalar(self, reading: object) -> ParameterValue:
        if not isinstance(reading, str | bool):
            hint = "; name one of its values with `field`" if isinstance(reading, dict) else ""
            raise InputError(f"the reading is {format_value(reading)}, not a number{hint}")
        text = str(reading).strip(_PADDING).lower()
        if self.value_map and text not in self.value_map:
            raise InputError(f"{format_value(reading)} is not a key of `map`")
        value = (self.value_map or SWITCH_STATES).get(text)
        if value is None:
            if "/" in text:  # Such as a date, or one value of two.
                raise InputError(f"{format_value(reading)} is not a decimal number")
            value = parse_number(text)
        if isinstance(value, str) or (isinstance(value, bool) and self.scale is None and self.offset is None):
            return value
        number = Fraction(value) * (1 if self.scale is None else self.scale) + (self.offset or 0)
        return to_decimal(min(max(number, self.clamp[0]), self.clamp[1]) if self.clamp else number)


def to_decimal(number: Fraction) -> Decimal:
    return _DECIMAL_CONTEXT.divide(number.numerator, number.denominator)


def parse_payload(payload: bytes) -> object:
    """Return JSON data in which each number is still text, or the bare text of a payload such as ON."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise InputError(f"the payload is larger than the limit of {MAX_PAYLOAD_BYTES // 2**20} MB")
    text = payload.decode("utf-8-sig", "replace").strip(_PADDING)
    if not text.startswith(("{", "[", '"')):
        return text
    try:
        return json.loads(
            text, parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=reject_duplicate_keys
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"the payload is not valid JSON: {error}") from None
