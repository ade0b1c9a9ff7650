"""Small copies of frames, and the optical flow from one to the next."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.extras import warn_if_overwritten
from owseg.core.images import size_of
from owseg.core.types import Size
from owseg.tracking.motion import STILL, Motion, Points, fit_motion

warn_if_overwritten("opencv-python-headless", "opencv-python")
warn_if_overwritten("opencv-python-headless", "opencv-contrib-python")

LONG_SIDE = 640

FLOW_SIDE = 320
"""The flow only suggests each object's step, so it is found in still smaller copies."""

SHORTEST_SIDE = 64
"""DIS needs a few of its patches at each scale."""

BLUR = 0.6
"""The standard deviation, in thumbnail pixels, of the smoothing that damps noise."""

GRID = 32
"""The camera's motion and any cut are judged from this many points along each side."""

CUT_SHARE = 0.35
"""At a cut, the error that the flow leaves is more than this share of the frames' contrast."""

MOST_GAIN = 1.4
"""The exposure may change by this factor from one frame to the next."""

NOISE = 3
"""Grey levels that are added to the contrast, so that noise on a blank wall is no cut."""

TOLERANCE = 36
"""The difference of two colours, in grey levels, at which they count as wholly unlike."""

Window = tuple[slice, slice]
"""Rows and columns of a frame's grid."""

