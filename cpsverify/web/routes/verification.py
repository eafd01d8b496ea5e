"""`prove`, `bmc` and `check`, with the JSON of the commands."""

from fastapi import Request, Response

from cpsverify.web.routes.common import State, await_result, create_router
from cpsverify.web.schemas import CheckRequest, CheckResponse, VerificationRequest, VerificationResponse
lazy from cpsverify.web.tasks.verification import run_bmc, run_check, run_prove

router = create_router("verification")


@router.post("/prove", response_model=VerificationResponse)
async def prove(body: VerificationRequest, request: Request, state: State) -> Response:
    """Prove or refute each property, for runs of any length."""
    return await await_result(request, state.jobs.stream_events(run_prove, body, body.timeout))


@router.post("/bmc", response_model=VerificationResponse)
async def bmc(body: VerificationRequest, request: Request, state: State) -> Response:
    """Search every run in which no automaton jumps more than `jumps` times."""
    return await await_result(request, state.jobs.stream_events(run_bmc, body, body.timeout))


@router.post("/check", response_model=CheckResponse)
async def check(body: CheckRequest, request: Request, state: State) -> Response:
    """Read and lint a model without verifying it."""
    return await await_result(request, state.jobs.stream_events(run_check, body, body.timeout))
