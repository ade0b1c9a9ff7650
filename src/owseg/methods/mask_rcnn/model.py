"""Mask R-CNN, then UDOS's grouping and refinement (its section 3)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.methods.ggn.affinity import Affinity, AffinityConfig
from owseg.methods.mask_rcnn.config import RcnnConfig
from owseg.methods.mask_rcnn.heads import DELTA_SCALES, BoxOutputs, RoiHeads
from owseg.methods.mask_rcnn.oln import CenternessRpn
from owseg.methods.mask_rcnn.rpn import Rpn
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.nn.boxes import apply_deltas, clip, grow, nms_top_k
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.network import Network, candidates_of
from owseg.nn.precision import as_float32, in_float32
from owseg.nn.pyramid import FeaturePyramid

GROUPING_BINS = 7
BORDER = 2
"""Cells around a mask's grid, so that a pixel which its box half covers can be drawn."""


class Rcnn(Network):
    config: RcnnConfig

    def __init__(self, config: RcnnConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        self.pyramid = Fpn(
            encoder.taps, encoder.trained(), config.width, config.finest_stride, config.bin_samples
        )
        rpn = CenternessRpn if config.class_score == "centerness" else Rpn
        self.rpn = rpn(config.width, config.anchor_sizes, config.anchor_aspects)
        self.part_heads = RoiHeads(config, config.first_stage_classifies)
        is_separate = config.refinement and not config.shared_weights
        self.own_refiner = RoiHeads(config, config.class_score == "last") if is_separate else None
        own = AffinityConfig.model_validate({"width": config.affinity_width})
        self.affinity = Affinity(own, encoder) if config.regions else None

    @property
    def refiner(self) -> RoiHeads:
        return self.own_refiner or self.part_heads

    def group(self, scene: FeaturePyramid, boxes: Tensor) -> Grouping:
        return group_parts(scene, boxes, self.config, GROUPING_BINS)

    def outputs(self, features: Features, size: Size, count: int) -> dict[str, Tensor]:
        if self._unites:
            raise UsageError("Groups without a refiner cannot be exported. Set grouping=false.")
        if self.affinity:
            raise UsageError("GGN's regions cannot be exported. Set regions=false.")
        return self._last_stage(features, size)

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        masks = self._detected(features, size).best(count)
        if not self.affinity:
            return masks
        return masks.in_turns_with(self.affinity.propose(features, size, count)).best(count)

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Stage]:
        parts, grouping = self._parts(features, size)
        bottom_up = self.affinity.stages(features, size, count) if self.affinity else {}
        return {**grouping.stages(parts, self._detected(features, size).best(count)), **bottom_up}

    def first_stage(
        self, features: Features, size: Size
    ) -> tuple[FeaturePyramid, Tensor, Tensor | None, Tensor | None]:
        """Give the scene, and the first stage's boxes with their class scores and IoUs.

        In OLN, the proposals' centerness takes the place of the class scores.
        """
        config = self.config
        scene = self.pyramid(as_float32(features), size)
        proposals, ratings = self.rpn(scene).proposals(size, config.test_proposals)
        outputs = self.part_heads.boxes(scene, proposals)
        boxes, iou = corrected(proposals, outputs, size), outputs.iou
        classes = None if outputs.logits is None else outputs.logits.sigmoid()
        order = iou if outputs.logits is None else outputs.logits
        if config.class_score == "centerness":
            classes, order = ratings, geometric_mean([ratings, iou])
        assert order is not None
        best = nms_top_k(boxes, order, config.part_nms, config.detections)
        classes, iou = (None if each is None else each[best] for each in (classes, iou))
        return scene, boxes[best], classes, iou

    @property
    def _unites(self) -> bool:
        """Without a refiner, a group's mask is the union of its members'."""
        return self.config.grouping and not self.config.refinement

    def _detected(self, features: Features, size: Size) -> Candidates:
        if not self._unites:
            return candidates_of(self._last_stage(features, size), size)
        parts, grouping = self._parts(features, size)
        return parts.with_unions(grouping.groups)

    def _last_stage(self, features: Features, size: Size) -> dict[str, Tensor]:
        with in_float32(next(self.parameters())):
            scene, boxes, classes, box_iou = self.first_stage(features, size)
            if not self.config.refinement:
                return self._masks(self.part_heads, scene, boxes, classes, box_iou)
            assert classes is not None
            grouping = self.group(scene, boxes)
            return self._refined(scene, grouping.with_boxes(boxes), grouping.with_means(classes))

    def _parts(self, features: Features, size: Size) -> tuple[Candidates, Grouping]:
        with in_float32(next(self.parameters())):
            scene, boxes, classes, box_iou = self.first_stage(features, size)
            masks = self._masks(self.part_heads, scene, boxes, classes, box_iou)
            return candidates_of(masks, size), self.group(scene, boxes)

    def _refined(self, scene: FeaturePyramid, given: Tensor, classes: Tensor) -> dict[str, Tensor]:
        outputs = self.refiner.boxes(scene, given)
        if self.config.class_score == "last":
            assert outputs.logits is not None
            classes = outputs.logits.sigmoid()
        boxes = corrected(given, outputs, scene.size)
        return self._masks(self.refiner, scene, boxes, classes, outputs.iou)

    def _masks(
        self,
        heads: RoiHeads,
        scene: FeaturePyramid,
        boxes: Tensor,
        classes: Tensor | None,
        box_iou: Tensor | None,
    ) -> dict[str, Tensor]:
        masks = heads.masks(scene, boxes)
        counted = None if self.config.class_score == "none" else classes
        # Mirrored in sign, so that a mask which fills its box ends exactly at the box's edge.
        padded = F.pad(masks.logits[:, None], (BORDER,) * 4, "replicate")[:, 0]
        is_inner = F.pad(padded.new_ones(masks.logits.shape[1:]), (BORDER,) * 4) > 0
        return {
            "logits": torch.where(is_inner, padded, -padded.abs()),
            "regions": grow(boxes, 2 * BORDER / masks.logits.shape[1]),
            "scores": geometric_mean([counted, box_iou, masks.iou]),
        }


def corrected(boxes: Tensor, outputs: BoxOutputs, size: Size) -> Tensor:
    return clip(apply_deltas(boxes, outputs.deltas / boxes.new_tensor(DELTA_SCALES)), size)


def geometric_mean(factors: Sequence[Tensor | None]) -> Tensor:
    """Give the score of class, box IoU and mask IoU (UDOS, section 3.3), less any that is off."""
    present = [factor for factor in factors if factor is not None]
    return torch.stack(present).prod(dim=0) ** (1 / len(present))
