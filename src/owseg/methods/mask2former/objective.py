"""Mask2Former's training."""

from owseg.methods.mask2former.losses import instance_losses
from owseg.methods.mask2former.matcher import GridTargets
from owseg.methods.mask2former.model import Mask2Former
from owseg.nn.batch import Batch
from owseg.nn.mean import Losses
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32


class Mask2FormerObjective(Objective[Mask2Former]):
    def forward(self, batch: Batch) -> Losses:
        batch, metrics = self.add_pseudo_labels_and_parts(batch)
        config, sizes = self.network.config, [target.size for target in batch.targets]
        prediction = self.network(batch.features, batch.size, image_sizes=sizes)
        with in_float32(prediction.backbone[0]):
            targets = GridTargets(batch, config.mask_points)
            return instance_losses(prediction, targets, config) | metrics
