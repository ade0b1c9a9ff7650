"""`owseg label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import owseg
from owseg.cli.options import Crowds, Device, Exif, Images, ModelName, Split


def label(
    output: Annotated[
        Path, Option("--output", "-o", metavar="PROJECT", help="The project's folder, new or not.")
    ],
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE...", help="Photos, folders or globs, or datasets to correct."),
    ] = None,
    model: ModelName = None,
    classes: Annotated[
        str | None, Option(metavar="NAME,...", help="Classes to add. The page can add more.")
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", help="By default the project's last, or any free one.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    device: Device = None,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
) -> None:
    """Label photos in the browser, with suggestions that learn from each finished one."""
    owseg.label(
        sources or (),
        output,
        model=model,
        classes=classes,
        port=port,
        browser=browser,
        device=device,
        images=images,
        split=split,
        exif=exif,
        crowds=crowds,
    )
