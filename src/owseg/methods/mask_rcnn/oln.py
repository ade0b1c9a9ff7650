"""OLN's proposal network (Kim et al., 2022), which rates boxes and classifies nothing."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_area

from owseg.core.types import Size
from owseg.methods.mask_rcnn.anchors import AnchorGrid, label_anchors
from owseg.methods.mask_rcnn.rpn import SAMPLES, AnchorHead, draw_samples
from owseg.nn.boxes import best_match, clip, sides
from owseg.nn.example import Example
from owseg.nn.pyramid import FeaturePyramid
from owseg.nn.sizes import smaller

BOX_WEIGHT = 10
NEAR_IOU = 0.3
FAR_IOU = 0.1


def centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """Say how central each of (N, 2) points is in its box: 1 in the middle, 0 from the edge on."""
    before, after = points - boxes[:, :2], boxes[:, 2:] - points
    return (before.minimum(after).clamp(min=0) / before.maximum(after)).prod(dim=1).sqrt()


@dataclass(frozen=True)
class RatedBoxes:
    """What the network makes of M anchors.

    Attributes:
        anchors: (M, 4), grid after grid.
        boxes: (M, 4) around the object at each anchor's centre.
        ratings: (M,) estimates of that centre's `centerness` in it.
        per_level: how many anchors each level has.
    """

    grids: list[AnchorGrid]
    anchors: Tensor
    boxes: Tensor
    ratings: Tensor
    per_level: list[int]

    @torch.no_grad()
    def proposals(self, size: Size, count: int) -> tuple[Tensor, Tensor]:
        """Give each level's best `count` boxes and their ratings. None is suppressed."""
        boxes, ratings = [], []
        levels = (each.split(self.per_level) for each in (self.boxes, self.ratings))
        for own, rated in zip(*levels, strict=True):
            best, top = rated.topk(smaller(count, rated.shape[0]))
            boxes.append(own[top])
            ratings.append(best)
        return clip(torch.cat(boxes), size), torch.cat(ratings)

    def losses(self, example: Example) -> dict[str, Tensor]:
        """Learn boxes from the usual positives, and centerness from anchors near a target.

        Anchors far from all targets only fill up that sample, so that an object which nobody
        labelled seldom teaches a zero.
        """
        positives, negatives = draw_samples(*label_anchors(self.grids, example.boxes), SAMPLES, 0.5)
        count = max(len(positives) + len(negatives), 1)
        iou, owners = best_match(self.anchors, example.boxes)
        misses = 1 - _paired_iou(self.boxes[positives], example.boxes[owners[positives]])
        is_far = (iou < FAR_IOU) & ~example.excuses(self.anchors)
        near, far = draw_samples(iou >= NEAR_IOU, is_far, SAMPLES, 1)
        centres = (self.anchors[near, :2] + self.anchors[near, 2:]) / 2
        errors = (self.ratings[near] - centerness(centres, example.boxes[owners[near]])).abs()
        return {
            "box": BOX_WEIGHT * misses.sum() / count,
            "centerness": (errors.sum() + self.ratings[far].sum()) / count,
        }


class CenternessRpn(AnchorHead):
    """Each anchor predicts the distances from its centre to an object's four sides."""

    def activated(self, maps: Tensor) -> Tensor:
        return F.normalize(F.relu(maps), dim=1)

    def forward(self, scene: FeaturePyramid) -> RatedBoxes:
        grids, anchors, table, per_level = self.table(scene)
        centres = (anchors[:, :2] + anchors[:, 2:]) / 2
        reach = table[:, 1:].clamp(max=4).exp() * sides(anchors).repeat(1, 2) / 2
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], dim=1)
        return RatedBoxes(grids, anchors, boxes, table[:, 0].sigmoid(), per_level)


def _paired_iou(boxes: Tensor, others: Tensor) -> Tensor:
    overlap = boxes[:, 2:].minimum(others[:, 2:]) - boxes[:, :2].maximum(others[:, :2])
    shared = overlap.clamp(min=0).prod(dim=1)
    return shared / (box_area(boxes) + box_area(others) - shared)
