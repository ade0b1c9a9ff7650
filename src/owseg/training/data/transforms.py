"""Large-scale jitter and Cutout, as TOIS's appendix gives them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.images import box_scale
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.rle import encode_crop
from owseg.core.types import Size
from owseg.nn.features import Features

GREY = 128
CUTOUT_SHARES = (1 / 8, 1 / 3)


@dataclass(frozen=True)
class Jitter:
    """A photo that is resized to `scaled`, and cut or padded to a square.

    Attributes:
        corner: the (top, left) of the square within the resized photo.
    """

    photo: Size
    scaled: Size
    corner: tuple[int, int]
    side: int

    @classmethod
    def drawn(
        cls, photo: Size, side: int, scales: tuple[float, float], random: np.random.Generator
    ) -> "Jitter":
        """At a scale of 1, the photo's long side is the square's."""
        factor = random.uniform(min(scales), max(scales)) * side / max(photo)
        height, width = (max(1, round(each * factor)) for each in photo)
        top, left = (int(random.integers(max(each - side, 0) + 1)) for each in (height, width))
        return cls(photo, (height, width), (top, left), side)

    def pixels(self, photo: Image.Image) -> NDArray[np.uint8]:
        (top, left), (height, width) = self.corner, self._shown
        box = np.array([left, top, left + width, top + height]) * box_scale(self.scaled, self.photo)
        box = np.minimum(box, photo.size * 2)
        square = np.full((self.side, self.side, 3), GREY, np.uint8)
        shown = photo.resize((width, height), Image.Resampling.BICUBIC, tuple(box))
        square[:height, :width] = np.asarray(shown)
        return square

    def boxes(self, boxes: NDArray[np.float64]) -> NDArray[np.float64]:
        return boxes * box_scale(self.photo, self.scaled) - np.tile(self.corner[::-1], 2)

    def objects(self, objects: Instances) -> Instances:
        """Move masks onto the square, with new tight boxes. Those that vanish are dropped."""
        rows, columns = (
            ((np.arange(shown) + start + 0.5) * old / new).astype(int)
            for shown, start, old, new in zip(
                self._shown, self.corner, self.photo, self.scaled, strict=True
            )
        )
        size = (self.side, self.side)
        moved = objects.masks.sampled(rows, columns)
        masks = Masks(tuple(encode_crop(crop, top, left, size) for top, left, crop in moved), size)
        return replace(objects, masks=masks, boxes=masks.boxes())[masks.areas() > 0]

    @property
    def _shown(self) -> Size:
        return min(self.scaled[0], self.side), min(self.scaled[1], self.side)


@dataclass(frozen=True)
class Cutout:
    """A rectangle to erase, as (top, left) and (bottom, right) shares of the input's sides."""

    start: NDArray[np.float64]
    stop: NDArray[np.float64]

    @classmethod
    def drawn(cls, random: np.random.Generator) -> "Cutout":
        extent = random.uniform(*CUTOUT_SHARES, size=2)
        start = random.uniform(0, 1 - extent)
        return cls(start, start + extent)

    def from_pixels(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        erased = pixels.copy()
        erased[self._window(pixels.shape[:2])] = GREY
        return erased

    def from_features(self, features: Features) -> Features:
        """Put each channel's mean in the rectangle. Zero is no neutral value for a feature."""
        erased = {name: maps.clone() for name, maps in features.items()}
        for maps in erased.values():
            rows, columns = self._window(maps.shape[2:])
            maps[:, :, rows, columns] = maps.mean(dim=(2, 3), keepdim=True)
        return erased

    def _window(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        start, stop = (
            np.rint(share * shape).astype(int).tolist() for share in (self.start, self.stop)
        )
        return tuple(map(slice, start, stop))
