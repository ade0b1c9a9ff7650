"""TOIS's training: its four losses, its teacher (algorithm 1), and unlabelled images."""

from collections.abc import Mapping

import torch
from torch import Tensor

from owseg.methods.tois.collapse import ANNOTATED, PREDICTED, CollapseWatch
from owseg.methods.tois.losses import (
    COARSE_STRIDE,
    Targets,
    consistency_loss,
    foreground_loss,
    instance_losses,
    shrunk,
)
from owseg.methods.tois.model import Outputs, Tois, merged
from owseg.nn.average import Average
from owseg.nn.box_heads import cell_centres
from owseg.nn.example import Example
from owseg.nn.losses import dense_box_losses
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32
from owseg.nn.teacher import pseudo_labels

START_WEIGHT = 4
"""Of the dense map's losses, which count once while the queries' count at every layer."""


class ToisObjective(Objective):
    def __init__(self, network: Tois) -> None:
        super().__init__()
        self.network, self.config = network, network.config
        self.teacher = Average(network) if self.config.teacher else None
        self.watch = CollapseWatch()

    def forward(self, example: Example) -> dict[str, Tensor]:
        network, config = self.network, self.config
        outputs: Outputs = network(example.features, example.size)
        foreground = network.foreground(outputs.backbone) if network.foreground else None
        if not example.is_labelled:
            assert foreground is not None
            self.gauges[PREDICTED] = (foreground > 0).float().mean().item()
            loss = self._consistency(outputs, foreground, torch.ones_like(foreground))
            return {"unlabelled_consistency": loss}

        example = self._with_pseudo_labels(example.with_parts())
        targets = Targets.of(example)
        self.gauges[ANNOTATED] = targets.union.mean().item()
        with in_float32(targets.masks):
            losses = instance_losses(outputs.layers, targets, example, config)
        if foreground is not None:
            loss = foreground_loss(foreground, targets, example)
            losses["foreground"] = config.foreground_weight * loss
            if config.consistency_weight:
                losses["consistency"] = self._consistency(outputs, foreground, targets.counted)
        if cells := outputs.queries.cells:
            centres = cell_centres(outputs.scene)[0]
            start = dense_box_losses(cells, centres, example, config.unlabelled_weight)
            losses |= {f"start_{name}": START_WEIGHT * loss for name, loss in start.items()}
        return losses

    def finish_step(self, gauges: Mapping[str, float]) -> None:
        self.watch.note(gauges)
        if self.teacher:
            # Until it teaches, it is a plain copy: an average would remember the random start.
            self.teacher.update(self.config.teacher_decay if self._is_teaching else 0)

    def kept(self) -> dict[str, Tensor]:
        weights = self.teacher.network.trained_weights() if self.teacher else {}
        return {"watch": self.watch.state} | {f"teacher.{k}": v for k, v in weights.items()}

    @property
    def _is_teaching(self) -> bool:
        return self.progress >= self.config.teacher_after

    def _with_pseudo_labels(self, example: Example) -> Example:
        if not self.teacher or not self._is_teaching:
            return example
        config = self.config
        found = pseudo_labels(self.teacher.network, example, config.pseudo_score, config.pseudo_iou)
        self.gauges["pseudo_labels"] = len(found)
        return example.with_objects(found)

    def _consistency(self, outputs: Outputs, foreground: Tensor, counted: Tensor) -> Tensor:
        last = outputs.layers[-1]
        estimate = merged(last.logits(COARSE_STRIDE), last.object_logits, self.config.merge)
        others = (shrunk(grid, estimate.shape) for grid in (foreground.sigmoid(), counted))
        loss = consistency_loss(estimate, *others)
        return self.config.consistency_weight * loss
