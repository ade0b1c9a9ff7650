"""Pascal VOC: SegmentationObject/ and SegmentationClass/, beside JPEGImages/."""

from functools import partial
from pathlib import Path

import numpy as np

from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above
from owseg.formats.records import Problems, read_text, reading

OBJECTS = "SegmentationObject"
VOID = 255
CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
VOID_COLOUR = 224 + 224 * 256 + 192 * 256**2


def read_voc(folder: Path, files: list[Path]) -> Listing | None:
    maps = [
        file for file in files if OBJECTS in file.absolute().parts and file.suffix.lower() == ".png"
    ]
    if not maps:
        return None
    home = next(each for each in above(maps[0], 99) if each.name == OBJECTS)
    root, classes = home.parent, _classes(home.parent)
    listing = Listing(
        "voc",
        folder,
        [root / "JPEGImages"],
        categories=tuple(dict.fromkeys(classes.values())),
        any_suffix=True,
    )
    lists = sorted(root.glob("ImageSets/Segmentation/*.txt"))
    splits = {
        line.strip(): each.stem
        for each in lists
        if each.stem in ("train", "val", "test")
        for line in read_text(each).splitlines()
    }
    for file in (above(file, 0)[0] for file in maps):
        if not file.is_relative_to(home):
            listing.problems.error(
                file, "", f"it is of another dataset than {root}. Name one of them"
            )
            break
        relative = file.relative_to(home)
        load = partial(_load, file, root / "SegmentationClass" / relative, classes)
        split = splits.get(relative.with_suffix("").as_posix(), "")
        add_map(listing, file, (relative.with_suffix(".jpg").as_posix(),), load, split)
    return listing


def _classes(root: Path) -> dict[int, str]:
    """Give each class by its value in a map. CVAT lists its own, as name:R,G,B::, by colour."""
    if not (path := root / "labelmap.txt").is_file():
        return dict(enumerate(CLASSES, start=1))
    rows = [
        line.split(":") for line in read_text(path).splitlines() if line.strip() and line[0] != "#"
    ]
    with reading(path, "its labels"):
        colours = {
            int(np.array(row[1].split(","), int) @ [1, 256, 256**2]): row[0] for row in rows[1:]
        }
    return colours | {index: row[0] for index, row in enumerate(rows) if index}


def _load(
    file: Path, class_map: Path, classes: dict[int, str], size: Size, problems: Problems
) -> list[Annotation]:
    """Void pixels, which outline each object and cover doubtful ones, belong to none."""
    objects = read_labels(file, size)
    kinds = read_labels(class_map, size) if class_map.is_file() else np.zeros_like(objects)
    void = VOID if objects.max() <= VOID else VOID_COLOUR
    annotations = []
    for value, counts in regions(objects, lambda value: value not in (0, void)).items():
        values, pixels = np.unique(kinds[objects == value], return_counts=True)
        annotations.append(
            Annotation(counts, classes.get(values[pixels.argmax()], UNNAMED), f"id {value}")
        )
    return annotations
