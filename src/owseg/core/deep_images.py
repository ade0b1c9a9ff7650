"""Images of over 8 bits or three bands, which Pillow truncates or cannot open."""

import io
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageFile, TiffImagePlugin

from owseg.core.types import FileLike, Size

if TYPE_CHECKING:
    from tifffile import TiffPage

LARGEST_VALUE = 1e37
"""Rasters mark missing data with the ends of float32's range, as well as with NaN."""

MOST_FAULTY = 0.001
"""The largest share of an image that may be taken for hot or dead pixels."""

MOST_TIFF_BYTES = 8 * 10**9
"""Of one page, once it is decoded."""

PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)
"""None, the fax codes, LZW, JPEG, Deflate and PackBits, which every build of Pillow decodes."""


@dataclass(frozen=True)
class TiffHeader:
    """What a TIFF file says about its first page.

    Attributes:
        size: its upright (height, width).
        bands: the values for each pixel, without alpha.
        colours: how many of the bands make up the picture.
        needs_tifffile: false for the kinds that Pillow reads without loss.
        is_raw: whether it holds a sensor's data, or only a thumbnail of the file's picture.
        is_inverted: whether zero is white.
        nodata: the value that marks missing data, as GDAL states it.
        pages: the file's pictures, without thumbnails and overviews.
        is_georeferenced: whether it has GeoTIFF's tags for its place on a map.
    """

    size: Size
    bands: int
    colours: int
    has_alpha: bool
    needs_tifffile: bool
    is_raw: bool
    is_inverted: bool
    nodata: float | None
    orientation: int
    pages: int
    is_georeferenced: bool


def opened(source: FileLike) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")


def _content(source: FileLike) -> bytes:
    with opened(source) as file:
        return file.read()


def tiff_header(path: FileLike) -> TiffHeader | None:
    """Read a TIFF file's header, or return `None` for a file of another format."""
    with opened(path) as file:
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            return None
    from tifffile import TiffFile

    with opened(path) as file, TiffFile(file) as tiff:
        if not tiff.pages:
            raise ValueError("it has no page")
        others = (page.aspage() for page in tiff.pages[1:])
        pages = 1 + sum(not (page.is_reduced or page.is_mask) for page in others)
        return _describe(tiff.pages.first, pages)


def _describe(page: "TiffPage", pages: int) -> TiffHeader:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    if page.extrasamples:
        has_alpha = page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    else:  # OpenCV writes alpha without saying so.
        has_alpha = page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4
    bands = page.samplesperpixel - has_alpha
    is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    is_deep = page.dtype not in (np.uint8, np.bool_)
    if is_grey or page.photometric == PHOTOMETRIC.RGB:
        colours = 3 if bands >= 3 else 1
        is_exotic = page.compression not in PILLOW_COMPRESSIONS and page.dtype != np.bool_
        needs_tifffile = is_deep or is_exotic or bands > (1 if is_grey else 3)
    else:
        colours, needs_tifffile = bands, False
    is_sensor_data = page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    is_thumbnail = page.is_reduced and (pages > 1 or bool(page.subifds))
    height, width, orientation = page.imagelength, page.imagewidth, _orientation(page)
    return TiffHeader(
        size=(width, height) if orientation >= 5 else (height, width),
        bands=bands,
        colours=colours,
        has_alpha=has_alpha,
        needs_tifffile=needs_tifffile,
        is_raw=is_sensor_data or is_thumbnail or "DNGVersion" in page.tags,
        is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        nodata=page.nodata if "GDAL_NODATA" in page.tags else None,
        orientation=orientation,
        pages=pages * page.imagedepth,
        is_georeferenced="ModelTiepointTag" in page.tags or "ModelTransformationTag" in page.tags,
    )


def _orientation(page: "TiffPage") -> int:
    return int(page.tags.valueof(ExifTags.Base.Orientation, 1))


def tiff_values(path: FileLike) -> NDArray[Any]:
    """Decode a TIFF file's first page upright, as (H, W, C) of the type that it is stored in."""
    from tifffile import TiffFile

    with opened(path) as file, TiffFile(file) as tiff:
        if tiff.pages.first.nbytes > MOST_TIFF_BYTES:
            raise ValueError(f"its bands take over {MOST_TIFF_BYTES // 10**9} GB")
        # The axes are separate bands, depth, rows, columns and interleaved bands.
        planes = tiff.pages.first.asarray(squeeze=False, maxworkers=1)[:, 0]
        orientation = _orientation(tiff.pages.first)
    return upright(np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1), orientation)


def upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn (H, W, C) values as an EXIF orientation from 1 to 8 says."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def stretched_tiff(path: FileLike, header: TiffHeader) -> NDArray[np.uint8]:
    """Decode the bands that make up the picture, and any alpha, as 8 bits."""
    bands = list(range(header.colours))
    if header.has_alpha:
        bands.append(-1)
    values = tiff_values(path)[..., bands]
    pixels = values if values.dtype == np.uint8 else stretch(values, header.nodata)
    if header.is_inverted:
        pixels[..., : header.colours] = 255 - pixels[..., : header.colours]
    return pixels


def deep_values(path: FileLike, image: ImageFile.ImageFile) -> NDArray[Any] | None:
    """Decode an opened file as (H, W, C) if Pillow would cut it to 8 bits, or return `None`."""
    if image.format == "JPEG2000" and image.mode.startswith("RGB"):
        from imagecodecs import jpeg2k_decode

        values = jpeg2k_decode(_content(path))
        return None if values.dtype == np.uint8 else values
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, offset, arguments = image.tile[0]
        if decoder == "ppm" and isinstance(arguments, tuple) and arguments[-1] > 255:
            count = 3 * image.height * image.width
            return np.frombuffer(_content(path), ">u2", count, offset).reshape(*image.size[::-1], 3)
    return deep_png_values(path) if image.format == "PNG" else None


def deep_png_values(path: FileLike) -> NDArray[Any] | None:
    """Decode a 16-bit PNG file as (H, W, C), or return `None` for any other file."""
    with opened(path) as file:
        header = file.read(25)
    if header[1:4] != b"PNG" or header[-1] != 16:  # The format fixes the place of the bit depth.
        return None
    from imagecodecs import png_decode

    return np.atleast_3d(png_decode(_content(path)))


def stretch(values: NDArray[Any], nodata: float | None = None) -> NDArray[np.uint8]:
    """Map the lowest of (H, W, C) values to 0 and the highest to 255.

    The colours share one range, so that hues stay as they are. The last of two or four channels is
    alpha. Transparent pixels, missing data and a sensor's faulty pixels have no say in the range.
    Missing data and images of one value come out black.
    """
    scaled = values.astype(np.result_type(values, np.float32))
    if nodata is not None:
        scaled[values == nodata] = np.nan
    count = 3 if scaled.shape[2] >= 3 else 1
    colours, alpha = scaled[..., :count], scaled[..., count:]
    counts = np.abs(colours) < LARGEST_VALUE
    if (alpha > 0).any():
        counts &= ~(alpha <= 0)
    counts &= ~_faulty_pixels(colours, counts)
    low = colours.min(where=counts, initial=LARGEST_VALUE)
    high = colours.max(where=counts, initial=low)
    with np.errstate(over="ignore", invalid="ignore"):
        colours -= low
        colours /= (high - low) or 1
        alpha /= np.nanmax(alpha, initial=1)
    return from_unit_range(scaled)


def _faulty_pixels(colours: NDArray[Any], counts: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Find hot and dead pixels: a few that lie far outside the range of all 2 x 2 blocks."""
    blocks = [np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, :-1], np.s_[1:, 1:]]
    is_whole = reduce(np.logical_and, (counts[each] for each in blocks))
    corners = [colours[each] for each in blocks]
    low = reduce(np.maximum, corners).min(where=is_whole, initial=LARGEST_VALUE)
    high = reduce(np.minimum, corners).max(where=is_whole, initial=low)
    is_far = counts & ((colours < low - (high - low)) | (colours > high + (high - low)))
    return is_far if high > low and is_far.mean() <= MOST_FAULTY else np.zeros_like(counts)


def from_unit_range(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Map 0 to 0 and 1 to 255. NaN becomes 0."""
    return np.rint(np.nan_to_num(values).clip(0, 1) * np.float32(255)).astype(np.uint8)
