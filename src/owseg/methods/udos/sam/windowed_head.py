"""A mask head in which SAM's decoder reads a window around each box, and not the whole image."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.methods.udos.sam.decoder import SamDecoder
from owseg.methods.udos.sam.mask_heads import MaskHead, RegionMasks
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.pyramid import FeaturePyramid, cell_middles, fold_cells
from owseg.nn.sizes import as_floats, larger

CELL = 16
"""Input pixels along one side of a cell."""

CELLS_PER_PASS = 4096
"""Bounds the memory, and keeps a pass within a CPU's cache."""


class SamMaskHead(MaskHead):
    """Prompts the decoder with each box, on the cells within `margin` pixels of it."""

    def __init__(self, checkpoint: Pretrained, width: int, margin: float) -> None:
        super().__init__()
        self.margin = margin
        self.pretrained = SamDecoder(checkpoint)
        # Lets the pyramid, and so the semantic encoder, advise the decoder. It starts as a no-op.
        self.advice = nn.Linear(width, len(self.pretrained.cell_bias), bias=False)
        nn.init.zeros_(self.advice.weight)

    def maps(self, scene: FeaturePyramid) -> list[Tensor]:
        """Give (rows, columns, C) for each cell's embedding, its place, and the features in it."""
        embedding = scene.features["sam.embedding"]
        rows, columns = embedding.shape[2:]
        centres = cell_middles((rows, columns), embedding.device).unflatten(0, (rows, columns))
        # SAM's embeddings are about a quarter the size of the pyramid's normalised features.
        advice = 0.1 * self.advice(fold_cells(scene.levels[1], 1))
        skip4 = fold_cells(scene.features["sam.skip4"], 2).permute(0, 3, 1, 2)
        return [
            (fold_cells(embedding, 1) + advice)[0],
            self.pretrained.encode_places(centres / larger(rows, columns)),
            fold_cells(scene.features["sam.skip8"], 2)[0],
            fold_cells(skip4, 2)[0],
        ]

    def decode(self, maps: list[Tensor], boxes: Tensor) -> RegionMasks:
        rows, columns = maps[0].shape[:2]
        start = ((boxes[:, :2] - self.margin) / CELL).floor().clamp(min=0)
        stop = ((boxes[:, 2:] + self.margin) / CELL).ceil()
        stop = stop.minimum(as_floats([columns, rows], boxes.device))
        windows, prompts = (
            torch.cat([start, stop], dim=1),
            boxes / CELL / larger(rows, columns),
        )
        members = [
            torch.arange(y0, y1)[:, None] * columns + torch.arange(x0, x1)
            for x0, y0, x1, y1 in windows.long().cpu()
        ]
        logits: list[Tensor] = []
        iou_logits = []
        for batch in _passes([member.numel() for member in members]):
            own, asked = [member.flatten() for member in members[batch]], prompts[batch]
            if torch.is_autocast_enabled("cpu"):
                own += _fillers(own)
                asked = F.pad(asked, (0, 0, 0, len(own) - len(asked)))
            index = torch.cat(own).to(boxes.device)
            packed = [values.flatten(0, 1).index_select(0, index) for values in maps]
            cell_logits, iou = self.pretrained(asked, packed, [each.numel() for each in own])
            logits += map(_to_grid, cell_logits, members[batch])
            iou_logits.append(iou[: len(members[batch])].float())
        return RegionMasks(logits, windows * CELL, torch.cat(iou_logits))


def _to_grid(cell_logits: Tensor, window: Tensor) -> Tensor:
    rows, columns = window.shape
    nested = cell_logits.float().unflatten(0, (rows, columns))
    return nested.permute(0, 2, 4, 1, 3, 5).reshape(4 * rows, 4 * columns)


def _fillers(windows: list[Tensor]) -> list[Tensor]:
    """Round a pass up to a usual shape: in bfloat16, a CPU compiles kernels for each new one."""
    boxes = 8 - len(windows) % 8
    cells = -(sum(map(len, windows)) + boxes) % 256
    return [torch.zeros(1 + cells * (i == 0), dtype=torch.long) for i in range(boxes)]


def _passes(cell_counts: list[int]) -> Iterator[slice]:
    start = total = 0
    for position, count in enumerate(cell_counts):
        if total and total + count > CELLS_PER_PASS:
            yield slice(start, position)
            start, total = position, 0
        total += count
    yield slice(start, len(cell_counts))
