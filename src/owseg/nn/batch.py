"""Training images and their targets, as an objective receives them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from owseg.core.images import box_scale
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.nn.boxes import best_match, share_inside
from owseg.nn.features import Features
from owseg.nn.precision import upload
from owseg.nn.target_masks import TargetMasks

T = TypeVar("T")

IGNORE_IOU = 0.3

DUPLICATE_IOU = 0.9
"""A part that overlaps an object more than this is that object (UDOS, section 3.1)."""


@dataclass(frozen=True)
class TargetObjects:
    """N masks and their (N, 4) xyxy boxes, in the frame of the input. N may be 0."""

    boxes: Tensor
    masks: TargetMasks

    @classmethod
    def of(cls, objects: Instances, size: Size, is_flipped: bool = False) -> "TargetObjects":
        """Stretch a photo's objects over an input of `size`, mirrored if `is_flipped`."""
        boxes = boxes_in_input(objects.boxes, objects.masks.size, size, is_flipped)
        return cls(boxes, TargetMasks.of(objects.masks, size, is_flipped))

    @classmethod
    def joined(cls, some: Sequence["TargetObjects"]) -> "TargetObjects":
        masks = TargetMasks.joined([each.masks for each in some])
        return cls(torch.cat([each.boxes for each in some]), masks)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Tensor | slice) -> "TargetObjects":
        return TargetObjects(self.boxes[index], self.masks[index])


@dataclass(frozen=True)
class SoftLabels:
    """Objects that nobody annotated, and (N,) from 0 to 1 how surely each is of a wanted kind."""

    objects: TargetObjects
    certainty: Tensor


@dataclass(frozen=True)
class TeacherView:
    """One intact image, whose `size` may differ from the student's, and which may be mirrored."""

    features: Features
    size: Size
    is_mirrored: bool = False


@dataclass(frozen=True)
class Target:
    """What is known of one image, in the frame of the input and on its device.

    Attributes:
        size: the image's (H, W) without padding. It lies in the top left corner of the batch.
        objects: what to learn to find. As loaded, these are the annotations.
        crowd_boxes: (K, 4) regions in which a prediction is neither right nor wrong.
        ignore_boxes: (L, 4) around objects that are known to be there, though not annotated.
        parts: bottom-up masks, without those that duplicate an annotation.
        duplicate_parts: the bottom-up masks that do duplicate one.
        is_complete: whether everything but the objects is background.
        seed: decides all that is random about the image, whichever process trains on it.
        pseudo_labels: the indices of the objects that a teacher added.
        soft_labels: further objects, from which OwsegNet learns boxes and objectness.
    """

    size: Size
    objects: TargetObjects
    crowd_boxes: Tensor
    ignore_boxes: Tensor
    parts: TargetObjects | None = None
    duplicate_parts: TargetObjects | None = None
    is_complete: bool = False
    seed: int = 0
    pseudo_labels: range = range(0)
    soft_labels: SoftLabels | None = None

    @property
    def boxes(self) -> Tensor:
        return self.objects.boxes

    @property
    def masks(self) -> TargetMasks:
        return self.objects.masks

    @property
    def is_pseudo_label(self) -> Tensor:
        index = torch.arange(len(self.objects), device=self.boxes.device)
        return (index >= self.pseudo_labels.start) & (index < self.pseudo_labels.stop)

    def rand(self, purpose: str, *shape: int) -> Tensor:
        """Draw uniform numbers from [0, 1) that depend only on the seed and on `purpose`.

        A draw with a longer first dimension starts with the same numbers.
        """
        random = np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])
        return upload(torch.from_numpy(random.random(shape, np.float32)), self.boxes.device)

    def is_ignored(self, boxes: Tensor) -> Tensor:
        """Say which of (N, 4) boxes are no negatives: those in a crowd or on an ignore box."""
        in_crowd = share_inside(boxes, self.crowd_boxes) > 0.5
        return in_crowd | (best_match(boxes, self.ignore_boxes)[0] >= IGNORE_IOU)

    def contains(self, points: Tensor) -> Tensor:
        """Say which of (..., 2) xy points lie on the image, and not on its padding."""
        return (points[..., 0] < self.size[1]) & (points[..., 1] < self.size[0])

    def with_objects(self, more: TargetObjects | None) -> "Target":
        return replace(self, objects=TargetObjects.joined([self.objects, more])) if more else self

    def with_parts(self) -> "Target":
        """Make objects of the parts (UDOS, section 3.1)."""
        return replace(self.with_objects(self.parts), parts=None)

    def without_annotations(self) -> "Target":
        """Drop the objects. The parts that duplicated them are then parts like any other."""
        parts = [each for each in (self.parts, self.duplicate_parts) if each]
        joined = TargetObjects.joined(parts) if parts else None
        return replace(self, objects=self.objects[:0], parts=joined, duplicate_parts=None)


