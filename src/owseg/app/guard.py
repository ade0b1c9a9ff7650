"""Who may talk to the server, and what a browser may do with its answers."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any port will do, since an SSH tunnel may have another one than the server."""

MOST_BODY_BYTES = 2**21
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


class Guard:
    """Middleware that refuses other hosts and origins, and asks for the token under /api/."""

    def __init__(self, app: ASGIApp, token: str, project: str) -> None:
        self._app, self._token, self._project = app, token, project

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        app = self._app
        if refusal := self._refusal(Request(scope)):
            app = JSONResponse({"error": refusal[1]}, refusal[0])
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        host = request.headers.get("host", "")
        if not LOOPBACK_HOST.fullmatch(host):
            return 403, "owseg label answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "owseg label answers only its own page."
        stated = request.headers.get("x-owseg-project") or request.query_params.get("project")
        if stated not in (None, self._project):
            return 421, "This page belongs to another project than the one that is served now."
        if request.scope["path"].startswith("/api/") and not self._has_token(request):
            return 401, "Open the link that owseg label printed. Each run has a new one."
        if "transfer-encoding" in request.headers:
            return 411, "A request must state its length."
        if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return 413, f"A request may hold {MOST_BODY_BYTES // 2**20} MB at most."
        return None

    def _has_token(self, request: Request) -> bool:
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not given and request.method == "GET":  # An <img> can send no header.
            given = request.query_params.get("token", "")
        return is_secret(given, self._token)


def is_secret(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())
