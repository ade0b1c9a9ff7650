"""`owseg serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import owseg
from owseg.cli.options import Changes, Device, ModelName, parse_changes


def serve(
    model: ModelName = None,
    examples: Annotated[
        Path | None,
        Option(metavar="DATA", help="Labelled photos. Find only such objects, and name them."),
    ] = None,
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
    device: Device = None,
    changes: Changes = None,
) -> None:
    """Segment photos for other programs and for Label Studio, over HTTP."""
    owseg.serve(
        model=model,
        examples=examples,
        host=host,
        port=port,
        label_studio=label_studio,
        device=device,
        settings=parse_changes(changes),
    )
