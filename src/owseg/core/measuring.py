"""The sizes, shapes and colours of masks, computed from their runs without decoding them.

The definitions are those of scikit-image's `regionprops`, in which a pixel's centre has whole
coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.errors import UsageError
from owseg.core.masks import Masks
from owseg.core.units import PixelScale

Integers = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Table = dict[str, NDArray[Any]]
"""Columns by their names, each with one value for each object."""

BATCH_BYTES = 2**17
"""How much RLE is measured at once. This bounds the memory, and keeps the work in the cache."""

STRIP_PIXELS = 2**21

OUTLINE_LENGTHS = np.zeros((5, 5))
"""What a pixel of the outline adds to the perimeter, by how many others it touches with its sides
and with its corners."""
OUTLINE_LENGTHS[2:4, :3] = 1
OUTLINE_LENGTHS[[0, 1], [2, 3]] = 2**0.5
OUTLINE_LENGTHS[1, 1:3] = (1 + 2**0.5) / 2


class Runs(NamedTuple):
    """Vertical runs of foreground, sorted by mask, column and row. `bottom` is exclusive."""

    mask: Integers
    column: Integers
    top: Integers
    bottom: Integers


def measure_masks(masks: Masks, scale: PixelScale) -> Table:
    """Return each mask's position in pixels, and its size and shape in the scale's unit."""
    boxes = masks.boxes().astype(np.int64)
    parts = [_sums(runs, boxes[batch]) for batch, runs in _batches(masks)]
    pixels, x, y, xx, xy, yy, outline, hull = np.hstack([np.zeros((8, 0)), *parts])
    with np.errstate(invalid="ignore"):  # An empty mask has no shape, which NaN stands for.
        x, y, solidity = x / pixels, y / pixels, pixels / hull
        xx, xy, yy = xx / pixels - x * x, xy / pixels - x * y, yy / pixels - y * y
        # Where pixels are not square, the box tells how much of the outline runs each way.
        sides = boxes[:, 2:] - boxes[:, :2]
        outline_step = np.nan_to_num(sides @ np.hypot(*scale.steps) / sides.sum(axis=1))
    covariance = scale.steps @ np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2) @ scale.steps.T
    a, b, _, c = covariance.reshape(-1, 4).T
    mean, spread = (a + c) / 2, np.hypot((a - c) / 2, b)
    area = pixels.astype(np.int64) if scale.unit == "px" else pixels * scale.area
    return {
        "centroid_x_px": x + boxes[:, 0],
        "centroid_y_px": y + boxes[:, 1],
        **{f"{side}_px": boxes[:, i] for i, side in enumerate(("left", "top", "right", "bottom"))},
        scale.area_name("area"): area,
        scale.length_name("perimeter"): outline * outline_step,
        scale.length_name("equivalent_diameter"): np.sqrt(4 * area / np.pi),
        scale.length_name("major_axis"): 4 * np.sqrt(mean + spread),
        scale.length_name("minor_axis"): 4 * np.sqrt(np.maximum(mean - spread, 0)),
        "orientation_deg": np.degrees(np.arctan2(2 * xy, yy - xx) / 2),
        "solidity": solidity,
        "touches_border": touches_border(masks),
    }


def touches_border(masks: Masks) -> NDArray[np.bool_]:
    """Tell which masks have a pixel in the image's first or last row or column."""
    boxes = masks.boxes()
    return (boxes == [0, 0, *masks.size[::-1]]).any(axis=1) & boxes.any(axis=1)


