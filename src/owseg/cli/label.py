"""`owseg label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import owseg
from owseg.cli import options


def label(
    output: Annotated[
        Path, Option("--output", "-o", metavar="PROJECT", help="The project's folder, new or not.")
    ],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE...", help="Photos, folders or globs, or datasets to correct."),
    ] = None,
    model: options.ModelName = None,
    classes: Annotated[
        str | None, Option(metavar="NAME,...", help="Classes to add. The page can add more.")
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", help="By default the project's last, or any free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    device: options.Device = None,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
) -> None:
    """Label photos in the browser, with suggestions that learn from each finished one."""
    owseg.label(**options.forwarded(locals(), sources=sources or ()))
