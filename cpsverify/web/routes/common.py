"""What the endpoints share: the server's state, body parsing, and responses made from jobs."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.types import Receive, Scope, Send

from cpsverify.web.jobs.runner import JobRunner
from cpsverify.web.live.source import DecisionSource
from cpsverify.web.schemas import ErrorResponse

MAX_BODY_BYTES = 20 * 2**20


@dataclass
class ServerState:
    """model_options and model_params are the command line's, as the workbench's forms show them.

    writable_names are the files of the model at model_path, relative to its directory.
    """

    jobs: JobRunner
    model_path: Path | None = None
    model_options: dict[str, str] = field(default_factory=dict)
    model_params: dict[str, str] = field(default_factory=dict)
    live_source: DecisionSource | None = None
    writable_names: set[str] = field(default_factory=set)


async def _get_state(request: Request) -> ServerState:
    state: ServerState = request.app.state.server
    return state


State = Annotated[ServerState, Depends(_get_state)]


class _ExactJsonRequest(Request):
    """Its body has a size limit, and its numerals are not rounded to floats."""

    async def stream(self) -> AsyncGenerator[bytes]:
        byte_count = 0
        async for chunk in super().stream():
            byte_count += len(chunk)
            if byte_count > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is larger than the limit of {MAX_BODY_BYTES // 2**20} MB")
            yield chunk

    async def json(self) -> Any:
        try:
            return json.loads(await self.body(), parse_float=Decimal, object_pairs_hook=_reject_duplicate_keys)
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise HTTPException(422, f"the body is not valid JSON: {error}") from None


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key[:40]!r} is given twice")
        members[key] = value
    return members


class _ExactJsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        default_handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            # Every body is JSON, although `curl -d` labels it as a form.
            MutableHeaders(scope=request.scope)["Content-Type"] = "application/json"
            return await default_handler(_ExactJsonRequest(request.scope, request.receive))

        return handle_request


def create_router(tag: str) -> APIRouter:
    return APIRouter(route_class=_ExactJsonRoute, tags=[tag], generate_unique_id_function=lambda route: route.name)


class EventStreamResponse(StreamingResponse):
    """A job's events as JSON Lines. The job is killed as soon as the client disconnects."""

    media_type = "application/x-ndjson"

    def __init__(self, events: AsyncGenerator[bytes], status_code: int = 200) -> None:
        super().__init__(events, status_code)
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            await _run_until_disconnect(self.stream_response(send), receive)


class _Event(msgspec.Struct):
    event: str
    data: msgspec.Raw


async def await_result(request: Request, events: AsyncGenerator[bytes]) -> Response:
    """Return the data of the job's `result` or `error` event as a JSON response."""

    async def read_response() -> Response:
        async for line in events:
            event = msgspec.json.decode(line, type=_Event)
            if event.event == "result":
                return Response(bytes(event.data), media_type="application/json")
            if event.event == "error":
                error = json.loads(bytes(event.data))
                return JSONResponse(ErrorResponse(**error).model_dump(), error["status"])
        raise HTTPException(500, "the job ended without a result")

    async with aclosing(events):
        return await _run_until_disconnect(read_response(), request.receive) or Response(status_code=499)


async def _run_until_disconnect[T](coroutine: Coroutine[Any, Any, T], receive: Receive) -> T | None:
    async def wait_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    task, watcher = asyncio.create_task(coroutine), asyncio.create_task(wait_for_disconnect())
    try:
        await asyncio.wait([task, watcher], return_when=asyncio.FIRST_COMPLETED)
    finally:
        task.cancel()
        watcher.cancel()
        await asyncio.wait([task, watcher])
    return None if task.cancelled() else task.result()
