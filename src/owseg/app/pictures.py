"""The JPEGs that the page shows. They are encoded anew, and so carry none of a file's metadata."""

import math
import threading
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.app.project import PhotoFile
from owseg.core.errors import InputError
from owseg.core.images import naming, read_image, size_of
from owseg.core.masks import Masks
from owseg.core.overlay import fitted_size
from owseg.datasets.media import stamp_of
from owseg.viewer.sheets import as_jpeg

LONG_SIDES = {"thumb": 320, "screen": 2048, "full": 16384}
"""Browsers draw nothing larger than the last."""

CUTOUT_SIDE = 160
CUTOUT_MARGIN = 0.12
FADING = 0.7

_small_pictures = threading.Lock()
"""A gallery asks for many pictures at once, and may take only one core for them."""


def read_photo(file: PhotoFile) -> Image.Image:
    """Decode a photo, after checking that it is the one that its masks were drawn on."""
    file.check()
    photo = _decoded(file.path, stamp_of(file.path))
    if file.size and file.size != size_of(photo):  # Format 1 knew a file only by its length.
        raise InputError(
            f"{file.path} is {photo.width}x{photo.height}, but was {file.size[1]}x{file.size[0]} "
            "when it was first opened. Put that photo back."
        )
    return photo


def jpeg(photo: Image.Image, long_side: int) -> bytes:
    """Encode a photo, shrunk to `long_side` if it is larger."""
    size = fitted_size(photo.size, long_side)
    return as_jpeg(photo.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0), 90)


def picture(file: PhotoFile, size: str) -> bytes:
    """Return a whole photo in one of the `LONG_SIDES`."""
    if size != "thumb":
        return jpeg(read_photo(file), LONG_SIDES[size])
    file.check()
    with _small_pictures:
        return _thumbnail(file.path, stamp_of(file.path))


def cutout(file: PhotoFile, mask: Masks) -> bytes:
    """Show one object, with a margin of faded surroundings."""
    file.check()
    (height, width), box = mask.size, mask.boxes()[0]
    margin = CUTOUT_MARGIN * (box[2:] - box[:2]).max()
    box = (box + np.array([-1, -1, 1, 1]) * margin).clip(0, [width, height] * 2)
    zoom = CUTOUT_SIDE / (box[2:] - box[:2]).max()
    shape = np.maximum(1, np.round((box[2:] - box[:2]) * zoom)).astype(int)
    # A power of two, so that the objects of one photo share a few decoded sizes.
    long_side = 2 ** math.ceil(math.log2(max(mask.size) * min(1, zoom)))
    with _small_pictures:
        photo = _reduced(file.path, stamp_of(file.path), long_side)
    region = box / ([width, height] * 2) * (photo.size * 2)
    pixels = np.array(photo.resize(tuple(shape), box=tuple(region)), np.float32)
    columns, rows = (
        (start + (np.arange(count) + 0.5) * (end - start) / count).astype(np.int64)
        for start, end, count in zip(box[:2], box[2:], shape, strict=True)
    )
    is_outside = np.ones(pixels.shape[:2], bool)
    for top, left, crop in mask.sampled(rows, columns):
        is_outside[top : top + crop.shape[0], left : left + crop.shape[1]] = ~crop
    pixels[is_outside] += FADING * (255 - pixels[is_outside])
    return jpeg(Image.fromarray(pixels.astype(np.uint8)), CUTOUT_SIDE)


@lru_cache(maxsize=2)
def _decoded(path: Path, stamp: str | None) -> Image.Image:
    """Cached for each version of a file, since the page and the model both want a new photo."""
    return read_image(path, tell=None)


@lru_cache(maxsize=2000)
def _thumbnail(path: Path, stamp: str | None) -> bytes:
    return jpeg(_reduced(path, stamp, LONG_SIDES["thumb"]), LONG_SIDES["thumb"])


@lru_cache(maxsize=4)
def _reduced(path: Path, stamp: str | None, long_side: int) -> Image.Image:
    """Decode a photo to at least `long_side`, which for a JPEG saves most of the work."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return _decoded(path, stamp)
    with naming(path), Image.open(path) as image:
        scale = long_side / max(image.size)
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        return read_image(image, tell=None)
