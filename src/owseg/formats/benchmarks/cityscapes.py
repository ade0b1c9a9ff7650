"""Cityscapes: gtFine/SPLIT/CITY/*_gtFine_instanceIds.png, beside leftImg8bit/."""

from functools import partial
from pathlib import Path

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above, absolute, split_of, tails
from owseg.formats.records import Problems
from owseg.formats.source import Source

ENDING = "_gtFine_instanceIds.png"
SCORED = {
    24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle",
    33: "bicycle",
}  # fmt: skip
CLASSES = SCORED | {29: "caravan", 30: "trailer"}
VOID = (0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18)
"""The other labels on which its evaluator ignores predictions, such as the ego vehicle."""

INSTANCES_PER_CLASS = 1000
"""An object's value is its class times this, plus a count. A group has the bare class."""


def read_cityscapes(source: Source) -> Listing | None:
    folder, maps = source.path, [file for file in source.files if file.name.endswith(ENDING)]
    # Predictions are often saved under the same names.
    maps = [file for file in maps if "gtFine" in file.absolute().parts] or maps
    if not maps:
        return None
    # Each of the two archives may have been unpacked into a folder of its own.
    places = ("leftImg8bit", "leftImg8bit_trainvaltest/leftImg8bit")
    folders = [root / place for root in above(folder, 4) for place in places]
    listing = Listing("cityscapes", folder, folders)
    listing.set_classes({str(value): name for value, name in sorted(CLASSES.items())})
    for file in maps:
        name = "/".join(absolute(file).parts[-3:]).removesuffix(ENDING) + "_leftImg8bit.png"
        add_map(listing, file, tails(name), partial(_load, file), split_of(Path(name)))
    return listing


def _load(file: Path, size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    masks = regions(read_labels(file, size), lambda value: _class(value) in (*CLASSES, *VOID))
    for value, counts in masks.items():
        if value in VOID:
            annotations.append(Annotation(counts, is_void=True))
            continue
        is_crowd = value < INSTANCES_PER_CLASS or _class(value) not in SCORED
        annotations.append(
            Annotation(counts, CLASSES[_class(value)], f"id {value}", is_crowd=is_crowd)
        )
    return annotations


def _class(value: int) -> int:
    return value // INSTANCES_PER_CLASS or value
