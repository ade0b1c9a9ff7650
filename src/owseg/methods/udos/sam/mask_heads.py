"""What every mask head gives, and a Mask R-CNN style head that works on any encoder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owseg.core.regions import Candidates
from owseg.nn.boxes import clip, grow
from owseg.nn.pyramid import STRIDES, FeaturePyramid


@dataclass(frozen=True)
class RegionMasks:
    """The answer of a mask head for N > 0 boxes.

    Attributes:
        logits: N grids, of any shapes.
        regions: (N, 4) xyxy input pixels that each grid spans, within the input.
        iou_logits: (N,) estimates of each mask's IoU with its object.
    """

    logits: list[Tensor]
    regions: Tensor
    iou_logits: Tensor

    def candidates(self) -> Candidates:
        """Score the masks by their estimated IoU."""
        logits = [grid.cpu().numpy() for grid in self.logits]
        scores = self.iou_logits.sigmoid()
        return Candidates(logits, self.regions.cpu().numpy(), scores.cpu().numpy())


class MaskHead(nn.Module, ABC):
    """Works in two steps, so that what all boxes share is done once."""

    @abstractmethod
    def maps(self, scene: FeaturePyramid) -> list[Tensor]:
        """Give all that the head reads of a scene."""

    @abstractmethod
    def decode(self, maps: list[Tensor], boxes: Tensor) -> RegionMasks:
        """Make a mask for each box. For a single box, this can be exported."""

    def forward(self, scene: FeaturePyramid, boxes: Tensor) -> RegionMasks:
        return self.decode(self.maps(scene), boxes)


class RoiMaskHead(MaskHead):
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

    def maps(self, scene: FeaturePyramid) -> list[Tensor]:
        return scene.levels

    def decode(self, maps: list[Tensor], boxes: Tensor) -> RegionMasks:
        scene = FeaturePyramid(
            {}, maps, (maps[0].shape[2] * STRIDES[0], maps[0].shape[3] * STRIDES[0])
        )
        regions = clip(grow(boxes, 0.2), scene.size)
        hidden = self.tower(scene.pool(regions, 14))
        summary = torch.cat([hidden.mean(dim=(2, 3)), hidden.amax(dim=(2, 3))], dim=1)
        logits, iou_logits = self.mask(hidden)[:, 0].float(), self.iou(summary)[:, 0].float()
        return RegionMasks(list(logits), regions, iou_logits)
