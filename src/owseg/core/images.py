"""Turning files, PIL images and arrays into upright 8-bit RGB. Any thread may do so."""

import io
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from owseg.core import deep_images
from owseg.core.errors import InputError, UsageError, check_links, is_out_of_memory
from owseg.core.extras import require
from owseg.core.progress import log
from owseg.core.transparency import flatten
from owseg.core.types import FileLike, PathLike, Size

ImageLike = FileLike | Image.Image | NDArray[Any]
Tell = Callable[[str], None] | None

SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
RAW_SUFFIXES = {
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mos",
    ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f",
}  # fmt: skip
"""Cameras' raw files. Image and video decoders would read only the preview that most embed."""

HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
SIDE_MULTIPLE = 32
MOST_PIXELS = 2 * 10**9
"""Of a photo, which takes 4 bytes for each. pycocotools counts pixels in 32 bits."""

MOST_ARRAY_PIXELS = 178_956_970
"""Of a video's frame, or of a mask that is stored or written as a picture. It is Pillow's limit."""

MOST_COPIED_PIXELS = 10**7
"""A larger image is used where it lies. A smaller one is copied, in case its owner draws on it."""

NARROWEST_UNIT_RANGE = 1 / 8
"""An array of floats from 0 to 1 that spans less than this would have under 32 grey levels."""

_DECODER_FAULTS = (
    OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError,
    ArithmeticError, struct.error,
)  # fmt: skip
_pillow_limit_lock = threading.RLock()


def read_image(source: ImageLike, upright: bool = True, tell: Tell = log.warning) -> Image.Image:
    """Read a path, a file's bytes, a PIL image or an array as RGB, without transparency.

    Args:
        upright: whether to turn a file as its EXIF tag says.
        tell: is called with a sentence if the file has pages, frames or bands that are left out.
    """
    if isinstance(source, np.ndarray):
        return _to_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        file = getattr(source, "filename", "")
        # Until it is decoded, an opened image is the same as its file, whose bits can all be read.
        is_pending = getattr(source, "tile", None) and not source.tell()
        if is_pending and source.format in ("PNG", "TIFF") and os.path.isfile(file):  # noqa: PTH113
            return read_image(file, tell=tell)
        with naming(file or "The image"):
            return _to_rgb(source)
    if isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if not isinstance(source, str | bytes | os.PathLike):
        kind = type(source).__name__
        raise UsageError(f"Expected a path, a file's bytes, a PIL image or an array, got {kind}.")
    with naming(name := _name(source)):
        is_raw = Path(name).suffix.lower() in RAW_SUFFIXES
        header = None if is_raw else deep_images.tiff_header(source)
        if is_raw or (header and header.is_raw):
            raise InputError(
                f"{name} is a camera's raw file, or starts with a thumbnail. "
                "Export the whole picture as JPEG or TIFF."
            )
        if not header:
            return _read_other(source, upright, tell)
        photo = _read_tiff(source, header, tell)
    if upright:
        return photo
    # The decoders always turn a TIFF. All orientations but the quarter turns undo themselves.
    undoing = {6: 8, 8: 6}.get(header.orientation, header.orientation)
    return Image.fromarray(deep_images.upright(np.asarray(photo), undoing))


def is_image(path: PathLike) -> bool:
    """Tell from a file's header whether it is an image, even if one that cannot be decoded."""
    try:
        with naming(path):
            if Path(path).suffix.lower() in RAW_SUFFIXES:
                return True
            if _is_heif(path) or deep_images.tiff_header(path):
                return True
            with _open(path) as image:
                return image.format != "MPEG"  # Pillow knows these videos, but cannot decode them.
    except InputError:
        return False


def exif_orientation(path: PathLike) -> int:
    """Return 1 if a photo is stored upright, 2 to 4 if flipped or mirrored, 5 to 8 if sideways."""
    with naming(path):
        if header := deep_images.tiff_header(path):
            orientation: object = header.orientation
        else:
            with _open(path) as image:
                orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def stated_format(content: bytes) -> tuple[str | None, Size]:
    """Return Pillow's name for a file's format and its stored size, without decoding it."""
    with naming(_name(content)):
        if header := deep_images.tiff_header(content):
            return "TIFF", header.size
        with _open(content) as image:
            return image.format, size_of(image)


def check_pixels(size: Size, name: str, most: int = MOST_ARRAY_PIXELS) -> None:
    """Refuse an image that is too large to hold, before it is decoded or drawn."""
    if size[0] * size[1] > most:
        raise InputError(f"{name} has over {most // 10**6:,} megapixels. Shrink or split it.")


def input_size(size: Size, long_side: float) -> Size:
    """Scale to `long_side`, stretching each side to a multiple of 32 so that nothing is padded."""
    scale = long_side / max(size)
    height, width = (max(1, round(side * scale / SIDE_MULTIPLE)) * SIDE_MULTIPLE for side in size)
    return height, width


def network_input(image: Image.Image, long_side: float) -> NDArray[np.uint8]:
    """Resize an RGB image to its `input_size`."""
    height, width = input_size(size_of(image), long_side)
    # Averaging whole blocks of a large photo first is three times as fast, and changes little.
    return np.array(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1.5))


