"""What every mask head gives, and a Mask R-CNN style head that works on any encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owseg.nn.boxes import clip, grow
from owseg.nn.pyramid import Scene


@dataclass(frozen=True)
class RegionMasks:
    """The answer of a mask head, `head(scene, boxes)`, for N > 0 boxes.

    Attributes:
        logits: N grids, of any shapes.
        regions: (N, 4) xyxy input pixels that each grid spans, within the input.
        iou_logits: (N,) estimates of each mask's IoU with its object.
    """

    logits: list[Tensor]
    regions: Tensor
    iou_logits: Tensor


class RoiMaskHead(nn.Module):
    """Convolutions over 14 x 14 pooled bins give a 28 x 28 mask, and its IoU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for _ in range(4):
            layers += [nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(1, width), nn.ReLU()]
        self.tower = nn.Sequential(*layers)
        self.mask = nn.Sequential(
            nn.ConvTranspose2d(width, width, 2, stride=2), nn.ReLU(), nn.Conv2d(width, 1, 1)
        )
        self.iou = nn.Sequential(nn.Linear(2 * width, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, scene: Scene, boxes: Tensor) -> RegionMasks:
        regions = clip(grow(boxes, 0.2), scene.size)
        hidden = self.tower(scene.pool(regions, 14))
        summary = torch.cat([hidden.mean(dim=(2, 3)), hidden.amax(dim=(2, 3))], dim=1)
        return RegionMasks(list(self.mask(hidden)[:, 0]), regions, self.iou(summary)[:, 0])
