"""UDOS's pipeline (section 3), with each stage passed in."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.methods.udos.sam.config import UdosConfig
from owseg.methods.udos.sam.mask_heads import MaskHead, RoiMaskHead
from owseg.methods.udos.sam.windowed_head import SamMaskHead
from owseg.nn.box_heads import DenseBoxHead, RoiBoxHead, ScoredBoxes
from owseg.nn.boxes import clip, nms_top_k
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.network import Network
from owseg.nn.precision import as_float32, in_float32
from owseg.nn.pyramid import FeaturePyramid, Pyramid
from owseg.postprocess.regrowing import masks_for_boxes

PARTS_PER_MASK = 3
GROUPING_BINS = 5


class Udos(Network):
    """Predicts parts and objects, groups them, refines both and ranks the result.

    Args:
        pyramid: (features, size) to a `FeaturePyramid`.
        part_head: a scene to `ScoredBoxes`.
        box_head: (scene, boxes) to `ScoredBoxes`, one for each.
    """

    config: UdosConfig

    def __init__(
        self,
        config: UdosConfig,
        pyramid: nn.Module,
        part_head: nn.Module,
        box_head: nn.Module,
        mask_head: MaskHead,
    ) -> None:
        super().__init__(config)
        self.pyramid = pyramid
        self.part_head = part_head
        self.box_head = box_head
        self.mask_head = mask_head

    @torch.no_grad()
    def best_parts(
        self, scene: FeaturePyramid, cells: ScoredBoxes, count: int
    ) -> tuple[ScoredBoxes, Grouping]:
        config = self.config
        cells = replace(cells, boxes=clip(cells.boxes, scene.size))
        parts = cells[nms_top_k(cells.boxes, cells.scores, config.part_nms, count)]
        return parts, group_parts(scene, parts.boxes, config, GROUPING_BINS)

    def parts_and_groups(
        self, scene: FeaturePyramid, cells: ScoredBoxes, count: int
    ) -> ScoredBoxes:
        """Give the boxes to refine: the best `count` parts, then their groups with mean logits."""
        parts, grouping = self.best_parts(scene, cells, count)
        logits = map(grouping.with_means, (parts.object_logits, parts.iou_logits))
        return ScoredBoxes(grouping.with_boxes(parts.boxes), *logits)

    def outputs(self, features: Features, size: Size, count: int) -> dict[str, Tensor]:
        # bfloat16 has eight bits, too few for coordinates, and these heads are cheap.
        with in_float32(next(self.parameters())):
            scene = self.pyramid(as_float32(features), size)
            given = self.parts_and_groups(scene, self.part_head(scene), PARTS_PER_MASK * count)
            refined: ScoredBoxes = self.box_head(scene, given.boxes)
        # The paper takes class score and box IoU from the refiner alone. The geometric mean of
        # both stages' estimates ranks better when there are few images to learn from.
        scores = given.scores * refined.scores
        best = nms_top_k(refined.boxes, scores, self.config.box_nms, count)
        maps = {f"map{i}": each for i, each in enumerate(self.mask_head.maps(scene))}
        return {"boxes": clip(refined.boxes[best], size), "scores": scores[best]} | maps

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        boxes, scores, *maps = self.outputs(features, size, count).values()
        return masks_for_boxes(
            lambda some: self.mask_head.decode(maps, boxes.new_tensor(some)).candidates(),
            boxes.cpu().numpy(),
            scores.cpu().numpy(),
            size,
            self.config.regrow_rounds,
        )

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Candidates]:
        with in_float32(next(self.parameters())):
            scene = self.pyramid(as_float32(features), size)
            parts, grouping = self.best_parts(scene, self.part_head(scene), PARTS_PER_MASK * count)
        masks = self.mask_head(scene, parts.boxes).candidates()
        masks = replace(masks, scores=parts.scores.cpu().numpy())
        return grouping.stages(masks, self.propose(features, size, count))


def build_udos(config: UdosConfig, encoder: FrozenEncoder) -> Udos:
    """Wire the stages that `config` names onto an encoder."""
    width = config.width
    pyramid = Pyramid(encoder.taps, encoder.trained(), width, config.channel_dropout)
    return Udos(
        config, pyramid, DenseBoxHead(width), RoiBoxHead(width), _mask_head(config, encoder)
    )


def _mask_head(config: UdosConfig, encoder: FrozenEncoder) -> MaskHead:
    if config.mask_head == "roi":
        return RoiMaskHead(config.width)
    for checkpoint in encoder.checkpoints:
        if "mask_decoder_config" in checkpoint.config:
            return SamMaskHead(checkpoint, config.width, config.window_margin)
    raise UsageError("mask_head=sam needs SAM 2 among the encoders. Add it, or set mask_head=roi.")
