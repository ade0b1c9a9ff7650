"""Cityscapes: gtFine/SPLIT/CITY/*_gtFine_instanceIds.png, beside leftImg8bit/."""

from functools import partial
from pathlib import Path

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above, split_of, tails
from owseg.formats.records import Problems

ENDING = "_gtFine_instanceIds.png"
SCORED = {
    24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle",
    33: "bicycle",
}  # fmt: skip
CLASSES = SCORED | {29: "caravan", 30: "trailer"}
INSTANCES_PER_CLASS = 1000
"""An object's value is its class times this, plus a count. A group has the bare class."""


def read_cityscapes(folder: Path, files: list[Path]) -> Listing | None:
    maps = [file for file in files if file.name.endswith(ENDING)]
    if not maps:
        return None
    # Each of the two archives may have been unpacked into a folder of its own.
    places = ("leftImg8bit", "leftImg8bit_trainvaltest/leftImg8bit")
    folders = [root / place for root in above(folder, 4) for place in places]
    listing = Listing("cityscapes", folder, folders, categories=tuple(SCORED.values()))
    for file in maps:
        name = "/".join(above(file, 0)[0].parts[-3:]).removesuffix(ENDING) + "_leftImg8bit.png"
        add_map(listing, file, tails(name), partial(_load, file), split_of(Path(name)))
    return listing


def _load(file: Path, size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for value, counts in regions(
        read_labels(file, size), lambda value: _class(value) in CLASSES
    ).items():
        is_crowd = value < INSTANCES_PER_CLASS or _class(value) not in SCORED
        annotations.append(
            Annotation(counts, CLASSES[_class(value)], f"id {value}", is_crowd=is_crowd)
        )
    return annotations


def _class(value: int) -> int:
    return value // INSTANCES_PER_CLASS or value
