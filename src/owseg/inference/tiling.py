"""Segmenting a large photo tile by tile. postprocess/tiles.py lays the tiles out and joins them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.images import size_of
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.inference.pipeline import View, find_masks, views_of
from owseg.inference.runner import Runner
from owseg.postprocess.answers import Answer
from owseg.postprocess.tiles import Window, stitched, tile_windows, without_clutter

Tile = bool | int | None
"""`Model.predict`'s argument: as the photo needs, always, never, or the tiles' long side."""

Descriptors = NDArray[np.float32]
KnownDescriptors = dict[tuple[Window, bytes], Descriptors]
"""The descriptor that a tile gave to a mask, by that mask's run-length code."""

ANNOUNCED_TILES = 50


def tiled_candidates(
    runner: Runner,
    photo: Image.Image,
    whole: Sequence[View],
    tiles: Sequence[Window],
    answers: Sequence[Answer],
) -> list[Instances]:
    """Return, for each answer, the masks of the whole photo and its tiles that it chooses among.

    Only the run-length masks of a batch of tiles outlive it.
    """
    settings, step = answers[0].settings, runner.batch_size
    found: list[list[Instances]] = [[] for _ in answers]

    def add(windows: Sequence[Sequence[View]]) -> None:
        for answer, own in zip(answers, found, strict=True):
            masks = find_masks(runner, windows, answer, answer.candidate_count(1 + len(tiles)))
            own += [answer.merge_scales(scales, size_of(photo)) for scales in masks]

    if len(tiles) >= ANNOUNCED_TILES:
        log.info(f"Segmenting a {photo.width}x{photo.height} photo in {len(tiles):,} tiles.")
    add([whole])
    for start in range(0, len(tiles), step):
        batch = [views_of(photo, settings, tile) for tile in tiles[start : start + step]]
        if len(answers) > 1:
            batch = [[view.encoded_by(runner) for view in views] for views in batch]
        add(batch)
    windows = [whole[0].window, *tiles]
    return [
        without_clutter(stitched(windows, own), len(own[0]), tiles[0], settings) for own in found
    ]


def describe_in_tiles(
    masks: Masks,
    tiles: Sequence[Window],
    describe: Callable[[Masks, Window | None], Descriptors],
    known: KnownDescriptors,
) -> Descriptors:
    """Describe each mask by the features of the nearest tile that is twice as large as it.

    Tiles double in size until the whole photo is about as good, which describes the other masks.

    Args:
        describe: encodes a tile, or takes the whole photo, and describes masks in its frame.
        known: this photo's earlier results, to which the new ones are added. The tiles' features
            would take too much memory to keep, so a tile is encoded again if it has a new mask.
    """
    boxes = masks.boxes()
    sides, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
    is_left = sides.min(axis=1) > 0
    members: dict[Window, NDArray[np.intp]] = {}
    while tiles:
        extent = np.subtract(tiles[0][2:], tiles[0][:2])
        fitting = np.flatnonzero(is_left & (sides <= extent / 2).all(axis=1))
        is_left[fitting] = False
        nearest = _nearest_tiles(tiles, centres[fitting])
        members |= {tiles[index]: fitting[nearest == index] for index in np.unique(nearest)}
        side = 2 * int(extent.max())
        tiles = tile_windows(masks.size, side) if 2 * side <= max(masks.size) else []
    is_left |= sides.min(axis=1) == 0
    large = describe(masks[is_left], None)
    descriptors = np.zeros((len(masks), large.shape[1]), np.float32)
    descriptors[is_left] = large
    for tile, own in members.items():
        keys = [(tile, masks.counts[i]) for i in own]
        if new := [key for key in keys if key not in known]:
            size = (tile[3] - tile[1], tile[2] - tile[0])
            crops = (rle.decode_crop(counts, tile, masks.size) for _, counts in new)
            inside = Masks(tuple(rle.encode_crop(crop, 0, 0, size) for crop in crops), size)
            known.update(zip(new, describe(inside, tile), strict=True))
        descriptors[own] = [known[key] for key in keys]
    return descriptors


def _nearest_tiles(tiles: Sequence[Window], points: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index of the tile whose middle is nearest to each of (N, 2) xy points."""
    xs, ys = map(np.unique, np.reshape(tiles, (-1, 2, 2)).mean(axis=1).T)
    column, row = (
        np.searchsorted((middles[1:] + middles[:-1]) / 2, own)
        for middles, own in zip((xs, ys), points.T, strict=True)
    )
    return row * len(xs) + column
