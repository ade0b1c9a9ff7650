"""MOTS: 16-bit maps in instances/, or a text file of RLE masks for each video.

An object's id is its class times 1000, plus a count, and stays the same throughout a video.
"""

import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from owseg.core.errors import InputError
from owseg.core.sample import FramePosition
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.coco.objects import read_segmentation
from owseg.formats.label_maps import add_frames, read_labels, regions
from owseg.formats.listing import Entry, Listing, above, split_of
from owseg.formats.records import Problems, image_size, read_start, read_text
from owseg.formats.source import Source
from owseg.formats.tools.labelme import IGNORE

MAPS, CLASS_LIST = "instances", "labels.txt"
CLASSES = {"1": "car", "2": "pedestrian"}
IDS_PER_CLASS = 1000
IGNORED_CLASS = 10
PHOTO_FOLDERS = ("images", "training/image_02", "image_02", "train/images")
ROW = re.compile(r"\s*\d+ +\d{4,5} +\d+ +\d+ +\d+ +[0-o]{2}")
"""The start of a row of frame, id, class, height, width and RLE."""

MAPS_SURVEYED = 20


def read_mots(source: Source) -> Listing | None:
    listing = Listing("mots", source.path, [], any_suffix=True)
    _add_maps(source, listing)
    if not listing.entries:
        _add_tables(source, listing)
    return listing if listing.entries or listing.problems else None


def _add_maps(source: Source, listing: Listing) -> None:
    pngs = [file for file in source.files if file.suffix.lower() == ".png"]
    videos: dict[Path, list[Path]] = defaultdict(list)
    for folder in dict.fromkeys(file.parent for file in pngs):
        video, *higher = above(folder, 1)
        for home in [each for each in (video, *higher) if each.name == MAPS][:1]:
            videos[home].append(video)
    for home, folders in videos.items():
        if (path := home / CLASS_LIST).is_file():
            names = filter(None, map(str.strip, read_text(path).splitlines()))
            labels = listing.set_classes({str(i): name for i, name in enumerate(names, start=1)})
        elif _has_mots_ids(folders[0]):
            labels = listing.set_classes(CLASSES)
        else:
            continue
        photos = tuple(home.parent / each for each in PHOTO_FOLDERS)
        split = split_of(Path(home.parent.name, MAPS))
        for video in folders:
            add_frames(listing, video, photos, partial(_load_map, labels), split, video == home)


def _has_mots_ids(folder: Path) -> bool:
    """Tell from the first map that is not blank whether these are MOTS's, and not plain id maps."""
    for file in sorted(folder.glob("*.png"))[:MAPS_SURVEYED]:
        with suppress(InputError, ValueError):  # The reader that takes the folder reports it.
            if kinds := {str(value // IDS_PER_CLASS) for value in regions(read_labels(file))}:
                return kinds <= {*CLASSES, str(IGNORED_CLASS)}
    return False


def _load_map(
    labels: dict[str, str], file: Path, size: Size, problems: Problems
) -> list[Annotation]:
    masks = regions(read_labels(file, size))
    return [_annotation(value, counts, labels, f"id {value}") for value, counts in masks.items()]


def _annotation(value: int, counts: bytes | None, labels: dict[str, str], where: str) -> Annotation:
    kind = value // IDS_PER_CLASS
    if labels.get(str(kind), "ignored" if kind == IGNORED_CLASS else "") == "ignored":
        return Annotation(counts, IGNORE, where, is_crowd=True)
    if str(kind) not in labels:
        raise ValueError(f"its id {value} is of class {kind}, which no {MAPS}/{CLASS_LIST} names")
    return Annotation(counts, labels[str(kind)], where, track_id=value)


def _add_tables(source: Source, listing: Listing) -> None:
    """Read KITTI's instances_txt/VIDEO.txt, or the challenge's VIDEO/gt/gt.txt."""
    for file in source.files if source.is_folder else [source.path]:
        if file.suffix != ".txt":
            continue
        path, folder, root = (*above(file, 2), file, file)[:3]
        if folder.name not in ("instances_txt", "gt") or not ROW.match(read_start(file)):
            continue
        photos: tuple[Path, ...]
        if folder.name == "gt":
            video, photos = root.name, (root.parent,)
            stem, split = f"{video}/img1", split_of(Path(root.parent.name, video))
        else:
            video = stem = path.stem
            photos, split = tuple(root / each for each in PHOTO_FOLDERS), ""
        labels = listing.set_classes(CLASSES)
        for frame, (size, rows) in sorted(_rows_by_frame(file, listing.problems).items()):
            name, load = f"{stem}/{frame:06}.jpg", partial(_load_rows, file, rows, labels)
            # The challenge numbers its frames from 1.
            place = FramePosition(video, frame - (folder.name == "gt"))
            entry = Entry(name, (name,), size, file, load, split, folders=photos, frame=place)
            listing.entries.append(entry)


Row = tuple[str, int, str]
"""A row's place in its file, its object's id, and its RLE."""


def _rows_by_frame(file: Path, problems: Problems) -> dict[int, tuple[Size, list[Row]]]:
    frames: dict[int, tuple[Size, list[Row]]] = {}
    for number, line in enumerate(read_text(file).splitlines(), start=1):
        with problems.reading(file, where := f"line {number}"):
            if len(words := line.split()) == 6:
                frame, value, _, height, width, counts = words
                _, rows = frames.setdefault(int(frame), (image_size(height, width), []))
                rows.append((where, int(value), counts))
            elif words:
                raise ValueError("it is not a frame, an id, a class, a height, a width and an RLE")
    return frames


def _load_rows(
    file: Path, rows: list[Row], labels: dict[str, str], size: Size, problems: Problems
) -> list[Annotation]:
    annotations = []
    for where, value, counts in rows:
        with problems.reading(file, where):
            mask = read_segmentation({"size": size, "counts": counts}, size)
            annotations.append(_annotation(value, mask, labels, where))
    return annotations
