"""A PNG for each photo, in which 0 is the background and every other value one object."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from owseg.core.errors import InputError
from owseg.core.images import check_pixels
from owseg.core.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above, files_under, split_of
from owseg.formats.records import Problems
from owseg.formats.writing import Export, Picture, placed

HOMES = ("masks", "instances", "labels", "annotations")
MOST_OBJECTS = 2**16 - 1


def find_id_maps(folder: Path, files: list[Path]) -> Listing | None:
    """Find maps in masks/, or a folder like it, that has images/ beside it."""
    for home in (above(folder, 0)[0], *(folder / name for name in HOMES)):
        if home.name in HOMES and (home.parent / "images").is_dir():
            listing = read_id_maps(home, files_under(home))
            if listing:
                return listing
    return None


def read_id_maps(folder: Path, files: list[Path]) -> Listing | None:
    maps = [file for file in files if file.suffix.lower() == ".png"]
    listing = Listing("id-maps", folder, [above(folder, 1)[-1] / "images"], any_suffix=True)
    for file in maps:
        relative = file.relative_to(folder)
        bare = relative.with_stem(relative.stem.removesuffix("_mask") or relative.stem)
        names = tuple(dict.fromkeys([relative.as_posix(), bare.as_posix()]))
        add_map(listing, file, names, partial(_load, file), split_of(relative))
    return listing if maps else None


def _load(file: Path, size: Size, problems: Problems) -> list[Annotation]:
    labels = read_labels(file, size)
    masks = regions(labels)
    if len(masks) > MOST_OBJECTS // 16 and labels.max() > MOST_OBJECTS:
        raise ValueError(f"it has {len(masks)} colours, and so is a photo and no map of ids")
    if set(masks) in ({255}, {2**24 - 1}) and (count := ndimage.label(labels)[1]) > 1:
        problems.warn(file, "", f"it is black and white, so its {count} pieces are one object")
    return [Annotation(counts, record=f"id {value}") for value, counts in masks.items()]


class IdMapWriter:
    """The n-th object has the value n. Where masks overlap, the smaller one gets the pixel."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names = folder, FreeNames()

    def add(self, picture: Picture) -> None:
        masks = picture.objects.masks
        check_pixels(masks.size, picture.name)
        if len(masks) > MOST_OBJECTS:
            raise InputError(f"{picture.name} has more objects than 16 bits can number.")
        ids, order = np.zeros(masks.size, np.uint16), np.argsort(-masks.areas(), kind="stable")
        for i, (top, left, crop) in zip(order, masks[order].crops(), strict=True):
            ids[top : top + crop.shape[0], left : left + crop.shape[1]][crop] = i + 1
        name = self._names.take(picture.file_name)
        Image.fromarray(ids).save(placed(self._folder / "masks" / name.with_suffix(".png")))
        picture.copy_photo(self._folder / "images" / name)

    def finish(self) -> None:
        """Each map is whole once it is added."""
