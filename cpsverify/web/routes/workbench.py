"""The workbench's jobs. Each response is a stream of `{"event", "data"}` lines."""

from cpsverify.web.routes.common import EventStreamResponse, State, create_router
from cpsverify.web.schemas import RegionRequest, SimulationRequest, WorkbenchRequest
lazy from cpsverify.web.tasks.description import describe_model
lazy from cpsverify.web.tasks.safe_region import compute_regions
lazy from cpsverify.web.tasks.simulation import simulate_step
lazy from cpsverify.web.tasks.verification import verify_with_traces

# These jobs start without a click, so they do not get the user's timeout.
_BACKGROUND_TIMEOUT_SECONDS = 20

router = create_router("workbench")


@router.post("/workbench/describe", response_class=EventStreamResponse)
async def describe(body: WorkbenchRequest, state: State) -> EventStreamResponse:
    """Stream the events `parameters`, `structure` and `problems`."""
    return EventStreamResponse(state.jobs.stream_events(describe_model, body, _BACKGROUND_TIMEOUT_SECONDS))


@router.post("/workbench/verify", response_class=EventStreamResponse)
async def verify(body: WorkbenchRequest, state: State) -> EventStreamResponse:
    """Stream `progress` events, the `result`, and a `plot` for each trace."""
    return EventStreamResponse(state.jobs.stream_events(verify_with_traces, body, body.timeout))


@router.post("/workbench/region", response_class=EventStreamResponse)
async def region(body: RegionRequest, state: State) -> EventStreamResponse:
    """Stream a `region` event for each of the sliders in `names`."""
    return EventStreamResponse(state.jobs.stream_events(compute_regions, body, _BACKGROUND_TIMEOUT_SECONDS))


@router.post("/workbench/simulate", response_class=EventStreamResponse)
async def simulate(body: SimulationRequest, state: State) -> EventStreamResponse:
    """Extend `history` by `action`, and stream the events `simulation` and `plot`."""
    return EventStreamResponse(state.jobs.stream_events(simulate_step, body, _BACKGROUND_TIMEOUT_SECONDS))
