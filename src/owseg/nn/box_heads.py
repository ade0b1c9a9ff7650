"""A dense head that finds boxes and scores them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owseg.nn.pyramid import STRIDES, Block, FeaturePyramid, cell_middles


@dataclass(frozen=True)
class ScoredBoxes:
    """(..., 4) boxes, with logits for "this is an object" and for their IoU with it."""

    boxes: Tensor
    object_logits: Tensor
    iou_logits: Tensor

    def __getitem__(self, index: Tensor | int | slice) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes[index], self.object_logits[index], self.iou_logits[index])

    @property
    def scores(self) -> Tensor:
        return (self.object_logits.sigmoid() * self.iou_logits.sigmoid()).sqrt()


def cell_centres(pyramid: FeaturePyramid) -> tuple[Tensor, Tensor]:
    """Return the (M, 2) xy centre and (M, 1) stride of each cell, finest level first."""
    centres, strides = [], []
    for stride, maps in zip(STRIDES, pyramid.levels, strict=True):
        centres.append(cell_middles((maps.shape[2], maps.shape[3]), maps.device) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(strides)


class DenseBoxHead(nn.Module):
    """Every cell of the pyramid predicts the box around it. All levels share the weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.tower = nn.Sequential(Block(width), nn.LayerNorm(width))
        self.outputs = nn.Linear(width, 6)
        nn.init.normal_(self.outputs.weight, std=0.01)
        # At the start a box is three cells across, and one cell in a hundred is an object.
        self.outputs.bias.data = torch.tensor([0.4, 0.4, 0.4, 0.4, -4.6, 0.0])

    def forward(self, pyramid: FeaturePyramid) -> ScoredBoxes:
        """Return (B, M) boxes, in the order of `cell_centres`."""
        cells = [self.tower(maps.permute(0, 2, 3, 1)).flatten(1, 2) for maps in pyramid.levels]
        outputs = self.outputs(torch.cat(cells, dim=1)).float()
        centres, strides = cell_centres(pyramid)
        reach = outputs[..., :4].clamp(max=6).exp() * strides
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)
        return ScoredBoxes(boxes, outputs[..., 4], outputs[..., 5])
