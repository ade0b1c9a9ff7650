"""The published UDOS's losses. All stages train together."""

from owseg.methods.mask_rcnn.objective import MaskRcnnObjective
from owseg.methods.udos.model import Udos
from owseg.methods.udos.parts import sample_parts
from owseg.nn.batch import Batch
from owseg.nn.mean import Losses, prefixed


class UdosObjective(MaskRcnnObjective[Udos]):
    def forward(self, batch: Batch) -> Losses:
        network, config, pyramids = self.network, self.network.config, self.pyramids(batch)
        # 3.1: the first stage learns from the annotations and the bottom-up masks.
        augmented, metrics = self.first_stage_targets(batch)
        losses, proposals = self.first_stage_losses(pyramids, augmented)
        if not config.refinement:
            return losses | metrics
        # 3.2: grouping has nothing to learn.
        parts, is_valid = sample_parts(proposals, augmented)
        grouping = network.group_boxes(pyramids.boxes, parts, is_valid)
        # 3.3: the refiner learns what a whole object is from the annotations alone.
        rois = grouping.with_boxes(parts), grouping.is_valid
        heads, classify = network.refiner or network.roi_heads, config.class_score == "last"
        refiner = self.roi_losses("refiner", heads, pyramids, rois, batch, classify)
        return losses | prefixed("refiner", refiner, config.refinement_weight) | metrics
