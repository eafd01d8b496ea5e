"""The protocol's topics, and the plant's side of the encoding of requests and decisions."""

from collections.abc import Mapping, Sequence
from decimal import Decimal, Inexact, localcontext
from fractions import Fraction
from typing import Any

import msgspec

from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Decision, Reason
from cpsverify.protocol.history import History

TOPIC_PREFIX = "cpsverify/v1"
MAX_NAME_LENGTH = 200
_MAX_RESPONSE_SUFFIX_LENGTH = 128

# The one topic that matches both the request filter, which a daemon may read, and the status filter, which
# it may write. So daemons need no further access right to hear each other.
CLAIM_TOPIC = f"{TOPIC_PREFIX}/status/request"

_RESERVED_NAMES = {"plant": "status", "daemon": "request"}
_REASONS = {reason.value: reason for reason in Reason}


def validate_topic_level(name: str, role: str) -> str:
    """Return `name`, or raise InputError if it is reserved or is not one literal topic level."""
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()) or any(character in name for character in "/+#"):
        hint = f"use 1 to {MAX_NAME_LENGTH} printable characters, none of / + #"
        raise InputError(f"{name!r} cannot name a {role}; {hint}")
    if name == _RESERVED_NAMES.get(role):
        raise InputError(f"{name!r} cannot name a {role}, as {CLAIM_TOPIC} is reserved; use another name")
    return name


def get_request_topic(plant: str) -> str:
    return f"{TOPIC_PREFIX}/{plant}/request"


def get_decision_topic(plant: str) -> str:
    return f"{TOPIC_PREFIX}/{plant}/decision"


def select_response_topic(plant: str, requested: bytes | None) -> str:
    """Return the MQTT 5 response topic if it lies within the prefix of `plant`, and else the decision topic."""
    topic = "" if requested is None else requested.decode(errors="surrogateescape")
    suffix = topic.removeprefix(f"{TOPIC_PREFIX}/{plant}/")
    # A broker disconnects a client that publishes to a wildcard, a control character or too many levels.
    is_valid = 0 < len(suffix) <= _MAX_RESPONSE_SUFFIX_LENGTH and suffix.isprintable() and not {"+", "#"} & {*suffix}
    return topic if is_valid and suffix not in (topic, "request", "reset") else get_decision_topic(plant)


def get_reset_topic(plant: str) -> str:
    return f"{TOPIC_PREFIX}/{plant}/reset"


def get_status_topic(daemon_name: str) -> str:
    return f"{TOPIC_PREFIX}/status/{daemon_name}"


def parse_plant_name(topic: str) -> str:
    return topic.split("/")[2]


def _to_json_value(value: Any) -> object:
    """Convert a NumPy value or a Fraction to the decimal that `Monitor.check` would read it as."""
    if isinstance(value, Fraction):
        with localcontext(prec=1000) as context:
            context.clear_flags()
            quotient = Decimal(value.numerator) / value.denominator
            if context.flags[Inexact]:
                raise InputError(f"{value} has no exact decimal, which JSON needs; round it to the safe side")
        return quotient
    if not hasattr(value, "dtype"):
        raise InputError(f"a {type(value).__name__} cannot go into a request; give numbers, names and lists")
    is_narrow_float = value.dtype.kind == "f" and value.dtype.itemsize < 8
    return (value.astype(str).astype(float) if is_narrow_float else value).tolist()


_encode_json = msgspec.json.Encoder(enc_hook=_to_json_value, decimal_format="number").encode


def encode_request(
    request_id: str,
    params: Mapping[str, object],
    budget_ms: float | None = None,
    model: str | None = None,
    bounds: str | Sequence[str] = (),
) -> bytes:
    fields: dict[str, object] = {"id": request_id, "params": dict(params), "budget_ms": budget_ms, "model": model}
    fields["bounds"] = [bounds] if isinstance(bounds, str) else list(bounds) or None
    return _encode_json({name: value for name, value in fields.items() if value is not None})


def append_history(payload: bytes, history: History) -> bytes:
    """Return `payload`, a result of `encode_request`, with the field `history`."""
    return b'%s,"history":%s}' % (payload[:-1], _encode_json(history))


def extract_params(payload: bytes) -> msgspec.Raw:
    return msgspec.json.decode(payload, type=dict[str, msgspec.Raw])["params"]


class _DecisionMessage(msgspec.Struct):
    id: str | None
    go: bool
    reason: str = ""
    failed: tuple[str, ...] = ()
    fallback: str | None = None
    horizon: float | None = 0  # Only an explicit null means all time.
    model: str = ""
    ms: float = 0.0
    detail: str = ""
    replaces: tuple[str, ...] = ()
    bounds: dict[str, tuple[int | float, int | float] | None] | None = None
    estimate: bytes | None = None


_decode_decision_message = msgspec.json.Decoder(_DecisionMessage).decode


def decode_decision(payload: bytes) -> Decision | None:
    """Return None if `payload` is not a decision. The result is a go only if `go` and `reason` agree."""
    try:
        message = _decode_decision_message(payload)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    reason = _REASONS.get(message.reason, Reason.UNKNOWN)
    if reason is Reason.SAFE and not message.go:
        reason = Reason.UNKNOWN
    horizon = None if message.horizon is None else Fraction(repr(message.horizon))
    return Decision(
        reason,
        message.failed,
        message.fallback,
        horizon,
        message.model,
        message.ms,
        message.detail,
        message.id,
        message.replaces,
        bounds=message.bounds,
        estimate=message.estimate,
    )
