"""`owseg convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import owseg
from owseg.cli import options
from owseg.formats.tools.yolo_writer import yolo_ids
from owseg.formats.writing import LOCAL_FILES, VAL_SHARE


def convert(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Annotation files, or datasets' folders.")
    ],
    output: options.Output,
    formats: options.Formats = None,
    classes: Annotated[
        str | None, Option(metavar="NAME,...", help="All classes, in the order of their ids.")
    ] = None,
    val_share: Annotated[
        float, Option(metavar="S", help="What YOLO's data.yaml holds out, if DATA has no split.")
    ] = VAL_SHARE,
    tolerance: Annotated[
        float,
        Option(metavar="PX", help="How many pixels a polygon may stray from its mask. 0 is exact."),
    ] = 0,
    url_prefix: options.UrlPrefix = LOCAL_FILES,
    photos: Annotated[
        bool, Option(help="Check the photos, and copy them for the tools that need them.")
    ] = True,
    pixel_size: options.PixelSize = None,
    min_area: options.MinArea = None,
    max_area: options.MaxArea = None,
    drop_border: options.DropBorder = None,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
    without: options.Without = None,
) -> None:
    """Write datasets, or the output of predict, as one dataset in other formats."""
    done = owseg.convert(**options.forwarded(locals(), formats=formats or ()))
    print(f"Images:   {done.images}\nMasks:    {done.objects}")
    if done.has_new_ids:
        _print_classes(done.classes, list(done.outputs))
    for name, path in done.outputs.items():
        print(f"{name}: {path}")


def _print_classes(ids: dict[str, int], formats: list[str]) -> None:
    columns = {} if formats == ["yolo"] else {"Id": ids}
    if "yolo" in formats:
        columns["YOLO"] = yolo_ids(ids)
    print(*(f"{title:>5}" for title in columns), "Class")
    for label in sorted(ids, key=ids.__getitem__):
        print(*(f"{column[label]:5}" for column in columns.values()), " ".join(label.splitlines()))
