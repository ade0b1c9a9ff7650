"""Growing and trimming a mask by a click.

The model answers a click with a whole new mask. Of the difference, only the part under the click is
used, so that nothing changes elsewhere.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from owseg.app.strokes import dilated
from owseg.app.suggester import MOST_OFFERED, distinct
from owseg.core import rle
from owseg.core.components import label_pieces
from owseg.core.masks import Masks
from owseg.inference.encoded_image import EncodedImage

Point = tuple[float, float]

RIM_SHARE = 0.004
"""Two masks of one object differ along its outline by about this share of the photo's long side."""

MOST_TRIMMED = 0.9
ANCHOR_GRID = 200


def grown(image: EncodedImage, mask: Masks, click: Point, erased: Masks, others: Masks) -> Masks:
    """Return the masks that adding the clicked part may give, best first.

    Args:
        erased: what the user has taken from the mask. Only a click on it brings any of that back.
        others: the other objects, which keep their pixels.
    """
    together = image.prompt(points=[_anchor(mask, click), click]).masks
    barred = (mask + others + _apart_from(erased, click)).union()
    offered = together[:1] + image.prompt(points=[click]).masks + together[1:]
    parts = _clicked_parts(minus(offered, barred), [mask] * len(offered), click)
    return Masks(tuple((mask + part).union().counts[0] for part in _few(parts, mask)), mask.size)


def trimmed(image: EncodedImage, mask: Masks, click: Point, painted: Masks) -> Masks:
    """Return the masks that removing the clicked part may leave, best first.

    Args:
        painted: what the user has added to the mask. Only a click on it removes any of that.
    """
    kept = image.prompt(points=[_anchor(mask, click), click], labels=[1, 0]).masks
    lost = Masks(tuple(minus(mask, kept[i]).counts[0] for i in range(len(kept))), mask.size)
    removed = lost[:1] + image.prompt(points=[click]).masks.within(mask) + lost[1:]
    removed = minus(removed, _apart_from(painted, click))
    removed = removed[removed.areas() <= MOST_TRIMMED * mask.areas()[0]]
    half = mask.areas()[0] / 2
    rests = [minus(mask, removed[i]) for i in range(len(removed))]
    # Taking most of a mask is seldom meant, so such an offer comes after the others.
    parts = sorted(_clicked_parts(removed, rests, click), key=lambda part: part.areas()[0] > half)
    return Masks(tuple(minus(mask, part).counts[0] for part in _few(parts, mask)), mask.size)


def minus(masks: Masks, region: Masks) -> Masks:
    """Take the single mask `region` out of each mask."""
    (taken,) = region.counts
    return Masks(tuple(rle.subtract(each, taken, masks.size) for each in masks.counts), masks.size)


def _clicked_parts(regions: Masks, neighbours: list[Masks], click: Point) -> Iterator[Masks]:
    """Yield the connected part under the click, of each region that has one.

    A thin rim along a region's neighbour connects nothing, or it would reach all round the object.
    """
    size, rim = regions.size, max(2, round(RIM_SHARE * max(regions.size)))
    for (top, left, crop), neighbour in zip(regions.crops(), neighbours, strict=True):
        row, column = int(click[1]) - top, int(click[0]) - left
        if not (0 <= row < crop.shape[0] and 0 <= column < crop.shape[1] and crop[row, column]):
            continue
        rows = np.arange(top - rim, top + crop.shape[0] + rim)
        columns = np.arange(left - rim, left + crop.shape[1] + rim)
        beside = np.zeros((len(rows), len(columns)), bool)
        ((y, x, near),) = neighbour.sampled(rows, columns)
        beside[y : y + near.shape[0], x : x + near.shape[1]] = near
        core = crop & ~dilated(beside, rim)[rim:-rim, rim:-rim]
        around = np.s_[max(row - rim, 0) : row + rim + 1, max(column - rim, 0) : column + rim + 1]
        core[around] = crop[around]
        pieces = label_pieces(core, diagonal=False)[0]
        part = crop & dilated(pieces == pieces[row, column], 2 * rim)
        yield Masks((rle.encode_crop(part, top, left, size),), size)


def _apart_from(region: Masks, click: Point) -> Masks:
    """Leave out the connected part of a region that lies under the click, if any."""
    nothing = Masks((), region.size).union()
    return minus(region, next(_clicked_parts(region, [nothing], click), nothing))


def _anchor(mask: Masks, click: Point) -> Point:
    """Choose a point that stands for the object: deep in its largest piece, far from the click."""
    ((top, left, crop),) = mask.crops()
    step = 1 + min(crop.shape) // ANCHOR_GRID
    coarse = dilated(crop, step // 2)[::step, ::step]
    pieces = label_pieces(coarse)[0]
    inner = np.pad(pieces == 1 + np.bincount(pieces.ravel(), minlength=2)[1:].argmax(), 1)
    depth = np.zeros(coarse.shape)
    while inner.any():  # Peel off one layer of pixels at a time.
        depth += inner[1:-1, 1:-1]
        inner[1:-1, 1:-1] &= inner[:-2, 1:-1] & inner[2:, 1:-1] & inner[1:-1, :-2] & inner[1:-1, 2:]
    ys, xs = np.indices(coarse.shape) * step + np.array([top, left])[:, None, None] + 0.5
    best = (depth * np.hypot(xs - click[0], ys - click[1])).argmax()
    return float(xs.flat[best]), float(ys.flat[best])


def _few(parts: Iterable[Masks], mask: Masks) -> list[Masks]:
    joined = sum(parts, Masks((), mask.size))
    return [joined[i] for i in distinct(joined.iou(joined), range(len(joined)))[:MOST_OFFERED]]
