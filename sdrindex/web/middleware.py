"""ASGI middleware that checks each request's Host header and size, and adds security headers to each response."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from functools import lru_cache

import orjson
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sdrindex.errors import format_parameter

MAX_BODY_BYTES = 1 << 20
MAX_URL_BYTES = 16 << 10
BODY_TIMEOUT_SECONDS = 30
BODY_ERROR_MESSAGES = {
    408: f"the body took over {BODY_TIMEOUT_SECONDS} seconds to arrive: send it again",
    413: f"the request is over {MAX_BODY_BYTES:,} bytes: send a shorter text",
}

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\s:@/\[\]]+?)\.?)(?::[0-9]*)?")
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]


def build_error_response(
    status: int, message: str, headers: dict[str, str] | None = None, suggestion: str | None = None
) -> Response:
    """Build the JSON response {"error": message}, with any `suggestion`, replacing lone surrogates in both."""
    texts = {"error": message, "suggestion": suggestion}
    body = orjson.dumps({name: text.encode(errors="replace").decode() for name, text in texts.items() if text})
    return Response(body, status, headers, "application/json")


class HostAllowlist:
    """The Host headers accepted by a server that listens on `host`: that, the loopback names and `extra_names`.

    A foreign site can point its own name at this machine (DNS rebinding), and so read the index through a
    visitor's browser. It cannot do that with an IP address, so a server on every interface accepts any address,
    which Starlette's TrustedHostMiddleware has no pattern for.
    """

    def __init__(self, host: str = "127.0.0.1", extra_names: Iterable[str] = ()) -> None:
        address = _parse_ip_address(host)
        self._listens_on_all_interfaces = address is not None and address.is_unspecified
        names = ["localhost", host, *extra_names]
        if self._listens_on_all_interfaces:
            names += [socket.gethostname(), f"{socket.gethostname()}.local"]
        self._names = {str(_parse_ip_address(name) or name).lower() for name in names}
        self.is_allowed = lru_cache(64)(self._is_allowed)

    def _is_allowed(self, header: bytes) -> bool:
        if not (match := _HOST_HEADER.fullmatch(header.decode("latin-1").lower())):
            return False
        name = match[1] or match[2]
        if (address := _parse_ip_address(name)) is None:
            return name in self._names
        return self._listens_on_all_interfaces or address.is_loopback or str(address) in self._names


def _parse_ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


class SecurityMiddleware:
    """Wraps `app`, and rejects with a JSON error a Host outside `hosts`, a long URL, and a large or slow body."""

    def __init__(self, app: ASGIApp, hosts: HostAllowlist) -> None:
        self._app, self._hosts = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES), hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Reject the request or pass it to the application, and add the security headers to the response."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
                # The page sends this header: browsers log every 4xx as an error, and a misspelt word is not one.
                if 400 <= message["status"] < 500 and headers.get(b"prefer") == b"refusal=200":
                    message["status"] = 200
            await send(message)

        responder: ASGIApp = self._app
        if not self._hosts.is_allowed(headers.get(b"host", b"")):
            fix = f"add it with serve {format_parameter('allow_host', 'NAME')}"
            responder = build_error_response(400, f"the Host header is not a name of this server: {fix}")
        elif len(scope["query_string"]) + len(scope["path"]) > MAX_URL_BYTES:
            responder = build_error_response(414, f"the address is over {MAX_URL_BYTES:,} bytes: send a shorter query")
        elif int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            responder = build_error_response(413, BODY_ERROR_MESSAGES[413])  # Starlette's response is plain text
        elif scope["method"] == "POST":
            receive = _add_body_timeout(receive)
        await responder(scope, receive, send_with_headers)


def _add_body_timeout(receive: Receive) -> Receive:
    """Wrap `receive` to raise HTTP 408 unless the whole body arrives within BODY_TIMEOUT_SECONDS from this call."""
    deadline = asyncio.get_running_loop().time() + BODY_TIMEOUT_SECONDS

    async def receive_with_timeout() -> Message:
        try:
            async with asyncio.timeout_at(deadline):
                return await receive()
        except TimeoutError:
            raise HTTPException(408) from None

    return receive_with_timeout
