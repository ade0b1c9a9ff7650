"""TOIS's training: its four losses, and unlabelled images."""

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
from owseg.nn.box_heads import cell_centres
from owseg.nn.example import Example
from owseg.nn.losses import dense_box_losses
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32

START_WEIGHT = 4
"""Of the dense map's losses, which count once while the queries' count at every layer."""


class ToisObjective(Objective[Tois]):
    def __init__(self, network: Tois) -> None:
        super().__init__(network)
        self.config = network.config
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

        example = self.targets(example)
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
        super().finish_step(gauges)

    def kept(self) -> dict[str, Tensor]:
        return {"watch": self.watch.state} | super().kept()

    def _consistency(self, outputs: Outputs, foreground: Tensor, counted: Tensor) -> Tensor:
        last = outputs.layers[-1]
        estimate = merged(last.logits(COARSE_STRIDE), last.object_logits, self.config.merge)
        others = (shrunk(grid, estimate.shape) for grid in (foreground.sigmoid(), counted))
        loss = consistency_loss(estimate, *others)
        return self.config.consistency_weight * loss
