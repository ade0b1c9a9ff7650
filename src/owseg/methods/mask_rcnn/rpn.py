"""Faster R-CNN's region proposal network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from owseg.core.types import Size
from owseg.methods.mask_rcnn.anchors import AnchorGrid, anchor_grids, label_anchors
from owseg.nn.boxes import apply_deltas, best_match, clip, deltas_between
from owseg.nn.example import Example
from owseg.nn.pyramid import FeaturePyramid
from owseg.nn.sizes import smaller

NMS_IOU = 0.7
SAMPLES = 256


@dataclass(frozen=True)
class AnchorScores:
    """What the network makes of M anchors.

    Attributes:
        anchors: (M, 4), grid after grid.
        logits: (M,) for "an object is here".
        deltas: (M, 4) from each anchor to that object.
        per_level: how many anchors each level has.
    """

    grids: list[AnchorGrid]
    anchors: Tensor
    logits: Tensor
    deltas: Tensor
    per_level: list[int]

    @torch.no_grad()
    def proposals(self, size: Size, count: int) -> tuple[Tensor, Tensor]:
        """Take each level's best `count` boxes, suppress within the level, and keep `count`.

        Returns:
            The boxes and their scores.
        """
        boxes, logits = [], []
        levels = (each.split(self.per_level) for each in (self.anchors, self.deltas, self.logits))
        for anchors, deltas, own in zip(*levels, strict=True):
            best, top = own.topk(smaller(count, own.shape[0]))
            found = clip(apply_deltas(anchors[top], deltas[top]), size)
            kept = nms(found, best, NMS_IOU)
            boxes.append(found[kept])
            logits.append(best[kept])
        scores = torch.cat(logits)
        best, top = scores.topk(smaller(count, scores.shape[0]))
        return torch.cat(boxes)[top], best.sigmoid()

    def losses(self, example: Example) -> dict[str, Tensor]:
        """Train on 256 anchors, up to half of them positive."""
        is_positive, is_negative = label_anchors(self.grids, example.boxes)
        is_negative &= ~example.excuses(self.anchors)
        positives, negatives = draw_samples(is_positive, is_negative, SAMPLES, 0.5)
        anchors = self.anchors[positives]
        wanted = deltas_between(anchors, example.boxes[best_match(anchors, example.boxes)[1]])
        count = len(positives) + len(negatives)
        return {
            "object": class_loss(self.logits[torch.cat([positives, negatives])], len(positives)),
            "box": delta_loss(self.deltas[positives], wanted, count),
        }


class AnchorHead(nn.Module):
    """One anchor size a level, in each aspect. The last level is the pyramid's top, halved."""

    def __init__(self, width: int, anchor_sizes: Sequence[float], aspects: Sequence[float]) -> None:
        super().__init__()
        self.anchor_sizes, self.aspects = anchor_sizes, aspects
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.outputs = nn.Conv2d(width, 5 * len(aspects), 1)
        nn.init.normal_(self.outputs.weight, std=0.01)
        nn.init.zeros_(self.outputs.get_parameter("bias"))

    def activated(self, maps: Tensor) -> Tensor:
        return F.relu(maps)

    def table(self, scene: FeaturePyramid) -> tuple[list[AnchorGrid], Tensor, Tensor, list[int]]:
        """Give the grids, their (M, 4) anchors, (M, 5) outputs, and each level's anchor count."""
        top = F.avg_pool2d(scene.levels[-1], 2, ceil_mode=True, count_include_pad=False)
        levels = [*scene.levels, top]
        shapes = [(maps.shape[2], maps.shape[3]) for maps in levels]
        grids = anchor_grids(shapes, self.anchor_sizes, self.aspects, scene.size, top.device)
        outputs = [self.outputs(self.activated(self.hidden(maps)))[0].float() for maps in levels]
        rows = [each.unflatten(0, (-1, 5)).permute(0, 2, 3, 1).reshape(-1, 5) for each in outputs]
        anchors = torch.cat([grid.boxes() for grid in grids])
        return grids, anchors, torch.cat(rows), [each.shape[0] for each in rows]


class Rpn(AnchorHead):
    def forward(self, scene: FeaturePyramid) -> AnchorScores:
        grids, anchors, table, per_level = self.table(scene)
        return AnchorScores(grids, anchors, table[:, 0], table[:, 1:], per_level)


def draw_samples(
    is_positive: Tensor, is_negative: Tensor, count: int, positive_share: float
) -> tuple[Tensor, Tensor]:
    """Draw the positions of up to that share of positives, and fill `count` with negatives."""

    def draw(flags: Tensor, most: int) -> Tensor:
        places = torch.nonzero(flags)[:, 0]
        return places[torch.randperm(len(places))[:most]]

    positives = draw(is_positive, int(count * positive_share))
    return positives, draw(is_negative, count - len(positives))


def class_loss(logits: Tensor, positives: int) -> Tensor:
    """Give the mean cross-entropy of samples of which the first `positives` are objects."""
    is_object = torch.arange(len(logits), device=logits.device) < positives
    total = F.binary_cross_entropy_with_logits(logits, is_object.float(), reduction="sum")
    return total / max(len(logits), 1)


def delta_loss(deltas: Tensor, wanted: Tensor, samples: int) -> Tensor:
    return F.smooth_l1_loss(deltas, wanted, reduction="sum", beta=1 / 9) / max(samples, 1)
