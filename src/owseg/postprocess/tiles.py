"""A large photo as overlapping tiles, and their masks as one set again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.components import connected_groups
from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.postprocess.selection import whole_objects
from owseg.postprocess.settings import ImageSettings

Window = tuple[int, int, int, int]
"""xyxy pixels of the photo."""

OVERLAP = 0.25
MOST_TILES = 100_000

EDGE_SHARE = 0.006
"""A mask this near to its tile's edge, as a share of the tile's long side, is cut off by it."""

SEAM_IOU = 0.5
CUT_SCORE = 0.3

CROWD_DENSITY = 8
"""So many objects in the area of a tile are a crowd. The parts of a person or a dog are fewer."""

SUBJECT_FACTOR, SUBJECT_SHARE = 1.5, 0.02
"""A photo's subject scores this multiple of the threshold, and fills this share of the photo."""

MOST_TILES_IN_A_SCENE = 100
"""In a larger photo, a subject's share is taken of so many tiles."""

FINER_AREA = 1 / 16
FEWEST_IN_A_SURE_MASK, FEWEST_IN_A_DOUBTFUL_MASK = 20, 4

BLANK_AREA = 0.25
"""Among many small objects, a doubtful mask that fills this share of a tile is empty ground."""

CLEAR_SHARE = 0.63
"""An object may be clutter if it has less than this share of the upper quartile's score."""

CLUTTER_SHARES = 0.05, 0.2
"""So few such objects are taken for real ones, and so many for clutter."""


