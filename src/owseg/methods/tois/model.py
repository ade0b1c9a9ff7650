"""TOIS's network (appendix A.1)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.methods.mask2former.pixel_decoder import PixelDecoder
from owseg.methods.mask2former.queries import DenseStart, LearnedStart, Queries
from owseg.methods.mask2former.query_decoder import (
    MASK_STRIDE,
    MaskFeatures,
    QueryDecoder,
    QueryMasks,
)
from owseg.methods.tois.config import Merge, ToisConfig
from owseg.methods.tois.foreground import ForegroundBranch
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.network import Network, candidates_of
from owseg.nn.pyramid import STRIDES, FeaturePyramid, Pyramid, normed
from owseg.nn.sizes import larger

MOST_SHOWN = 20


@dataclass(frozen=True)
class Outputs:
    """One image's pass.

    Attributes:
        scene: the pixel decoder's levels.
        backbone: the maps before it, finest first, which the foreground branch reads.
        layers: the predictions of the first queries, and after each layer of the decoder.
    """

    scene: FeaturePyramid
    backbone: list[Tensor]
    queries: Queries
    layers: list[QueryMasks]


class Tois(Network):
    config: ToisConfig

    def __init__(self, config: ToisConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        taps, width, mask_width = encoder.taps, config.width, config.mask_width
        self.pyramid = (
            Fpn(taps, encoder.trained(), width, STRIDES[0], samples=1)
            if config.pyramid == "fpn"
            else Pyramid(taps, encoder.trained(), width, config.channel_dropout)
        )
        self.finest_tap = min(taps, key=lambda name: taps[name].stride)
        self.fine = nn.Linear(taps[self.finest_tap].channels, mask_width)
        self.pixel_decoder = PixelDecoder(
            width,
            mask_width,
            config.heads,
            config.pixel_hidden,
            config.pixel_layers,
            config.attended_stride,
        )
        is_dense = config.query_start == "dense"
        self.start = DenseStart(width) if is_dense else LearnedStart(width, config.queries)
        self.decoder = QueryDecoder(
            width, mask_width, config.heads, config.decoder_hidden, config.decoder_layers
        )
        # Last, so that every other weight starts the same with and without it.
        self.skipped = int(config.foreground_stride > MASK_STRIDE)
        inputs = [mask_width, width, width, width][self.skipped :]
        self.foreground = (
            ForegroundBranch(inputs, config.foreground_width) if config.foreground_weight else None
        )

    def forward(self, features: Features, size: Size, count: int = 0) -> Outputs:
        """Run all but the foreground branch, with `count` queries if there can be that many."""
        pyramid: FeaturePyramid = self.pyramid(features, size)
        fine = self._fine(pyramid)
        scene, maps = self.pixel_decoder(pyramid, fine)
        queries = self.start(scene, larger(count, self.config.queries))
        layers = self.decoder(scene, MaskFeatures(maps), queries)
        return Outputs(scene, [fine, *pyramid.levels][self.skipped :], queries, layers)

    def outputs(self, features: Features, size: Size, count: int) -> dict[str, Tensor]:
        return _scored(self(features, size, count).layers[-1])

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        return candidates_of(self.outputs(features, size, count), size).best(count)

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Stage]:
        outputs: Outputs = self(features, size, count)
        last = outputs.layers[-1]
        maps = {"Instances, merged": merged(last.logits(), last.object_logits, self.config.merge)}
        if self.foreground is not None:
            maps["Foreground map"] = self.foreground(outputs.backbone).sigmoid()
        shown: dict[str, Stage] = {"Instances": candidates_of(_scored(last), size).best(MOST_SHOWN)}
        return shown | {title: values.cpu().numpy() for title, values in maps.items()}

    def _fine(self, scene: FeaturePyramid) -> Tensor:
        cells = scene.features[self.finest_tap].permute(0, 2, 3, 1)
        maps = self.fine(normed(cells)).permute(0, 3, 1, 2)
        grid = (scene.size[0] // MASK_STRIDE, scene.size[1] // MASK_STRIDE)
        return maps if maps.shape[2:] == grid else F.interpolate(maps, grid, mode="bilinear")


def merged(mask_logits: Tensor, object_logits: Tensor, merge: Merge) -> Tensor:
    """Estimate the foreground from (N, h, w) masks and their (N,) objectness, from 0 to 1.

    `sigmoid-sum` is the paper's formula as it is recalled. It is never below a half.
    """
    masks = mask_logits.sigmoid()
    if merge == "sigmoid-sum":
        return masks.sum(dim=0).sigmoid()
    # Just short of certain, so that the logarithm stays finite.
    chances = masks * (object_logits.sigmoid() * (1 - 1e-6))[:, None, None]
    return -torch.log1p(-chances).sum(dim=0).expm1()


def _scored(masks: QueryMasks) -> dict[str, Tensor]:
    """Score each mask by its objectness times its mean probability, as Mask2Former does."""
    logits = masks.logits()
    inside = (logits > 0).float()
    sureness = (logits.sigmoid() * inside).sum(dim=(1, 2)) / inside.sum(dim=(1, 2)).clamp(min=1)
    return {"logits": logits, "scores": masks.object_logits.sigmoid() * sureness}
