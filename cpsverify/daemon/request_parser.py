"""Parses a request in two steps: the envelope on arrival, and the parameters when it is dispatched.

A numeral denotes its exact decimal value, and a float denotes its shortest decimal form. So a numeral becomes a float
only if the float prints as the same number, and otherwise a Decimal. The fast path decodes with floats, encodes again
and compares the two texts, which also detects a duplicate key.
"""

import json
import re
from codecs import BOM_UTF8
from decimal import Decimal, InvalidOperation
from itertools import compress
from operator import ne
from typing import Annotated, Any

import msgspec

from cpsverify.model.errors import InputError, format_suggestion
from cpsverify.protocol.history import History
from cpsverify.readers.parameters import format_value

MAX_REQUEST_BYTES = 16 * 2**20
MAX_ID_LENGTH = 256
MAX_BUDGET_MS = 24 * 3600 * 1000

_ENVELOPE_KEYS = ("id", "params", "budget_ms", "model", "min_horizon", "bounds", "history")
_MAX_BOUNDS_BYTES = 2**16
_WHITESPACE = b" \t\r\n"
_LEADING_ID_PATTERN = re.compile(rb'\s*\{\s*"id"\s*:\s*"([ !#-\[\]-~]{0,%d})"' % MAX_ID_LENGTH)
_decode_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_history = msgspec.json.Decoder(History | None).decode
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


class Envelope(msgspec.Struct, frozen=True):
    """A request with its parameters unparsed. `error` says why it is invalid, and is otherwise empty."""

    payload: bytes
    id: str | None = None
    budget_ms: float | None = None
    model: str | None = None
    error: str = ""
    min_horizon: Decimal | int | None = None
    bounds: tuple[str, ...] = ()
    history: object = None


class _CommonRequest(msgspec.Struct, forbid_unknown_fields=True):
    """The valid requests that one call decodes. `read_envelope` examines any other field by field."""

    id: Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH)]
    params: msgspec.Raw
    budget_ms: Annotated[float, msgspec.Meta(gt=0, le=MAX_BUDGET_MS)] | None = None
    model: str | None = None
    min_horizon: Annotated[int, msgspec.Meta(ge=0)] | None = None
    history: msgspec.Raw = msgspec.Raw()


_decode_common_request = msgspec.json.Decoder(_CommonRequest).decode


def read_envelope(payload: bytes) -> Envelope:
    """Never raises, and takes about a millisecond a megabyte of valid JSON."""
    if len(payload) > MAX_REQUEST_BYTES:
        id_match = _LEADING_ID_PATTERN.match(payload[:1000])
        message = f"the request is larger than the size limit of {MAX_REQUEST_BYTES // 2**20} MB"
        return Envelope(payload, id_match[1].decode() if id_match else None, error=message)
    try:
        request = _decode_common_request(payload)
    except ValueError, msgspec.DecodeError, RecursionError:
        return _read_envelope_fields(payload.removeprefix(BOM_UTF8))
    history = request.history or None
    return Envelope(payload, request.id, request.budget_ms, request.model, "", request.min_horizon, (), history)


def _read_envelope_fields(payload: bytes) -> Envelope:
    try:
        fields = _parse_top_level(payload)
    except InputError as error:
        return Envelope(payload, error=error.message)
    request_id = fields["id"] if isinstance(fields.get("id"), str) else None
    if request_id and len(request_id) > MAX_ID_LENGTH:
        message = f"id has {len(request_id):,} characters; give at most {MAX_ID_LENGTH}"
        return Envelope(payload, error=message)
    if message := _find_envelope_error(fields):
        return Envelope(payload, request_id, error=message)
    budget_ms = fields.get("budget_ms")
    budget_ms = None if budget_ms is None else float(min(budget_ms, MAX_BUDGET_MS))
    min_horizon, bounds = fields.get("min_horizon"), tuple(fields.get("bounds") or ())
    return Envelope(payload, request_id, budget_ms, fields.get("model"), "", min_horizon, bounds, fields.get("history"))


def _parse_top_level(payload: bytes) -> dict[str, Any]:
    try:
        return {key: _decode_field(key, raw) for key, raw in _decode_top_level(payload).items()}
    except ValueError, msgspec.DecodeError, RecursionError, InvalidOperation:
        # The standard parser accepts NaN, so that the decision can name the request and the parameter.
        fields = _parse_json(payload, parse_float=Decimal)
    if not isinstance(fields, dict):
        raise InputError(f'the request is {format_value(fields)}; send a JSON object with "id" and "params"')
    return fields


