"""The loss that keeps our encoder's maps readable by SAM's decoder while the encoder trains.

Clicks and boxes are answered by SAM's own decoder, which nothing trains. Learning masks alone, the
encoder would drift away from the maps that this decoder expects.
"""

import torch
from torch import Tensor, nn

from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.mean import Mean

WEIGHTS = {"sam.skip4": 0.5, "sam.skip8": 0.5, "sam.embedding": 1.5}


class SamImitation(nn.Module):
    def __init__(self, checkpoint: str, image_size: int) -> None:
        super().__init__()
        self.sam = FrozenEncoder([checkpoint], image_size).members[0]

    def forward(self, features: Features) -> Mean:
        """Compare our maps of `features["pixels"]` with SAM's, by each image's relative error."""
        with torch.no_grad():
            wanted = self.sam(features["pixels"])
        errors = (weight * _error(features[name], wanted[name]) for name, weight in WEIGHTS.items())
        return Mean.of(torch.stack(list(errors)).sum(dim=0))


def _error(maps: Tensor, wanted: Tensor) -> Tensor:
    """Return the mean squared error of each of (B, C, h, w) maps, over the variance of `wanted`."""
    variance = wanted.float().var(dim=(2, 3)).mean(dim=1).clamp(min=1e-4)
    return (maps.float() - wanted.float()).square().mean(dim=(1, 2, 3)) / variance
