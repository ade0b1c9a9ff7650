"""`owseg parts`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import owseg
from owseg.cli.options import (
    Changes,
    Exif,
    Images,
    Output,
    Resume,
    Split,
    images_line,
    parse_changes,
)


def parts(
    data: Annotated[
        Path, Argument(metavar="DATA|FOLDER", help="An annotation file, or a folder of photos.")
    ],
    output: Output,
    source: Annotated[
        str, Option(metavar="S", help="selective-search, mcg, grid, sam, or a COCO file of masks.")
    ] = "selective-search",
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes to use. By default one for each core.")
    ] = None,
    resume: Resume = False,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    changes: Changes = None,
) -> None:
    """Make ranked part masks without a prompt or a class, to train on or to score."""
    run = owseg.parts(
        data,
        output,
        source=source,
        workers=workers,
        resume=resume,
        images=images,
        split=split,
        exif=exif,
        settings=parse_changes(changes),
    )
    print(images_line(run.images, run.failures))
    print(f"Parts:    {run.parts}, in {run.instances}")
    if run.failures:
        raise Exit(1)