def _decode_field(key: str, raw: msgspec.Raw) -> object:
    """Skips `params` and `history`. Apart from `bounds`, a list or an object is invalid: an empty one stands for it."""
    if key in ("params", "history"):
        return raw
    if key == "bounds":
        return _decode_exactly(raw) if len(raw) <= _MAX_BOUNDS_BYTES else {}
    first_byte = bytes(memoryview(raw)[:1])
    return [] if first_byte == b"[" else {} if first_byte == b"{" else _decode_exactly(raw)


def _find_envelope_error(fields: dict[str, Any]) -> str:
    for key in fields:
        if key not in _ENVELOPE_KEYS:
            return f"a request has no field {format_value(key)}{format_suggestion(key, _ENVELOPE_KEYS)}"
    for key in ("id", "params"):
        if key not in fields:
            return f'{key} is missing; send {{"id": "...", "params": {{...}}}}'
    if not isinstance(fields["id"], str):
        return f"id is {format_value(fields['id'])}; give a string"
    if not isinstance(fields.get("model"), str | None):
        return f"model is {format_value(fields['model'])}; give the model's hash as a string"
    names = fields.get("bounds")
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return f'bounds is {format_value(names)}; give a short list of names, such as ["delay", "speed[2]"]'
    for key, unit in ("budget_ms", "milliseconds"), ("min_horizon", "seconds"):
        if (value := fields.get(key)) is not None and not (type(value) in (int, Decimal) and value >= 0):
            return f"{key} is {format_value(value)}; give a positive number of {unit}"
    return ""


def read_history(envelope: Envelope) -> History | None:
    """Raises InputError. `history` is already parsed if only the standard parser accepts the request."""
    if (history := envelope.history) is None:
        return None
    try:
        decoded: History | None = (
            _decode_history(history) if isinstance(history, msgspec.Raw) else msgspec.convert(history, History)
        )
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"history is invalid: {error}") from None
    return decoded


def read_params(payload: bytes) -> dict[str, Any]:
    """Return the parameters of a request with a valid envelope. The monitor validates their names and values."""
    try:
        message = msgspec.json.decode(payload)
        is_lossless = _is_lossless_round_trip(payload, msgspec.json.encode(message))
    except ValueError, msgspec.DecodeError, RecursionError, InvalidOperation:
        is_lossless = False
    if not is_lossless:
        message = _parse_json(payload, parse_float=Decimal, object_pairs_hook=reject_duplicate_keys)
    params = message["params"]
    if not isinstance(params, dict):
        raise InputError(f"params is {format_value(params)}; give an object of values by name")
    return params if is_lossless else {name: _to_float_if_exact(value) for name, value in params.items()}


def _is_lossless_round_trip(original: bytes, encoded: bytes) -> bool:
    """Return True only if `encoded`, which is `original` decoded and encoded, lost no key and changed no number."""
    if original == encoded or (original := original.translate(None, _WHITESPACE)) == encoded:
        return True
    if original == (encoded := encoded.translate(None, _WHITESPACE)):
        return True
    # Without escapes, strings round-trip unchanged, so a lost key is a lost comma and other items align.
    if b"\\" in original or original.count(b",") != encoded.count(b","):
        return False
    original_items, encoded_items = original.split(b","), encoded.split(b",")
    different = compress(
        zip(original_items, encoded_items, strict=True), map(ne, original_items, encoded_items, strict=True)
    )
    return all(
        _parse_numeral(original_item) == _parse_numeral(encoded_item) for original_item, encoded_item in different
    )


def _parse_numeral(item: bytes) -> Decimal:
    return Decimal(item.rpartition(b":")[2].strip(b"[]{}").decode())


def _to_float_if_exact(value: object) -> object:
    """Lists are returned unchanged: the monitor converts a list of decimals faster than a test of each element."""
    return nearest if isinstance(value, Decimal) and Decimal(repr(nearest := float(value))) == value else value


def reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    values: dict[str, object] = {}
    for key, value in pairs:
        if key in values:
            raise InputError(f"{format_value(key)} is a duplicate; give it once")
        values[key] = value
    return values


def _parse_json(payload: bytes, **hooks: Any) -> Any:
    try:
        return json.loads(payload.decode(), **hooks)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        excerpt = error.doc[max(0, error.pos - 25) : error.pos + 15].strip()
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}, near {excerpt!r}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start + 1} is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError, InvalidOperation:
        cause = "a number has too many digits"
    raise InputError(f"the request is not valid JSON: {cause}")
