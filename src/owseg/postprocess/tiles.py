"""A large photo as overlapping tiles, and their masks as one set again."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.components import connected_groups
from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.types import Size

Window = tuple[int, int, int, int]
"""xyxy pixels of the photo."""

OVERLAP = 0.25
MOST_TILES = 64
"""Their masks are compared in pairs, so memory grows with the square of this."""

EDGE_SHARE = 0.006
"""A mask this near to its tile's edge, as a share of the tile's long side, is cut off by it."""

SEAM_IOU = 0.5
CUT_SCORE = 0.3


def tile_windows(size: Size, side: int) -> list[Window]:
    """Cover a photo with 4:3 tiles whose long side lies along its own. One that fits gets none."""
    if max(size) <= side:
        return []
    short = round(side * 3 / 4)
    extents = (short, side) if size[1] >= size[0] else (side, short)
    rows, columns = map(_spans, size, extents)
    if len(rows) * len(columns) > MOST_TILES:
        raise UsageError(
            f"`tile={side}` would cut a {size[1]}x{size[0]} photo into over {MOST_TILES} tiles. "
            "Give a larger size."
        )
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, extent: int) -> list[tuple[int, int]]:
    extent = min(extent, length)
    count = 1 + math.ceil((length - extent) / (extent * (1 - OVERLAP)))
    starts = np.linspace(0, length - extent, count).round().astype(int).tolist()
    return [(start, start + extent) for start in starts]


def stitched(windows: Sequence[Window], found: Sequence[Instances]) -> Instances:
    """Join each window's scored masks, which are in the photo's frame.

    Masks that a seam cuts off become one where they agree on the pixels that their tiles share.
    One that stays cut off loses most of its score. So does a mask from the whole photo that is
    small enough for some tile to have seen all of it, and more sharply.
    """
    size = found[0].masks.size
    masks = Masks(tuple(counts for each in found for counts in each.masks.counts), size)
    scores = np.concatenate([each.scores for each in found if each.scores is not None])
    tiles = np.repeat(np.arange(len(windows)), [len(each) for each in found])
    boxes, frames = masks.boxes(), np.array(windows)[tiles]
    is_cut = _cut_sides(boxes, frames, size).any(axis=1)
    overlap = OVERLAP * (frames[:, 2:] - frames[:, :2]).min(axis=0, initial=max(size))
    is_small = (boxes[:, 2:] - boxes[:, :2] < overlap).all(axis=1)
    scores[is_small & (frames == (0, 0, size[1], size[0])).all(axis=1)] *= CUT_SCORE

    links = np.array(list(_links(windows, masks, scores, np.where(is_cut, tiles, -1))), int)
    groups = connected_groups(len(masks), links.reshape(-1, 2))
    counts, merged_scores, areas = [], [], masks.areas()
    for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        union = masks[members] if len(members) == 1 else masks[members].union()
        span = np.concatenate([frames[members, :2].min(axis=0), frames[members, 2:].max(axis=0)])
        is_whole = not _cut_sides(union.boxes(), span[None], size).any()
        score = np.average(scores[members], weights=areas[members] + 1)
        counts.append(union.counts[0])
        merged_scores.append(score * (1 if is_whole else CUT_SCORE))
    return replace(Instances.from_masks(Masks(tuple(counts), size)), scores=np.array(merged_scores))


def _cut_sides(
    boxes: NDArray[np.float64], frames: NDArray[np.int64], size: Size
) -> NDArray[np.bool_]:
    """Say for (N, 4) sides whether a box reaches its frame there, within the photo."""
    margin = 1 + EDGE_SHARE * (frames[:, 2:] - frames[:, :2]).max(axis=1, keepdims=True)
    return (np.abs(boxes - frames) <= margin) & (frames != (0, 0, size[1], size[0]))


def _links(
    windows: Sequence[Window], masks: Masks, scores: NDArray[np.float64], tiles: NDArray[np.int64]
) -> Iterator[tuple[int, int]]:
    """Pair the masks of two tiles that are each other's best match where the tiles overlap."""
    for (a, one), (b, other) in itertools.combinations(enumerate(windows), 2):
        (left, top), (right, bottom) = np.maximum(one, other)[:2], np.minimum(one, other)[2:]
        if left >= right or top >= bottom:
            continue
        ours, theirs = np.flatnonzero(tiles == a), np.flatnonzero(tiles == b)
        if not len(ours) or not len(theirs):
            continue
        pixels = np.ones((bottom - top, right - left), bool)
        shared = Masks((rle.encode_crop(pixels, top, left, masks.size),), masks.size)
        iou = masks[ours].within(shared).iou(masks[theirs].within(shared))
        merit = np.where(iou >= SEAM_IOU, iou * np.sqrt(np.outer(scores[ours], scores[theirs])), 0)
        for i, j in enumerate(merit.argmax(axis=1)):
            if merit[i, j] and merit[:, j].argmax() == i:
                yield ours[i], theirs[j]
