"""What the training loop needs of any method's losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn

from owseg.nn.example import Example


class Objective(nn.Module, ABC):
    """Owns a network, and whatever only its training needs.

    Attributes:
        progress: the share of the steps that are done. The loop sets it.
        gauges: figures of the latest example that are recorded, but are no losses.
    """

    def __init__(self) -> None:
        super().__init__()
        self.progress = 0.0
        self.gauges: dict[str, float] = {}

    @abstractmethod
    def forward(self, example: Example) -> dict[str, Tensor]:
        """Give one image's weighted losses, by name."""

    def finish_step(self, gauges: Mapping[str, float]) -> None:
        """Follow a change of the weights, given each gauge's mean over the batch."""

    def kept(self) -> dict[str, Tensor]:
        """Give the tensors, besides the network's, that a checkpoint stores and restores."""
        return {}
