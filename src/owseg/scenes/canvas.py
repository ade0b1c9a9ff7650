"""An image that objects are pasted into, with the mask of what stays visible of each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps

from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.rle import encode_crop
from owseg.core.sample import Sample

LEAST_VISIBLE = 0.25
FEWEST_PIXELS = 20
"""An object with less than this share, or fewer pixels, in view counts as a crowd."""

LEAST_CONTRAST = 12
"""The least mean difference, in grey levels, between a pasted object and what it covers."""


@dataclass(frozen=True)
class Layer:
    """A mask on the canvas.

    Attributes:
        mask: its pixels from (top, left) on, within the canvas. Later objects are cut out of it.
        area: its area before the border or other objects hid any of it.
    """

    top: int
    left: int
    mask: NDArray[np.bool_]
    area: float
    is_part: bool = False
    is_crowd: bool = False

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.mask.shape
        return np.s_[self.top : self.top + height, self.left : self.left + width]


@dataclass(frozen=True)
class Shadow:
    """The drop shadow of a scene's objects: its darkness, and its xy offset in object lengths."""

    darkness: float
    offset: NDArray[np.float64]


class SceneCanvas:
    """A scene while it is composed. Each object that is pasted hides those before it."""

    def __init__(self, image: Image.Image, shadow: Shadow) -> None:
        self.image, self.shadow = image, shadow
        self._layers: list[Layer] = []
        # For each pixel, the number of the last object pasted there, counting layers from 1.
        self._topmost = np.zeros((image.height, image.width), np.int32)

    def show_photo(
        self,
        sample: Sample,
        parts: Instances,
        source: NDArray[np.float64],
        target: NDArray[np.int64],
    ) -> None:
        """Resize the xyxy `source` of a photo into the xyxy `target`, with its masks."""
        extent = target[2:] - target[:2]
        shown = sample.photo().resize(extent.tolist(), Image.Resampling.BICUBIC, tuple(source))
        self.image.paste(shown, target[:2].tolist())
        scale = extent / (source[2:] - source[:2])
        for objects, is_part in ((sample.objects, False), (parts, True)):
            for (top, left, mask), is_crowd in zip(
                objects.masks.crops(), objects.is_crowd, strict=True
            ):
                corner = ((left, top) - source[:2]) * scale
                start = np.floor(corner).clip(0, extent)
                stop = np.ceil(corner + mask.shape[::-1] * scale).clip(0, extent)
                if (stop <= start).any():
                    continue
                region = (np.stack([start, stop]) - corner) / scale
                resized = _resampled(mask, region.ravel(), stop - start)
                x, y = (start + target[:2]).astype(int)
                area = mask.sum() * scale.prod()
                self._layers.append(Layer(y, x, resized, area, is_part, is_crowd))

    def paste(self, cutout: Image.Image, centre: NDArray[np.float64]) -> None:
        """Put an RGBA object on top, around the xy `centre`, unless it would not show there."""
        left, top = np.rint(centre - np.divide(cutout.size, 2)).astype(int).tolist()
        whole = np.asarray(cutout.getchannel("A")) > 127
        behind = np.asarray(self.image.crop((left, top, left + cutout.width, top + cutout.height)))
        change = np.abs(np.asarray(cutout, np.int16)[whole, :3] - behind[whole]).max(axis=1)
        if change.sum() <= LEAST_CONTRAST * whole.sum():
            return
        paste_with_shadow(self.image, cutout, (left, top), self.shadow)
        height, width = self._topmost.shape
        mask = whole[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
        if mask.size:
            self._layers.append(Layer(max(top, 0), max(left, 0), mask, whole.sum()))
            self._topmost[self._layers[-1].window][mask] = len(self._layers)

    def labels(self) -> tuple[Instances, Instances]:
        """Return the objects and the parts. An object that is mostly hidden counts as a crowd."""
        size = (self.image.height, self.image.width)
        counts, is_crowd, is_part = [], [], []
        for number, layer in enumerate(self._layers, start=1):
            visible = layer.mask & (self._topmost[layer.window] <= number)
            is_hidden = visible.sum() < max(LEAST_VISIBLE * layer.area, FEWEST_PIXELS)
            if visible.any() and not (is_hidden and layer.is_part):
                counts.append(encode_crop(visible, layer.top, layer.left, size))
                is_crowd.append(layer.is_crowd or is_hidden)
                is_part.append(layer.is_part)
        found = Instances.from_masks(Masks(tuple(counts), size), crowd=np.array(is_crowd, bool))
        parts = np.array(is_part, bool)
        return found[~parts], found[parts]


def _resampled(
    mask: NDArray[np.bool_], region: NDArray[np.float64], extent: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Resize an xyxy `region` of a mask, which may reach beyond it, to the xy `extent`."""
    grey, size = Image.fromarray(mask).convert("L"), extent.astype(int).tolist()
    method, bilinear = Image.Transform.EXTENT, Image.Resampling.BILINEAR
    return np.asarray(grey.transform(size, method, region.tolist(), bilinear)) > 127


def paste_with_shadow(
    image: Image.Image, cutout: Image.Image, corner: tuple[int, int], shadow: Shadow
) -> None:
    if shadow.darkness:
        length = np.sqrt(cutout.width * cutout.height)
        margin = round(0.15 * length) + 1
        alpha = ImageOps.expand(cutout.getchannel("A"), margin)
        blurred = alpha.filter(ImageFilter.BoxBlur(float(margin) / 3))
        shifted = np.rint(corner + shadow.offset * length - margin).astype(int).tolist()
        image.paste("black", shifted, blurred.point(lambda value: value * shadow.darkness))
    image.paste(cutout, corner, cutout)
