"""UDOS as published: Mask R-CNN predicts parts, which are grouped, refined and ranked."""

from torch import Tensor

from owseg.core.errors import UsageError
from owseg.core.outputs import RegionOutputs
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.methods.mask_rcnn.heads import RoiHeads, ScoredRois
from owseg.methods.mask_rcnn.model import MaskRcnn, Prediction, by_image
from owseg.methods.mask_rcnn.sampling import padded
from owseg.methods.udos.config import UdosConfig
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.methods.udos.refinement import refine, with_groups
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.precision import as_float32, in_float32
from owseg.nn.pyramid import FeaturePyramid

GROUPING_BINS = 7


class Udos(MaskRcnn):
    config: UdosConfig

    def __init__(self, config: UdosConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config, encoder)
        is_separate = config.refinement and not config.shared_weights
        self.refiner = RoiHeads(config, config.class_score == "last") if is_separate else None

    def forward(self, features: Features, size: Size) -> Prediction:
        if not self.config.refinement:
            return super().forward(features, size)
        pyramid, heads = self.pyramid(features, size), self.refiner or self.roi_heads
        parts = self.detect(pyramid)
        rois = with_groups(parts, self.group(pyramid, parts))
        refined = refine(heads, pyramid, rois, classify=self.config.class_score == "last")
        return self.segment(heads if self.config.refine_masks else self.roi_heads, pyramid, refined)

    def group(self, pyramid: FeaturePyramid, parts: list[ScoredRois]) -> Grouping:
        return self.group_boxes(pyramid, *padded([own.boxes for own in parts]))

    def group_boxes(self, pyramid: FeaturePyramid, boxes: Tensor, is_valid: Tensor) -> Grouping:
        config = self.config
        distance = config.grouping_distance if config.grouping else None
        growth, is_local = config.grouping_growth, config.grouping_affinity == "local"
        return group_parts(pyramid, boxes, is_valid, growth, distance, GROUPING_BINS, is_local)

    def candidates(self, features: Features, size: Size) -> list[Candidates]:
        """Without refinement (table 5a), a group's mask is the union of its members' masks."""
        if self.config.refinement or not self.config.grouping:
            return super().candidates(features, size)
        parts, grouping = self._part_masks(features, size)
        return list(map(Candidates.with_unions, parts, grouping.groups()))

    def stages(self, features: Features, size: Size, count: int) -> list[dict[str, Candidates]]:
        with in_float32(next(self.parameters())):
            parts, grouping = self._part_masks(as_float32(features), size)
            return grouping.stages(parts, self.propose(features, size, count))

    def outputs(self, features: Features, size: Size, count: int) -> RegionOutputs[Tensor]:
        if self.config.grouping and not self.config.refinement:
            raise UsageError("Groups without a refiner cannot be exported. Set grouping=false.")
        return super().outputs(features, size, count)

    def unused_weights(self) -> tuple[str, ...]:
        is_absent = {"refiner.": self.refiner is None, "affinity.": not self.config.regions}
        return (*super().unused_weights(), *(prefix for prefix in is_absent if is_absent[prefix]))

    def _part_masks(self, features: Features, size: Size) -> tuple[list[Candidates], Grouping]:
        pyramid = self.pyramid(features, size)
        parts = self.detect(pyramid)
        masks = self.segment(self.roi_heads, pyramid, ScoredRois.joined(parts))
        return by_image(masks), self.group(pyramid, parts)
