"""Encodes and decodes the records of the decision log.

A JSON request is stored byte for byte, so no digit changes. The first records of each model in each file also have the
`setup`, with the model's files, so that a file can be replayed alone.
"""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from typing import Any

import msgspec

from cpsverify.daemon.monitor_config import MonitorConfig
from cpsverify.daemon.request_parser import MAX_REQUEST_BYTES
from cpsverify.model.errors import InputError, SourceLocation
from cpsverify.protocol.codec import decode_decision
from cpsverify.protocol.decision import Decision
from cpsverify.readers.parameters import parse_number

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 8 * MAX_REQUEST_BYTES  # An escape takes up to six bytes.
HEADER_COPIES = 2  # This many records have `setup` and `rotates_to`, so one torn line loses neither.
_HEAD_BYTES = 200
_ABSENT = msgspec.Raw()
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode
_encode_json = msgspec.json.Encoder().encode


class StoredMonitorConfig(msgspec.Struct, frozen=True):
    """Numbers are exact, as text. `files` has the text of the other files that the model reads, by path."""

    path: str
    text: str
    params: dict[str, Any] = {}
    horizon: str | None = None
    properties: tuple[str, ...] = ()
    files: dict[str, str] = {}

    @classmethod
    def from_config(cls, config: MonitorConfig) -> StoredMonitorConfig:
        """Precondition: the template of `config` has been loaded."""
        params = {name: _format_fractions(value) for name, value in config.params.items()}
        horizon = None if config.horizon is None else str(config.horizon)
        path, files = os.path.abspath(config.path), dict(config.texts)
        return cls(path, files.pop(path), params, horizon, config.properties, files)

    def to_config(self, path: str) -> MonitorConfig:
        horizon = None if self.horizon is None else parse_number(self.horizon)
        return MonitorConfig(path, self.params, horizon, self.properties)


def _format_fractions(value: object) -> object:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_format_fractions(item) for item in value]
    return str(value) if isinstance(value, Fraction) else value


class Record(msgspec.Struct, omit_defaults=True, kw_only=True):
    """It has `request`, or `request_text` if that was not JSON, or `request_head` if it was too large."""

    format: int
    time: str
    plant: str
    model: str
    request: msgspec.Raw = _ABSENT
    request_text: str | None = None
    request_head: str | None = None
    decision: msgspec.Raw
    decided_by: str | None = None
    miss: bool = False
    setup: StoredMonitorConfig | None = None
    rotates_to: str | None = None

    @property
    def payload(self) -> bytes | None:
        """The request's bytes, or None if the record has only its head."""
        return (bytes(self.request) or None) if self.request_text is None else self.request_text.encode()

    @property
    def is_go(self) -> bool:
        """The decision's `go` field, which the plant acted on, regardless of its `reason`."""
        return msgspec.json.decode(self.decision)["go"] is True


def truncate_request(payload: bytes) -> tuple[bytes, bool]:
    """Return the part of `payload` that the log stores, and whether it is complete."""
    return (payload, True) if len(payload) <= MAX_REQUEST_BYTES else (payload[:_HEAD_BYTES], False)


def encode_record(
    time: float,
    plant: str,
    stored_request: tuple[bytes, bool],
    decision: Decision,
    setup: StoredMonitorConfig | None,
    rotates_to: str | None,
) -> bytes:
    record = Record(
        format=FORMAT_VERSION,
        time=_format_time(time),
        plant=plant,
        model=decision.model,
        decision=msgspec.Raw(decision.to_json(includes_estimate=False)),
        decided_by=decision.decided_by,
        miss=decision.is_miss,
        setup=setup,
        rotates_to=rotates_to,
    )
    payload, is_complete = stored_request
    if is_complete and _is_json(payload):
        # In valid JSON a line break can only be white space.
        record.request = msgspec.Raw(payload.replace(b"\n", b" ").replace(b"\r", b" "))
    elif is_complete:
        record.request_text = payload.decode(errors="backslashreplace")
    else:
        record.request_head = payload.decode(errors="backslashreplace")
    return _encode_json(record) + b"\n"


def _format_time(time: float) -> str:
    seconds, microseconds = divmod(round(time * 1e6), 10**6)
    return f"{_format_whole_seconds(seconds)}.{microseconds:06}+00:00"


@lru_cache(1)
def _format_whole_seconds(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"


def _is_json(payload: bytes) -> bool:
    """Return True if `payload` is JSON with few enough brackets for any parser's nesting limit."""
    try:
        _decode_raw(payload.decode())
    except ValueError, msgspec.DecodeError, RecursionError:
        return False
    return len(payload) - len(payload.translate(None, b"[{")) <= 200


class _FormatHeader(msgspec.Struct):
    format: int


def decode_record(line: bytes, location: SourceLocation) -> tuple[Record, Decision] | None:
    """Return None if `line` is torn or not a record. Raise InputError for a later format version."""
    try:
        version = msgspec.json.decode(line, type=_FormatHeader).format
        record = msgspec.json.decode(line, type=Record) if version == FORMAT_VERSION else None
    except ValueError, msgspec.DecodeError, RecursionError:
        return None
    if version > FORMAT_VERSION:
        raise InputError(
            f"the log has format {version}, past this release's {FORMAT_VERSION}; upgrade cpsverify", location
        )
    if record is None or (decision := decode_decision(bytes(record.decision))) is None:
        return None
    return record, decision
