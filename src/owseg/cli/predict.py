"""`owseg predict`."""

from typing import Annotated

from typer import Argument, Exit, Option

import owseg
from owseg.cli import options
from owseg.core.errors import UsageError


def predict(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Image or video files, folders or quoted globs."),
    ],
    output: options.Output,
    model: options.ModelName = None,
    examples: options.Examples = None,
    find: options.Find = None,
    proposals: Annotated[
        int | None,
        Option(
            metavar="K",
            help="Give the K best-ranked masks, overlaps and all, not objects.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="S", help="Drop masks that score less, from 0 to 1.")
    ] = None,
    formats: options.Formats = None,
    url_prefix: options.UrlPrefix = None,
    tolerance: Annotated[
        float | None,
        Option(
            metavar="PX",
            help="How far a polygon may stray from its mask. By default it follows the object's "
            "size; 0 is exact.",
        ),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="One category for every mask, named or not.")
    ] = None,
    tile: Annotated[
        bool | None,
        Option(
            "--tile/--no-tile",
            help="Always or never segment overlapping tiles too. By default a large photo gets "
            "them if it is full of small objects.",
        ),
    ] = None,
    tile_size: Annotated[
        int | None, Option(metavar="PX", help="The tiles' long side. It implies --tile.")
    ] = None,
    one_owner: Annotated[
        bool | None, Option("--one-owner", help="Give each pixel to the smallest mask that has it.")
    ] = None,
    every: Annotated[
        int | None, Option(metavar="N", help="Take every N-th frame of a video.")
    ] = None,
    track: Annotated[
        bool | None,
        Option("--track", help="Keep each object's id through a video, or a folder of frames."),
    ] = None,
    follow: Annotated[
        list[str] | None,
        Option(
            metavar="X,Y | DATA",
            help="Track only the object at this point, or in the box X1,Y1,X2,Y2, of the first "
            "frame, or those that DATA labels there. May be repeated.",
        ),
    ] = None,
    key_every: Annotated[
        int | None,
        Option(metavar="N", help="With --track, segment every N-th frame, and not every 8th."),
    ] = None,
    stages: Annotated[
        bool | None,
        Option(
            "--stages",
            help="Also draw the steps behind each answer.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Add to the results in DIR, and keep their options.")
    ] = False,
    pixel_size: options.PixelSize = None,
    min_area: options.MinArea = None,
    max_area: options.MaxArea = None,
    drop_border: options.DropBorder = None,
    device: options.Device = None,
    settings: options.Changes = None,
) -> None:
    """Segment photos, and write instances.json, overlays and a page to browse them."""
    if tile is False and tile_size is not None:
        raise UsageError("Give --no-tile or --tile-size, not both.")
    run = owseg.predict(
        **options.forwarded(locals(), tile=tile if tile_size is None else tile_size)
    )
    print(options.images_line(run.images, run.failures))
    print(f"Masks:    {run.objects}, in {run.instances}")
    print(f"Pictures: {run.page}")
    for name, path in run.outputs.items():
        print(f"{name}: {path}")
    if run.failures:
        raise Exit(1)
