"""One decision with its request, as the inspector shows them."""

from contextlib import suppress

from cpsverify.daemon.request_parser import read_envelope, read_params
from cpsverify.model.errors import InputError
from cpsverify.protocol.decision import Decision
from cpsverify.readers.parameters import to_fraction
from cpsverify.report.notation import format_value
from cpsverify.web.live.source import DecisionSource
from cpsverify.web.live.store import REASONS

_MAX_PARSED_BYTES = 2**20
_MAX_SHOWN_BYTES = 20_000
_MAX_SHOWN_PARAMS = 100
_MAX_SHOWN_ELEMENTS = 20


def serialize_decision(source: DecisionSource, index: int) -> dict[str, object]:
    """index must be in the source's store. If its messages are not, the row supplies the decision."""
    row = source.store.get_row(index)
    assert row is not None
    summary = Decision(REASONS[row["reason"]], ms=float(row["latency_ms"]))
    request, decision = source.read_messages(index) or (None, summary)
    request_text = None
    if request is not None:
        request_text = request[:_MAX_SHOWN_BYTES].decode(errors="replace") + "…" * (len(request) > _MAX_SHOWN_BYTES)
    return {
        "index": index,
        "plant": source.store.plants[row["plant"]].name,
        "time": float(row["time"]),
        "decision": decision.to_dict(),
        "params": _format_params(request) if request else [],
        "request_text": request_text,
    }


def _format_params(request: bytes) -> list[tuple[str, str]]:
    """Return (name, value) pairs, or none if the request is invalid or very large."""
    if len(request) <= _MAX_PARSED_BYTES and not (envelope := read_envelope(request)).error:
        with suppress(InputError):
            params = list(read_params(envelope.payload).items())[:_MAX_SHOWN_PARAMS]
            return [(name.encode(errors="replace").decode(), _format_param(value)) for name, value in params]
    return []


def _format_param(value: object) -> str:
    elements = value if isinstance(value, list) else [value]
    texts = [
        format_value(element if isinstance(element, bool | str) else to_fraction(element))
        for element in elements[:_MAX_SHOWN_ELEMENTS]
    ]
    return ", ".join(texts + ["…"] * (len(elements) > len(texts))).encode(errors="replace").decode()
