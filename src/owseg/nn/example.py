"""One training image, as an objective receives it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from owseg.core.images import box_scale
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.nn.boxes import best_match, share_inside
from owseg.nn.features import Features

SAME_AS_ANNOTATION = 0.9
SAME_AS_SPARED = 0.3


@dataclass(frozen=True)
class Example:
    """An encoded image and its N annotated objects.

    Attributes:
        features: the frozen encoder's maps.
        size: the (H, W) of the encoder's input.
        boxes: (N, 4) xyxy, in that frame. N may be 0.
        masks: N masks, still in the frame of the photo.
        crowd_boxes: regions where a prediction is neither right nor wrong, in the input's frame.
        parts: bottom-up masks, which no person drew, in the frame of the photo.
        is_flipped: whether the input is the photo mirrored left to right.
        is_labelled: whether anyone annotated it. If not, having no objects means nothing.
        is_complete: whether all that is no target is background.
        spared_boxes: around objects that are known to be there, though nobody labelled them.
        unerased: if a part of the input was erased, gives the features without that.
    """

    features: Features
    size: Size
    boxes: Tensor
    masks: Masks
    crowd_boxes: Tensor
    parts: Instances | None = None
    is_flipped: bool = False
    is_labelled: bool = True
    is_complete: bool = False
    spared_boxes: Tensor = field(default_factory=lambda: torch.zeros(0, 4))
    unerased: Callable[[], Features] | None = None

    def intact(self) -> Features:
        """Give the features of the image with nothing erased."""
        return self.unerased() if self.unerased else self.features

    def excuses(self, boxes: Tensor) -> Tensor:
        """Say which boxes are no negatives: those in a crowd, and those on a spared object."""
        in_crowd = share_inside(boxes, self.crowd_boxes) > 0.5
        return in_crowd | (best_match(boxes, self.spared_boxes)[0] >= SAME_AS_SPARED)

    def with_objects(self, more: Instances) -> "Example":
        """Add targets, which are given in the frame of the photo."""
        boxes = input_boxes(more.boxes, more.masks.size, self.size, self.is_flipped)
        boxes = torch.cat([self.boxes, boxes.to(self.boxes.device)])
        return replace(self, boxes=boxes, masks=self.masks + more.masks)

    def unannotated(self) -> "Example":
        return replace(self, boxes=self.boxes[:0], masks=self.masks[:0])

    def with_parts(self) -> "Example":
        """Make targets of the parts, but for those that repeat a target (UDOS, section 3.1)."""
        if self.parts is None:
            return self
        is_new = self.parts.masks.iou(self.masks).max(axis=1, initial=0) <= SAME_AS_ANNOTATION
        return replace(self.with_objects(self.parts[is_new]), parts=None)

    def owners(self, shape: Size) -> Tensor:
        """Number the cells of a grid over the input by their object, from 1. The smallest wins."""
        owners = self.boxes.new_zeros(shape, dtype=torch.long)
        for i in np.argsort(-self.masks.areas(), kind="stable").tolist():
            owners[self.mask_target(i, [0, 0, *self.size[::-1]], shape)[0] > 0.5] = i + 1
        return owners

    def mask_target(self, index: int, region: list[float], shape: Size) -> tuple[Tensor, float]:
        """Resample an object's mask to a grid of `shape` over an xyxy region of the input.

        Returns:
            The share of each cell that the object fills, and its whole area in cells.
        """
        in_photo = _moved(np.array(region), self.size, self.masks.size, self.is_flipped)
        coverage = torch.from_numpy(self.masks.coverage(index, in_photo.tolist(), shape))
        coverage = coverage.flip(1) if self.is_flipped else coverage
        cell_area = np.prod(in_photo[2:] - in_photo[:2]) / coverage.numel()
        return coverage.to(self.boxes.device), float(self.masks[index].areas()[0] / cell_area)


def input_boxes(boxes: NDArray[np.float64], photo: Size, size: Size, is_flipped: bool) -> Tensor:
    """Take (N, 4) boxes from a photo to the network's input."""
    return torch.from_numpy(_moved(boxes, photo, size, is_flipped)).float()


def _moved(
    boxes: NDArray[np.float64], source: Size, target: Size, is_flipped: bool
) -> NDArray[np.float64]:
    moved = boxes * box_scale(source, target)
    if is_flipped:
        moved[..., 0::2] = target[1] - moved[..., 2::-2]
    return moved
