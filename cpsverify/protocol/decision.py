"""The decision that a monitor returns for a request, and its JSON form."""

import json
import math
from binascii import b2a_base64
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from functools import lru_cache
from json.encoder import encode_basestring_ascii as quote_string

type Interval = tuple[int | float, int | float]
type Bounds = dict[str, Interval | None]


class Reason(StrEnum):
    SAFE = "safe"
    UNSAFE = "unsafe"
    BLOCKED = "blocked"
    MISMATCH = "mismatch"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"
    INVALID = "invalid"
    WRONG_MODEL = "wrong_model"
    SHORT_HORIZON = "short_horizon"
    OVERLOAD = "overload"
    ERROR = "error"

    @property
    def is_transient(self) -> bool:
        """Whether the reason is independent of the request, so that another daemon or a retry may answer `safe`."""
        return self in (Reason.TIMEOUT, Reason.OVERLOAD, Reason.ERROR)

    @property
    def is_undecided(self) -> bool:
        return self.is_transient or self is Reason.UNKNOWN


@dataclass(frozen=True, slots=True)
class Decision:
    """The answer to one request. It is true in a test only if it is a go.

    `failed` names properties, `fallback` is the action that a no-go asks for, `horizon` is how far ahead
    it looked (None: all time), `model` is the model's hash and `ms` the time that it took.
    """

    reason: Reason
    failed: tuple[str, ...] = ()
    fallback: str | None = None
    horizon: Fraction | None = None
    model: str = ""
    ms: float = 0.0
    detail: str = ""
    id: str | None = None
    replaces: tuple[str, ...] = ()
    """The hashes that the daemon served before it reloaded its model."""
    decided_by: str | None = field(default=None, compare=False)
    """The last method that a monitor's go needed: "proof", "table", "enclosure" or "engines". It is not sent."""
    bounds: Bounds | None = field(default=None, hash=False)
    """For each name that the request gave in `bounds`: a closed interval of values that get a go, or None."""
    is_miss: bool = field(default=False, compare=False)
    """Whether the stored proofs did not suffice. It is not sent."""
    estimate: bytes | None = field(default=None, compare=False, repr=False)
    """For a go on a model with `measured` variables: what to send in the next request's `History`."""

    @property
    def go(self) -> bool:
        return self.reason is Reason.SAFE

    def __bool__(self) -> bool:
        return self.go

    def to_dict(self) -> dict[str, object]:
        """Return the message's fields as JSON values."""
        fields: dict[str, object] = json.loads(self.to_json())
        return fields

    def to_json(self, includes_estimate: bool = True) -> str:
        """Return the message in ASCII, with the spaces that the protocol specifies."""
        horizon = None if self.horizon is None else self.horizon.as_integer_ratio()
        verdict = _format_verdict(self.reason, self.failed, self.fallback, horizon, self.model)
        request_id = "null" if self.id is None else quote_string(self.id)
        text = f'{{"id": {request_id}, {verdict}, "ms": {round(self.ms, 3)}'
        if self.detail:
            text += f', "detail": {quote_string(self.detail)}'
        if self.bounds is not None:
            text += f', "bounds": {json.dumps(self.bounds)}'
        if self.replaces:
            text += f', "replaces": {json.dumps(self.replaces)}'
        if self.estimate and includes_estimate:
            text += f', "estimate": "{b2a_base64(self.estimate, newline=False).decode()}"'
        return text + "}"


@lru_cache(64)
def _format_verdict(
    reason: Reason, failed: tuple[str, ...], fallback: str | None, horizon: tuple[int, int] | None, model: str
) -> str:
    """Return the JSON members that most decisions share. `horizon` is a ratio, which hashes faster than a Fraction."""
    seconds = None if horizon is None else round_toward(Fraction(*horizon), -1)
    fields = {"go": reason is Reason.SAFE, "reason": reason, "failed": failed, "fallback": fallback}
    return json.dumps({**fields, "horizon": seconds, "model": model})[1:-1]


def round_toward(value: Fraction, direction: int, is_strict: bool = False) -> int | float:
    """Return the nearest number whose decimal form is `value` or lies above (`direction` 1) or below (-1) it.

    If `is_strict`, it is not `value` itself.
    """
    if value.denominator == 1 and not is_strict:
        return value.numerator
    nearest = float(value)
    excess = direction * (Fraction(repr(nearest)) - value)
    return nearest if excess > 0 or (excess == 0 and not is_strict) else math.nextafter(nearest, direction * math.inf)