def tile_windows(size: Size, side: int) -> list[Window]:
    """Cover a photo with 4:3 tiles whose long side lies along its own. One that fits gets none."""
    if max(size) <= side:
        return []
    short = round(side * 3 / 4)
    extents = (short, side) if size[1] >= size[0] else (side, short)
    rows, columns = map(_spans, size, extents)
    if len(rows) * len(columns) > MOST_TILES:
        raise UsageError(
            f"`tile={side}` would cut a {size[1]}x{size[0]} photo into over {MOST_TILES:,} "
            "tiles. Give a larger size."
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

    The masks that no seam cuts come first, in the order in which they were given.
    """
    size = found[0].masks.size
    masks = Masks(tuple(counts for each in found for counts in each.masks.counts), size)
    scores = np.concatenate([each.scores for each in found if each.scores is not None])
    tiles = np.repeat(np.arange(len(windows)), [len(each) for each in found])
    boxes, frames = masks.boxes(), np.array(windows)[tiles]
    cuts = _cut_sides(boxes, frames, size)
    is_cut = np.asarray(cuts.any(axis=1))
    overlap = OVERLAP * np.diff(np.reshape(windows, (-1, 2, 2)), axis=1).min(axis=0)
    is_short = boxes[:, 2:] - boxes[:, :2] < overlap
    scores[is_short.all(axis=1) & (frames == (0, 0, size[1], size[0])).all(axis=1)] *= CUT_SCORE
    # The tile beyond the seam sees all of a piece that ends within their overlap.
    pieces = np.flatnonzero(is_cut & ~(cuts & np.tile(is_short, 2)).any(axis=1))

    links = list(_links(masks[pieces], scores[pieces], tiles[pieces], frames[pieces]))
    groups = connected_groups(len(pieces), np.array(links, int).reshape(-1, 2))
    order, areas = np.argsort(groups, kind="stable"), masks.areas()
    counts, kept_scores = list(masks[~is_cut].counts), scores[~is_cut].tolist()
    for members in np.split(pieces[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))[1:]:
        box, span = _hull(boxes[members]), _hull(frames[members])
        if rle.is_readable(box, size)[0]:
            score = np.average(scores[members], weights=areas[members] + 1)
            counts += Masks(tuple(masks.counts[i] for i in members), size).union().counts
            kept_scores.append(score * (CUT_SCORE if _cut_sides(box, span, size).any() else 1))
    return Instances.from_masks(Masks(tuple(counts), size), scores=kept_scores)


def are_subjects(objects: Instances, scene_area: int, settings: ImageSettings) -> NDArray[np.bool_]:
    """Say which masks are so large and clear that a photo may have been taken of them."""
    assert objects.scores is not None
    is_large = objects.masks.areas() >= SUBJECT_SHARE * scene_area
    return is_large & (objects.scores >= SUBJECT_FACTOR * settings.min_score)


def without_clutter(
    candidates: Instances, coarse: int, tile: Window, settings: ImageSettings
) -> Instances:
    """Drop the masks that are only a crowd of much smaller objects, or the ground between them.

    In a photo that is full of clear objects, a mass of doubtful masks also loses score. They are
    mostly specks and gaps, to which each overlapping tile gave another chance to pass.

    Args:
        coarse: the first so many candidates came from the whole photo. To that view many small
            objects are a texture, so among them only its subjects are believed.
    """
    assert candidates.scores is not None
    scores, least = candidates.scores, settings.min_score
    # Taking all masks as sure keeps the small ones that lie within a crowd's mask.
    objects = whole_objects(candidates[scores >= least], sure_score=0)
    assert objects.scores is not None
    tile_area = (tile[2] - tile[0]) * (tile[3] - tile[1])
    photo_area = math.prod(objects.masks.size)
    is_full = len(objects) >= CROWD_DENSITY * photo_area / tile_area
    if is_full:
        scores = np.interp(scores, [0, _raised(least, objects.scores), 1], [0, least, 1])
    is_sure, areas = scores >= settings.sure_factor * least, candidates.masks.areas() / tile_area
    # A coarse outline is loose, so the ground between objects shares pixels with them too.
    fewest = np.where(is_sure, FEWEST_IN_A_SURE_MASK, FEWEST_IN_A_DOUBTFUL_MASK)
    is_crowd = _count_finer(candidates.masks, objects.masks) >= fewest.clip(CROWD_DENSITY * areas)
    is_coarse = np.arange(len(candidates)) < coarse
    scene_area = min(photo_area, MOST_TILES_IN_A_SCENE * tile_area)
    is_texture = is_coarse & ~are_subjects(candidates, scene_area, settings)
    is_ground = is_full & (is_texture | (~is_sure & (areas >= BLANK_AREA)))
    return replace(candidates, scores=scores)[~(is_crowd | is_ground)]


def _raised(threshold: float, scores: NDArray[np.float64]) -> float:
    """Raise the threshold if many of the objects score far less than the clear ones do."""
    highest = max(threshold, CLEAR_SHARE * np.quantile(scores, 0.75))
    return float(np.interp((scores < highest).mean(), CLUTTER_SHARES, (threshold, highest)))


def _count_finer(masks: Masks, objects: Masks) -> NDArray[np.int64]:
    """Count, for each mask, the much smaller objects that it shares pixels with."""
    pairs = (objects + masks).overlaps()
    is_finer = pairs.areas[pairs.earlier] <= FINER_AREA * pairs.areas[pairs.later]
    holders = pairs.later[is_finer & (pairs.earlier < len(objects))]
    return np.bincount(holders, minlength=len(pairs.areas))[len(objects) :]


def _hull(boxes: NDArray[Any]) -> NDArray[Any]:
    """Return the (1, 4) box around (N, 4) boxes."""
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])[None]


def _cut_sides(
    boxes: NDArray[np.float64], frames: NDArray[np.int64], size: Size
) -> NDArray[np.bool_]:
    """Say for (N, 4) sides whether a box reaches its frame there, within the photo."""
    margin = 1 + EDGE_SHARE * (frames[:, 2:] - frames[:, :2]).max(axis=1, keepdims=True)
    return (np.abs(boxes - frames) <= margin) & (frames != (0, 0, size[1], size[0]))


def _links(
    pieces: Masks, scores: NDArray[np.float64], tiles: NDArray[np.int64], frames: NDArray[np.int64]
) -> Iterator[tuple[int, int]]:
    """Pair the pieces of two tiles that match best where the tiles overlap, each at most once."""

    @cache
    def area_in(piece: int, window: Window) -> int:
        return int(np.count_nonzero(rle.decode_crop(pieces.counts[piece], window, pieces.size)))

    pairs, matches = pieces.overlaps(), []
    # The pixels that two pieces share all lie in the overlap, so only their areas are cut to it.
    for i, j, shared in zip(pairs.later, pairs.earlier, pairs.shared(), strict=True):
        if tiles[i] != tiles[j]:
            window = (*np.maximum(frames[i], frames[j])[:2], *np.minimum(frames[i], frames[j])[2:])
            iou = shared / max(area_in(i, window) + area_in(j, window) - shared, 1)
            if iou >= SEAM_IOU:
                matches.append((iou * math.sqrt(scores[i] * scores[j]), i, j))
    linked: set[tuple[int, int]] = set()
    for _, i, j in sorted(matches, reverse=True):
        if linked.isdisjoint(ends := {(i, tiles[j]), (j, tiles[i])}):
            linked |= ends
            yield i, j
