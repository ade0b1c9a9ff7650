"""Pascal VOC: SegmentationObject/ and SegmentationClass/, beside JPEGImages/."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from owseg.core.errors import InputError
from owseg.core.images import SUFFIXES, naming
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.label_maps import Labels, add_map, read_labels, regions
from owseg.formats.listing import Listing, above, split_named, tails
from owseg.formats.records import Problems, read_text
from owseg.formats.source import Source

OBJECTS = "SegmentationObject"
PHOTOS = "JPEGImages"
VOID = 255
LABELMAP_ROW = re.compile(r"([^:]+): *(?:(\d{1,3}) *, *(\d{1,3}) *, *(\d{1,3}) *)?(?::.*)?")
CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip


@dataclass(frozen=True)
class Classes:
    """The classes' labels by their value in a map, and by their colour as `read_labels` has it."""

    by_index: dict[int, str]
    by_colour: dict[int, str]
    has_own_colours: bool


def read_voc(source: Source) -> Listing | None:
    by_home: dict[Path, list[Path]] = defaultdict(list)
    for file in source.files:
        if OBJECTS in file.absolute().parts and file.suffix.lower() == ".png":
            path, *folders = above(file, 99)
            for home in [each for each in folders if each.name == OBJECTS][:1]:
                by_home[home].append(path)
    if not by_home:
        return None
    # A folder of predictions has no photos beside it.
    home, *others = [each for each in by_home if (each.parent / PHOTOS).is_dir()] or by_home
    root = home.parent
    if others:
        raise InputError(f"{root} and {others[0].parent} are two datasets. Name one of them.")
    listing = Listing("voc", source.path, [root / PHOTOS], any_suffix=True)
    classes = _classes(root, listing)
    maps = {file.relative_to(home).with_suffix("").as_posix(): file for file in by_home[home]}
    splits = _splits(root, set(maps), listing.problems, source.path)
    for stem, file in maps.items():
        load = partial(_load, file, root / "SegmentationClass" / file.relative_to(home), classes)
        add_map(listing, file, (f"{stem}.jpg",), load, splits.get(stem, ""))
    return listing


def _splits(root: Path, stems: set[str], problems: Problems, source: Path) -> dict[str, str]:
    """Read the lists in ImageSets/Segmentation/, however they spell the images' paths."""
    splits: dict[str, str] = {}
    lists = sorted(root.glob("ImageSets/Segmentation/*.txt"), key=lambda file: file.name.lower())
    for file in lists:
        if not (split := split_named(file.stem)):
            continue
        lines = list(filter(None, map(str.strip, read_text(file).splitlines())))
        listed = [stem for line in lines if (stem := _stem_of(line, stems))]
        # VOC publishes its test list without masks, and a part of a dataset lacks some.
        if lines and not listed and split != "test" and OBJECTS not in source.absolute().parts:
            problems.error(file, "", f"none of its images, such as {lines[0]}, is in {OBJECTS}")
        if both := [stem for stem in listed if splits.get(stem, split) != split]:
            problems.warn(
                file, "", f"{len(both)} of its images are in two lists, and count as {split}"
            )
        splits |= dict.fromkeys(listed, split)
    return splits


def _stem_of(line: str, stems: set[str]) -> str | None:
    for name in tails(line.strip('"').replace("\\", "/")):
        suffix = PurePosixPath(name).suffix
        for stem in (name, name.removesuffix(suffix) if suffix.lower() in SUFFIXES else name):
            if stem in stems:
                return stem
    return None


def _classes(root: Path, listing: Listing) -> Classes:
    """Read CVAT's labelmap.txt or LabelMe's class_names.txt. By default the classes are VOC's."""
    names, colours = list(CLASSES), list[int]()
    if (path := root / "labelmap.txt").is_file():
        names, colours = _labelmap(path)
    elif (path := root / "class_names.txt").is_file():
        lines = [line.strip() for line in read_text(path).strip().splitlines()]
        names = [name for name in lines if name != "__ignore__"][1:]  # The first is the background.
    labels = listing.set_classes({str(index): name for index, name in enumerate(names, start=1)})
    by_index = {int(index): label for index, label in labels.items()}
    by_colour = dict(zip(colours or map(_colour, by_index), labels.values(), strict=True))
    return Classes(by_index, by_colour, bool(colours))


def _labelmap(path: Path) -> tuple[list[str], list[int]]:
    """Read rows of name:R,G,B:parts:actions, without the background's, wherever it stands."""
    names, colours = list[str](), list[int]()
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        row = LABELMAP_ROW.fullmatch(line)
        if not row:
            raise InputError(f"{path}, line {number}: it is not name:R,G,B:parts:actions.")
        name, *rgb = row.groups()
        red, green, blue = map(int, rgb) if rgb[0] else _rgb(len(names) + 1)
        if (red or green or blue) and name.strip("_ ").lower() != "background":
            names.append(name.strip())
            colours.append(red + 256 * green + 256**2 * blue)
    return names, colours


def _rgb(index: int) -> list[int]:
    """Return a colour of VOC's palette, which deals an index's bits out to the three channels."""
    return [
        sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    ]


def _colour(index: int) -> int:
    return int(np.dot(_rgb(index), [1, 256, 256**2]))


def _class_map(path: Path, size: Size, classes: Classes) -> tuple[Labels, dict[int, str]]:
    """Read a map of classes, and the label of each of its values."""
    values = read_labels(path, size)
    with naming(path), Image.open(path) as image:
        mode, palette = image.mode, image.getpalette() or []
    if mode.startswith("RGB"):
        return values, classes.by_colour
    colours = (np.reshape(palette, (-1, 3)) @ [1, 256, 256**2]).tolist()
    stated = classes.by_colour if classes.has_own_colours else {}
    return values, classes.by_index | {i: stated[c] for i, c in enumerate(colours) if c in stated}


def _load(
    file: Path, class_map: Path, classes: Classes, size: Size, problems: Problems
) -> list[Annotation]:
    """Void pixels, which outline each object and cover doubtful ones, belong to no object."""
    objects = read_labels(file, size)
    void = VOID if objects.max() <= VOID else _colour(VOID)
    masks = regions(objects)
    annotations = [Annotation(masks.pop(void, None), is_void=True)]
    if not class_map.is_file():
        return annotations + [Annotation(counts, record=f"id {i}") for i, counts in masks.items()]
    kinds, labels = _class_map(class_map, size, classes)
    for value, counts in masks.items():
        values, pixels = np.unique(kinds[objects == value], return_counts=True)
        if (kind := int(values[pixels.argmax()])) not in labels:
            problems.warn(class_map, f"id {value}", f"its class {kind} has no name")
        annotations.append(Annotation(counts, labels.get(kind, UNNAMED), f"id {value}"))
    return annotations
