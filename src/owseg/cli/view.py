"""`owseg view`."""

import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import owseg
from owseg.cli import options


def view(
    data: options.Data,
    predictions: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="COCO results to set against DATA. Twice, to compare two."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Keep the page here, and do not open it."),
    ] = None,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
) -> None:
    """Browse a dataset's masks, and see which of them predictions find and miss."""
    shown = owseg.view(**options.forwarded(locals()))
    print(f"Images:   {shown.images}\nPage:     {shown.page}")
    if output is None and sys.stdout.isatty():
        webbrowser.open(shown.page.absolute().as_uri())
    if shown.failures:
        raise Exit(1)
