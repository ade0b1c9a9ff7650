"""Mask R-CNN, then UDOS's grouping and refinement (its section 3)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.regions import Candidates
from owseg.core.rle import Size
from owseg.methods.rcnn.config import RcnnConfig
from owseg.methods.rcnn.heads import DELTA_SCALES, BoxOutputs, RoiHeads
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.nn.boxes import apply_deltas, best_distinct, clip, grow
from owseg.nn.encoders import FrozenEncoder
from owseg.nn.fpn import Fpn
from owseg.nn.network import Network
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import Scene
from owseg.nn.rpn import Rpn
from owseg.nn.taps import Features

GROUPING_BINS = 7
BORDER = 2
"""Cells around a mask's grid, so that a pixel which its box half covers can be drawn."""


class Rcnn(Network):
    def __init__(self, config: RcnnConfig, encoder: FrozenEncoder) -> None:
        super().__init__()
        self.config = config
        self.pyramid = Fpn(
            encoder.taps, encoder.trained(), config.width, config.finest_stride, config.bin_samples
        )
        self.rpn = Rpn(config.width, config.anchor_sizes)
        self.part_heads = RoiHeads(config, config.first_stage_classifies)
        is_separate = config.refinement and not config.shared_weights
        self.own_refiner = RoiHeads(config, config.class_score == "last") if is_separate else None

    @property
    def refiner(self) -> RoiHeads:
        return self.own_refiner or self.part_heads

    def group(self, scene: Scene, boxes: Tensor) -> Grouping:
        config = self.config
        distance = config.grouping_distance if config.grouping else None
        return group_parts(scene, boxes, config.grouping_growth, distance, GROUPING_BINS)

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        with in_float32(next(self.parameters())):
            scene, boxes, classes, box_iou = self.first_stage(features, size)
            grouping = self.group(scene, boxes)
            if self.config.refinement:
                boxes = grouping.with_boxes(boxes)
                assert classes is not None
                found = self._refined(scene, boxes, grouping.with_means(classes))
            else:
                found = self._masks(self.part_heads, scene, boxes, classes, box_iou)
                found = found.with_unions(grouping.groups)
        return found.best(count)

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Candidates]:
        with in_float32(next(self.parameters())):
            scene, boxes, classes, box_iou = self.first_stage(features, size)
            parts = self._masks(self.part_heads, scene, boxes, classes, box_iou)
            return self.group(scene, boxes).stages(parts, self.propose(features, size, count))

    def first_stage(
        self, features: Features, size: Size
    ) -> tuple[Scene, Tensor, Tensor | None, Tensor | None]:
        """Give the scene, and the first stage's boxes with their class scores and IoUs."""
        config = self.config
        scene = self.pyramid({name: maps.float() for name, maps in features.items()}, size)
        proposals = self.rpn(scene).proposals(size, config.test_proposals)
        outputs = self.part_heads.boxes(scene, proposals)
        boxes = corrected(proposals, outputs, size)
        order = outputs.iou if outputs.logits is None else outputs.logits
        assert order is not None
        best = best_distinct(boxes, order, config.part_nms, config.detections)
        classes = None if outputs.logits is None else outputs.logits[best].sigmoid()
        return scene, boxes[best], classes, None if outputs.iou is None else outputs.iou[best]

    def _refined(self, scene: Scene, given: Tensor, classes: Tensor) -> Candidates:
        outputs = self.refiner.boxes(scene, given)
        if self.config.class_score == "last":
            assert outputs.logits is not None
            classes = outputs.logits.sigmoid()
        boxes = corrected(given, outputs, scene.size)
        return self._masks(self.refiner, scene, boxes, classes, outputs.iou)

    def _masks(
        self,
        heads: RoiHeads,
        scene: Scene,
        boxes: Tensor,
        classes: Tensor | None,
        box_iou: Tensor | None,
    ) -> Candidates:
        masks = heads.masks(scene, boxes)
        counted = None if self.config.class_score == "none" else classes
        scores = geometric_mean([counted, box_iou, masks.iou])
        # Mirrored in sign, so that a mask which fills its box ends exactly at the box's edge.
        bordered = -F.pad(masks.logits, (BORDER,) * 4, "replicate").abs()
        bordered[:, BORDER:-BORDER, BORDER:-BORDER] = masks.logits
        regions = grow(boxes, 2 * BORDER / masks.logits.shape[1])
        return Candidates(list(bordered.cpu().numpy()), regions.cpu().numpy(), scores.cpu().numpy())


def corrected(boxes: Tensor, outputs: BoxOutputs, size: Size) -> Tensor:
    return clip(apply_deltas(boxes, outputs.deltas / boxes.new_tensor(DELTA_SCALES)), size)


def geometric_mean(factors: Sequence[Tensor | None]) -> Tensor:
    """Give the score of class, box IoU and mask IoU (UDOS, section 3.3), less any that is off."""
    present = [factor for factor in factors if factor is not None]
    return torch.stack(present).prod(dim=0) ** (1 / len(present))