def cropped(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Copy an xyxy box within an image. Pillow's `crop` would refuse one of 179 megapixels."""
    left, top, right, bottom = box
    crop = Image.new(image.mode, (right - left, bottom - top))
    crop.paste(image, (-left, -top))
    return crop


def box_scale(source: Size, target: Size) -> NDArray[np.float64]:
    """Return the four factors that take xyxy boxes from an image of one size to another."""
    return np.tile(np.divide(target, source)[::-1], 2)


def are_fractions(coordinates: ArrayLike) -> bool:
    """Tell whether coordinates are shares of an image's sides, as YOLO's are, and not pixels.

    They would otherwise all lie within the first pixel. A detector's may overshoot a little.
    """
    values = np.asarray(coordinates, np.float64)
    return bool(
        np.abs(values).max(initial=0) < 1.1 and (np.abs(values - values.round()) > 0.01).any()
    )


def size_of(image: Image.Image) -> Size:
    return image.height, image.width


@contextmanager
def naming(name: PathLike) -> Iterator[None]:
    """Report a decoder's failure as an `InputError` that names the file."""
    try:
        yield
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise InputError(f"{name} has over {limit:,} megapixels. Shrink or split it.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that owseg reads. Save it as JPEG.") from error
    except _DECODER_FAULTS as error:
        if is_out_of_memory(error):
            raise MemoryError(f"{name} could not be decoded ({error})") from error
        check_links(Path(name))
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {cause}.") from error


def _name(source: FileLike) -> str:
    return "The image" if isinstance(source, bytes) else str(source)


def _open(path: FileLike) -> ImageFile.ImageFile:
    """Open a file with Pillow. A HEIF decoder is loaded only for a file that needs it."""
    file = io.BytesIO(path) if isinstance(path, bytes) else path
    try:
        return Image.open(file)
    except Image.DecompressionBombError:
        with _without_pillow_limit():
            return Image.open(file)
    except UnidentifiedImageError:
        if not _is_heif(path):
            raise
    _register_heif_decoder()
    return Image.open(file)


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Lift a limit that the whole program shares, for one large file. `MOST_PIXELS` still holds."""
    with _pillow_limit_lock:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _is_heif(path: FileLike) -> bool:
    with deep_images.opened(path) as file:
        header = file.read(12)
    return header[4:8] == b"ftyp" and header[8:] in HEIF_BRANDS


def _register_heif_decoder() -> None:
    """Prefer pillow-heif, which is maintained. It is an extra because its wheels are GPL."""
    name = next(filter(find_spec, ("pillow_heif", "pi_heif")), "pillow_heif")
    try:
        require("heic", "HEIC", [name])
    except UsageError as error:
        raise ValueError(error) from error  # Only this file fails, and `naming` names it.
    import_module(name).register_heif_opener()


def _read_tiff(path: FileLike, header: deep_images.TiffHeader, tell: Tell) -> Image.Image:
    check_pixels(header.size, _name(path), MOST_PIXELS)
    if tell and header.pages > 1:
        tell(f"{_name(path)} has {header.pages} pages. Only the first is read.")
    if tell and header.bands > header.colours:
        used = "three are read, as red, green and blue" if header.colours == 3 else "is read"
        tell(f"{_name(path)} has {header.bands} bands. Only the first {used}.")
    if header.needs_tifffile:
        return _to_rgb(_from_bytes(deep_images.stretched_tiff(path, header)))
    # Given a path, Pillow maps an uncompressed file to memory, and garbles it if it lies sideways.
    # It checks a TIFF's size again when it decodes it.
    is_large = header.size[0] * header.size[1] > MOST_ARRAY_PIXELS
    limit = _without_pillow_limit() if is_large else nullcontext()
    with limit, deep_images.opened(path) as file, Image.open(file) as image:
        return _to_rgb(image)


def _read_other(path: FileLike, upright: bool, tell: Tell) -> Image.Image:
    with _open(path) as image:
        check_pixels(size_of(image), _name(path), MOST_PIXELS)
        if not upright:
            image.getexif().pop(ExifTags.Base.Orientation, None)
        # A camera's MPO file holds a preview or a depth map beside its one photo.
        if tell and image.format != "MPO" and getattr(image, "is_animated", False):
            tell(f"{_name(path)} has several frames. Only one is read.")
        if (values := deep_images.deep_values(path, image)) is not None:
            values = deep_images.upright(values, image.getexif().get(ExifTags.Base.Orientation, 1))
            return _to_rgb(_from_bytes(deep_images.stretch(values)))
        return _to_rgb(image, in_place=True)


def _from_array(array: NDArray[Any]) -> Image.Image:
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise UsageError(f"Expected an array of shape (H, W, 3), in RGB, got {array.shape}.")
    if array.dtype.kind not in "buif":
        raise UsageError(f"Expected an array of real numbers, got {array.dtype}.")
    values = np.atleast_3d(array)
    if values.dtype == np.uint8:
        return _from_bytes(values)
    if _is_in_unit_range(values):
        return _from_bytes(deep_images.from_unit_range(values))
    return _from_bytes(deep_images.stretch(values))


def _is_in_unit_range(values: NDArray[Any]) -> bool:
    """Tell whether an array follows the convention that 0 is black and 1 is white."""
    if values.dtype.kind not in "bf":
        return False
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    return low >= 0 and high <= 1 and not 0 < high - low < NARROWEST_UNIT_RANGE


def _from_bytes(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _to_rgb(image: Image.Image, in_place: bool = False) -> Image.Image:
    """With `in_place` the image is not copied, which takes as long as decoding a JPEG does."""
    is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    if in_place or (is_upright and image.width * image.height > MOST_COPIED_PIXELS):
        ImageOps.exif_transpose(image, in_place=True)
    else:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _from_bytes(deep_images.stretch(np.atleast_3d(np.asarray(image))))
    if image.has_transparency_data:
        return flatten(image)
    return image if image.mode == "RGB" else image.convert("RGB")
