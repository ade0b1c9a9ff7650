"""Heads that find boxes and judge them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.boxes import grow, move_edges, sides
from owseg.nn.pyramid import STRIDES, Block, FeaturePyramid, cell_middles


@dataclass(frozen=True)
class ScoredBoxes:
    """N boxes, with logits for "this is an object" and for their IoU with it."""

    boxes: Tensor
    object_logits: Tensor
    iou_logits: Tensor

    def __getitem__(self, index: Tensor) -> "ScoredBoxes":
        return ScoredBoxes(self.boxes[index], self.object_logits[index], self.iou_logits[index])

    @property
    def scores(self) -> Tensor:
        return (self.object_logits.sigmoid() * self.iou_logits.sigmoid()).sqrt()


def cell_centres(scene: FeaturePyramid) -> tuple[Tensor, Tensor]:
    """Give the (M, 2) xy centre and (M, 1) stride of each cell of the pyramid, finest first."""
    centres, strides = [], []
    for stride, maps in zip(STRIDES, scene.levels, strict=True):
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

    def forward(self, scene: FeaturePyramid) -> ScoredBoxes:
        cells = [self.tower(maps.permute(0, 2, 3, 1)).flatten(0, 2) for maps in scene.levels]
        outputs = self.outputs(torch.cat(cells)).float()
        centres, strides = cell_centres(scene)
        reach = outputs[:, :4].clamp(max=6).exp() * strides
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], dim=1)
        return ScoredBoxes(boxes, outputs[:, 4], outputs[:, 5])


class RoiBoxHead(nn.Module):
    """Looks inside and around given boxes, corrects their edges and scores the result."""

    BINS = 7
    BIN_WIDTH = 32
    CONTEXT = 0.4

    def __init__(self, width: int, hidden: int = 256) -> None:
        super().__init__()
        # Each bin is narrowed first: a full-width layer would have more weights than the pyramid.
        self.narrow = nn.Linear(width, self.BIN_WIDTH)
        self.layers = nn.Sequential(
            nn.Linear(self.BINS**2 * self.BIN_WIDTH + width + 2, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Linear(hidden, hidden),
            nn.ReLU(),
        )
        self.outputs = nn.Linear(hidden, 6)
        nn.init.normal_(self.outputs.weight, std=0.001)
        nn.init.zeros_(self.outputs.bias)

    def forward(self, scene: FeaturePyramid, boxes: Tensor) -> ScoredBoxes:
        bins = scene.pool(grow(boxes, self.CONTEXT), self.BINS).permute(0, 2, 3, 1)
        layout = F.gelu(self.narrow(bins)).flatten(1)
        content = bins[:, 2:-2, 2:-2].mean(dim=(1, 2))
        outputs = self.outputs(
            self.layers(torch.cat([layout, content, (sides(boxes) / 64).log()], dim=1))
        ).float()
        # Bounded, so that opposite edges cannot cross.
        moved = move_edges(boxes, 0.45 * torch.tanh(outputs[:, :4] / 3))
        return ScoredBoxes(moved, outputs[:, 4], outputs[:, 5])
