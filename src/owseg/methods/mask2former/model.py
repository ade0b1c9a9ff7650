"""Mask2Former's network: a feature pyramid, the pixel decoder and the query decoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.outputs import GridOutputs
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.pixel_decoder import PixelDecoder
from owseg.methods.mask2former.queries import DenseQueries, LearnedQueries, Queries
from owseg.methods.mask2former.query_decoder import QueryDecoder
from owseg.methods.mask2former.query_masks import MASK_STRIDE, QueryMasks
from owseg.methods.mask2former.transformer import init_fan_in
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.network import TEACHER_CANDIDATES, Network
from owseg.nn.pyramid import STRIDES, FeaturePyramid, Pyramid, normed


@dataclass(frozen=True)
class Prediction:
    """One pass over a batch.

    Attributes:
        backbone: the maps before the pixel decoder, at strides 4 to 32.
        pyramid: the levels after it.
        layers: the prediction of the initial queries, and that after each layer of the decoder.
    """

    backbone: list[Tensor]
    pyramid: FeaturePyramid
    queries: Queries
    layers: list[QueryMasks]


class Mask2Former(Network):
    config: Mask2FormerConfig

    def __init__(self, config: Mask2FormerConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        taps, width = encoder.taps, config.width
        self.pyramid = (
            Fpn(taps, encoder.trained(), width, STRIDES[0], samples=1)
            if config.pyramid == "fpn"
            else Pyramid(taps, encoder.trained(), width, config.channel_dropout)
        )
        self.finest = min(taps, key=lambda name: taps[name].stride)
        channels = taps[self.finest].channels
        self.lateral = nn.Linear(channels, config.mask_width, bias=not config.is_published)
        init_fan_in(self.lateral)
        self.pixel_decoder = PixelDecoder(config)
        is_dense = config.query_start == "dense"
        self.start = DenseQueries(config) if is_dense else LearnedQueries(width, config.queries)
        self.decoder = QueryDecoder(config)

    def forward(
        self, features: Features, size: Size, count: int = 0, image_sizes: Sequence[Size] = ()
    ) -> Prediction:
        """Segment B inputs of `size`, to which images of `image_sizes` were padded, if given."""
        backbone: FeaturePyramid = self.pyramid(features, size)
        fine = self._finest_map(backbone)
        padding = Padding(size, fine.device, image_sizes)
        pyramid, mask_features = self.pixel_decoder(backbone, fine, padding)
        queries = self.start(pyramid, padding, max(count, self.config.queries))
        layers = self.decoder(pyramid, mask_features, queries, padding)
        return Prediction([fine, *backbone.levels], pyramid, queries, layers)

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        return self(features, size, count).layers[-1].candidates(count)

    def pseudo_labels(self, features: Features, size: Size, min_score: float) -> list[Candidates]:
        # No score exceeds its objectness, so the other queries' masks are not drawn.
        last = self(features, size, TEACHER_CANDIDATES).layers[-1]
        return last.calibrated().likeliest(min_score).candidates(TEACHER_CANDIDATES)

    def outputs(self, features: Features, size: Size, count: int) -> GridOutputs[Tensor]:
        logits, scores = self(features, size, count).layers[-1].scored()
        return GridOutputs(logits[0], scores[0])

    def undecayed_weights(self) -> tuple[str, ...]:
        embeddings = ("start.contents", "start.positions", "decoder.level_embeddings")
        return embeddings if self.config.is_published else ()

    def _finest_map(self, backbone: FeaturePyramid) -> Tensor:
        cells = backbone.features[self.finest].permute(0, 2, 3, 1)
        maps = self.lateral(cells if self.config.is_published else normed(cells)).permute(
            0, 3, 1, 2
        )
        grid = (backbone.size[0] // MASK_STRIDE, backbone.size[1] // MASK_STRIDE)
        return maps if maps.shape[2:] == grid else F.interpolate(maps, grid, mode="bilinear")
