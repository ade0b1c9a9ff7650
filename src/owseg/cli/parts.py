"""`owseg parts`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import owseg
from owseg.cli import options


def parts(
    data: Annotated[
        Path, Argument(metavar="DATA|FOLDER", help="An annotation file, or a folder of photos.")
    ],
    output: options.Output,
    source: Annotated[
        str, Option(metavar="S", help="selective-search, mcg, grid, sam, or a COCO file of masks.")
    ] = "selective-search",
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to use. By default one for each core.")
    ] = None,
    resume: options.Resume = False,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    settings: options.Changes = None,
) -> None:
    """Make ranked part masks without a prompt or a class, to train on or to score."""
    run = owseg.parts(**options.forwarded(locals()))
    print(options.images_line(run.images, run.failures))
    print(f"Parts:    {run.parts}, in {run.instances}")
    if run.failures:
        raise Exit(1)
