"""What the servers of `label` and `serve` share: a socket, a thread, and errors as JSON."""

import errno
import json
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from owseg.app.project import Conflict, NotFound
from owseg.core.errors import OwsegError, UsageError

LOOPBACK = "127.0.0.1"
STATUSES: dict[type[Exception], int] = {NotFound: 404, Conflict: 409, UsageError: 400}


def listen(port: int | None, usual_port: int, host: str = LOOPBACK) -> socket.socket:
    """Take `port`, or else the usual one, or else any."""
    if port is not None and not 0 <= port < 2**16:
        raise UsageError(f"`port` must be from 0 to 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(OSError):
            return socket.create_server((host, usual_port), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise UsageError(f"{host} is no address of this machine. Give `host` one.") from error
        cause = os.strerror(error.errno)
        raise UsageError(f"Port {port} cannot be used: {cause}. Give `port` another.") from error


def new_app(*routers: APIRouter, **options: Any) -> FastAPI:
    """Join routes into an app that answers any refusal with `{"error": message}`."""
    app = FastAPI(redirect_slashes=False, docs_url=None, redoc_url=None, **options)
    for router in routers:
        app.include_router(router)
    for kind in (OwsegError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    return app


@contextmanager
def in_background(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Serve for the length of a block, and yield the server's address.

    It has a thread of its own, which also works where an event loop runs, as in a notebook.
    """
    # An access log would hold the token.
    config = uvicorn.Config(
        app,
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
    host, port = listener.getsockname()[:2]
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        thread.join()


def answer(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Answer in ASCII JSON, which can also carry a file name that is not valid Unicode."""
    return Response(json.dumps(content), status, headers, "application/json")


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return answer({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        if fault["loc"] == ("body",) and isinstance(error.body, bytes):
            return answer({"error": "Send JSON, with `Content-Type: application/json`."}, 400)
        return answer({"error": f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}."}, 400)
    return answer({"error": str(error)}, STATUSES.get(type(error), 422))
