"""The labelling server: the page's files, and the routes behind their guard."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from owseg.app.assistant import Assistant
from owseg.app.guard import Guard, is_secret, refusal_of_page
from owseg.app.project import NotFound, Project
from owseg.app.routes import export_routes, object_routes, photo_routes, project_routes
from owseg.app.web import in_background, new_app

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

MOST_BODY_BYTES = 2**21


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


@contextmanager
def running(project: Project, assistant: Assistant, listener: socket.socket) -> Iterator[Links]:
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    page = f"/#project={project.id}&token={token}"
    app = new_app(
        _page_routes(ticket, page),
        project_routes(project),
        export_routes(project),
        photo_routes(project, assistant),
        object_routes(project),
        openapi_url=None,
    )
    guard = Guard(app, partial(refusal_of_page, token, project.id), MOST_BODY_BYTES)
    with in_background(guard, listener) as origin:
        yield Links(origin + page, f"{origin}/enter/{ticket}")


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
