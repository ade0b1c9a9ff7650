"""The photos, cut-outs and object-free patches that scenes are made of."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage

from owseg.core.instances import Instances
from owseg.core.sample import Sample

SMALLEST_CUTOUT = 40
LEAST_BOX_FILL = 0.2
PART_SHARE = 0.35
"""The share of the cut-outs that are parts, and not annotations."""

PATCH_TRIES = 40


@dataclass(frozen=True)
class Library:
    """A training set, and a function that returns each sample's parts."""

    samples: Sequence[Sample]
    parts: Callable[[Sample], Instances]

    def sample(self, random: Generator) -> Sample:
        return self.samples[int(random.integers(len(self.samples)))]

    def cutouts(self, random: Generator, count: int) -> list[Image.Image]:
        """Cut a photo's best part, or up to `count` of its objects of one class, out as RGBA.

        The class is drawn before the photo, so that the commonest one does not fill all scenes.
        """
        if random.random() < PART_SHARE or not self._by_class:
            sample = self.sample(random)
            parts = self.parts(sample)
            objects = parts[_is_whole(parts)][:1]
        else:
            photos = self._by_class[random.integers(len(self._by_class))]
            sample, objects = photos[random.integers(len(photos))]
        if not len(objects):
            return []
        photo, cutouts = sample.photo(), []
        for top, left, mask in objects.masks[random.permutation(len(objects))[:count]].crops():
            if ndimage.label(mask)[1] == 1:
                cutout = photo.crop((left, top, left + mask.shape[1], top + mask.shape[0]))
                alpha = Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(0.7))
                cutout.putalpha(alpha)
                cutouts.append(cutout)
        return cutouts

    def empty_patch(self, random: Generator, share: float) -> Image.Image | None:
        """Find a square without any known object, whose side is `share` of the short side."""
        for _ in range(PATCH_TRIES):
            sample = self.sample(random)
            side = max(1, round(share * min(sample.size)))
            corner = random.integers(np.subtract(sample.size[::-1], side - 1))
            boxes = np.concatenate([sample.objects.boxes, self.parts(sample).boxes])
            if not ((boxes[:, :2] < corner + side) & (boxes[:, 2:] > corner)).all(axis=1).any():
                left, top = corner.tolist()
                return sample.photo().crop((left, top, left + side, top + side))
        return None

    def texture(self, random: Generator, side: int) -> Image.Image:
        """Enlarge a random square of a random photo to `side` pixels."""
        photo = self.sample(random).photo()
        extent = random.uniform(0.05, 0.3) * min(photo.size)
        corner = random.uniform(0, np.subtract(photo.size, extent))
        return photo.resize((side, side), box=(*corner, *(corner + extent)))

    @cached_property
    def _by_class(self) -> list[list[tuple[Sample, Instances]]]:
        """For each class, the photos that show whole objects of it, with those objects."""
        found = defaultdict(list)
        for sample in self.samples:
            objects = sample.objects[~sample.objects.is_crowd & _is_whole(sample.objects)]
            names = (
                np.zeros(len(objects), str) if objects.categories is None else objects.categories
            )
            for name in np.unique(names):
                found[name].append((sample, objects[names == name]))
        return [found[name] for name in sorted(found)]


def _is_whole(objects: Instances) -> NDArray[np.bool_]:
    """Say which objects are large enough to paste, and not cut off by the photo's border."""
    boxes = objects.masks.boxes()
    sides = boxes[:, 2:] - boxes[:, :2]
    is_inside = (boxes[:, :2] > 1) & (boxes[:, 2:] < np.subtract(objects.masks.size[::-1], 1))
    is_solid = objects.masks.areas() >= LEAST_BOX_FILL * sides.prod(axis=1)
    return is_inside.all(axis=1) & is_solid & (sides.max(axis=1) >= SMALLEST_CUTOUT)
