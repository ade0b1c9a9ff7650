"""TOIS's training: algorithm 1 of the appendix, and unlabelled images."""

from torch import Tensor

from owseg.methods.mask2former.losses import instance_losses
from owseg.methods.mask2former.matcher import GridTargets
from owseg.methods.mask2former.model import Prediction
from owseg.methods.tois.losses import consistency_loss, consistency_weights, foreground_loss
from owseg.methods.tois.model import Tois
from owseg.nn.batch import Batch
from owseg.nn.mean import Losses, Mean
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32


class ToisObjective(Objective[Tois]):
    """Lines 4 to 10 of algorithm 1. `finish_step` then updates the teacher (line 11)."""

    def forward(self, batch: Batch) -> Losses:
        config, sizes = self.network.config, [target.size for target in batch.targets]
        metrics: Losses = {}
        if batch.is_labelled:
            # Lines 4 to 8: the teacher's confident masks of the intact images join the targets.
            batch, metrics = self.add_pseudo_labels_and_parts(batch)
        # Lines 9 and 10: the student trains on `batch.features`, to which Cutout has been applied.
        prediction = self.network(batch.features, batch.size, image_sizes=sizes)
        foreground = self.network.foreground_logits(prediction)
        with in_float32(prediction.backbone[0]):
            if not batch.is_labelled:
                assert foreground is not None
                on_images = batch.on_images((foreground.shape[1], foreground.shape[2])).float()
                return {"consistency": self._consistency(prediction, foreground, on_images)}
            # The terms of alpha * L_m + omega * L_o + beta * L_p + gamma * L_c.
            targets = GridTargets(batch, config.mask_points)
            losses = instance_losses(prediction, targets, config)
            if foreground is not None:
                losses["foreground"] = config.foreground_weight * foreground_loss(
                    foreground, targets
                )
                if config.consistency_weight:
                    weights = consistency_weights(targets, config.unlabelled_weight)
                    losses["consistency"] = self._consistency(prediction, foreground, weights)
            return losses | metrics

    def _consistency(self, prediction: Prediction, foreground: Tensor, weights: Tensor) -> Mean:
        last, weight = prediction.layers[-1], self.network.config.consistency_weight
        return weight * consistency_loss(last, foreground.sigmoid(), weights)
