"""The checks that every request passes before it is routed: Host, Origin and the token."""

import ipaddress
import secrets
import socket

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TOKEN_MESSAGE = (
    "the token is missing or wrong; open the URL that `cpsverify serve` printed, or send 'Authorization: Bearer TOKEN'"
)


def is_allowed_host(host_header: str, listen_host: str) -> bool:
    """Accept only names that DNS rebinding cannot supply. Any port is accepted, for tunnels."""
    host = host_header.lower()
    if not host.endswith("]") and host.rpartition(":")[2].isdecimal():
        host = host.rpartition(":")[0]
    is_public = listen_host != "localhost" and not _is_loopback_address(listen_host)
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback or is_public
    except ValueError:
        return host in ("localhost", listen_host.lower()) or (is_public and host == socket.gethostname().lower())


def _is_loopback_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class SecurityMiddleware:
    """Only /static/, which has the page's code and no data, is served without the token."""

    def __init__(self, app: ASGIApp, token: str, listen_host: str) -> None:
        self._app, self._token, self._listen_host = app, token, listen_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        is_static = scope["path"].startswith("/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = "no-cache" if is_static else "no-store"
                MutableHeaders(scope=message).update({**_RESPONSE_HEADERS, "Cache-Control": cache_control})
            await send(message)

        handler = self._build_rejection(HTTPConnection(scope), is_static) or self._app
        return await handler(scope, receive, send_with_headers)

    def _build_rejection(self, connection: HTTPConnection, is_static: bool) -> Response | None:
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        if not is_allowed_host(host, self._listen_host):
            return JSONResponse({"message": f"the Host header {host!r} does not name this server"}, 403)
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return JSONResponse({"message": f"requests from the origin {origin!r} are not allowed"}, 403)
        if is_static or self._has_token(connection):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        if connection.scope["path"] == "/":
            return PlainTextResponse(f"cpsverify: {_TOKEN_MESSAGE}. Your edits are kept.\n", 401, challenge)
        return JSONResponse({"message": _TOKEN_MESSAGE}, 401, challenge)

    def _has_token(self, connection: HTTPConnection) -> bool:
        scheme, _, token = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = connection.query_params.get("token", "")
        return secrets.compare_digest(token.strip().encode(errors="replace"), self._token.encode())
