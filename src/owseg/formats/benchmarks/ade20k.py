"""ADE20K's full release: a JSON file for each photo, and a PNG for each object."""

import json
from functools import partial
from pathlib import Path

from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import read_labels
from owseg.formats.listing import Entry, Listing, split_of, tails
from owseg.formats.records import Problems, image_size, read_bytes

VISIBLE = 255
"""128 is where the object lies behind another."""


def read_ade20k(folder: Path, files: list[Path]) -> Listing | None:
    """Read every object, part and stretch of stuff, as the open-world papers do."""
    records = [file for file in files if file.name.startswith("ADE_") and file.suffix == ".json"]
    if not records:
        return None
    listing = Listing("ade20k", folder, [folder])
    for file in records:
        with listing.problems.reading(file):
            # A few of the release's files have Latin-1 letters in their notes.
            content = json.loads(read_bytes(file).decode("utf-8-sig", "replace"))["annotation"]
            relative = file.relative_to(folder)
            names = tails(relative.with_name(content["filename"]).as_posix())
            objects = [
                (str(each["name"]), str(each["instance_mask"])) for each in content["object"]
            ]
            size, load = image_size(*content["imsize"][:2]), partial(_load, file, objects)
            listing.entries.append(Entry(names[0], names, size, file, load, split_of(relative)))
    return listing


def _load(
    file: Path, objects: list[tuple[str, str]], size: Size, problems: Problems
) -> list[Annotation]:
    annotations = []
    for position, (label, png) in enumerate(objects):
        with problems.reading(file, f"object[{position}]"):
            mask = read_labels(file.parent / png, size) % 256 == VISIBLE
            if mask.any():
                annotations.append(
                    Annotation(Masks.from_dense([mask]).counts[0], label, f"object[{position}]")
                )
    return annotations
