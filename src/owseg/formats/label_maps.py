"""Images whose pixel values say which object each pixel belongs to."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.deep_images import deep_png_values, tiff_header, tiff_values
from owseg.core.images import check_pixels, naming, size_of
from owseg.core.sample import FramePosition
from owseg.core.storage.walk import naturally_sorted
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.listing import Entry, Listing, Loader, tails
from owseg.formats.records import Problems

Labels = NDArray[np.integer[Any]]


def read_values(path: Path, size: Size | None = None) -> NDArray[Any]:
    """Read a map as (H, W, 1) values or (H, W, 3) colours. A palette's indices are values."""
    found = _size(path)
    if size and found != size:
        raise ValueError(f"{path} is {found[1]}x{found[0]}, but the image is {size[1]}x{size[0]}")
    with naming(path):
        values = tiff_values(path) if tiff_header(path) else deep_png_values(path)
        if values is None:
            with Image.open(path) as image:
                values = np.atleast_3d(np.asarray(image))
    return values[..., : 3 if values.shape[2] >= 3 else 1]


def as_labels(values: NDArray[Any]) -> Labels:
    """Turn a map's values into (H, W) integers. An 8-bit colour is R + 256 G + 256² B."""
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
        if (values != np.rint(values)).any() or np.isinf(values).any():
            raise ValueError("its values are not whole numbers, and so are no ids")
    base = 256 if values.dtype.itemsize == 1 else 256**2
    is_narrow = values.dtype.itemsize * values.shape[2] < 4
    labels: Labels = values.astype(np.int32 if is_narrow else np.int64)
    if labels.shape[2] == 1:
        return labels[..., 0]
    return labels[..., 0] + base * labels[..., 1] + base**2 * labels[..., 2]


def read_labels(path: Path, size: Size | None = None) -> Labels:
    return as_labels(read_values(path, size))


def regions(labels: Labels, wanted: Callable[[int], bool] = bool) -> dict[int, bytes]:
    """Encode the mask of each value that is `wanted`, which by default is any but zero."""
    height, width = size = labels.shape[0], labels.shape[1]
    # Runs go down the columns. Finding them in place is quicker than transposing a large map.
    is_start = np.ones(size, bool)
    np.not_equal(labels[1:], labels[:-1], out=is_start[1:])
    row, column = np.divmod(np.flatnonzero(is_start), width)
    edges = np.append(np.sort(column * height + row), height * width)
    run_values = labels[edges[:-1] % height, edges[:-1] // height]
    order = np.argsort(run_values, kind="stable")
    values, firsts = np.unique(run_values[order], return_index=True)
    return {
        value: rle.encode_edges(np.concatenate([edges[runs], edges[runs + 1]]), size)
        for value, runs in zip(values.tolist(), np.split(order, firsts[1:]), strict=True)
        if wanted(value)
    }


def add_map(
    listing: Listing, file: Path, names: tuple[str, ...], load: Loader, split: str, **more: Any
) -> None:
    """List the image that a label map annotates, at the map's size. `more` goes to its `Entry`."""
    with listing.problems.reading(file):
        listing.entries.append(Entry(names[0], names, _size(file), file, load, split, **more))


def add_frames(
    listing: Listing,
    video: Path,
    photos: tuple[Path, ...],
    load: Callable[[Path, Size, Problems], list[Annotation]],
    split: str,
    is_flat: bool = False,
) -> None:
    """List the frames of a folder that holds a PNG map for each.

    Args:
        photos: the folders that may hold a folder of the video's name, with its frames.
        is_flat: whether the frames lie directly in one of `photos`, as the split's only video.
    """
    name = (split or video.parent.name) if is_flat else video.name
    maps = naturally_sorted([file.name for file in video.glob("[!.]*.[pP][nN][gG]")])
    files = [video / each for each in maps]
    is_numbered = all(file.stem.isdecimal() for file in files)
    for position, file in enumerate(files):
        names = tails(f"{file.stem}.jpg" if is_flat else f"{name}/{file.stem}.jpg")
        frame = FramePosition(name, int(file.stem) if is_numbered else position)
        add_map(listing, file, names, partial(load, file), split, folders=photos, frame=frame)


def _size(path: Path) -> Size:
    with naming(path):
        header = tiff_header(path)
        if not header:
            with Image.open(path) as image:
                return size_of(image)
    check_pixels(header.size, str(path))
    if header.pages > 1 or header.bands > header.colours:
        count = f"{header.pages} pages" if header.pages > 1 else f"{header.bands} bands"
        raise ValueError(f"{path} has {count}. Save one map of ids for each photo")
    return header.size
