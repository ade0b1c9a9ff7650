"""Finding out, for less than a pass, whether a photo needs tiles, and of which size.

A probe shows the network four patches of the photo, each a quarter of a tile, two at a time.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.images import network_input, size_of
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.inference.pipeline import View, draw_candidates
from owseg.inference.runner import Runner
from owseg.postprocess.answers import answer_for
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import CROWD_DENSITY, Window, are_subjects

LEAST_ZOOM, LONGEST_UNPROBED = 1.6, 1024
"""Tiles must enlarge by this much to be worth their time, and the photo be longer than this."""

FIRST_ZOOM, FURTHER_ZOOM, COARSEST_LAST_PROBE = 5, 3, 2
"""Probes zoom in until a pixel of their input spans at most two of the photo."""

SEAM_MARGIN = 2

SMALLEST_SEEN = 0.02
"""The whole view finds objects below this share of its long side only here and there."""

DOUBTFUL_WEIGHT = 0.25
"""Any texture yields some objects that barely pass the threshold, so those count for less."""

CROWD_AROUND_A_SUBJECT = 32
"""If a photo has a subject, small things are only its background, unless a probe finds so many."""

TILE_IN_OBJECTS = 16
"""A tile is at most so many of the median object long, unless the network would enlarge it."""


def is_probed(size: Size, settings: ImageSettings) -> bool:
    """Tell whether a photo is so much larger than the network's input that tiles could help."""
    return max(size) > max(LONGEST_UNPROBED, LEAST_ZOOM * settings.image_size)


def needed_tile_side(
    runner: Runner, photo: Image.Image, settings: ImageSettings, whole: Callable[[], Instances]
) -> int | None:
    """Return the tiles' long side if the photo is full of objects that its whole view misses.

    Args:
        whole: finds the objects of the whole view.
    """
    # The finest comes first, since a coarser one would take clumps of small objects for objects.
    for side in sorted(_probed_sides(size_of(photo), settings)):
        patches = sorted(_patches(photo, side), key=partial(_detail, photo), reverse=True)
        look = partial(_look, runner, photo, settings, settings.image_size / side)
        boxes, weights = look(patches[:2])
        # Most everyday photos end here, for half of the cost.
        if weights.sum() < CROWD_DENSITY / 4:
            continue
        boxes, weights = map(np.concatenate, zip((boxes, weights), look(patches[2:]), strict=True))
        seen, lengths = whole(), (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        offsets = np.abs(boxes[:, None] - seen.boxes).max(axis=2).min(axis=1, initial=np.inf)
        is_missed = (offsets > lengths / 4) | (lengths < SMALLEST_SEEN * max(photo.size))
        has_subject = are_subjects(seen, photo.width * photo.height, settings).any()
        fewest = CROWD_AROUND_A_SUBJECT if has_subject else CROWD_DENSITY
        if weights[is_missed].sum() >= fewest:
            # Sides double, so that similar photos get the same tiles and comparable counts.
            native = round(settings.image_size * settings.predict_zoom)
            longest = min(TILE_IN_OBJECTS * np.median(lengths[is_missed]), max(photo.size) / 2)
            return native << max(0, math.floor(math.log2(longest / native)))
    return None


def _probed_sides(size: Size, settings: ImageSettings) -> Iterator[int]:
    """Yield the ever smaller tile sides at which to look."""
    side, zoom, goes_on = max(size), FIRST_ZOOM, is_probed(size, settings)
    while goes_on:
        side, zoom = max(side // zoom, settings.image_size), FURTHER_ZOOM
        goes_on = side > COARSEST_LAST_PROBE * settings.image_size
        yield side


def _look(
    runner: Runner, photo: Image.Image, settings: ImageSettings, zoom: float, patches: list[Window]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Segment patches, one above the other, in one pass.

    Returns:
        The (N, 4) boxes in the photo of the objects that no patch cuts, and how much each counts.
    """
    left, top, right, bottom = patches[0]
    width, height = math.ceil((right - left) * zoom), math.ceil((bottom - top) * zoom)
    shown = [photo.resize((width, height), Image.Resampling.BICUBIC, each) for each in patches]
    sheet = Image.fromarray(np.vstack([np.asarray(each) for each in shown]))
    pixels, answer = network_input(sheet, max(sheet.size)), answer_for(None, None, settings)
    view = View((0, 0, *sheet.size), (pixels.shape[0], pixels.shape[1]), pixels)
    found = answer.select(*draw_candidates(runner, [[view]], answer))
    assert found.scores is not None
    rows = (found.boxes[:, 1] // height).astype(int)
    boxes = found.boxes - np.outer(rows, (0, height, 0, height))
    is_whole = (np.hstack([boxes[:, :2], (width, height) - boxes[:, 2:]]) > SEAM_MARGIN).all(axis=1)
    boxes = boxes / zoom + np.tile(np.array(patches)[rows, :2], 2)
    is_sure = found.scores >= settings.sure_factor * settings.min_score
    return boxes[is_whole], np.where(is_sure, 1, DOUBTFUL_WEIGHT)[is_whole]


def _patches(photo: Image.Image, side: int) -> Iterator[Window]:
    """Choose the most detailed of nine places in each quarter, since much of a slide is blank."""
    extent = np.minimum((side // 2, side * 3 // 8), photo.size)
    half = np.divide(photo.size, 2)
    offsets = np.array(list(itertools.product((0.1, 0.5, 0.9), repeat=2))) * (half - extent)
    for quarter in itertools.product((0, 1), repeat=2):
        corners = (quarter * half + offsets).clip(0, photo.size - extent).astype(int)
        windows = [(x, y, x + int(extent[0]), y + int(extent[1])) for x, y in corners.tolist()]
        yield max(windows, key=partial(_detail, photo))


def _detail(photo: Image.Image, window: Window) -> float:
    grey = photo.resize((80, 60), Image.Resampling.NEAREST, window).convert("L").reduce(2)
    return float(np.abs(np.diff(np.asarray(grey, np.int16))).mean())