@dataclass(frozen=True)
class Batch:
    """This process's B > 0 images of a step.

    Attributes:
        features: the frozen encoder's maps, with zeros below and to the right of smaller images.
        size: the padded (H, W), which is the same in every process.
        targets: one for each image.
        is_labelled: whether the images were annotated. If not, having no objects means nothing.
        progress: the share of the run's steps that are done.
        encode_intact: if a part of the input was erased, encodes it without the erasing.
        teacher_views: encodes each image as the teacher of unlabelled images sees it.
    """

    features: Features
    size: Size
    targets: list[Target]
    is_labelled: bool = True
    progress: float = 0.0
    encode_intact: Callable[[], Features] | None = None
    teacher_views: Callable[[], list[TeacherView]] = list

    def __len__(self) -> int:
        return len(self.targets)

    def intact_features(self) -> Features:
        """Return the features of the images with nothing erased. They are computed only once."""
        return self.encode_intact() if self.encode_intact else self.features

    def map(self, change: Callable[[Target], Target]) -> "Batch":
        """Change every target, as in `batch.map(Target.with_parts)`."""
        return replace(self, targets=[change(target) for target in self.targets])

    def objects(self) -> TargetObjects:
        """Join the objects of all images, in order, to take their mask targets in one call."""
        return TargetObjects.joined([target.objects for target in self.targets])

    def on_images(self, shape: Size) -> Tensor:
        """Say which cells of a grid over the padded input lie on each image, as (B, *shape)."""
        inside = self.targets[0].boxes.new_zeros(len(self), *shape, dtype=torch.bool)
        for cells, (height, width) in zip(inside, (t.size for t in self.targets), strict=True):
            cells[: height * shape[0] // self.size[0], : width * shape[1] // self.size[1]] = True
        return inside

    def instance_map(self, shape: Size) -> Tensor:
        """Number the cells of a grid by their object, from 1, as (B, *shape). The smallest wins."""
        maps = []
        for target in self.targets:
            numbers = target.boxes.new_zeros(shape, dtype=torch.long)
            # A few at a time, since an image may have hundreds of parts.
            for some in target.masks.areas.argsort(descending=True, stable=True).split(8):
                covered = target.masks[some].on_grid(self.size, shape) > 0.5
                for number, cells in zip(some + 1, covered, strict=True):
                    numbers = torch.where(cells, number, numbers)
            maps.append(numbers)
        return torch.stack(maps)


def boxes_in_input(boxes: NDArray[np.float64], photo: Size, size: Size, is_flipped: bool) -> Tensor:
    boxes = boxes * box_scale(photo, size)
    if is_flipped:
        boxes[:, 0::2] = size[1] - boxes[:, 2::-2]
    return torch.from_numpy(boxes).float()


def to_device(value: T, device: torch.device) -> T:
    """Move all tensors in nested lists and dataclasses, with one transfer for each dtype."""
    tensors: list[Tensor] = []
    _map_tensors(value, tensors.append)
    moved = {}
    for dtype in {each.dtype for each in tensors}:
        flat = [each.flatten() for each in tensors if each.dtype == dtype]
        moved[dtype] = iter(upload(torch.cat(flat), device).split([len(each) for each in flat]))
    return _map_tensors(value, lambda each: next(moved[each.dtype]).view(each.shape))


def _map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list):
        return [_map_tensors(each, change) for each in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{k: _map_tensors(each, change) for k, each in vars(value).items()})
    return change(value) if isinstance(value, Tensor) else value
