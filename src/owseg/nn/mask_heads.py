"""What every mask head gives, and a Mask R-CNN style head that works on any encoder."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owseg.core.regions import Candidates
from owseg.core.rle import Size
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

    def cut_shares(self, size: Size) -> Tensor:
        """Give (N, 4): how much of each side of its region a mask runs into, within the input."""
        edges = [(grid[:, 0], grid[0], grid[:, -1], grid[-1]) for grid in self.logits]
        reached = torch.stack([(edge > 0).float().mean() for four in edges for edge in four])
        is_inner = self.regions != self.regions.new_tensor([0, 0, size[1], size[0]])
        return reached.view(-1, 4) * is_inner

    def candidates(self, scores: Tensor) -> Candidates:
        logits = [grid.float().cpu().numpy() for grid in self.logits]
        return Candidates(logits, self.regions.cpu().numpy(), scores.cpu().numpy())

    def replaced(self, index: Tensor, others: "RegionMasks") -> "RegionMasks":
        """Put `others` in the places `index`."""
        new = dict(zip(index.tolist(), others.logits, strict=True))
        return RegionMasks(
            [new.get(i, grid) for i, grid in enumerate(self.logits)],
            self.regions.index_copy(0, index, others.regions),
            self.iou_logits.index_copy(0, index, others.iou_logits),
        )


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
        logits, iou_logits = self.mask(hidden)[:, 0].float(), self.iou(summary)[:, 0].float()
        return RegionMasks(list(logits), regions, iou_logits)
