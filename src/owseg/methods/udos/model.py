"""UDOS's pipeline (section 3), with each stage passed in."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates
from owseg.core.rle import Size
from owseg.methods.udos.config import UdosConfig
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.nn.box_heads import DenseBoxHead, RoiBoxHead, ScoredBoxes
from owseg.nn.boxes import best_distinct, clip, grow
from owseg.nn.encoders import FrozenEncoder
from owseg.nn.mask_heads import RegionMasks, RoiMaskHead
from owseg.nn.network import Network
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import Pyramid, Scene
from owseg.nn.sam_mask_head import SamMaskHead
from owseg.nn.taps import Features

PARTS_PER_MASK = 3
GROUPING_BINS = 5

REGROWN_RANKS = 20
MOST_REGROWN = 4
REGROWTH = 0.2
CUT_PENALTY = 0.6


class Udos(Network):
    """Predicts parts and objects, groups them, refines both and ranks the result.

    Args:
        pyramid: (features, size) to a `Scene`.
        part_head: a scene to `ScoredBoxes`.
        box_head: (scene, boxes) to `ScoredBoxes`, one for each.
        mask_head: (scene, boxes) to `RegionMasks`, one for each.
    """

    def __init__(
        self,
        config: UdosConfig,
        pyramid: nn.Module,
        part_head: nn.Module,
        box_head: nn.Module,
        mask_head: nn.Module,
    ) -> None:
        super().__init__()
        self.config = config
        self.pyramid = pyramid
        self.part_head = part_head
        self.box_head = box_head
        self.mask_head = mask_head

    @torch.no_grad()
    def best_parts(
        self, scene: Scene, cells: ScoredBoxes, count: int
    ) -> tuple[ScoredBoxes, Grouping]:
        config = self.config
        cells = replace(cells, boxes=clip(cells.boxes, scene.size))
        parts = cells[best_distinct(cells.boxes, cells.scores, config.part_nms, count)]
        distance = config.grouping_distance if config.grouping else None
        return parts, group_parts(
            scene, parts.boxes, config.grouping_growth, distance, GROUPING_BINS
        )

    def parts_and_groups(self, scene: Scene, cells: ScoredBoxes, count: int) -> ScoredBoxes:
        """Give the boxes to refine: the best `count` parts, then their groups with mean logits."""
        parts, grouping = self.best_parts(scene, cells, count)
        logits = map(grouping.with_means, (parts.object_logits, parts.iou_logits))
        return ScoredBoxes(grouping.with_boxes(parts.boxes), *logits)

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        # bfloat16 has eight bits, too few for coordinates, and these heads are cheap.
        with in_float32(next(self.parameters())):
            scene = self.pyramid({name: maps.float() for name, maps in features.items()}, size)
            given = self.parts_and_groups(scene, self.part_head(scene), PARTS_PER_MASK * count)
            refined: ScoredBoxes = self.box_head(scene, given.boxes)
        best = best_distinct(
            refined.boxes, given.scores * refined.scores, self.config.box_nms, count
        )
        masks = self.whole_masks(scene, clip(refined.boxes[best], size))
        scores = overall_score(given[best], refined[best], masks.iou_logits)
        # The IoU head cannot see what a mask that is still cut off leaves out.
        scores *= 1 - CUT_PENALTY * masks.cut_shares(size).amax(dim=1)
        return masks.candidates(scores)

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Candidates]:
        with in_float32(next(self.parameters())):
            scene = self.pyramid({name: maps.float() for name, maps in features.items()}, size)
            parts, grouping = self.best_parts(scene, self.part_head(scene), PARTS_PER_MASK * count)
        masks = self.mask_head(scene, parts.boxes).candidates(parts.scores)
        return grouping.stages(masks, self.propose(features, size, count))

    def whole_masks(self, scene: Scene, boxes: Tensor) -> RegionMasks:
        """Make a mask for each ranked box, and again from a larger box if it is cut off."""
        masks: RegionMasks = self.mask_head(scene, boxes)
        for _ in range(self.config.regrow_rounds):
            cut = masks.cut_shares(scene.size) > 0
            # A cut-off mask is mostly large, and so costly: only the best few get another try.
            again = torch.nonzero(cut[:REGROWN_RANKS].any(dim=1))[:MOST_REGROWN, 0]
            if not len(again):
                break
            pushed = torch.where(cut, grow(masks.regions, REGROWTH), boxes)
            boxes = boxes.index_copy(0, again, clip(pushed[again], scene.size))
            masks = masks.replaced(again, self.mask_head(scene, boxes[again]))
        return masks


def overall_score(given: ScoredBoxes, refined: ScoredBoxes, mask_iou_logits: Tensor) -> Tensor:
    """Give the geometric mean of class score, box IoU and mask IoU (UDOS, section 3.3).

    The paper takes the first two from the refiner alone. Here each is the geometric mean of the
    two stages' estimates, which ranks better when there are few images to learn from.
    """
    return (given.scores * refined.scores * mask_iou_logits.float().sigmoid()) ** (1 / 3)


def build_udos(config: UdosConfig, encoder: FrozenEncoder) -> Udos:
    """Wire the stages that `config` names onto an encoder."""
    width = config.width
    pyramid = Pyramid(encoder.taps, encoder.trained(), width, config.channel_dropout)
    return Udos(
        config, pyramid, DenseBoxHead(width), RoiBoxHead(width), _mask_head(config, encoder)
    )


def _mask_head(config: UdosConfig, encoder: FrozenEncoder) -> nn.Module:
    if config.mask_head == "roi":
        return RoiMaskHead(config.width)
    for checkpoint in encoder.checkpoints:
        if "mask_decoder_config" in checkpoint.config:
            return SamMaskHead(checkpoint, config.width, config.window_margin)
    raise UsageError("mask_head=sam needs SAM 2 among the encoders. Add it, or set mask_head=roi.")
