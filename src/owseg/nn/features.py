"""What passes from an encoder to a pyramid."""

from dataclasses import dataclass

from torch import Tensor

Features = dict[str, Tensor]
"""Feature maps by name, each (B, C, h, w) and covering the whole input."""


@dataclass(frozen=True)
class FeatureInfo:
    """A feature map that an encoder offers to the pyramid, and the level that it feeds."""

    channels: int
    stride: int
