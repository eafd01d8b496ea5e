"""Results as JSON. Numbers in a trace are exact, as strings."""

import json

from cpsverify.model.results import Instant, PropertyResult, Result, State
from cpsverify.util.digits import format_exact


def format_result_json(result: Result) -> str:
    fields: dict[str, object] = {
        "model": result.model,
        "verdict": result.verdict.value,
        "seconds": round(result.seconds, 4),
        "hash": result.hash,
        "properties": [serialize_property_result(property_result) for property_result in result.properties],
    }
    return json.dumps(fields | ({"notes": result.notes} if result.notes else {}))


def serialize_property_result(result: PropertyResult) -> dict[str, object]:
    fields = {
        "name": result.name,
        "verdict": result.verdict.value,
        "logic": result.logic or None,
        "note": result.note or None,
        "engine": result.engine or None,
        "trace": result.trace and [_serialize_step(step) for step in result.trace],
        "enclosed": result.enclosed or None,
        "witness": result.witness and [_serialize_step(step) for step in result.witness],
        "loop": result.loop,
        "approximated": {name: format_exact(value) for name, value in result.approximated.items()} or None,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _serialize_step(step: State | Instant) -> dict[str, object]:
    values = {name: value if isinstance(value, bool) else format_exact(value) for name, value in step.values.items()}
    if isinstance(step, Instant):
        return {"values": values}
    return {"time": format_exact(step.time), "modes": dict(step.modes), "values": values}
