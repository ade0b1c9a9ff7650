"""GGN's first stage (Wang et al., 2022): which neighbouring pixels belong to one object."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.methods.ggn.regions import ranked_regions
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.example import Example
from owseg.nn.features import Features
from owseg.nn.fpn import Fpn
from owseg.nn.network import Network, NetworkConfig
from owseg.nn.objective import Objective
from owseg.nn.transformer import group_norm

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
        """Give (H / 2, W / 2) logits."""
        *finer, merged = self.pyramid(features, size).levels
        for maps in reversed(finer):
            merged = maps + F.interpolate(merged, scale_factor=2, mode="bilinear")
        return self.head(merged)[0, 0].float()

    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        return ranked_regions(self(features, size).sigmoid().cpu().numpy(), size, count)

    def stages(self, features: Features, size: Size, count: int) -> dict[str, Stage]:
        affinity = self(features, size).sigmoid().cpu().numpy()
        return {"Regions": ranked_regions(affinity, size, MOST_SHOWN), "Affinity": affinity}


def affinity_targets(owners: Tensor) -> tuple[Tensor, Tensor]:
    """Give the share of each cell's 8 neighbours that have its owner, and where that is known.

    It is known in and next to an object. Elsewhere there may be objects that nobody labelled.

    Args:
        owners: (h, w) numbers of objects, and 0 outside them.
    """
    around = F.unfold(F.pad(owners[None, None].float(), (1,) * 4, "replicate"), 3)
    around = around.view(9, *owners.shape)
    return ((around == owners).sum(dim=0) - 1) / 8, around.any(dim=0)


def affinity_loss(logits: Tensor, example: Example) -> Tensor:
    wanted, is_known = affinity_targets(example.owners((len(logits), logits.shape[1])))
    weight = torch.tensor(POSITIVE_WEIGHT, device=logits.device)
    total = F.binary_cross_entropy_with_logits(
        logits, wanted, is_known.float(), pos_weight=weight, reduction="sum"
    )
    return total / is_known.sum().clamp(min=1)


class AffinityObjective(Objective[Affinity]):
    def forward(self, example: Example) -> dict[str, Tensor]:
        logits = self.network(example.features, example.size)
        return {"affinity": affinity_loss(logits, self.targets(example))}
