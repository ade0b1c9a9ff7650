"""ADE20K's full release: a JSON file for each photo, and a PNG for each object."""

import json
from functools import partial
from operator import itemgetter
from pathlib import Path

from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import read_labels
from owseg.formats.listing import Entry, Listing, split_of, tails
from owseg.formats.records import Problems, id_text, image_size, read_bytes, stated_class
from owseg.formats.source import Source

VISIBLE = 255
"""128 is where the object lies behind another."""


def read_ade20k(source: Source) -> Listing | None:
    """Read every object, part and stretch of stuff, as the open-world papers do."""
    folder, files = source.path, source.files
    records = [file for file in files if file.name.startswith("ADE_") and file.suffix == ".json"]
    if not records:
        return None
    listing = Listing("ade20k", folder, [folder])
    class_ids: dict[str, int] = {}
    for file in records:
        with listing.problems.reading(file):
            # A few of the release's files have Latin-1 letters in their notes.
            content = json.loads(read_bytes(file).decode("utf-8-sig", "replace"))["annotation"]
            relative = file.relative_to(folder)
            names = tails(relative.with_name(content["filename"]).as_posix())
            objects = [
                (stated_class(each["name"]), str(each["instance_mask"]))
                for each in content["object"]
            ]
            for each in content["object"]:
                if each.get("name_ndx") is not None:
                    class_ids.setdefault(stated_class(each["name"]), int(id_text(each["name_ndx"])))
            size, load = image_size(*content["imsize"][:2]), partial(_load, file, objects)
            listing.entries.append(Entry(names[0], names, size, file, load, split_of(relative)))
    if len(set(class_ids.values())) == len(class_ids):
        listing.set_classes(
            {str(i): name for name, i in sorted(class_ids.items(), key=itemgetter(1))}
        )
    return listing


def _load(
    file: Path, objects: list[tuple[str, str]], size: Size, problems: Problems
) -> list[Annotation]:
    annotations = []
    for position, (label, png) in enumerate(objects):
        with problems.reading(file, where := f"object[{position}]"):
            mask = read_labels(file.parent / png, size) % 256 == VISIBLE
            if mask.any():
                annotations.append(Annotation(Masks.from_dense([mask]).counts[0], label, where))
            else:
                problems.leave_out(file, where, "an object is wholly hidden")
    return annotations
