"""A mask head in which SAM's decoder reads a window around each box, and not the whole image."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.regions import CellOutputs
from owseg.core.types import Size
from owseg.methods.owsegnet.decoder import Packing, SamDecoder, skip_features
from owseg.methods.owsegnet.mask_heads import MaskHead, RegionMasks
from owseg.nn.boxes import sides
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.precision import as_floats, upload
from owseg.nn.pyramid import FeaturePyramid, cell_middles, fold_cells

CELL = 16
"""Input pixels along one side of a cell."""

CPU_CELLS_PER_PASS = 4096
"""Keeps a pass within a CPU's cache."""

GPU_CELLS_PER_PASS = 2**17
"""Bounds the memory. Below that, a GPU gains from launching few kernels."""


class SamMaskHead(MaskHead):
    """Prompts the decoder with each box, on the cells within `margin` pixels of it."""

    def __init__(self, checkpoint: Pretrained, width: int, margin: float) -> None:
        super().__init__()
        self.margin = margin
        self.pretrained = SamDecoder(checkpoint)
        # Adds the pyramid, and so the semantic encoder, to SAM's embedding. It starts as a no-op.
        self.lateral = nn.Linear(width, len(self.pretrained.cell_bias), bias=False)
        nn.init.zeros_(self.lateral.weight)

    def maps(self, pyramid: FeaturePyramid, sizes: Sequence[Size]) -> list[Tensor]:
        """Return each cell's embedding, positional encoding, and skip features at two strides."""
        embedding = fold_cells(pyramid.features["sam.embedding"], 1)
        grid, device = (embedding.shape[1], embedding.shape[2]), embedding.device
        long_sides = as_floats([max(*size) for size in sizes], device).view(-1, 1, 1, 1)
        centres = cell_middles(grid, device).unflatten(0, grid) * CELL / long_sides
        # SAM's embeddings are about a quarter the size of the pyramid's normalised features.
        lateral = 0.1 * self.lateral(fold_cells(pyramid.levels[1], 1))
        # Under mixed precision the cells stay in bfloat16, which halves the memory traffic.
        return [
            (embedding + self.pretrained.cell_bias + lateral).to(lateral.dtype),
            self.pretrained.positional_encoding(centres).to(lateral.dtype),
            *skip_features(pyramid.features),
        ]

    def decode(
        self, maps: list[Tensor], sizes: Sequence[Size], boxes: Tensor, images: Tensor
    ) -> RegionMasks:
        windows, prompts = self._windows(boxes, torch.tensor(sizes).flip(1)[images] / CELL)
        counts = sides(windows).prod(dim=1)
        # A CPU pays for each cell and a GPU for each kernel, so a GPU gets few, padded buckets.
        if maps[0].is_cpu:
            lengths, most = counts, CPU_CELLS_PER_PASS
        else:
            lengths, most = 2 ** counts.log2().ceil().long(), GPU_CELLS_PER_PASS
        order = lengths.argsort(stable=True)
        passes = [
            self._decode_pass(maps, prompts[some], windows[some], images[some], lengths[some])
            for some in order.split(list(_pass_sizes(lengths[order].tolist(), most)))
        ]
        cells, iou_logits = (torch.cat(each) for each in zip(*passes, strict=True))
        inverse = order.argsort()
        firsts = lengths[order].cumsum(dim=0)[inverse] - lengths
        return RegionMasks(
            cells,
            iou_logits[upload(inverse, cells.device)],
            torch.column_stack([firsts, sides(windows).flip(1)]),
            (windows * CELL).float(),
        )

    def decode_padded(self, maps: list[Tensor], boxes: Tensor) -> CellOutputs[Tensor]:
        rows, columns = maps[0].shape[1:3]
        windows, prompts = self._windows(boxes, as_floats([columns, rows], boxes.device)[None])
        count, length = boxes.shape[0], cast(int, sides(windows).prod(dim=1).max().item())
        torch._check(length >= 1)
        steps = torch.arange(length, device=boxes.device)
        index, is_padding = _cell_indices(windows[:, None], steps, columns)
        packed = [each.flatten(0, 2).index_select(0, index.flatten()) for each in maps]
        packing = Packing([(count, length)], is_padding.flatten())
        cells, iou_logits = self.pretrained(prompts, packed, packing)
        grids, regions = sides(windows).flip(1), (windows * CELL).float()
        return CellOutputs(cells.view(count, length, 4, 4), grids, regions, iou_logits.sigmoid())

    def _windows(self, boxes: Tensor, grids: Tensor) -> tuple[Tensor, Tensor]:
        """Return each box's xyxy window in cells, and its prompt, given its image's xy cells."""
        start = ((boxes[:, :2] - self.margin) / CELL).floor().clamp(min=0)
        stop = ((boxes[:, 2:] + self.margin) / CELL).ceil().minimum(grids)
        prompts = boxes / CELL / grids.amax(dim=1, keepdim=True)
        return torch.cat([start, stop], dim=1).long(), prompts

    def _decode_pass(
        self, maps: list[Tensor], prompts: Tensor, windows: Tensor, images: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Decode boxes whose windows are each padded to its length, and are sorted by that."""
        boxes, cells, device = len(prompts), int(lengths.sum()), maps[0].device
        buckets = [(len(list(same)), length) for length, same in groupby(lengths.tolist())]
        is_padded = int(sides(windows).prod(dim=1).sum()) < cells
        # The cells are listed on the device, since a host takes longer for it than a GPU decodes.
        windows, images, lengths = (upload(each, device) for each in (windows, images, lengths))
        owners = torch.repeat_interleave(lengths, output_size=cells)
        steps = torch.arange(cells, device=device) - (lengths.cumsum(dim=0) - lengths)[owners]
        rows, columns = maps[0].shape[1:3]
        index, is_padding = _cell_indices(windows[owners], steps, columns)
        index += images[owners] * rows * columns
        if maps[0].is_cpu and torch.is_autocast_enabled("cpu"):
            # In bfloat16 a CPU compiles kernels for each new shape, so dummy boxes round it up.
            spare_boxes, spare_cells = 2 + -(boxes + 2) % 8, 9 + -(cells + 9) % 256
            buckets += [(spare_boxes - 1, 1), (1, spare_cells - spare_boxes + 1)]
            prompts, index = F.pad(prompts, (0, 0, 0, spare_boxes)), F.pad(index, (0, spare_cells))
        packed = [each.flatten(0, 2).index_select(0, index) for each in maps]
        packing = Packing(buckets, is_padding if is_padded else None)
        logits, iou_logits = self.pretrained(upload(prompts, device), packed, packing)
        return logits[:cells], iou_logits[:boxes]


def _cell_indices(windows: Tensor, steps: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """Find the cells that lie so many `steps` into (..., 4) windows, going row by row.

    Returns:
        Their indices in an image's flattened maps, and which of them are padding beyond the end.
    """
    left, top, right, bottom = windows.unbind(dim=-1)
    row, column = top + steps // (right - left), left + steps % (right - left)
    return row.minimum(bottom - 1) * columns + column, row >= bottom


def _pass_sizes(lengths: list[int], most: int) -> Iterator[int]:
    """Yield how many of the windows go into each pass of up to `most` cells."""
    windows = total = 0
    for length in lengths:
        if windows and total + length > most:
            yield windows
            windows = total = 0
        windows, total = windows + 1, total + length
    yield windows
