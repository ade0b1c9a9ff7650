"""One training image, as an objective receives it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from owseg.core.images import box_scale
from owseg.core.masks import Masks
from owseg.core.rle import Size
from owseg.nn.encoders import Features


@dataclass(frozen=True)
class Example:
    """An encoded image and its N annotated objects.

    Attributes:
        features: the frozen encoder's maps.
        size: the (H, W) of the encoder's input.
        boxes: (N, 4) xyxy, in that frame. N may be 0.
        masks: N masks, still in the frame of the photo.
        crowd_boxes: regions where a prediction is neither right nor wrong, in the input's frame.
    """

    features: Features
    size: Size
    boxes: Tensor
    masks: Masks
    crowd_boxes: Tensor

    def mask_target(self, index: int, region: list[float], shape: Size) -> tuple[Tensor, float]:
        """Resample an object's mask to a grid of `shape` over an xyxy region of the input.

        Returns:
            The share of each cell that the object fills, and its whole area in cells.
        """
        in_photo = np.array(region) * box_scale(self.size, self.masks.size)
        coverage = torch.from_numpy(self.masks.coverage(index, in_photo.tolist(), shape))
        cell_area = np.prod(in_photo[2:] - in_photo[:2]) / coverage.numel()
        return coverage.to(self.boxes.device), float(self.masks[index].areas()[0] / cell_area)
