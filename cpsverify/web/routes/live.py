"""The plants' timelines, one decision, and its explanation."""

import math
import time
from typing import Annotated

import msgspec
from fastapi import HTTPException, Query, Response

from cpsverify.model.errors import InputError
from cpsverify.web.live.source import DecisionSource
from cpsverify.web.routes.common import EventStreamResponse, ServerState, State, create_router
from cpsverify.web.schemas import DEFAULT_TIMEOUT_SECONDS, ExplanationRequest
lazy from cpsverify.web.live.inspection import serialize_decision
lazy from cpsverify.web.live.timelines import summarize_plants
lazy from cpsverify.web.tasks.explanation import NoGo, explain_no_go

UnixTime = Annotated[float | None, Query(ge=-1e12, le=1e12, description="In Unix seconds.")]

router = create_router("live")


@router.get("/live")
async def get_snapshot(
    state: State, start: UnixTime = None, end: UnixTime = None, buckets: Annotated[int, Query(ge=1, le=400)] = 120
) -> Response:
    """Each plant's state, and its timeline from `start` to `end`."""
    source, now = _get_source(state), time.time()
    if start is None or end is None:
        start, end = source.get_default_window(now, buckets)
    if end - start < 0.001:
        raise HTTPException(422, f"end = {end} must be at least 0.001 after start = {start}")
    snapshot = {
        "source": {"name": source.name, **source.get_status()._asdict()},
        "window": {"start": start, "end": end},
        "plants": summarize_plants(source.store, start, end, buckets, now),
    }
    return Response(msgspec.json.encode(snapshot), media_type="application/json")


@router.get("/live/decision")
async def get_decision(
    state: State,
    plant: str,
    no_go: bool = False,
    time: UnixTime = None,
    before_index: int | None = None,
    after_index: int | None = None,
) -> dict[str, object]:
    """The plant's last decision up to `time` or before `before_index`, or its first after `after_index`."""
    source = _get_source(state)
    index = source.store.find_decision(plant, no_go, math.inf if time is None else time, before_index, after_index)
    if index is None:
        direction = "earlier" if after_index is None else "later"
        raise HTTPException(404, f"There is no {direction} {'no-go' if no_go else 'decision'}.")
    return serialize_decision(source, index)


@router.post("/live/explain", response_class=EventStreamResponse)
async def explain_decision(body: ExplanationRequest, state: State) -> EventStreamResponse:
    """Stream the events `trace`, `plot` and `safe_values` for the no-go at `index`."""
    source = _get_source(state)
    request, decision = source.read_messages(body.index) or (None, None)
    if request is None or decision is None:
        raise HTTPException(404, "The request was not seen, or is no longer stored.")
    try:
        no_go = NoGo(source.get_model_config(decision.model), request, decision, body.plot_width)
    except InputError as error:
        raise HTTPException(409, error.message) from None
    return EventStreamResponse(state.jobs.stream_events(explain_no_go, no_go, DEFAULT_TIMEOUT_SECONDS))


def _get_source(state: ServerState) -> DecisionSource:
    if state.live_source is None:
        raise HTTPException(404, "the server was started without --broker or --log")
    return state.live_source
