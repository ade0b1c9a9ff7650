"""The web server: the page's files, the routes behind their guard, and a loopback socket."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from owseg.app.assistant import Assistant
from owseg.app.guard import Guard, is_secret
from owseg.app.project import Conflict, NotFound, Project
from owseg.app.routes import answer, export_routes, object_routes, photo_routes, project_routes
from owseg.core.errors import OwsegError, UsageError

LOOPBACK = "127.0.0.1"
PAGE_FOLDERS = {
    "static": Path(__file__).parent / "static",
    "viewer": Path(__file__).parents[1] / "viewer",
}
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
"""Stated here, since Windows may register another type for scripts, which browsers then refuse."""

STATUSES: dict[type[Exception], int] = {NotFound: 404, Conflict: 409, UsageError: 400}


@dataclass(frozen=True)
class Links:
    """The ways into a running server.

    Attributes:
        page: its address, with the token.
        once: leads there a single time. It is for starting a browser, whose command line other
            users of the machine can read.
    """

    page: str
    once: str


def listen(port: int | None, last_port: int) -> socket.socket:
    """Take `port`, or else the last run's, where its page may still be open, or else any."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((LOOPBACK, last_port))
    try:
        return socket.create_server((LOOPBACK, port or 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"Port {port} cannot be used: {cause}. Give `port` another.") from error


@contextmanager
def running(project: Project, assistant: Assistant, listener: socket.socket) -> Iterator[Links]:
    """Serve in a thread of its own, which also works where an event loop runs, as in a notebook."""
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    page = f"/#project={project.id}&token={token}"
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for router in (
        _page_routes(ticket, page),
        project_routes(project),
        export_routes(project),
        photo_routes(project, assistant),
        object_routes(project),
    ):
        app.include_router(router)
    for kind in (OwsegError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    # An access log would hold the token.
    config = uvicorn.Config(
        Guard(app, token, project.id),
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms.
    origin = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield Links(origin + page, f"{origin}/enter/{ticket}")
    finally:
        server.should_exit = True
        thread.join()


def _page_routes(ticket: str, page: str) -> APIRouter:
    router, unused = APIRouter(), [ticket]
    files = {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path
        for prefix, folder in PAGE_FOLDERS.items()
        for path in folder.rglob("*")
        if path.suffix in MEDIA_TYPES
    }

    @router.get("/enter/{given}")
    async def enter(given: str) -> Response:
        if not unused or not is_secret(given, unused[0]):
            return Response("Open the link that owseg label printed.", 401, None, "text/plain")
        unused.clear()
        return RedirectResponse(page, 303)

    @router.get("/")
    def index() -> Response:
        return file("static", "index.html")

    @router.get("/static/{name:path}")
    def static(name: str) -> Response:
        return file("static", name)

    @router.get("/viewer/{name:path}")
    def viewer(name: str) -> Response:
        return file("viewer", name)

    def file(folder: str, name: str) -> Response:
        if not (path := files.get(f"{folder}/{name}")):
            raise NotFound("There is no such file.")
        return Response(path.read_bytes(), media_type=MEDIA_TYPES[path.suffix])

    return router


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return answer({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        return answer({"error": f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."}, 400)
    return answer({"error": str(error)}, STATUSES.get(type(error), 422))
