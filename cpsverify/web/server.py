"""Listens, prints the `ready` line, and serves until a signal."""

import asyncio
import os
import secrets
import socket
import sys
from contextlib import suppress

import uvicorn

from cpsverify.client.endpoint import format_address
from cpsverify.model.errors import InputError
from cpsverify.web.app import create_app
from cpsverify.web.routes.common import ServerState

TOKEN_VARIABLE = "CPSVERIFY_TOKEN"
DEFAULT_ADDRESS = ("127.0.0.1", 8750)
_MIN_TOKEN_LENGTH = 16
_SOURCE_TIMEOUT_SECONDS = 3
_SHUTDOWN_SECONDS = 1


def run_server(state: ServerState, address: tuple[str, int] | None) -> None:
    """Without an address, use DEFAULT_ADDRESS, or a free port if that one is in use."""
    token = _read_token()
    with _open_listener(address) as listener:
        host = (address or DEFAULT_ADDRESS)[0]
        url_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{format_address(url_host, listener.getsockname()[1])}/?token={token}"
        state.jobs.start_fork_server()
        # The access log would record the token.
        config = uvicorn.Config(
            create_app(state, token, host),
            access_log=False,
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve_requests(uvicorn.Server(config), listener, state, url))


async def _serve_requests(server: uvicorn.Server, listener: socket.socket, state: ServerState, url: str) -> None:
    async def print_ready_line() -> None:
        if state.live_source:
            with suppress(TimeoutError):
                await asyncio.wait_for(state.live_source.is_open.wait(), _SOURCE_TIMEOUT_SECONDS)
        print(f"ready: {url}", file=sys.stderr, flush=True)

    announcement = asyncio.create_task(print_ready_line())
    await server.serve([listener])
    announcement.cancel()


def _read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.replace("-", "").replace("_", "").isalnum()):
        raise InputError(f"{TOKEN_VARIABLE} must have at least {_MIN_TOKEN_LENGTH} letters, digits, - or _")
    return token


def _open_listener(address: tuple[str, int] | None) -> socket.socket:
    host, port = address or DEFAULT_ADDRESS
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if address is None:
            return _open_listener((host, 0))
        raise InputError(f"cannot listen on {format_address(host, port)} ({error}); change --listen") from None
    # Accepted sockets inherit this. Without it, each small event waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
