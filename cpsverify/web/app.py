"""Assembles the ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from cpsverify import __version__
from cpsverify.web.routes import documents, live, verification, workbench
from cpsverify.web.routes.common import ServerState
from cpsverify.web.schemas import ErrorResponse
from cpsverify.web.security import SecurityMiddleware

STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(state: ServerState, token: str, listen_host: str) -> FastAPI:
    @asynccontextmanager
    async def run_live_source(_app: FastAPI) -> AsyncIterator[None]:
        follower = asyncio.create_task(state.live_source.run()) if state.live_source else None
        yield
        if follower:
            follower.cancel()
            await asyncio.wait([follower])

    app = FastAPI(
        title="cpsverify",
        version=__version__,
        summary="Verification of hybrid automata and discrete controllers.",
        lifespan=run_live_source,
        # FastAPI's documentation pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: _handle_http_error, RequestValidationError: _handle_invalid_request},
    )
    app.state.server = state
    for module in (verification, workbench, documents, live):
        app.include_router(
            module.router,
            prefix="/api/v1",
            # This only declares the scheme. SecurityMiddleware enforces it.
            dependencies=[Depends(HTTPBearer(auto_error=False))],
            responses={
                422: {"model": ErrorResponse, "description": "Bad input"},
                "default": {"model": ErrorResponse, "description": "Any other failure"},
            },
        )
    app.add_api_route("/", _get_page, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_middleware(SecurityMiddleware, token=token, listen_host=listen_host)
    return app


async def _get_page() -> FileResponse:
    return FileResponse(STATIC_DIRECTORY / "index.html")


async def _handle_http_error(_request: Request, error: HTTPException) -> JSONResponse:
    return JSONResponse(ErrorResponse(message=error.detail).model_dump(), error.status_code, error.headers)


async def _handle_invalid_request(_request: Request, error: RequestValidationError) -> JSONResponse:
    first_error = error.errors()[0]
    field = ".".join(map(str, first_error["loc"][1:])) or first_error["loc"][0]
    message = f"{field}: {first_error['msg']}".encode(errors="replace").decode()
    return JSONResponse(ErrorResponse(message=message).model_dump(), 422)
