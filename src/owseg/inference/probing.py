"""Finding out, for a pass or two, whether a photo needs tiles, and of which size.

A probe is one input of the network that shows four patches of the photo, each a quarter of a tile.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.images import size_of
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.inference.pipeline import View, draw_candidates, views_of
from owseg.inference.runner import Runner
from owseg.postprocess.answers import answer_for
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import CROWD_DENSITY, Window

LEAST_ZOOM, LONGEST_UNPROBED = 1.6, 1024
"""Tiles must enlarge by this much to be worth their time, and the photo be longer than this."""

FIRST_ZOOM, FURTHER_ZOOM = 4, 3
SEAM_MARGIN = 2

DOUBTFUL_WEIGHT = 0.25
"""Any texture yields some objects that barely pass the threshold, so those count for less."""

SUBJECT_FACTOR, SUBJECT_SHARE, CROWD_AROUND_A_SUBJECT = 1.5, 0.02, 32
"""A photo's subject scores this multiple of the threshold, and fills this share of the photo.

Small things are then mostly its background, unless a probe finds very many.
"""

TILE_IN_OBJECTS = 16
"""A tile is at most so many of the median object long, unless the network would enlarge it."""


def is_probed(size: Size, settings: ImageSettings) -> bool:
    """Tell whether a photo is so much larger than the network's input that tiles could help."""
    return max(size) > max(LONGEST_UNPROBED, LEAST_ZOOM * settings.image_size)


def needed_tile_side(
    runner: Runner, photo: Image.Image, whole: Sequence[View], settings: ImageSettings
) -> int | None:
    """Return the tiles' long side if the photo is full of objects that its `whole` view misses."""
    answer = answer_for(None, None, settings)

    def objects_in(views: Sequence[View]) -> Instances:
        return answer.select(*draw_candidates(runner, [views], answer))

    in_whole_photo = cache(lambda: objects_in(whole))
    for side in _probed_sides(size_of(photo), settings):
        boxes, scores = _probe(photo, side, settings, objects_in)
        weights = np.where(scores >= settings.sure_factor * settings.min_score, 1, DOUBTFUL_WEIGHT)
        if weights.sum() < CROWD_DENSITY:
            continue
        seen, lengths = in_whole_photo(), (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        offsets = np.abs(boxes[:, None] - seen.boxes).max(axis=2).min(axis=1, initial=np.inf)
        is_missed = offsets > lengths / 4
        fewest = CROWD_AROUND_A_SUBJECT if _has_subject(seen, settings) else CROWD_DENSITY
        if weights[is_missed].sum() >= fewest:
            # Sides double, so that similar photos get the same tiles and comparable counts.
            native = round(settings.image_size * settings.predict_zoom)
            most = TILE_IN_OBJECTS * np.median(lengths[is_missed]) / native
            return max(native, min(side, native << max(0, math.floor(math.log2(most)))))
    return None


def _probed_sides(size: Size, settings: ImageSettings) -> Iterator[int]:
    """Yield ever smaller tile sides, until one shows the photo at about its own resolution."""
    side, zoom = max(size), FIRST_ZOOM
    while is_probed((side, side), settings):
        side, zoom = max(side // zoom, settings.image_size), FURTHER_ZOOM
        yield side


def _has_subject(objects: Instances, settings: ImageSettings) -> bool:
    assert objects.scores is not None
    is_large = objects.masks.areas() >= SUBJECT_SHARE * math.prod(objects.masks.size)
    return bool((objects.scores[is_large] >= SUBJECT_FACTOR * settings.min_score).any())


def _probe(
    photo: Image.Image,
    side: int,
    settings: ImageSettings,
    objects_in: Callable[[Sequence[View]], Instances],
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the boxes, in the photo's frame, and the scores of the objects that no patch cuts."""
    patches = list(_patches(photo, side))
    zoom, (left, top, right, bottom) = settings.image_size / side, patches[0]
    width, height = math.ceil((right - left) * zoom), math.ceil((bottom - top) * zoom)
    sheet = Image.new("RGB", (settings.image_size, settings.image_size * 3 // 4))
    for i, patch in enumerate(patches):
        shown = photo.resize((width, height), Image.Resampling.BICUBIC, patch)
        sheet.paste(shown, (i % 2 * width, i // 2 * height))
    found = objects_in(views_of(sheet, settings))
    assert found.scores is not None
    cells = (found.boxes[:, :2] // (width, height)).clip(max=1).astype(int)
    boxes = found.boxes - np.tile(cells * (width, height), 2)
    is_whole = (np.hstack([boxes[:, :2], (width, height) - boxes[:, 2:]]) > SEAM_MARGIN).all(axis=1)
    corners = np.array(patches)[cells @ (1, 2), :2]
    return (boxes / zoom + np.tile(corners, 2))[is_whole], found.scores[is_whole]


def _patches(photo: Image.Image, side: int) -> Iterator[Window]:
    """Choose the most detailed of nine places in each quarter, since much of a slide is blank."""
    extent = np.minimum((side // 2, side * 3 // 8), photo.size)
    places = (np.arange(6).reshape(2, 3) + 0.5) / 6
    for ys, xs in itertools.product(places, places):
        corners = (np.array(list(itertools.product(xs, ys))) * (photo.size - extent)).astype(int)
        windows = [(x, y, x + int(extent[0]), y + int(extent[1])) for x, y in corners.tolist()]
        yield max(windows, key=lambda window: _detail(photo, window))


def _detail(photo: Image.Image, window: Window) -> float:
    grey = photo.resize((80, 60), Image.Resampling.NEAREST, window).convert("L").reduce(2)
    return float(np.abs(np.diff(np.asarray(grey, np.int16))).mean())
