"""Who may talk to a server, and what a browser may do with its answers."""

import base64
import re
import secrets
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any port will do, since an SSH tunnel may have another one than the server."""

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


Refusal = tuple[int, str] | None
"""An HTTP status and a message, or `None` for a request that may pass."""


class Guard:
    """Middleware that refuses what `refusal` objects to, and any body over `most_bytes`."""

    def __init__(
        self, app: ASGIApp, refusal: Callable[[Request], Refusal], most_bytes: int
    ) -> None:
        self._app, self._refusal, self._most_bytes = app, refusal, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        too_large = 413, f"A request may hold {self._most_bytes // 2**20} MB at most."
        received = 0

        async def receive_within_limit() -> Message:
            """Count a body as it comes, since one that is sent in chunks states no length."""
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self._most_bytes:
                raise HTTPException(*too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app, refusal = self._app, self._refusal(request := Request(scope))
        if not refusal and int(request.headers.get("content-length", 0)) > self._most_bytes:
            refusal = too_large
        if refusal:
            app = JSONResponse({"error": refusal[1]}, refusal[0])
        await app(scope, receive_within_limit, send_with_headers)


def refusal_of_page(token: str, project: str, request: Request) -> Refusal:
    """The rules of `label`: only its own page on this machine, with the token under /api/."""
    if not LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
        return 403, "owseg label answers only at 127.0.0.1 and localhost."
    if _is_from_other_site(request):
        return 403, "owseg label answers only its own page."
    stated = request.headers.get("x-owseg-project") or request.query_params.get("project")
    if stated not in (None, project):
        return 421, "This page belongs to another project than the one that is served now."
    given = _token_of(request)
    if not given and request.method == "GET":  # An <img> can send no header.
        given = request.query_params.get("token", "")
    if request.scope["path"].startswith("/api/") and not is_secret(given, token):
        return 401, "Open the link that owseg label printed. Each run has a new one."
    if "transfer-encoding" in request.headers:
        return 411, "A request must state its length."
    return None


def refusal_of_program(token: str | None, request: Request) -> Refusal:
    """The rules of `serve`: no web page, and the token if there is one. Reading needs none."""
    # A page whose own name was pointed at 127.0.0.1 would count as this server's own.
    if not token and not LOOPBACK_HOST.fullmatch(request.headers.get("host", "")):
        return 403, "Without a token, owseg serve answers only at 127.0.0.1 and localhost."
    if _is_from_other_site(request):
        return 403, "owseg serve answers no web page."
    if token and request.method != "GET" and not is_secret(_token_of(request), token):
        return 401, "Send the token as `Authorization: Bearer TOKEN`, or as a Basic password."
    return None


def _is_from_other_site(request: Request) -> bool:
    own = f"http://{request.headers.get('host')}"
    return request.headers.get("origin", own) != own


def _token_of(request: Request) -> str:
    """Return a bearer token, or the password of Basic authentication, which Label Studio uses."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value
    try:
        return base64.b64decode(value).decode().partition(":")[2]
    except ValueError:
        return ""


def is_secret(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
