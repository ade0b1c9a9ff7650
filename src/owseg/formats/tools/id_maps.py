"""A PNG or TIFF for each photo, in which 0 is the background and every other value one object."""

import re
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.core.components import label_pieces
from owseg.core.errors import InputError
from owseg.core.images import SUFFIXES, check_pixels
from owseg.core.progress import log
from owseg.core.storage.layout import FreeNames
from owseg.core.storage.walk import files_under
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, as_labels, read_values, regions
from owseg.formats.listing import Listing, absolute, split_folders, split_of
from owseg.formats.records import Problems
from owseg.formats.source import Source
from owseg.formats.writing import Export, NameIndex, Picture, placed

HOMES = ("masks", "instances", "labels", "annotations")
LOSSLESS = (".png", ".tif", ".tiff")
ENDING = re.compile(r"(?<=.)[_-](masks?|labels?|instances?|seg)$", re.IGNORECASE)
MOST_OBJECTS = 2**16 - 1
WHITES = (255, 2**16 - 1)
MOST_COLOURS = 2**12 - 1


def read_id_maps(source: Source) -> Listing | None:
    """Read masks/, or a folder like it, that has images/ beside it or named by the user."""
    if not source.is_folder:
        return None
    folder = absolute(source.path)
    if folder.name in HOMES and (folder.parent / "images").is_dir():
        return _read(folder, folder.parent, [folder])
    if homes := _homes([folder]) or _homes(split_folders(folder)):
        return _read(homes[0] if len(homes) == 1 else folder, folder, homes)
    return _read(folder, folder.parent, [folder]) if source.images else None


def _homes(folders: list[Path]) -> list[Path]:
    """Find the folder of maps in each of these folders that has images/."""
    homes = []
    for folder in folders:
        if (folder / "images").is_dir():
            homes += [
                folder / name for name in HOMES if any(map(_is_map, files_under(folder / name)))
            ][:1]
    return homes


def _is_map(file: Path) -> bool:
    return file.suffix.lower() in LOSSLESS


def _read(source: Path, root: Path, homes: list[Path]) -> Listing | None:
    listing = Listing("id-maps", source, [root / "images"], any_suffix=True)
    for home in homes:
        photos = (home.parent / "images",)
        for file in files_under(home):
            relative = file.relative_to(home)
            if _is_map(file):
                bare = relative.with_stem(ENDING.sub("", relative.stem))
                names = tuple(dict.fromkeys([relative.as_posix(), bare.as_posix()]))
                split = split_of(file.relative_to(root))
                add_map(listing, file, names, partial(_load, file), split, folders=photos)
            elif file.suffix.lower() in SUFFIXES:
                listing.problems.leave_out(file, "", "a map is neither PNG nor TIFF")
    has_errors = any(problem.severity == "error" for problem in listing.problems)
    return listing if listing.entries or has_errors else None


def _load(file: Path, size: Size, problems: Problems) -> list[Annotation]:
    values = read_values(file, size)
    labels = as_labels(values)
    if values.shape[2] == 3 and (count := len(np.unique(labels))) > MOST_COLOURS:
        raise ValueError(f"it has {count} colours, and so is a photo and no map of ids")
    if labels.min() < 0:
        problems.leave_out(file, "", "a region with a negative value is no object")
    masks = regions(labels, lambda value: value > 0)
    is_black_and_white = len(masks) == 1 and (values.dtype == bool or values.max() in WHITES)
    if is_black_and_white and (count := label_pieces(labels > 0)[1]) > 1:
        problems.warn(file, "", f"it is black and white, so its {count} pieces are one object")
    return [Annotation(counts, record=f"id {value}") for value, counts in masks.items()]


class IdMapWriter:
    """The n-th object has the value n. Where masks overlap, the smaller one gets the pixel."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names = folder, FreeNames()
        self._classes = NameIndex(folder, export)
        self._covered = self._cut = 0

    def add(self, picture: Picture) -> None:
        masks = picture.objects.masks
        check_pixels(masks.size, picture.name)
        if len(masks) > MOST_OBJECTS:
            raise InputError(f"{picture.name} has more objects than 16 bits can number.")
        areas, ids = masks.areas(), np.zeros(masks.size, np.uint16)
        order = np.argsort(-areas, kind="stable")[::-1]
        for i, (top, left, crop) in zip(order, masks[order].crops(), strict=True):
            window = ids[top : top + crop.shape[0], left : left + crop.shape[1]]
            free = crop & (window == 0)
            window[free], kept = i + 1, np.count_nonzero(free)
            self._covered += int(kept == 0)
            self._cut += int(0 < kept < areas[i])
        name = self._names.take(picture.file_name)
        file = placed(self._folder / "masks" / name.with_suffix(".png"))
        Image.fromarray(ids).save(file)
        self._classes.add(file, picture.labels)
        picture.copy_photo(self._folder / "images" / name)

    def finish(self) -> None:
        self._classes.finish()
        if self._covered or self._cut:
            log.warning(
                f"An id map cannot hold overlaps: {self._covered} objects are wholly covered by "
                f"others and left out, and {self._cut} lose pixels."
            )