def mean_colours(masks: Masks, photo: Image.Image) -> Table:
    """Average an RGB photo within each mask. The photo is read in strips, and never copied."""
    runs, (height, width) = _all_runs(masks), masks.size
    starts = runs.column.astype(np.int64) * height + runs.top
    order = np.argsort(starts)
    edges = np.append(np.arange(0, width, max(1, STRIP_PIXELS // height)), width)
    firsts = runs.column[order].searchsorted(edges)
    sums = np.zeros((len(masks), 3))
    for (left, right), (first, last) in zip(
        pairwise(edges.tolist()), pairwise(firsts), strict=True
    ):
        if len(own := order[first:last]):
            # One more column keeps the end of the last run within the strip.
            strip = photo.crop((left, 0, right + 1, height)).transpose(Image.Transpose.TRANSPOSE)
            bounds = np.column_stack([starts[own], starts[own] + runs.bottom[own] - runs.top[own]])
            for total, band in zip(sums.T, strip.split(), strict=True):
                pixels = np.asarray(band).ravel()
                parts = np.add.reduceat(pixels, bounds.ravel() - left * height, dtype=np.uint32)
                np.add.at(total, runs.mask[own], parts[::2].astype(float))
    with np.errstate(invalid="ignore"):
        means = sums.T / np.bincount(runs.mask, runs.bottom - runs.top, len(masks))
    return dict(zip(("mean_red", "mean_green", "mean_blue"), means, strict=True))


def covered_pixels(masks: Masks) -> int:
    """Count the pixels that lie in any mask."""
    runs = _all_runs(masks)
    offsets = runs.column.astype(np.int64) * masks.size[0]
    # With starts and stops sorted apart, the n-th pair still covers what the runs cover.
    starts, stops = np.sort(offsets + runs.top), np.sort(offsets + runs.bottom)
    return int((stops - np.maximum(starts, np.append(0, stops)[:-1])).sum())


@dataclass(frozen=True)
class ObjectFilter:
    """Which objects to keep, by their area in pixels and by whether the border cuts them off."""

    min_area: float | None = None
    max_area: float | None = None
    drop_border: bool = False

    def __post_init__(self) -> None:
        for name, area in (("min_area", self.min_area), ("max_area", self.max_area)):
            if area is not None and not area >= 0:
                raise UsageError(f"`{name}` must be 0 or more pixels, not {area}.")
        if self.max_area is not None and self.max_area < (self.min_area or 0):
            raise UsageError("`max_area` is less than `min_area`, so no object would be kept.")

    def keeps(self, masks: Masks) -> NDArray[np.bool_]:
        areas = masks.areas()
        is_kept = areas >= (self.min_area or 0)
        if self.max_area is not None:
            is_kept &= areas <= self.max_area
        return is_kept & ~touches_border(masks) if self.drop_border else is_kept


def _batches(masks: Masks) -> Iterator[tuple[slice, Runs]]:
    """Yield the runs of a few masks at a time. Within a batch, masks are numbered from 0."""
    height = masks.size[0]
    numbers = np.cumsum([len(each) for each in masks.counts]) // BATCH_BYTES
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    for first, last in pairwise([*firsts, len(masks)]):
        spans, owners = rle.foreground_runs(masks.counts[first:last])
        # COCO's runs go on from the bottom of one column to the top of the next.
        columns, run = _ranges(spans[:, 0] // height, (spans[:, 1] - 1) // height + 1)
        top, bottom = (spans[run].T - columns * height).clip(0, height)
        yield slice(first, last), Runs(owners[run], columns, top, bottom)


def _all_runs(masks: Masks) -> Runs:
    parts = [
        np.array([runs.mask + batch.start, *runs[1:]], np.int32) for batch, runs in _batches(masks)
    ]
    return Runs(*np.hstack([np.zeros((4, 0), np.int32), *parts]))


def _ranges(starts: Integers, stops: Integers) -> tuple[Integers, Integers]:
    """Join many ranges of whole numbers. Also return the range that each number is from."""
    lengths = stops - starts
    source = np.repeat(np.arange(len(starts)), lengths)
    return np.arange(len(source)) + (stops - lengths.cumsum())[source], source


def _sums(runs: Runs, boxes: Integers) -> Floats:
    """Return the (8, N) area, sums of x, y, x², xy and y² within the box, perimeter and hull."""
    if not len(runs.mask):
        return np.zeros((8, len(boxes)))
    x = runs.column - boxes[runs.mask, 0]
    length = (runs.bottom - runs.top).astype(float)
    y = runs.top - boxes[runs.mask, 1] + (length - 1) / 2
    terms = [1, x, y, x * x, x * y, y * y + (length**2 - 1) / 12]
    moments = [np.bincount(runs.mask, length * term, len(boxes)) for term in terms]
    # The masks are laid side by side, an empty column apart, and then treated as one image.
    widths = boxes[:, 2] - boxes[:, 0] + 1
    spread = runs._replace(column=x + (widths.cumsum() - widths + 1)[runs.mask])
    return np.array([*moments, _perimeters(spread, len(boxes)), _hull_areas(spread, len(boxes))])


def _perimeters(runs: Runs, count: int) -> NDArray[Any]:
    """Measure the line through the centres of the pixels that have background at a side."""
    stride = int(runs.bottom.max()) + 2
    starts, stops = runs.column * stride + runs.top, runs.column * stride + runs.bottom
    # Sweep along five copies of the runs: themselves, which count 8, and those moved by a pixel
    # each way. The outline is where a run itself is, but not all four of the others.
    shifts, weights = np.array([0, -1, 1, -stride, stride]), np.array([8, 1, 1, 1, 1])
    places = (np.stack([starts, stops])[:, None] + shifts[:, None]).ravel()
    order = np.argsort(places, kind="stable")
    levels = np.repeat([*weights, *-weights], len(starts))[order].cumsum()
    places, stretches = places[order], np.flatnonzero((levels >= 8) & (levels < 12))
    outline, _ = _ranges(places[stretches], places[stretches + 1])

    def neighbours(*steps: int) -> Integers:
        found = np.zeros(len(outline), np.int64)
        for step in steps:
            others = outline.searchsorted(outline + step).clip(max=len(outline) - 1)
            is_there = outline[others] == outline + step
            found += is_there
            found[others[is_there]] += 1
        return found

    lengths = OUTLINE_LENGTHS[neighbours(1, stride), neighbours(stride - 1, stride + 1)]
    return np.bincount(runs.mask[starts.searchsorted(outline, "right") - 1], lengths, count)


def _hull_areas(runs: Runs, count: int) -> NDArray[Any]:
    """Count the pixels whose centres lie in the convex hull of the middles of the pixels' sides."""
    firsts = np.flatnonzero(np.diff(runs.column, prepend=-1))
    masks, columns = runs.mask[firsts], runs.column[firsts]
    tops, bottoms = runs.top[firsts], np.maximum.reduceat(runs.bottom, firsts) - 1
    # A mask in several pieces has empty columns, which the hull covers too.
    is_last = np.diff(masks, append=-1) != 0
    spanned, source = _ranges(columns, np.where(is_last, columns + 1, np.roll(columns, -1)))
    first, negated_last = (_lowest_rows(masks, columns, y, spanned) for y in (tops, -bottoms))
    return np.bincount(masks[source], np.maximum(1 - negated_last - first, 0), count)


def _lowest_rows(masks: Integers, columns: Integers, rows: Integers, at: Integers) -> Floats:
    """Return the hull's lowest row at the columns `at`, given the lowest pixel of each column."""
    # In half pixels, the middles of a pixel's left, upper and right side are whole numbers.
    x, y = (2 * columns[:, None] + [-1, 0, 1]).ravel(), (2 * rows[:, None] - [0, 1, 0]).ravel()
    firsts = np.flatnonzero(np.diff(x, prepend=-2))
    x, y, owners = x[firsts], np.minimum.reduceat(y, firsts), masks.repeat(3)[firsts]
    while True:
        dx, dy = np.diff(x), np.diff(y)
        is_dent = (dy[:-1] * dx[1:] >= dy[1:] * dx[:-1]) & (owners[:-2] == owners[2:])
        if not is_dent.any():
            return np.ceil(np.interp(2 * at, x, y) / 2 - 1e-7)
        is_kept = np.concatenate([[True], ~is_dent, [True]])
        x, y, owners = x[is_kept], y[is_kept], owners[is_kept]