_THREAD_SETTING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A frame, shrunken and smoothed. Points are given in the pixels of the whole frame.

    Attributes:
        size: the whole frame's.
        maps: the encoder's (h, w, C) maps, which span the frame. The last is the finest, and its
            cells are the frame's grid.
        exposure: its brightness relative to other frames of the video, in stops. It drifts
            without bound in a long stream, so only differences are used.
    """

    pixels: NDArray[np.uint8]
    size: Size
    maps: Sequence[NDArray[np.float32]]
    exposure: float = 0

    @classmethod
    def of(cls, photo: Image.Image, maps: Sequence[NDArray[np.float32]]) -> "Thumbnail":
        size = _shrunken(photo.size, LONG_SIDE)
        small = photo.reduce(max(1, max(photo.size) // LONG_SIDE))
        small = small.resize(size, Image.Resampling.BILINEAR)
        pixels = np.asarray(cv2.GaussianBlur(np.asarray(small), (0, 0), BLUR), np.uint8)
        return cls(pixels, size_of(photo), maps)

    @property
    def pixel(self) -> float:
        """The side of one of its pixels, in those of the whole frame."""
        return max(self.size) / max(self.pixels.shape[:2])

    @property
    def grid_shape(self) -> Size:
        return self.maps[-1].shape[0], self.maps[-1].shape[1]

    @property
    def whole_grid(self) -> Window:
        return slice(0, self.grid_shape[0]), slice(0, self.grid_shape[1])

    @property
    def cell_area(self) -> float:
        return math.prod(self.size) / math.prod(self.grid_shape)

    def in_cells(self, points: Points) -> Points:
        """Convert points from the frame's pixels to the cells of its grid."""
        (rows, columns), (height, width) = self.grid_shape, self.size
        return np.asarray(points.real * (columns / width) + 1j * points.imag * (rows / height))

    def cell_centres(self, window: Window) -> Points:
        y, x = (
            (np.arange(cells)[span] + 0.5) * (side / cells)
            for span, cells, side in zip(window, self.grid_shape, self.size, strict=True)
        )
        return x + 1j * y[:, None]

    def features(self, cells: NDArray[np.int64]) -> list[NDArray[np.float32]]:
        """Return the (N, C) values of each map at cells of the grid, which count row by row."""
        if not len(cells):
            return [np.zeros((0, maps.shape[2]), np.float32) for maps in self.maps]
        rows, columns = np.divmod(cells, self.grid_shape[1])
        centres = columns + 0.5 + 1j * (rows + 0.5)
        coarse = [sampled(maps, centres, self.grid_shape) for maps in self.maps[:-1]]
        return [*coarse, self.maps[-1][rows, columns]]

    def resized_like(self, other: "Thumbnail") -> "Thumbnail":
        if self.size == other.size:
            return self
        pixels = cv2.resize(self.pixels, other.pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
        return replace(self, pixels=np.asarray(pixels), size=other.size)

    def colours(self, points: Points) -> NDArray[np.float32]:
        """Return the (..., 3) colours at the points."""
        return sampled(self.pixels, points, self.size)

    def gain_over(self, earlier: "Thumbnail") -> float:
        """Return the factor by which it is brighter than an earlier frame."""
        return math.exp2(self.exposure - earlier.exposure)

    def holds(self, points: Points) -> NDArray[np.bool_]:
        (height, width), x, y = self.size, points.real, points.imag
        return (x >= 0) & (x <= width) & (y >= 0) & (y <= height)

    def spread_points(self) -> Points:
        """Return points that are spread evenly over the frame."""
        steps = (np.arange(GRID) + 0.5) / GRID
        return (steps * self.size[1] + 1j * steps[:, None] * self.size[0]).ravel()


@dataclass(frozen=True)
class Flow:
    """How the points of one frame have moved in the next.

    Attributes:
        field: (h, w, 2) xy steps, in the pixels of the whole frame.
        after: the later frame, with its exposure.
        camera: the motion of most of the frame.
    """

    field: NDArray[np.float32]
    after: Thumbnail
    camera: Motion = STILL

    @classmethod
    def between(cls, before: Thumbnail, after: Thumbnail) -> "Flow | None":
        """Return the flow, or `None` if it cannot explain the later frame, as at a cut."""
        flow, starts = cls(_dense_flow(before, after), after), before.spread_points()
        ends = flow.moved(starts)
        if (is_seen := after.holds(ends)).mean() < 0.5:
            return None
        starts, ends = starts[is_seen], ends[is_seen]
        old, new = before.colours(starts), after.colours(ends)
        ratios = (new.sum(axis=1) + 1) / (old.sum(axis=1) + 1)
        gain = float(np.median(ratios).clip(1 / MOST_GAIN, MOST_GAIN))
        contrast = max(np.abs(each - each.mean(axis=0)).mean() for each in (gain * old, new))
        if np.abs(gain * old - new).mean() > CUT_SHARE * (contrast + NOISE):
            return None
        camera = fit_motion(starts, ends, np.ones(len(starts)), STILL, after.pixel)
        return cls(flow.field, replace(after, exposure=before.exposure + math.log2(gain)), camera)

    def moved(self, points: Points) -> Points:
        steps = sampled(self.field, points, self.after.size)
        return points + steps[..., 0] + 1j * steps[..., 1]


def likeness(colours: NDArray[np.floating], others: NDArray[np.floating]) -> NDArray[np.float32]:
    """Compare (..., 3) colours, from 1 for the same to 0."""
    difference = np.abs(colours - others) @ np.full(3, 1 / 3, np.float32)
    return (1 - difference / TOLERANCE).clip(0)


def _shrunken(sides: Sequence[int], long_side: int) -> tuple[int, int]:
    shrinking = max(1, max(sides) / long_side)
    first, second = (max(SHORTEST_SIDE, round(side / shrinking)) for side in sides)
    return first, second


def _dense_flow(before: Thumbnail, after: Thumbnail) -> NDArray[np.float32]:
    """Run dense inverse search (Kroeger et al., 2016), down to half of `FLOW_SIDE`."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(1)
    size = _shrunken(after.pixels.shape[1::-1], FLOW_SIDE)
    greys = (cv2.cvtColor(each.pixels, cv2.COLOR_RGB2GRAY) for each in (before, after))
    old, new = (cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in greys)
    field = search.calc(old, new, None)  # type: ignore[call-overload]
    height, width = np.divide(after.size, new.shape).tolist()
    return field * np.array([width, height], np.float32)


def sampled(image: NDArray[Any], points: Points, size: Size) -> NDArray[np.float32]:
    """Interpolate an (h, w, C) image that spans a frame of `size`, at points of any shape."""
    rows = points.reshape(-1, points.shape[-1])
    x = (rows.real * (image.shape[1] / size[1]) - 0.5).astype(np.float32)
    y = (rows.imag * (image.shape[0] / size[0]) - 0.5).astype(np.float32)
    values = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values.reshape(*points.shape, -1).astype(np.float32)


@contextmanager
def thread_limit(threads: int) -> Iterator[None]:
    """Limit OpenCV's threads within the block, and then restore its setting.

    That setting is the whole process's, so the trackers of several cameras take turns here.
    """
    with _THREAD_SETTING:
        before = cv2.getNumThreads()
        cv2.setNumThreads(min(threads, before))
        try:
            yield
        finally:
            cv2.setNumThreads(before)
