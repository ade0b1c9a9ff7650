"""Mask R-CNN: a feature pyramid, an RPN, a box head and a mask head."""

from collections.abc import Collection
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.outputs import RegionOutputs
from owseg.core.regions import ROI_BORDER, Candidates
from owseg.core.types import Size
from owseg.methods.mask_rcnn.config import MaskRcnnConfig
from owseg.methods.mask_rcnn.heads import RoiHeads, ScoredRois
from owseg.methods.mask_rcnn.oln import CenternessRpn
from owseg.methods.mask_rcnn.rpn import Rpn
from owseg.nn.boxes import grow, nms_top_k
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.network import Network
from owseg.nn.precision import as_float32, in_float32
from owseg.nn.pyramid import FeaturePyramid

FINEST_LEVEL_CELLS = 28
"""By FPN's rule, a box is pooled from the finest level on which its side is under this many."""

MASKS_PER_PASS = 2400
"""Bounds the images that are predicted at once. At the papers' width a mask takes about 1 MB."""

Prediction = tuple[RegionOutputs[Tensor], Tensor]
"""The R scored masks of a batch, and the (R,) image of each."""


class MaskRcnn(Network):
    config: MaskRcnnConfig

    def __init__(self, config: MaskRcnnConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        self.pyramid = _fpn(config, encoder)
        rpn = CenternessRpn if config.class_score == "centerness" else Rpn
        self.rpn = rpn(config.width, config.anchor_sizes, config.anchor_aspects)
        self.roi_heads = RoiHeads(config, config.first_stage_classifies)

    def forward(self, features: Features, size: Size) -> Prediction:
        pyramid = self.pyramid(features, size)
        return self.segment(self.roi_heads, pyramid, ScoredRois.joined(self.detect(pyramid)))

    def detect(self, pyramid: FeaturePyramid) -> list[ScoredRois]:
        """Find each image's boxes: RPN proposals, regressed and scored by the box head, and NMS."""
        config, sizes = self.config, [pyramid.size] * len(pyramid.levels[0])
        proposals = self.rpn.proposals(self.rpn(pyramid, sizes), sizes, config.test_proposals)
        rois = ScoredRois.joined(proposals)
        outputs = self.roi_heads.boxes(pyramid, rois.boxes, rois.images, classify=True)
        found = rois.updated(outputs, pyramid.size)
        order = outputs["logits"] if "logits" in outputs else geometric_mean(found.scores.values())
        edges = pairwise(accumulate((own.boxes.shape[0] for own in proposals), initial=0))
        return [
            found[a + nms_top_k(found.boxes[a:b], order[a:b], config.part_nms, config.detections)]
            for a, b in edges
        ]

    def segment(self, heads: RoiHeads, pyramid: FeaturePyramid, found: ScoredRois) -> Prediction:
        """Predict each box's mask. Its score is the geometric mean of the scores that are on."""
        outputs, scores = heads.masks(pyramid, found.boxes, found.images), dict(found.scores)
        if "iou" in outputs:
            scores["mask_iou"] = outputs["iou"]
        if self.config.class_score == "none":
            scores.pop("objectness", None)
        # The border mirrors the edge in sign, so a mask that fills its box ends at the box's edge.
        logits = F.pad(outputs["logits"][:, None], (ROI_BORDER,) * 4, "replicate")[:, 0]
        is_inner = F.pad(logits.new_ones(outputs["logits"].shape[1:]), (ROI_BORDER,) * 4) > 0
        regions = grow(found.boxes, 2 * ROI_BORDER / outputs["logits"].shape[1])
        logits = torch.where(is_inner, logits, -logits.abs())
        return RegionOutputs(logits, regions, geometric_mean(scores.values())), found.images

    def candidates(self, features: Features, size: Size) -> list[Candidates]:
        return by_image(self(features, size))

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        step, found = max(1, MASKS_PER_PASS // self.config.detections), []
        # bfloat16 has eight bits, too few for coordinates.
        with in_float32(next(self.parameters())):
            for some in zip(*(maps.split(step) for maps in features.values()), strict=True):
                found += self.candidates(as_float32(dict(zip(features, some, strict=True))), size)
        return [each.best(count) for each in found]

    def outputs(self, features: Features, size: Size, count: int) -> RegionOutputs[Tensor]:
        return self.forward(features, size)[0]

    def unread_features(self) -> tuple[str, ...]:
        return () if self.config.trained_stages else self.pyramid.unread

    def unused_weights(self) -> tuple[str, ...]:
        heads = [(name, own) for name, own in self.named_children() if isinstance(own, RoiHeads)]
        return tuple(f"{name}.{branch}." for name, own in heads for branch in own.switched_off())


def _fpn(config: MaskRcnnConfig, encoder: FrozenEncoder) -> Fpn:
    """Build the pyramid, with the initial weights that Detectron and torchvision give it."""
    stride = config.finest_stride
    below = config.finest_level_below or FINEST_LEVEL_CELLS * stride
    fpn = Fpn(encoder.taps, encoder.trained(), config.width, stride, config.bin_samples, below)
    for layer in (*fpn.laterals.modules(), *fpn.outputs):
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.get_parameter("bias"))
    return fpn


def geometric_mean(factors: Collection[Tensor]) -> Tensor:
    return torch.stack(list(factors)).prod(dim=0) ** (1 / len(factors))


def by_image(prediction: Prediction) -> list[Candidates]:
    """Bring a batch's masks to the host, and split them. Every image has at least one."""
    logits, regions, scores, images = (t.cpu().numpy() for t in (*prediction[0], prediction[1]))
    found = Candidates.from_rois(logits, regions, scores)
    return [found.where(images == i) for i in range(images.max() + 1)]
