"""`owseg convert`."""

from typing import Annotated

from typer import Option

import owseg
from owseg.cli.options import Crowds, Data, Exif, Formats, Images, Output, Split, UrlPrefix, Without
from owseg.formats.writing import LOCAL_FILES


def convert(
    data: Data,
    output: Output,
    formats: Formats = None,
    url_prefix: UrlPrefix = LOCAL_FILES,
    photos: Annotated[
        bool, Option(help="Check the photos, and copy them for the tools that need them.")
    ] = True,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
    without: Without = None,
) -> None:
    """Write a dataset, or the output of predict, in other formats."""
    done = owseg.convert(
        data,
        output,
        formats=formats or (),
        url_prefix=url_prefix,
        photos=photos,
        images=images,
        split=split,
        exif=exif,
        crowds=crowds,
        without=without,
    )
    print(f"Images:   {done.images}\nMasks:    {done.objects}")
    for name, path in done.outputs.items():
        print(f"{name}: {path}")
