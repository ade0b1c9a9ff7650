"""Matching the padded (B, N) boxes of a batch to its objects, and sampling those to train on."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.nn.batch import Batch
from owseg.nn.boxes import best_match


def padded(rows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Stack each image's values, padded with zeros to N > 0, and say which (B, N) are real."""
    length = max(1, *(row.shape[0] for row in rows))
    values = [F.pad(row, (0, 0) * (row.ndim - 1) + (0, length - row.shape[0])) for row in rows]
    slots = torch.arange(length, device=rows[0].device)
    return torch.stack(values), torch.stack([slots < row.shape[0] for row in rows])


def match(boxes: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return each box's highest IoU in its image, and that object's index in `batch.objects()`."""
    ious, indices, offset = [], [], 0
    for own, target in zip(boxes, batch.targets, strict=True):
        iou, index = best_match(own, target.boxes)
        ious.append(iou)
        indices.append(index + offset)
        offset += len(target.boxes)
    return torch.stack(ious), torch.stack(indices)


def is_ignored(boxes: Tensor, batch: Batch) -> Tensor:
    return torch.stack([target.is_ignored(boxes[i]) for i, target in enumerate(batch.targets)])


class BoxSample:
    """Up to `count` random boxes of each image: positives up to their `share`, then negatives.

    Args:
        positives: (B, N) whether a box may be drawn as a positive, and `negatives` likewise.
        purpose: names the random numbers, which each image takes from its own seed.

    Attributes:
        is_positive: (B, S) for the S drawn slots. `is_negative` too is false in an unfilled one.
    """

    def __init__(
        self,
        batch: Batch,
        purpose: str,
        positives: Tensor,
        negatives: Tensor,
        count: int,
        share: float,
    ) -> None:
        length = positives.shape[1]
        keys = torch.stack([target.rand(purpose, length) for target in batch.targets])
        # The n-th eligible box takes the n-th key, so that padding does not change the draw.
        keys = keys.gather(1, ((positives | negatives).cumsum(dim=1) - 1).clamp(min=0))
        best = torch.where(positives, keys + 1, -1).topk(min(int(count * share), length))
        keys = torch.where(negatives, keys, -1).scatter_reduce(1, best[1], best[0], "amax")
        keys, self._index = keys.topk(min(count, length))
        self.is_positive, self.is_negative = keys >= 1, (keys >= 0) & (keys < 1)

    @property
    def count(self) -> Tensor:
        return (self.is_positive | self.is_negative).sum()

    def of(self, values: Tensor) -> Tensor:
        """Take the drawn (B, S, ...) of (B, N, ...) values."""
        return values[torch.arange(len(values), device=values.device)[:, None], self._index]
