"""The second stage's box head, which refines and scores parts and groups alike."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.boxes import grow, move_edges, sides
from owseg.nn.pyramid import FeaturePyramid, weighted_rows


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

    def forward(self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor) -> ScoredBoxes:
        """Refine (N, 4) boxes, which lie in the (N,) `images`."""
        index, weights = pyramid.bilinear(grow(boxes, self.CONTEXT), images, self.BINS)
        # Pooling is linear, so the cells are narrowed before it, which leaves less to read.
        cells = pyramid.cells()
        bins = weighted_rows(F.linear(cells, self.narrow.weight), index, weights)
        layout = F.gelu(bins + self.narrow.bias).flatten(1)
        middle = (each[:, 2:-2, 2:-2].flatten(1) for each in (index, weights))
        content = weighted_rows(cells, *middle) / (self.BINS - 4) ** 2
        outputs = self.outputs(
            self.layers(torch.cat([layout, content, (sides(boxes) / 64).log()], dim=1))
        ).float()
        # Bounded, so that opposite edges cannot cross.
        moved = move_edges(boxes, 0.45 * torch.tanh(outputs[:, :4] / 3))
        return ScoredBoxes(moved, outputs[:, 4], outputs[:, 5])
