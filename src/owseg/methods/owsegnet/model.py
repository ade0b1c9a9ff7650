"""OwsegNet. It follows UDOS's pipeline (section 3), with each stage passed in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.methods.mask_rcnn.sampling import padded
from owseg.methods.owsegnet.box_head import RoiBoxHead
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.owsegnet.mask_heads import MaskHead, RoiMaskHead
from owseg.methods.owsegnet.similar import boost_similar
from owseg.methods.owsegnet.windowed_head import SamMaskHead
from owseg.methods.udos.grouping import Grouping, group_parts
from owseg.nn.box_heads import DenseBoxHead, ScoredBoxes
from owseg.nn.boxes import clip, image_indices, nms_top_k
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.network import Network
from owseg.nn.precision import as_float32, in_float32
from owseg.nn.pyramid import FeaturePyramid, Pyramid
from owseg.postprocess.regrowing import (
    CPU_PIXELS_PER_PASS,
    GPU_PIXELS_PER_PASS,
    Boxes,
    RankedBoxes,
    in_passes,
    masks_for_boxes,
)

PROPOSALS_PER_MASK = 3
GROUPING_BINS = 5
SIMILARITY_BINS = 3
TEACHER_BOXES = 200


@dataclass(frozen=True)
class Prepared:
    """What is computed of B inputs once, however many masks are then asked for.

    Attributes:
        cells: the (B, M) boxes of the dense head.
        maps: what the mask head reads.
    """

    pyramid: FeaturePyramid
    cells: ScoredBoxes
    maps: list[Tensor]


class OwsegNet(Network):
    """Predicts parts and objects, groups them, refines both and ranks the result.

    Args:
        pyramid: (features, size) to a `FeaturePyramid`.
        part_head: a pyramid to (B, M) `ScoredBoxes`.
        box_head: (pyramid, boxes, their images) to `ScoredBoxes`, one for each.
    """

    config: OwsegNetConfig

    def __init__(
        self,
        config: OwsegNetConfig,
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
        self, pyramid: FeaturePyramid, cells: ScoredBoxes, sizes: Sequence[Size], count: int
    ) -> tuple[ScoredBoxes, Grouping]:
        """Keep up to `count` cells of each image, padded to (B, N), and group them."""
        boxes = torch.stack([clip(cells.boxes[i], size) for i, size in enumerate(sizes)])
        config, scores = self.config, cells.scores
        kept = [nms_top_k(boxes[i], scores[i], config.part_nms, count) for i in range(len(sizes))]
        index, is_part = padded(kept)
        parts = ScoredBoxes(
            boxes.gather(1, index[..., None].expand(-1, -1, 4)),
            cells.object_logits.gather(1, index),
            cells.iou_logits.gather(1, index),
        )
        growth = config.grouping_growth
        distance = config.grouping_distance if config.grouping else None
        return parts, group_parts(pyramid, parts.boxes, is_part, growth, distance, GROUPING_BINS)

    def refine(self, pyramid: FeaturePyramid, boxes: list[Tensor]) -> list[ScoredBoxes]:
        """Refine each image's (N, 4) boxes, all in one pass."""
        refined: ScoredBoxes = self.box_head(pyramid, torch.cat(boxes), image_indices(boxes))
        edges = accumulate((own.shape[0] for own in boxes), initial=0)
        return [refined[start:stop] for start, stop in pairwise(edges)]

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        prepared = self.prepare(features, size)
        return masks_for_boxes(partial(self.decode, prepared), self.ranked_boxes(prepared, count))

    def pseudo_labels(self, features: Features, size: Size, min_score: float) -> list[Candidates]:
        prepared = self.prepare(features, size)
        ranked = self.ranked_boxes(prepared, TEACHER_BOXES)
        return masks_for_boxes(
            partial(self.decode, prepared), [each.reaching(min_score) for each in ranked]
        )

    def prepare(self, features: Features, size: Size) -> Prepared:
        # bfloat16 has eight bits, too few for coordinates, and the box heads are cheap.
        with in_float32(next(self.parameters())):
            pyramid = self.pyramid(as_float32(features), size)
            cells = self.part_head(pyramid)
        sizes = [size] * int(cells.boxes.shape[0])
        return Prepared(pyramid, cells, self.mask_head.maps(pyramid, sizes))

    def ranked_boxes(self, prepared: Prepared, count: int) -> list[RankedBoxes]:
        """Bring each input's best `count` boxes to the host, in one copy."""
        boxes, scores = self.detect(prepared.pyramid, prepared.cells, count)
        table = torch.column_stack([torch.cat(boxes), torch.cat(scores)]).cpu()
        tables = (own.numpy() for own in table.split([len(own) for own in boxes]))
        size, rounds = prepared.pyramid.size, self.config.regrow_rounds
        return [RankedBoxes(own[:, :4], own[:, 4], size, rounds) for own in tables]

    def decode(self, prepared: Prepared, boxes: Boxes, images: NDArray[np.int64]) -> Candidates:
        """Make a mask for each box in its image, with an estimate of its IoU as its score."""
        maps, head = prepared.maps, self.mask_head
        sizes = [prepared.pyramid.size] * len(prepared.cells.boxes)
        return in_passes(
            lambda *rois: head.decode(maps, sizes, *map(torch.tensor, rois)).candidates(),
            boxes,
            images,
            CPU_PIXELS_PER_PASS if prepared.cells.boxes.is_cpu else GPU_PIXELS_PER_PASS,
        )

    def stages(self, features: Features, size: Size, count: int) -> list[dict[str, Candidates]]:
        prepared = self.prepare(features, size)
        parts, grouping = self._parts(prepared.pyramid, prepared.cells, count)
        is_part = grouping.is_valid[:, : parts.boxes.shape[1]]
        images, valid = torch.nonzero(is_part)[:, 0].cpu().numpy(), parts[is_part]
        masks = self.decode(prepared, valid.boxes.cpu().numpy(), images)
        masks = replace(masks, scores=valid.scores.cpu().numpy())
        refined = self.propose(features, size, count)
        by_image = [masks.where(images == i) for i in range(len(refined))]
        return grouping.stages(by_image, refined)

    def _parts(
        self, pyramid: FeaturePyramid, cells: ScoredBoxes, count: int
    ) -> tuple[ScoredBoxes, Grouping]:
        sizes = [pyramid.size] * int(cells.boxes.shape[0])
        with in_float32(cells.boxes):
            return self.best_parts(pyramid, cells, sizes, PROPOSALS_PER_MASK * count)

    def detect(
        self, pyramid: FeaturePyramid, cells: ScoredBoxes, count: int
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the best `count` refined boxes of each image, and their scores."""
        parts, grouping = self._parts(pyramid, cells, count)
        proposals = with_groups(parts, grouping)
        with in_float32(parts.boxes):
            refined = self.refine(pyramid, [own.boxes for own in proposals])
        config, boxes, scores = self.config, [], []
        for first, second in zip(proposals, refined, strict=True):
            # The paper takes class score and box IoU from the refiner alone. The geometric mean
            # of both stages' estimates ranks better when there are few images to learn from.
            both = first.scores * second.scores
            both = both * second.object_logits.sigmoid() ** config.objectness_power
            best = nms_top_k(second.boxes, both, config.box_nms, 2 * count)
            boxes.append(clip(second.boxes[best], pyramid.size))
            scores.append(both[best])
        return self._boosted(pyramid, boxes, scores, count)

    def _boosted(
        self, pyramid: FeaturePyramid, boxes: list[Tensor], scores: list[Tensor], count: int
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Let similar boxes raise each other's scores, and keep each image's best `count`."""
        best_boxes, best_scores, start = [], [], 0
        with in_float32(boxes[0]):
            pooled = pyramid.mean(torch.cat(boxes), image_indices(boxes), SIMILARITY_BINS)
            for own, products in zip(boxes, scores, strict=True):
                descriptors, start = pooled[start : start + own.shape[0]], start + own.shape[0]
                # The boost works on the scale of a mask's score, the cube root of such a product.
                strength = self.config.similarity_boost
                boosted = boost_similar(products ** (1 / 3), own, descriptors, strength) ** 3
                top, index = boosted.topk(min(count, own.shape[0]))
                best_boxes.append(own[index])
                best_scores.append(top)
        return best_boxes, best_scores


def with_groups(parts: ScoredBoxes, grouping: Grouping) -> list[ScoredBoxes]:
    """Return each image's boxes to refine: its parts, then their groups with mean logits."""
    logits = map(grouping.with_means, (parts.object_logits, parts.iou_logits))
    slots = ScoredBoxes(grouping.with_boxes(parts.boxes), *logits)
    return [slots[i][torch.nonzero(own)[:, 0]] for i, own in enumerate(grouping.is_valid)]


def build_owsegnet(config: OwsegNetConfig, encoder: FrozenEncoder) -> OwsegNet:
    """Wire the stages that `config` names onto an encoder."""
    width = config.width
    pyramid = Pyramid(encoder.taps, encoder.trained(), width, config.channel_dropout)
    return OwsegNet(
        config, pyramid, DenseBoxHead(width), RoiBoxHead(width), _mask_head(config, encoder)
    )


def _mask_head(config: OwsegNetConfig, encoder: FrozenEncoder) -> MaskHead:
    if config.mask_head == "roi":
        return RoiMaskHead(config.width)
    if checkpoint := encoder.sam_checkpoint:
        return SamMaskHead(checkpoint, config.width, config.window_margin)
    raise UsageError("mask_head=sam needs SAM 2 among the encoders. Add it, or set mask_head=roi.")
