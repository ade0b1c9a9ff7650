"""What every mask head returns, and a Mask R-CNN style head that works on any encoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.outputs import CellOutputs
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.nn.boxes import grow
from owseg.nn.exportable import as_floats
from owseg.nn.precision import upload
from owseg.nn.pyramid import STRIDES, FeaturePyramid


@dataclass(frozen=True)
class RegionMasks:
    """The masks of N > 0 boxes. Each is a grid of square cells, and the grids differ in shape.

    Attributes:
        cells: (M, S, S) logits of the cells of all masks.
        iou_logits: (N,) estimates of each mask's IoU with its object.
        layout: (N, 3) each mask's first cell, rows and columns, on the host.
        regions: (N, 4) xyxy pixels of the input that each mask spans, on the host.
    """

    cells: Tensor
    iou_logits: Tensor
    layout: Tensor
    regions: Tensor

    def outputs(self) -> CellOutputs[Tensor]:
        return CellOutputs(self.cells, self.layout, self.regions, self.iou_logits.sigmoid())

    def candidates(self) -> Candidates:
        """Copy the masks to the host, scored by their estimated IoU."""
        return Candidates.from_cells(*(each.cpu().numpy() for each in self.outputs()))

    def padded(self, some: slice) -> tuple[Tensor, Tensor]:
        """Stack some masks as (n, h, w) logits, repeating the last row and column of smaller ones.

        Returns:
            The logits, and on the host each mask's own (n, 2) width and height.
        """
        side = self.cells.shape[1]
        first, rows, columns = self.layout[some, :, None, None].unbind(dim=1)
        y = torch.arange(side * int(rows.max()))[:, None].minimum(side * rows - 1)
        x = torch.arange(side * int(columns.max())).minimum(side * columns - 1)
        index = ((first + y // side * columns + x // side) * side + y % side) * side + x % side
        on_device = upload(index.flatten(), self.cells.device)
        logits = self.cells.flatten().index_select(0, on_device).view(index.shape)
        return logits, side * self.layout[some, 1:].flip(1)


class MaskHead(nn.Module, ABC):
    """Works in two steps, so that what all boxes share is done once."""

    @abstractmethod
    def maps(self, pyramid: FeaturePyramid, sizes: Sequence[Size]) -> list[Tensor]:
        """Return all that the head reads of B images of unpadded `sizes`, as (B, h, w, C) maps."""

    @abstractmethod
    def decode(
        self, maps: list[Tensor], sizes: Sequence[Size], boxes: Tensor, images: Tensor
    ) -> RegionMasks:
        """Make a mask for each of (N, 4) boxes in the (N,) `images`. Both are on the host."""


class RoiMaskHead(MaskHead):
    """Convolutions over 14 x 14 pooled bins give a 28 x 28 mask, and its IoU."""

    CONTEXT = 0.2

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

    def maps(self, pyramid: FeaturePyramid, sizes: Sequence[Size]) -> list[Tensor]:
        return [level.permute(0, 2, 3, 1) for level in pyramid.levels]

    def decode(
        self, maps: list[Tensor], sizes: Sequence[Size], boxes: Tensor, images: Tensor
    ) -> RegionMasks:
        limits = as_floats([side for size in sizes for side in size[::-1] * 2], boxes.device)
        limits = limits.view(-1, 4)[images]
        regions = grow(boxes, self.CONTEXT).clamp(min=0).minimum(limits)
        rois = (upload(each, maps[0].device) for each in (regions, images))
        logits, iou_logits = self._predict(self._pyramid(maps), *rois)
        layout = F.pad(torch.arange(boxes.shape[0])[:, None], (0, 2), value=1)
        return RegionMasks(logits, iou_logits, layout, regions)

    def _pyramid(self, maps: list[Tensor]) -> FeaturePyramid:
        size = (maps[0].shape[1] * STRIDES[0], maps[0].shape[2] * STRIDES[0])
        return FeaturePyramid({}, [level.permute(0, 3, 1, 2) for level in maps], size)

    def _predict(
        self, pyramid: FeaturePyramid, regions: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        hidden = self.tower(pyramid.pool(regions, images, 14))
        summary = torch.cat([hidden.mean(dim=(2, 3)), hidden.amax(dim=(2, 3))], dim=1)
        return self.mask(hidden)[:, 0].float(), self.iou(summary)[:, 0].float()
