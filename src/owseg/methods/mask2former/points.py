"""The random points at which masks are matched and trained (Mask2Former, section 3.3)."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from owseg.nn.batch import Batch, Target
from owseg.nn.exportable import as_floats

OVERSAMPLING = 3
UNCERTAIN_SHARE = 0.75

MASKS_PER_PASS = 16
"""Bounds the memory of the target masks, which are read at the input's resolution."""


class PointTargets:
    """A batch's M objects at K uniformly random points of each image, drawn from its own seed.

    All masks and layers of an image share the K points. The first `count` serve matching, the
    first `OVERSAMPLING * count` are the candidates of which a loss takes the most uncertain, and
    the others fill the loss up to `count` points.

    Args:
        weights: (B, h, w) on the grid of the masks, 1 for the cells that count and else 0.

    Attributes:
        points: (B, K, 2) xy, from 0 to 1 across the padded input.
        labels: (M, K), image after image.
        weights: (B, K).
    """

    def __init__(self, batch: Batch, weights: Tensor, count: int) -> None:
        self.count, self.uncertain = count, int(UNCERTAIN_SHARE * count)
        total = OVERSAMPLING * count + count - self.uncertain
        drawn = [target.rand("mask points", total, 2) for target in batch.targets]
        shares = [each.size[axis] / batch.size[axis] for each in batch.targets for axis in (1, 0)]
        self.points = torch.stack(drawn) * as_floats(shares, weights.device).view(-1, 1, 2)
        self.weights = sample(weights[:, None], self.points, "nearest")[:, 0]
        images = zip(batch.targets, drawn, self.weights, strict=True)
        labels = [_labels(target, points) * own for target, points, own in images]
        self.labels = torch.cat(labels)
        self._matched_labels = pad_sequence([own[:, :count] for own in labels], batch_first=True)
        # Padding is read as zero, as is all that lies beyond an image without any.
        self._on_images = batch.on_images((weights.shape[1], weights.shape[2]))[:, None]

    def uniform(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read all (B, N, h, w) masks, and return the three arguments of `mask_costs`."""
        sampled = sample(logits * self._on_images, self.points[:, : self.count])
        return sampled, self._matched_labels, self.weights[:, : self.count, None]

    def most_uncertain(
        self, logits: Tensor, images: Tensor, objects: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read (P, h, w) matched masks, mostly where their logits are nearest to zero.

        Returns:
            The (P, 1, count) logits, labels and weights.
        """
        logits = logits[:, None] * self._on_images[images]
        points, weights = self.points[images], self.weights[images]
        with torch.no_grad():
            candidates = OVERSAMPLING * self.count
            certainty = sample(logits, points[:, :candidates])[:, 0].abs()
            certainty = certainty.masked_fill(weights[:, :candidates] == 0, torch.inf)
            uncertain = certainty.topk(self.uncertain, largest=False, sorted=False).indices
            others = torch.arange(candidates, points.shape[1], device=points.device)
            chosen = torch.cat([uncertain, others.expand(len(points), -1)], dim=1)
        return (
            sample(logits, points.take_along_dim(chosen[..., None], dim=1)),
            self.labels[objects].gather(1, chosen)[:, None],
            weights.gather(1, chosen)[:, None],
        )


def sample(maps: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
    """Read (B, C, h, w) maps at (B, K, 2) xy points from 0 to 1, as (B, C, K)."""
    return F.grid_sample(maps, 2 * points[:, None] - 1, mode, align_corners=False)[:, :, 0]


def _labels(target: Target, points: Tensor) -> Tensor:
    """Read an image's T masks at (K, 2) points from 0 to 1 across that image, as (T, K)."""
    passes = torch.arange(len(target.objects), device=points.device).split(MASKS_PER_PASS)
    masks = (target.masks[some].on_grid(target.size, target.size) for some in passes)
    return torch.cat([sample(each[None], points[None])[0] for each in masks])
