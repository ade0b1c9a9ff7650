"""Mask R-CNN's RoI heads, with UDOS's IoU branches. The refiner is a second set of them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from owseg.methods.mask_rcnn.config import RcnnConfig
from owseg.nn.pyramid import FeaturePyramid

BOX_BINS = 7
MASK_BINS = 14
DELTA_SCALES = (10.0, 10.0, 5.0, 5.0)


@dataclass(frozen=True)
class BoxOutputs:
    """For N boxes. What is switched off is `None`.

    Attributes:
        deltas: (N, 4) corrections, times `DELTA_SCALES`.
        logits: (N,) for "this is an object".
        iou: (N,) estimates of the given box's IoU with it.
    """

    deltas: Tensor
    logits: Tensor | None
    iou: Tensor | None


@dataclass(frozen=True)
class MaskOutputs:
    """For N boxes, (N, 28, 28) logits and (N,) estimates of their IoU, unless switched off."""

    logits: Tensor
    iou: Tensor | None


class RoiHeads(nn.Module):
    def __init__(self, config: RcnnConfig, classifies: bool) -> None:
        super().__init__()
        hidden, channels = config.box_width, config.mask_width
        self.box_trunk = _two_layers(config.width * BOX_BINS**2, hidden)
        self.deltas = _output(hidden, 4, 0.001)
        self.classifier = _output(hidden, 1, 0.01) if classifies else None
        self.box_iou = _iou_head(hidden, config.iou_width) if config.box_iou else None

        layers: list[nn.Module] = []
        for inputs in [config.width] + [channels] * (config.mask_layers - 1):
            conv = nn.Conv2d(inputs, channels, 3, padding=1)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            layers += [conv, nn.ReLU()]
        self.mask_trunk = nn.Sequential(*layers)
        self.mask = nn.Sequential(
            nn.ConvTranspose2d(channels, channels, 2, stride=2),
            nn.ReLU(),
            nn.Conv2d(channels, 1, 1),
        )
        # A mask starts as its whole box, which an object mostly fills, and never as nothing.
        nn.init.normal_(self.mask[-1].get_parameter("weight"), std=0.01)
        nn.init.constant_(self.mask[-1].get_parameter("bias"), 0.3)
        flat = channels * MASK_BINS**2
        self.mask_iou = _iou_head(flat, config.iou_width) if config.mask_iou else None

    def boxes(self, scene: FeaturePyramid, boxes: Tensor) -> BoxOutputs:
        hidden = self.box_trunk(scene.pool(boxes, BOX_BINS).flatten(1))
        return BoxOutputs(
            self.deltas(hidden).float(),
            _column(self.classifier, hidden),
            _column(self.box_iou, hidden),
        )

    def masks(self, scene: FeaturePyramid, boxes: Tensor) -> MaskOutputs:
        pooled = scene.pool(boxes, MASK_BINS).contiguous(memory_format=torch.channels_last)
        hidden = self.mask_trunk(pooled)
        flat = hidden.permute(0, 2, 3, 1).flatten(1)
        return MaskOutputs(self.mask(hidden)[:, 0].float(), _column(self.mask_iou, flat))


def _two_layers(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def _iou_head(inputs: int, width: int) -> nn.Module:
    """Two layers and a linear one (UDOS, section 3.3). The sigmoid keeps it an IoU."""
    return nn.Sequential(_two_layers(inputs, width), _output(width, 1, 0.01), nn.Sigmoid())


def _output(inputs: int, outputs: int, spread: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=spread)
    nn.init.zeros_(layer.bias)
    return layer


def _column(layer: nn.Module | None, hidden: Tensor) -> Tensor | None:
    return None if layer is None else layer(hidden)[:, 0].float()
