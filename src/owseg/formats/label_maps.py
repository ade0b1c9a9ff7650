"""Images whose pixel values say which object each pixel belongs to."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.images import naming, size_of
from owseg.core.types import Size
from owseg.formats.listing import Entry, Listing, Loader

Labels = NDArray[np.integer[Any]]


def read_labels(path: Path, size: Size | None = None) -> Labels:
    """Read (H, W) values, keeping a palette's indices. A colour is R + 256 G + 256² B."""
    with naming(path), Image.open(path) as image:
        values = np.asarray(image)
    if size and values.shape[:2] != size:
        raise ValueError(
            f"{path} is {values.shape[1]}x{values.shape[0]}, but the image is {size[1]}x{size[0]}"
        )
    if values.ndim == 2:
        return values.astype(np.int32)
    colours = values[..., : 3 if values.shape[2] > 2 else 1].astype(np.int32)
    return colours @ np.array([1, 256, 256**2], np.int32)[: colours.shape[2]]


def regions(labels: Labels, wanted: Callable[[int], bool] = bool) -> dict[int, bytes]:
    """Encode the mask of each value that is `wanted`, which by default is any but zero."""
    flat, size = labels.T.ravel(), (labels.shape[0], labels.shape[1])
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    order = np.argsort(flat[edges[:-1]], kind="stable")
    values, firsts = np.unique(flat[edges[order]], return_index=True)
    return {
        value: rle.encode_edges(np.concatenate([edges[runs], edges[runs + 1]]), size)
        for value, runs in zip(values.tolist(), np.split(order, firsts[1:]), strict=True)
        if wanted(value)
    }


def add_map(listing: Listing, file: Path, names: tuple[str, ...], load: Loader, split: str) -> None:
    """List the image that a label map annotates. It must have the map's size."""
    with listing.problems.reading(file), naming(file), Image.open(file) as image:
        listing.entries.append(Entry(names[0], names, size_of(image), file, load, split))
