"""COCO's run-length code: alternating background and foreground runs, column by column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from owseg.core.types import Size

_DIGITS = np.r_[0:16, -16:0, 0:32]
"""What each character adds to a number. The first 32 end a number, and so carry its sign."""

LONGEST_GAP = 2**29
"""pycocotools misreads a string in which a run is this much shorter than the one two before it."""


def is_readable(boxes: NDArray[np.floating], size: Size) -> NDArray[np.bool_]:
    """Say for (N, 4) boxes whether every mask within can be read. Up to 536 megapixels, all can."""
    return (boxes[:, 2] - boxes[:, 0]) * size[0] <= LONGEST_GAP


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
    codes = np.frombuffer(counts, np.uint8) - np.uint8(ord("0"))  # Lower ones wrap around.
    if not len(codes) or codes.max() > 63 or codes[-1] & 32:
        raise ValueError("its counts are not a COCO RLE string")
    bounds = np.concatenate([[0], (codes < 32).nonzero()[0] + 1])
    starts, ends = bounds[:-1], bounds[1:]
    shifts = 5 * (np.arange(len(codes)) - starts.repeat(ends - starts))
    return np.add.reduceat(_DIGITS[codes] << shifts, starts), ends


def encode_edges(edges: NDArray[np.int64], size: Size) -> bytes:
    """Encode the mask that flips at each of these pixel positions. Two flips at one cancel."""
    pixels = size[0] * size[1]
    flips = np.sort(edges[edges < pixels])
    if (flips[1:] == flips[:-1]).any():
        flips, repeats = np.unique(flips, return_counts=True)
        flips = flips[repeats % 2 == 1]
    return compress(_lengths(flips, pixels), size)


def _lengths(flips: NDArray[np.int64], total: int) -> NDArray[np.int64]:
    """Return the runs into which ascending positions divide `total` pixels."""
    bounds = np.concatenate([[0], flips, [total]])
    return bounds[1:] - bounds[:-1]


def subtract(counts: bytes, other: bytes, size: Size) -> bytes:
    """Encode the pixels of one mask that are not in the other."""
    both = coco_mask.merge([{"size": size, "counts": each} for each in (counts, other)], True)
    edges = [expand(each).cumsum() for each in (counts, both["counts"])]
    return encode_edges(np.concatenate(edges), size)


def encode_crop(crop: NDArray[np.bool_], top: int, left: int, size: Size) -> bytes:
    """Encode the mask that is `crop` at (top, left) and empty elsewhere, without building it."""
    height, width = crop.shape
    columns = np.zeros((width, height + 2), bool)
    columns[:, 1:-1] = crop.T
    column, row = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), height + 1)
    # A run that passes from the bottom of one column to the top of the next flips twice there.
    return encode_edges((column + left) * size[0] + row + top, size)


def decode_crop(counts: bytes, box: Sequence[int], size: Size) -> NDArray[np.bool_]:
    """Decode a mask within an xyxy box only."""
    left, top, right, bottom = box
    height, width = bottom - top, right - left
    column, row = np.divmod(expand(counts).cumsum(), size[0])
    flips = (column - left) * height + np.minimum(np.maximum(row - top, 0), height)
    runs = _lengths(np.minimum(np.maximum(flips[:-1], 0), height * width), height * width)
    return (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(width, height).T
