"""`owseg serve`."""

from typing import Annotated

from typer import Option

import owseg
from owseg.cli import options


def serve(
    model: options.ModelName = None,
    examples: options.Examples = None,
    find: options.Find = None,
    host: Annotated[
        str, Option(metavar="H", help="Where to listen. Any other address needs OWSEG_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, Option(metavar="N", help="By default 9090, or any free one.")
    ] = None,
    label_studio: Annotated[
        str | None,
        Option(metavar="URL", help="The Label Studio to fetch photos from, as its ML backend."),
    ] = None,
    device: options.Device = None,
    settings: options.Changes = None,
) -> None:
    """Segment photos for other programs and for Label Studio, over HTTP."""
    owseg.serve(**options.forwarded(locals()))
