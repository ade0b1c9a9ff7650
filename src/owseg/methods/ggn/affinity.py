"""GGN's first stage (Wang et al., 2022): which neighbouring pixels belong to one object."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.methods.ggn.regions import ranked_regions
from owseg.nn.batch import Batch
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.mean import Losses, Mean
from owseg.nn.network import Network
from owseg.nn.objective import Objective
from owseg.nn.pyramid import group_norm

POSITIVE_WEIGHT = 0.05
MOST_SHOWN = 20


class AffinityConfig(NetworkConfig):
    width: int = Field(64, ge=4)


class Affinity(Network):
    """Sums an FPN's levels at stride 4, where each cell predicts the 2 x 2 cells within it."""

    def __init__(self, config: AffinityConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        width = config.width
        self.pyramid = Fpn(encoder.taps, encoder.trained(), width, finest_stride=4, samples=1)
        self.head = nn.Sequential(
            group_norm(width), nn.ReLU(), nn.Conv2d(width, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, features: Features, size: Size) -> Tensor:
        """Return (B, H / 2, W / 2) logits."""
        *finer, merged = self.pyramid(features, size).levels
        for maps in reversed(finer):
            merged = maps + F.interpolate(merged, scale_factor=2, mode="bilinear")
        return self.head(merged)[:, 0].float()

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        affinities = self(features, size).sigmoid().cpu().numpy()
        return [ranked_regions(affinity, size, count) for affinity in affinities]

    def stages(self, features: Features, size: Size, count: int) -> list[dict[str, Stage]]:
        return [
            {"Regions": ranked_regions(affinity, size, MOST_SHOWN), "Affinity": affinity}
            for affinity in self(features, size).sigmoid().cpu().numpy()
        ]


def affinity_targets(instances: Tensor) -> tuple[Tensor, Tensor]:
    """Return the share of each cell's 8 neighbours that are of its object, and where that is known.

    It is known in and next to an object. Elsewhere there may be objects that nobody labelled.

    Args:
        instances: (h, w) numbers of objects, and 0 outside them.
    """
    around = F.unfold(F.pad(instances[None, None].float(), (1,) * 4, "replicate"), 3)
    around = around.view(9, *instances.shape)
    return ((around == instances).sum(dim=0) - 1) / 8, around.any(dim=0)


def affinity_loss(logits: Tensor, batch: Batch) -> Mean:
    """Average the weighted cross-entropy of (B, h, w) logits over the cells that are known."""
    stride = batch.size[0] // logits.shape[1]
    targets, is_known = torch.zeros_like(logits), torch.zeros_like(logits)
    for i, instances in enumerate(batch.instance_map((logits.shape[1], logits.shape[2]))):
        # Without the padding, whose border would otherwise count as an object's outline.
        rows, columns = (slice(side // stride) for side in batch.targets[i].size)
        own = affinity_targets(instances[rows, columns])
        targets[i, rows, columns], is_known[i, rows, columns] = own
    errors = F.binary_cross_entropy_with_logits(
        logits, targets, pos_weight=logits.new_full((), POSITIVE_WEIGHT), reduction="none"
    )
    return Mean.of(errors, is_known)


class AffinityObjective(Objective[Affinity]):
    def forward(self, batch: Batch) -> Losses:
        batch, metrics = self.add_pseudo_labels_and_parts(batch)
        logits = self.network(batch.features, batch.size)
        return {"affinity": affinity_loss(logits, batch)} | metrics
