"""Segmenting a large photo tile by tile. postprocess/tiles.py lays the tiles out and joins them."""

import math
from collections.abc import Sequence

from PIL import Image

from owseg.core.images import size_of
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.inference.pipeline import View, find_masks, views_of
from owseg.inference.runner import Runner
from owseg.postprocess.answers import Answer
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window, stitched, tile_windows


def tiles_for(tile: bool | int, size: Size, settings: ImageSettings) -> list[Window]:
    """Return the tiles that `Model.predict`'s argument asks for in a photo of `size`."""
    if tile is True:
        tile = max(settings.image_size, math.ceil(max(size) / 4))
    return tile_windows(size, tile) if tile else []


def tiled_candidates(
    runner: Runner,
    photo: Image.Image,
    whole: Sequence[View],
    tiles: Sequence[Window],
    answers: Sequence[Answer],
) -> list[Instances]:
    """Return, for each answer, the masks of the whole photo and its tiles that it chooses among.

    The features of tiles are not kept, so the masks that the first answer asks for serve all.
    """
    first, step = answers[0], runner.batch_size
    count = first.candidate_count(1 + len(tiles))
    found = find_masks(runner, [whole], first, count)
    for start in range(0, len(tiles), step):
        views = [views_of(photo, first.settings, each) for each in tiles[start : start + step]]
        found += find_masks(runner, views, first, count)
    windows, size = [whole[0].window, *tiles], size_of(photo)
    return [stitched(windows, [each.merge_scales(own, size) for own in found]) for each in answers]
