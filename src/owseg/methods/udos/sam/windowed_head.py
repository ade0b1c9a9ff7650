"""A mask head in which SAM's decoder reads a window around each box, and not the whole image."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.regions import RegionOutputs
from owseg.core.types import Size
from owseg.methods.udos.sam.decoder import Packing, SamDecoder, skip_features
from owseg.methods.udos.sam.mask_heads import MaskHead, RegionMasks
from owseg.nn.boxes import sides
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.precision import upload
from owseg.nn.pyramid import FeaturePyramid, cell_middles, fold_cells
from owseg.nn.sizes import as_floats, larger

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
        long_sides = as_floats([larger(*size) for size in sizes], device).view(-1, 1, 1, 1)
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

    def decode_one(self, maps: list[Tensor], box: Tensor) -> RegionOutputs[Tensor]:
        grid = as_floats([maps[0].shape[2], maps[0].shape[1]], box.device)
        window, prompt = self._windows(box, grid[None])
        left, top, right, bottom = window[0]
        crops = [each[0, top:bottom, left:right] for each in maps]
        rows, columns = crops[0].shape[:2]
        packed = [crop.flatten(0, 1) for crop in crops]
        cells, iou_logits = self.pretrained(prompt, packed, Packing([(1, rows * columns)]))
        logits = cells.view(rows, columns, 4, 4).transpose(1, 2).reshape(1, 4 * rows, 4 * columns)
        return RegionOutputs(logits, (window * CELL).float(), iou_logits.sigmoid())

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
        index, is_padding = _cell_indices(windows, images, lengths, maps[0].shape)
        boxes, cells, device = len(prompts), len(index), maps[0].device
        buckets = [(len(list(same)), length) for length, same in groupby(lengths.tolist())]
        padding = upload(is_padding, device) if is_padding.any() else None
        if maps[0].is_cpu and torch.is_autocast_enabled("cpu"):
            # In bfloat16 a CPU compiles kernels for each new shape, so dummy boxes round it up.
            spare_boxes, spare_cells = 2 + -(boxes + 2) % 8, 9 + -(cells + 9) % 256
            buckets += [(spare_boxes - 1, 1), (1, spare_cells - spare_boxes + 1)]
            prompts, index = F.pad(prompts, (0, 0, 0, spare_boxes)), F.pad(index, (0, spare_cells))
        prompts, index = upload(prompts, device), upload(index, device)
        packed = [each.flatten(0, 2).index_select(0, index) for each in maps]
        logits, iou_logits = self.pretrained(prompts, packed, Packing(buckets, padding))
        return logits[:cells], iou_logits[:boxes]


def _cell_indices(
    windows: Tensor, images: Tensor, lengths: Tensor, shape: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """List each window's cells in maps of (B, rows, columns, C) `shape`, padded to its length.

    Returns:
        (M,) indices into the flattened maps, and which of them are padding.
    """
    box = torch.repeat_interleave(lengths)
    step = torch.arange(len(box)) - (lengths.cumsum(dim=0) - lengths)[box]
    left, top, right, bottom = windows[box].unbind(dim=1)
    row, column = top + step // (right - left), left + step % (right - left)
    return (images[box] * shape[1] + row.minimum(bottom - 1)) * shape[2] + column, row >= bottom


def _pass_sizes(lengths: list[int], most: int) -> Iterator[int]:
    """Yield how many of the windows go into each pass of up to `most` cells."""
    windows = total = 0
    for length in lengths:
        if windows and total + length > most:
            yield windows
            windows = total = 0
        windows, total = windows + 1, total + length
    yield windows
