"""Faster R-CNN's region proposal network."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import batched_nms

from owseg.core.types import Size
from owseg.methods.mask_rcnn.anchors import AnchorGrid, Overlaps, label_anchors
from owseg.methods.mask_rcnn.heads import ScoredRois, delta_loss
from owseg.methods.mask_rcnn.sampling import BoxSample, is_ignored, match, padded
from owseg.nn.batch import Batch
from owseg.nn.boxes import apply_deltas, clip, deltas_between
from owseg.nn.exportable import one_operator
from owseg.nn.mean import Losses, Mean
from owseg.nn.pyramid import FeaturePyramid

NMS_IOU = 0.7
SAMPLES = 256


@dataclass(frozen=True)
class AnchorOutputs:
    """The predictions for M anchors in each of B images.

    Attributes:
        anchors: (M, 4), grid after grid.
        is_inside: (B, M) whether an anchor's centre is on the image, and not on its padding.
        logits: (B, M) objectness.
        deltas: (B, M, 4) from each anchor to its object.
        per_level: how many anchors each level has.
    """

    grids: list[AnchorGrid]
    anchors: Tensor
    is_inside: Tensor
    logits: Tensor
    deltas: Tensor
    per_level: list[int]


class Rpn(nn.Module):
    """Each level has one anchor size, in every aspect. The last is the pyramid's top, halved."""

    def __init__(self, width: int, anchor_sizes: Sequence[float], aspects: Sequence[float]) -> None:
        super().__init__()
        self.anchor_sizes, self.aspects = anchor_sizes, aspects
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.outputs = nn.Conv2d(width, 5 * len(aspects), 1)
        for layer in (self.hidden, self.outputs):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, pyramid: FeaturePyramid, sizes: Sequence[Size]) -> AnchorOutputs:
        """Predict for every anchor. `sizes` are those of the images without their padding."""
        top = F.avg_pool2d(pyramid.levels[-1], 2, ceil_mode=True, count_include_pad=False)
        grids, levels = [], []
        for maps, side in zip([*pyramid.levels, top], self.anchor_sizes, strict=True):
            grids += [AnchorGrid.of(maps, pyramid.size, side, aspect) for aspect in self.aspects]
            outputs = self.outputs(self.activation(self.hidden(maps))).float()
            levels.append(outputs.unflatten(1, (-1, 5)).permute(0, 1, 3, 4, 2).flatten(1, 3))
        anchors, table = torch.cat([grid.boxes() for grid in grids]), torch.cat(levels, dim=1)
        x, y = (anchors[:, 0] + anchors[:, 2]) / 2, (anchors[:, 1] + anchors[:, 3]) / 2
        is_inside = torch.stack([(y < height) & (x < width) for height, width in sizes])
        per_level = [each.shape[1] for each in levels]
        return AnchorOutputs(grids, anchors, is_inside, table[..., 0], table[..., 1:], per_level)

    def activation(self, maps: Tensor) -> Tensor:
        return F.relu(maps)

    def decode(self, anchors: Tensor, deltas: Tensor) -> Tensor:
        return apply_deltas(anchors, deltas)

    @torch.no_grad()
    def best_of_levels(self, outputs: AnchorOutputs, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (B, K, 4) boxes, logits and levels of each level's best `count` anchors."""
        logits, best = torch.where(outputs.is_inside, outputs.logits, -torch.inf), []
        for start, stop in pairwise(accumulate(outputs.per_level, initial=0)):
            best.append(logits[:, start:stop].topk(min(count, stop - start), 1).indices + start)
        index = torch.cat(best, dim=1)
        levels = torch.cat([torch.full_like(own, level) for level, own in enumerate(best)], dim=1)
        deltas = outputs.deltas.gather(1, index[..., None].expand(-1, -1, 4))
        return self.decode(outputs.anchors[index], deltas), logits.gather(1, index), levels

    def proposals(
        self, outputs: AnchorOutputs, sizes: Sequence[Size], count: int
    ) -> list[ScoredRois]:
        """Keep each image's best `count` boxes after NMS within each level."""
        boxes, logits, levels = self.best_of_levels(outputs, count)
        found = [ScoredRois.of(clip(boxes[i], size), i) for i, size in enumerate(sizes)]
        return [
            own[nms_by_level(own.boxes, logits[i], levels[i], NMS_IOU, count)]
            for i, own in enumerate(found)
        ]

    def losses(self, outputs: AnchorOutputs, batch: Batch) -> Losses:
        """Train on 256 anchors of each image, up to half of them positive."""
        sample = sample_anchors(outputs, anchor_overlaps(outputs, batch), batch)
        positives, anchors, objects = positive_anchors(outputs, sample, batch)
        errors = F.binary_cross_entropy_with_logits(
            sample.of(outputs.logits), sample.is_positive.float(), reduction="none"
        )
        deltas = sample.of(outputs.deltas)[positives]
        return {
            "object": Mean.of(errors, sample.is_positive | sample.is_negative),
            "box": Mean(delta_loss(deltas - deltas_between(anchors, objects)), sample.count),
        }


@one_operator
def nms_by_level(boxes: Tensor, scores: Tensor, levels: Tensor, iou: float, count: int) -> Tensor:
    return batched_nms(boxes, scores, levels, iou)[:count]


def anchor_overlaps(outputs: AnchorOutputs, batch: Batch) -> list[Overlaps]:
    targets, _ = padded([target.boxes for target in batch.targets])
    return [Overlaps(grid, targets) for grid in outputs.grids]


def may_be_negative(outputs: AnchorOutputs, batch: Batch) -> Tensor:
    return outputs.is_inside & ~is_ignored(outputs.anchors.expand_as(outputs.deltas), batch)


def sample_anchors(outputs: AnchorOutputs, overlaps: list[Overlaps], batch: Batch) -> BoxSample:
    positives, negatives = label_anchors(overlaps)
    negatives &= may_be_negative(outputs, batch)
    return BoxSample(batch, "anchors", positives, negatives, SAMPLES, 0.5)


def positive_anchors(
    outputs: AnchorOutputs, sample: BoxSample, batch: Batch
) -> tuple[tuple[Tensor, ...], Tensor, Tensor]:
    """Return the slots of a sample's P positives, their (P, 4) anchors and their objects' boxes."""
    anchors = sample.of(outputs.anchors.expand_as(outputs.deltas))
    positives = sample.is_positive.nonzero(as_tuple=True)
    objects = torch.cat([target.boxes for target in batch.targets])
    return positives, anchors[positives], objects[match(anchors, batch)[1][positives]]
