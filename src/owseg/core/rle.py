"""COCO's run-length code: alternating background and foreground runs, column by column."""

from collections.abc import Sequence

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
    runs, _ = _numbers(counts)
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def foreground_runs(strings: Sequence[bytes]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Unpack many masks at once, which is far quicker than one by one.

    Returns:
        The (R, 2) start and stop of each run of foreground within its mask, and the (R,) masks.
    """
    if not strings:
        return np.zeros((0, 2), np.int64), np.zeros(0, np.int64)
    numbers, ends = _numbers(b"".join(strings))
    stops = np.searchsorted(ends, np.cumsum(list(map(len, strings))), side="right")
    counts = np.diff(stops, prepend=0)
    # A last run of background says nothing. The others make pairs of background and foreground.
    pairs = np.delete(numbers, stops[counts % 2 == 1] - 1).reshape(-1, 2)
    masks = np.repeat(np.arange(len(strings)), counts // 2)
    firsts = np.repeat(np.cumsum(counts // 2) - counts // 2, counts // 2)

    def sums_within_masks(values: NDArray[np.int64]) -> NDArray[np.int64]:
        sums = values.cumsum(axis=0)
        return sums - (sums - values)[firsts]

    lengths = sums_within_masks(pairs)
    # A mask's first run is no part of the later differences.
    lengths[:, 0] -= pairs[firsts, 0] * (np.arange(len(pairs)) > firsts)
    edges = sums_within_masks(lengths.sum(axis=1))
    return np.column_stack([edges - lengths[:, 1], edges]), masks


def _numbers(counts: bytes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the numbers that a string holds, and the position at which each ends."""
    codes = np.frombuffer(counts, np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("its counts are not a COCO RLE string")
    ends = np.flatnonzero(codes < 32) + 1
    lengths = np.diff(ends, prepend=0)
    starts = ends - lengths
    digits = np.arange(len(codes)) - np.repeat(starts, lengths)
    numbers = np.add.reduceat((codes & 31) << (5 * digits), starts)
    return numbers - ((codes[ends - 1] >> 4) << (5 * lengths)), ends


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
