"""Segmenting a large photo tile by tile. postprocess/tiles.py lays the tiles out and joins them."""

from collections.abc import Sequence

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
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window, stitched, without_clutter

Tile = bool | int | None
"""`Model.predict`'s argument: as the photo needs, always, never, or the tiles' long side."""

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
    runner: Runner,
    photo: Image.Image,
    settings: ImageSettings,
    whole: View,
    tiles: Sequence[Window],
    masks: Masks,
) -> NDArray[np.float32]:
    """Describe small masks by the features of the nearest tile, and others by the whole photo's.

    Each tile that has a mask is encoded again, since features would take too much memory to keep.
    """
    boxes, windows = masks.boxes(), np.array(tiles)
    left, top, right, bottom = tiles[0]
    size, sides = (bottom - top, right - left), boxes[:, 2:] - boxes[:, :2]
    is_small = (sides.min(axis=1) > 0) & ((sides / size[::-1]).max(axis=1) <= 0.5)
    middles = (windows[:, :2] + windows[:, 2:]) / 2
    xs, ys = (np.unique(each) for each in middles.T)
    column, row = (
        np.searchsorted((own[1:] + own[:-1]) / 2, centres)
        for own, centres in zip((xs, ys), (boxes[:, :2] + sides / 2).T, strict=True)
    )
    nearest = np.where(is_small, row * len(xs) + column, -1)
    large = runner.describe(whole.encoded, masks[~is_small])
    descriptors = np.zeros((len(masks), large.shape[1]), np.float32)
    descriptors[~is_small] = large
    for index in np.unique(nearest[is_small]):
        view, own = views_of(photo, settings, tiles[index])[0].encoded_by(runner), nearest == index
        crops = (rle.decode_crop(each, view.window, masks.size) for each in masks[own].counts)
        inside = Masks(tuple(rle.encode_crop(crop, 0, 0, size) for crop in crops), size)
        descriptors[own] = runner.describe(view.encoded, inside)
    return descriptors
