"""Reading and augmenting one training image. This runs in the loader's workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from owseg.bottom_up.store import PartStore
from owseg.core.errors import OwsegError
from owseg.core.images import input_size
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.methods.mask_rcnn.ldet import erase_background
from owseg.nn.batch import DUPLICATE_IOU, SoftLabels, Target, TargetObjects, boxes_in_input
from owseg.nn.features import Features
from owseg.nn.target_masks import TargetMasks
from owseg.scenes.store import StoredScene
from owseg.training.data.feature_cache import FeatureFiles, Pixels
from owseg.training.data.sampler import Draw
from owseg.training.data.transforms import Cutout, Jitter
from owseg.training.recipe import LoopSettings

Boxes = NDArray[np.float64]

NO_BOXES = np.zeros((0, 4))
NOVEL_IOU = 0.5


@dataclass(frozen=True)
class Example:
    """An image that is ready for the encoder, and its target.

    Attributes:
        file: where the cache keeps its features, unless the input will not come again.
        stored: the content of that file, if it exists.
        pixels: the input, unless `stored` makes it needless.
        erased: the input with a part erased, if the network is to see that instead.
        cutout: a rectangle to erase from the features.
        for_teacher: the same image as a teacher sees it, if that is at another zoom.
    """

    draw: Draw
    target: Target
    file: Path | None
    stored: Features | None
    pixels: Pixels | None
    erased: Pixels | None
    cutout: Cutout | None
    for_teacher: "Example | None" = None


@dataclass(frozen=True)
class TrainingDataset(Dataset[Example | OwsegError]):
    """Makes the example for any draw.

    Attributes:
        ignore_boxes: for each labelled sample, if given, the boxes of its unlabelled objects.
        scenes: further labelled images, whose indices follow those of `labelled`.
        other_kinds: for each labelled sample, if given, its objects that resemble no label.
    """

    labelled: Sequence[Sample]
    unlabelled: Sequence[Sample]
    parts: PartStore | None
    ignore_boxes: Sequence[Boxes]
    files: FeatureFiles
    settings: LoopSettings
    scenes: Sequence[StoredScene] = ()
    other_kinds: Sequence[Masks] = ()

    def __getitem__(self, draw: Draw) -> Example | OwsegError:
        """Return a user's error and do not raise it, or the loader would add a traceback to it."""
        try:
            if draw.is_labelled or not self.settings.student_zoom or self.settings.crop:
                return self._read(draw)
            return self._read_both_views(draw)
        except OwsegError as error:
            return error

    def _read_both_views(self, draw: Draw) -> Example:
        """The teacher sees a photo as prediction does, and the student after Cutout.

        With `flip` the student's view is always the mirrored one, so that only two are encoded.
        """
        config, photo = self.files.config, self.unlabelled[draw.index].size
        side = config.training_side(photo)
        zoom = config.predicting_sides(photo)[0] / side
        plain = replace(draw, is_flipped=False, size=input_size(photo, zoom * side))
        mirrored = replace(draw, is_flipped=self.settings.flip)
        student = self._read(mirrored, self.settings.student_zoom)
        cutout = Cutout.drawn(np.random.default_rng(draw.seed))
        return replace(student, cutout=cutout, for_teacher=self._read(plain, zoom))

    def _read(self, draw: Draw, zoom: float = 1) -> Example:
        settings, random = self.settings, np.random.default_rng(draw.seed)
        parts, ignore_boxes, is_complete = None, NO_BOXES, settings.labels == "complete"
        others = None
        if not draw.is_labelled:
            sample = self.unlabelled[draw.index]
        elif draw.index < len(self.labelled):
            sample = self.labelled[draw.index]
            parts = self._parts(sample)
            ignore_boxes = self.ignore_boxes[draw.index] if self.ignore_boxes else NO_BOXES
            if self.other_kinds:
                others = Instances.from_masks(self.other_kinds[draw.index])
        else:
            scene = self.scenes[draw.index - len(self.labelled)]
            sample, parts = scene.sample, scene.parts
            is_complete = is_complete or scene.is_synthetic
        objects = sample.objects

        file = stored = pixels = None
        if settings.crop:
            jitter = Jitter.drawn(sample.size, settings.crop, settings.scale_range, random)
            objects, ignore_boxes = jitter.objects(objects), jitter.boxes(ignore_boxes)
            parts = None if parts is None else jitter.objects(parts)
            others = jitter.objects(others) if others else None
            pixels = jitter.pixels(sample.photo())
            pixels = pixels[:, ::-1].copy() if draw.is_flipped else pixels
        else:
            file = self.files.path(sample, draw.is_flipped, zoom)
            stored = self.files.read(file)
            if stored is None or settings.erases_pixels:
                pixels = self.files.pixels(sample, draw.is_flipped, zoom)

        cutout, erased = Cutout.drawn(random), None
        if pixels is not None and settings.cutout == "image":
            erased = cutout.from_pixels(pixels)
        elif pixels is not None and settings.cutout == "background" and draw.is_labelled:
            erased = erase_background(pixels, _foreground(objects, parts, draw), random)
        target = target_of(
            objects, draw.size, parts, ignore_boxes, draw.is_flipped, is_complete, draw.seed
        )
        if others:
            placed = TargetObjects.of(others, draw.size, draw.is_flipped)
            target = replace(target, soft_labels=SoftLabels(placed, torch.zeros(len(placed))))
        from_features = cutout if settings.cutout == "features" else None
        return Example(draw, target, file, stored, pixels, erased, from_features)

    def _parts(self, sample: Sample) -> Instances | None:
        parts = self.parts.read(sample) if self.parts else None
        if parts is None or not self.settings.novel_parts:
            return parts
        is_novel = parts.masks.iou(sample.objects.masks).max(axis=1, initial=0) < NOVEL_IOU
        return parts[is_novel][: self.settings.novel_parts]


def target_of(
    annotations: Instances,
    size: Size,
    parts: Instances | None = None,
    ignore_boxes: Boxes = NO_BOXES,
    is_flipped: bool = False,
    is_complete: bool = False,
    seed: int = 0,
) -> Target:
    """Take what is known of a photo from its own frame to that of an input of `size`."""

    def moved(boxes: Boxes) -> Tensor:
        return boxes_in_input(boxes, annotations.masks.size, size, is_flipped)

    def objects_of(some: Instances) -> TargetObjects:
        return TargetObjects.of(some, size, is_flipped)

    # Some tools export boxes with no extent, which would give the losses nothing to divide by.
    stated = annotations.boxes
    has_extent = (stated[:, 2:] > stated[:, :2]).all(axis=1, keepdims=True)
    mended = replace(annotations, boxes=np.where(has_extent, stated, annotations.masks.boxes()))
    objects, crowds = mended[~mended.is_crowd], mended[mended.is_crowd]
    new = duplicates = None
    if parts is not None:
        is_new = parts.masks.iou(objects.masks).max(axis=1, initial=0) <= DUPLICATE_IOU
        new, duplicates = objects_of(parts[is_new]), objects_of(parts[~is_new])
    boxes = moved(crowds.boxes), moved(ignore_boxes)
    return Target(size, objects_of(objects), *boxes, new, duplicates, is_complete, seed)


def _foreground(objects: Instances, parts: Instances | None, draw: Draw) -> NDArray[np.float32]:
    """Measure the share of each pixel of the input that an object or a part covers."""
    union = (objects.masks if parts is None else objects.masks + parts.masks).union()
    masks = TargetMasks.of(union, draw.size, draw.is_flipped)
    return masks.on_grid(draw.size, draw.size)[0].numpy()
