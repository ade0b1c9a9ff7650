"""A mask head in which SAM's decoder reads a window around each box, and not the whole image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.methods.owsegnet.decoder import Packing, SamDecoder, skip_features
from owseg.methods.owsegnet.mask_heads import MaskHead, RegionMasks
from owseg.nn.boxes import sides
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.exportable import as_count, as_floats
from owseg.nn.precision import upload
from owseg.nn.pyramid import FeaturePyramid, cell_middles, fold_cells

CELL = 16
"""Input pixels along one side of a cell."""

CHUNK = 32
"""Each window is padded to a multiple of this many cells."""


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
        grids = as_floats([side / CELL for size in sizes for side in size[::-1]], boxes.device)
        grids = grids.view(-1, 2)[images]
        start = ((boxes[:, :2] - self.margin) / CELL).floor().clamp(min=0)
        stop = ((boxes[:, 2:] + self.margin) / CELL).ceil().minimum(grids)
        windows = torch.cat([start, stop], dim=1).long()
        prompts = boxes / CELL / grids.amax(dim=1, keepdim=True)

        chunks = (sides(windows).prod(dim=1) + CHUNK - 1) // CHUNK
        firsts = chunks.cumsum(dim=0) - chunks
        # The cells are listed on the device, since a host takes longer for it than a GPU decodes.
        table = upload(
            torch.cat([firsts[:, None], images[:, None], windows], dim=1), maps[0].device
        )
        index, packing = _packed_cells(table, as_count(chunks.sum()), *maps[0].shape[1:3])
        packed = [
            each.flatten(0, 2).index_select(0, index).view(-1, CHUNK, each.shape[3])
            for each in maps
        ]
        cells, iou_logits = self.pretrained(upload(prompts, maps[0].device), packed, packing)
        layout = torch.cat([CHUNK * firsts[:, None], sides(windows).flip(1)], dim=1)
        return RegionMasks(cells, iou_logits, layout, (windows * CELL).float())


def _packed_cells(table: Tensor, chunks: int, rows: int, columns: int) -> tuple[Tensor, Packing]:
    """List the cells of all windows, each row by row, as indices into a batch's flattened maps.

    Args:
        table: (N, 6) each window's first chunk, its image, and its xyxy cells.
    """
    slots = torch.arange(chunks, device=table.device)
    owners = (slots[:, None] >= table[:, 0]).sum(dim=1) - 1
    first, image, left, top, right, bottom = table.index_select(0, owners).T[..., None]
    steps = (slots[:, None] - first) * CHUNK + torch.arange(CHUNK, device=table.device)
    row, column = top + steps // (right - left), left + steps % (right - left)
    index = (image * rows + row.minimum(bottom - 1)) * columns + column
    return index.flatten(), Packing(owners, row >= bottom)
