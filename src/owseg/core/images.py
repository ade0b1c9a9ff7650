"""Turning files, PIL images and arrays into upright 8-bit RGB."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from owseg.core.errors import InputError, UsageError
from owseg.core.types import PathLike, Size

ImageLike = PathLike | Image.Image | NDArray[Any]

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pgm",
    ".png", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
SIDE_MULTIPLE = 32
MOST_PIXELS = 178_956_970
"""Pillow's own limit."""


def read_image(source: ImageLike, upright: bool = True) -> Image.Image:
    """Give a path, PIL image or array as RGB on white, turned as its EXIF tag says if `upright`."""
    if isinstance(source, np.ndarray):
        return _to_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with naming(getattr(source, "filename", "") or "The image"):
            return _to_rgb(source)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"Expected a path, a PIL image or an array, got {type(source).__name__}.")
    with naming(source), Image.open(source) as image:
        if not upright:
            image.getexif().pop(ExifTags.Base.Orientation, None)
        return _to_rgb(image)


def exif_orientation(path: PathLike) -> int:
    """Give 1 if a photo is stored upright, 2 to 4 if turned or mirrored, 5 to 8 if sideways."""
    with naming(path), Image.open(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def check_pixels(size: Size, name: str) -> None:
    """Refuse to build an array that is larger than any photo which can be read."""
    if size[0] * size[1] > MOST_PIXELS:
        raise InputError(f"{name} has over {MOST_PIXELS // 10**6} megapixels. Shrink or split it.")


def input_size(size: Size, long_side: float) -> Size:
    """Scale to `long_side`, stretching each side to a multiple of 32 so that nothing is padded."""
    scale = long_side / max(size)
    height, width = (max(1, round(side * scale / SIDE_MULTIPLE)) * SIDE_MULTIPLE for side in size)
    return height, width


def network_input(image: Image.Image, long_side: float) -> NDArray[np.uint8]:
    """Resize an RGB image to its `input_size`."""
    height, width = input_size(size_of(image), long_side)
    return np.array(image.resize((width, height), Image.Resampling.BICUBIC))


def box_scale(source: Size, target: Size) -> NDArray[np.float64]:
    """Give the four factors that take xyxy boxes from an image of one size to another."""
    return np.tile(np.divide(target, source)[::-1], 2)


def size_of(image: Image.Image) -> Size:
    return image.height, image.width


@contextmanager
def naming(name: PathLike) -> Iterator[None]:
    """Report Pillow's failures as an `InputError` that names the file."""
    try:
        # Pillow refuses an image above its limit, and warns from half of that: a 108 MP phone.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise InputError(f"{name} has over {limit} megapixels. Shrink or split it.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that Pillow reads. Save it as JPEG.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}.") from error


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise UsageError(f"Expected an array of shape (H, W, 3), in RGB, got {array.shape}.")
    try:
        return Image.fromarray(_to_bytes(array))
    except ValueError as error:
        raise UsageError(f"The array cannot be used: {error}.") from error


def _to_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale 16-bit values, or floats from 0 to 1, to 8 bits. Other ranges would be a guess."""
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        return np.rint(array / np.float32(257)).astype(np.uint8)
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * np.float32(255)).astype(np.uint8)
    raise ValueError(
        f"it holds {array.dtype} values from {array.min()} to {array.max()}, "
        "not uint8, uint16 or floats from 0 to 1"
    )


def _to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode == "I" and image.getextrema()[1] < 2**16:  # type: ignore[operator]
        image = image.convert("I;16")  # Pillow opens 16-bit PGM files as 32-bit.
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
