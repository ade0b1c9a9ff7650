"""Mask R-CNN's RoI heads, with the IoU branches of OLN and UDOS."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.methods.mask_rcnn.config import MaskRcnnConfig
from owseg.nn.boxes import apply_deltas, clip
from owseg.nn.pyramid import FeaturePyramid

BOX_BINS = 7
MASK_BINS = 14


@dataclass(frozen=True)
class ScoredRois:
    """R boxes, of any images of a batch.

    Attributes:
        boxes: (R, 4).
        images: (R,) the image of each.
        scores: the (R,) factors of their score, such as `objectness` and `box_iou`.
    """

    boxes: Tensor
    images: Tensor
    scores: dict[str, Tensor]

    @classmethod
    def of(cls, boxes: Tensor, image: int, **scores: Tensor) -> "ScoredRois":
        return cls(boxes, torch.full_like(boxes[:, 0], image, dtype=torch.long), scores)

    @classmethod
    def joined(cls, some: Sequence["ScoredRois"]) -> "ScoredRois":
        scores = {name: torch.cat([each.scores[name] for each in some]) for name in some[0].scores}
        return cls(torch.cat([d.boxes for d in some]), torch.cat([d.images for d in some]), scores)

    def __getitem__(self, index: Tensor | slice) -> "ScoredRois":
        scores = {name: values[index] for name, values in self.scores.items()}
        return ScoredRois(self.boxes[index], self.images[index], scores)

    def updated(self, outputs: dict[str, Tensor], size: Size) -> "ScoredRois":
        """Apply the box head's regression, and take whichever scores it gives."""
        boxes, scores = clip(apply_deltas(self.boxes, outputs["deltas"]), size), dict(self.scores)
        if "logits" in outputs:
            scores["objectness"] = outputs["logits"].sigmoid()
        if "iou" in outputs:
            scores["box_iou"] = outputs["iou"]
        return ScoredRois(boxes, self.images, scores)


class RoiHeads(nn.Module):
    """A box head and a mask head. Both take (R, 4) boxes and the (R,) image of each."""

    def __init__(self, config: MaskRcnnConfig, classifies: bool) -> None:
        super().__init__()
        hidden, channels = config.box_width, config.mask_width
        self.box_trunk = _two_layers(config.width * BOX_BINS**2, hidden)
        self.deltas = _output(hidden, 4, 0.001)
        self.delta_scales = nn.Buffer(torch.tensor([10.0, 10, 5, 5]), persistent=False)
        self.classifier = _output(hidden, 1, 0.01) if classifies else None
        self.box_iou = _iou_head(hidden, config.iou_width) if config.box_iou else None

        layers: list[nn.Module] = []
        for inputs in [config.width] + [channels] * (config.mask_layers - 1):
            conv = nn.Conv2d(inputs, channels, 3, padding=1)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            layers += [conv, nn.ReLU(inplace=True)]
        self.mask_trunk = nn.Sequential(*layers)
        self.mask = nn.Sequential(
            nn.ConvTranspose2d(channels, channels, 2, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, 1, 1),
        )
        # A mask starts as its whole box, which an object mostly fills, and never as nothing.
        nn.init.normal_(self.mask[-1].get_parameter("weight"), std=0.01)
        nn.init.constant_(self.mask[-1].get_parameter("bias"), 0.3)
        flat = channels * MASK_BINS**2
        self.mask_iou = _iou_head(flat, config.iou_width) if config.mask_iou else None

    def boxes(
        self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor, classify: bool
    ) -> dict[str, Tensor]:
        """Predict (R, 4) `deltas` and, if on, class `logits` and the given boxes' `iou`."""
        hidden = self.box_trunk(pyramid.pool(boxes, images, BOX_BINS).flatten(1))
        outputs = {"deltas": self.deltas(hidden).float() / self.delta_scales}
        if self.classifier and classify:
            outputs["logits"] = self.classifier(hidden)[:, 0].float()
        if self.box_iou:
            outputs["iou"] = self.box_iou(hidden)[:, 0].float()
        return outputs

    def masks(self, pyramid: FeaturePyramid, boxes: Tensor, images: Tensor) -> dict[str, Tensor]:
        """Predict (R, 28, 28) `logits` and, if that branch is on, their `iou`."""
        pooled = pyramid.pool(boxes, images, MASK_BINS)
        hidden = self.mask_trunk(pooled.contiguous(memory_format=torch.channels_last))
        outputs = {"logits": self.mask(hidden)[:, 0].float()}
        if self.mask_iou:
            outputs["iou"] = self.mask_iou(hidden.permute(0, 2, 3, 1).flatten(1))[:, 0].float()
        return outputs

    def switched_off(self) -> list[str]:
        return [name for name in ("classifier", "box_iou", "mask_iou") if not getattr(self, name)]


def delta_loss(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="sum", beta=1 / 9)


def _two_layers(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


def _iou_head(inputs: int, width: int) -> nn.Module:
    """Two layers and a linear one (UDOS, section 3.3). The sigmoid keeps it an IoU."""
    return nn.Sequential(_two_layers(inputs, width), _output(width, 1, 0.01), nn.Sigmoid())


def _output(inputs: int, outputs: int, std: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=std)
    nn.init.zeros_(layer.bias)
    return layer
