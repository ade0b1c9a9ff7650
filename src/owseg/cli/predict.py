"""`owseg predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import owseg
from owseg.cli.options import (
    RESEARCH,
    Changes,
    Device,
    DropBorder,
    Formats,
    MaxArea,
    MinArea,
    ModelName,
    Output,
    PixelSize,
    images_line,
    parse_changes,
)


def predict(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Image or video files, folders or quoted globs."),
    ],
    output: Output,
    model: ModelName = None,
    examples: Annotated[
        Path | None,
        Option(metavar="DATA", help="Labelled photos. Find only such objects, and name them."),
    ] = None,
    proposals: Annotated[
        int | None,
        Option(
            metavar="K",
            help="Give the K best-ranked masks, overlaps and all, not objects.",
            rich_help_panel=RESEARCH,
        ),
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="S", help="Drop masks that score less, from 0 to 1.")
    ] = None,
    formats: Formats = None,
    url_prefix: Annotated[
        str | None,
        Option(metavar="URL", help="What turns a photo's name into its address in Label Studio."),
    ] = None,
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
        bool, Option("--tile", help="Also segment overlapping tiles, to find small objects.")
    ] = False,
    tile_size: Annotated[
        int | None, Option(metavar="PX", help="The tiles' long side. It implies --tile.")
    ] = None,
    one_owner: Annotated[
        bool, Option("--one-owner", help="Give each pixel to the smallest mask that has it.")
    ] = False,
    every: Annotated[
        int | None, Option(metavar="N", help="Take every N-th frame of a video.")
    ] = None,
    track: Annotated[
        bool,
        Option("--track", help="Keep each object's id through a video, or a folder of frames."),
    ] = False,
    key_every: Annotated[
        int | None,
        Option(metavar="N", help="With --track, segment every N-th frame, and not every 8th."),
    ] = None,
    stages: Annotated[
        bool,
        Option(
            "--stages", help="Also draw the steps behind each answer.", rich_help_panel=RESEARCH
        ),
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Add to the results in DIR, and keep their options.")
    ] = False,
    pixel_size: PixelSize = None,
    min_area: MinArea = None,
    max_area: MaxArea = None,
    drop_border: DropBorder = False,
    device: Device = None,
    changes: Changes = None,
) -> None:
    """Segment photos, and write instances.json, overlays and a page to browse them."""
    run = owseg.predict(
        sources,
        output,
        model=model,
        examples=examples,
        proposals=proposals,
        min_score=min_score,
        formats=formats or (),
        url_prefix=url_prefix,
        tolerance=tolerance,
        pixel_size=pixel_size,
        min_area=min_area,
        max_area=max_area,
        drop_border=drop_border or None,
        label=label,
        tile=(tile or None) if tile_size is None else tile_size,
        one_owner=one_owner or None,
        every=every,
        track=track or None,
        key_every=key_every,
        stages=stages or None,
        resume=resume,
        device=device,
        settings=parse_changes(changes),
    )
    print(images_line(run.images, run.failures))
    print(f"Masks:    {run.objects}, in {run.instances}")
    print(f"Pictures: {run.page}")
    for name, path in run.outputs.items():
        print(f"{name}: {path}")
    if run.failures:
        raise Exit(1)
