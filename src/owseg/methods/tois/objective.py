"""TOIS's training: algorithm 1 of the appendix, and unlabelled images."""

from collections.abc import Mapping

from torch import Tensor

from owseg.methods.mask2former.losses import instance_losses
from owseg.methods.mask2former.matcher import COARSE_STRIDE, GridTargets
from owseg.methods.mask2former.model import Prediction
from owseg.methods.tois.collapse import ANNOTATED, PREDICTED, CollapseMonitor
from owseg.methods.tois.losses import consistency_loss, foreground_loss, merge_instances
from owseg.methods.tois.model import Tois
from owseg.nn.batch import Batch
from owseg.nn.mean import Losses, Mean, Metric
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32


class ToisObjective(Objective[Tois]):
    def __init__(self, network: Tois) -> None:
        super().__init__(network)
        self.config = network.config
        self.monitor = CollapseMonitor()

    def forward(self, batch: Batch) -> Losses:
        """Follow lines 4 to 10 of algorithm 1."""
        sizes = [target.size for target in batch.targets]
        metrics: Losses = {}
        if batch.is_labelled:
            # Lines 4 to 8: the teacher's confident masks of the intact images join the targets.
            batch, metrics = self.add_pseudo_labels_and_parts(batch)
        # Lines 9 and 10: the student trains on `batch.features`, to which Cutout has been applied.
        prediction = self.network(batch.features, batch.size, image_sizes=sizes)
        foreground = self.network.foreground_logits(prediction)
        with in_float32(prediction.backbone[0]):
            if not batch.is_labelled:
                return self._unlabelled_losses(prediction, foreground, batch)
            return self._losses(prediction, foreground, batch) | metrics

    def finish_step(self, progress: float, metrics: Mapping[str, float]) -> None:
        """Check for a collapse, and update the teacher's EMA (line 11)."""
        self.monitor.update(metrics)
        super().finish_step(progress, metrics)

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        return {"watch": self.monitor.state} | super().checkpoint_tensors()

    def _losses(self, prediction: Prediction, foreground: Tensor | None, batch: Batch) -> Losses:
        """Return the terms of alpha * L_m + beta * L_p + gamma * L_c + omega * L_o."""
        config, targets = self.config, GridTargets(batch, self.config.mask_points)
        losses = instance_losses(prediction, targets, config)
        if foreground is not None:
            losses["foreground"] = config.foreground_weight * foreground_loss(foreground, targets)
            if config.consistency_weight:
                losses["consistency"] = self._consistency(prediction, foreground, targets.weights)
        return losses | {ANNOTATED: Metric.of(targets.union, targets.weights)}

    def _unlabelled_losses(
        self, prediction: Prediction, foreground: Tensor | None, batch: Batch
    ) -> Losses:
        assert foreground is not None
        on_images = batch.on_images((foreground.shape[1], foreground.shape[2])).float()
        loss = self._consistency(prediction, foreground, on_images)
        return {"unlabelled_consistency": loss, PREDICTED: Metric.of(foreground > 0, on_images)}

    def _consistency(self, prediction: Prediction, foreground: Tensor, weights: Tensor) -> Mean:
        last, config = prediction.layers[-1], self.config
        merged = merge_instances(last.logits(COARSE_STRIDE), last.object_logits, config.merge)
        return config.consistency_weight * consistency_loss(merged, foreground.sigmoid(), weights)
