"""`owseg convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import owseg
from owseg.cli.options import (
    Crowds,
    DropBorder,
    Exif,
    Formats,
    Images,
    MaxArea,
    MinArea,
    Output,
    PixelSize,
    Split,
    UrlPrefix,
    Without,
)
from owseg.formats.tools.yolo_writer import yolo_ids
from owseg.formats.writing import LOCAL_FILES, VAL_SHARE


def convert(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Annotation files, or datasets' folders.")
    ],
    output: Output,
    formats: Formats = None,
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
    url_prefix: UrlPrefix = LOCAL_FILES,
    photos: Annotated[
        bool, Option(help="Check the photos, and copy them for the tools that need them.")
    ] = True,
    pixel_size: PixelSize = None,
    min_area: MinArea = None,
    max_area: MaxArea = None,
    drop_border: DropBorder = False,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
    without: Without = None,
) -> None:
    """Write datasets, or the output of predict, as one dataset in other formats."""
    done = owseg.convert(
        data,
        output,
        formats=formats or (),
        classes=classes,
        val_share=val_share,
        tolerance=tolerance,
        url_prefix=url_prefix,
        photos=photos,
        pixel_size=pixel_size,
        min_area=min_area,
        max_area=max_area,
        drop_border=drop_border,
        images=images,
        split=split,
        exif=exif,
        crowds=crowds,
        without=without,
    )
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
