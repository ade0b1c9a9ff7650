"""An exponential moving average (EMA) of a network's weights."""

from copy import deepcopy
from typing import Generic, TypeVar

import torch

from owseg.nn.network import Network

N = TypeVar("N", bound=Network)


class Ema(Generic[N]):
    """A copy of `source` that trails it. It is no module, so that no optimiser finds it."""

    def __init__(self, source: N) -> None:
        self.source = source
        self.network = deepcopy(source).eval()

    @torch.no_grad()
    def update(self, decay: float) -> None:
        """Keep `decay` of the average, and take the rest from the source."""
        latest = self.source.trained_weights()
        for name, weight in self.network.trained_weights().items():
            weight.lerp_(latest[name], 1 - decay)
