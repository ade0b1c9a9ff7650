"""The `serve` verb."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from owseg.app.guard import Guard, refusal_of_program
from owseg.app.serving import reference
from owseg.app.serving.label_studio import label_studio_routes
from owseg.app.serving.label_studio_photos import LabelStudio
from owseg.app.serving.routes import program_routes
from owseg.app.serving.workers import MOST_BODY_BYTES, MOST_PIXELS, MOST_REQUESTS, Workers
from owseg.app.web import LOOPBACK, in_background, listen, new_app
from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.core.types import PathLike
from owseg.loading import as_model
from owseg.model import Model
from owseg.naming.vocabulary import WordList, words_to_find

USUAL_PORT = 9090
"""Where Label Studio's own backends listen."""

DESCRIPTION = (
    f"A mask for every object in a photo. A request may hold {MOST_BODY_BYTES // 2**20} MB and "
    f"{MOST_PIXELS // 10**6} megapixels, and {MOST_REQUESTS} may wait at once. If the server has a "
    "token, send it with each POST as `Authorization: Bearer TOKEN`."
)


def serve(
    *,
    model: Model | PathLike | None = None,
    examples: PathLike | None = None,
    find: WordList | None = None,
    host: str = LOOPBACK,
    port: int | None = None,
    token: str | None = None,
    label_studio: str | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Answer other programs over HTTP. This prints the address, and serves until it is interrupted.

    Args:
        model: a loaded model, or anything that `load` takes.
        examples: a dataset, as for `Model.with_examples`. Only its kinds of object are found.
        find: words, as for `Model.with_words`. Only what they name is found.
        host: the address to listen on. Any but this machine's loopback needs a token.
        port: by default 9090 if that is free, or else any.
        token: what clients must send. By default it is the variable OWSEG_TOKEN, if that is set.
        label_studio: the address of the Label Studio whose tasks' photos may be fetched. The
            variable LABEL_STUDIO_API_KEY holds the token to fetch them with.
        device: as for `load`.
        settings: as for `load`.
    """
    words = words_to_find(find, examples)

    def load() -> Model:
        loaded = as_model(model, device, settings)
        if words:
            return loaded.with_words(words)
        return loaded if examples is None else loaded.with_examples(examples)

    with serving(load, host, port, token, label_studio) as address, suppress(KeyboardInterrupt):
        print(address, flush=True)
        log.info(f"{address}/docs describes the requests. Ctrl-C stops.")
        while True:
            time.sleep(1)


@contextmanager
def serving(
    load: Callable[[], Model],
    host: str = LOOPBACK,
    port: int | None = None,
    token: str | None = None,
    label_studio: str | None = None,
) -> Iterator[str]:
    """Serve for the length of a block, and yield the address.

    Args:
        load: gives the model. It is called once the other arguments, those of `serve`, are checked.
    """
    token = (token or os.environ.get("OWSEG_TOKEN", "")).strip()
    if not token and host not in (LOOPBACK, "localhost", "::1"):
        raise UsageError(
            f"Other machines could use the server at {host}, so it needs a token. "
            "Set the variable OWSEG_TOKEN to a long, random secret."
        )
    if not token.isascii():
        raise UsageError("A token travels in an HTTP header, and so must be ASCII.")
    key = os.environ.get("LABEL_STUDIO_API_KEY", "").strip()
    studio = None if label_studio is None else LabelStudio(label_studio, key)
    with listen(port, USUAL_PORT, host) as listener, closing(Workers(load())) as workers:
        workers.warm_up()
        guard = Guard(_app(workers, studio), partial(refusal_of_program, token), MOST_BODY_BYTES)
        with in_background(guard, listener) as address:
            yield address


def _app(workers: Workers, studio: LabelStudio | None) -> FastAPI:
    app = new_app(
        program_routes(workers),
        label_studio_routes(workers, studio),
        title="owseg serve",
        description=DESCRIPTION,
        version=version("owseg"),
    )

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answer `{"status": "UP"}` once the model is ready, however busy it is."""
        return {"status": "UP"}

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return RedirectResponse("docs")

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        return HTMLResponse(reference.page(app.openapi()))

    @app.get("/docs.css", include_in_schema=False)
    async def style() -> Response:
        return Response(reference.STYLE, media_type="text/css")

    return app
