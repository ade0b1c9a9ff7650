"""COCO's run-length code: alternating background and foreground runs, column by column."""

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from owseg.core.types import Size


def compress(runs: NDArray[np.int64], size: Size) -> bytes:
    """Pack run lengths into COCO's compressed string."""
    return coco_mask.frPyObjects({"size": size, "counts": runs}, *size)["counts"]


def expand(counts: bytes) -> NDArray[np.int64]:
    """Unpack COCO's compressed string into run lengths.

    Each character holds five bits of a number, lowest first, and a sixth that says more follow.
    The top bit of a number is its sign. From the fourth run on, the number is the difference to
    the run two places earlier.

    Raises:
        ValueError: if `counts` is not such a string.
    """
    codes = np.frombuffer(counts, np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("its counts are not a COCO RLE string")
    ends = np.flatnonzero(codes < 32) + 1
    lengths = np.diff(ends, prepend=0)
    starts = ends - lengths
    digits = np.arange(len(codes)) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes & 31) << (5 * digits), starts)
    runs -= (codes[ends - 1] >> 4) << (5 * lengths)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def encode_edges(edges: NDArray[np.int64], size: Size) -> bytes:
    """Encode the mask that flips at each of these pixel positions. Two flips at one cancel."""
    pixels = size[0] * size[1]
    flips, repeats = np.unique(edges, return_counts=True)
    flips = flips[(repeats % 2 == 1) & (flips < pixels)]
    return compress(np.diff(flips, prepend=0, append=pixels), size)


def subtract(counts: bytes, other: bytes, size: Size) -> bytes:
    """Encode the pixels of one mask that are not in the other."""
    both = coco_mask.merge([{"size": size, "counts": each} for each in (counts, other)], True)
    edges = [expand(each).cumsum() for each in (counts, both["counts"])]
    return encode_edges(np.concatenate(edges), size)


def encode_crop(crop: NDArray[np.bool_], top: int, left: int, size: Size) -> bytes:
    """Encode the mask that is `crop` at (top, left) and empty elsewhere, without building it."""
    column, row = np.nonzero(np.diff(crop.T, axis=1, prepend=False, append=False))
    # A run that passes from the bottom of one column to the top of the next flips twice there.
    return encode_edges((column + left) * size[0] + row + top, size)


def decode_columns(counts: bytes, height: int, left: int, right: int) -> NDArray[np.bool_]:
    """Decode only the columns from `left` up to `right`, as a (height, right - left) array."""
    ends = expand(counts).cumsum().clip(left * height, right * height)
    is_foreground = np.arange(len(ends)) % 2 == 1
    pixels = np.repeat(is_foreground, np.diff(ends, prepend=left * height))
    return pixels.reshape(right - left, height).T
