"""What the training loop needs of any method's losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from torch import Tensor, nn

from owseg.nn.ema import Ema
from owseg.nn.example import Example
from owseg.nn.network import Network
from owseg.nn.teacher import pseudo_labels

N = TypeVar("N", bound=Network)


class Objective(nn.Module, ABC, Generic[N]):
    """Owns a network, and whatever only its training needs.

    Attributes:
        teacher: a moving average of the network, if the settings ask for one.
        progress: the share of the steps that are done. The loop sets it.
        gauges: figures of the latest example that are recorded, but are no losses.
    """

    def __init__(self, network: N) -> None:
        super().__init__()
        self.network = network
        self.teacher = Ema(network) if network.config.teacher else None
        self.progress = 0.0
        self.gauges: dict[str, float] = {}

    @abstractmethod
    def forward(self, example: Example) -> dict[str, Tensor]:
        """Give one image's weighted losses, by name."""

    def targets(self, example: Example) -> Example:
        """Add to the annotations the teacher's pseudo-labels, once it teaches, and the parts."""
        if self.teacher and self._is_teaching:
            teacher, config = self.teacher.network, self.network.config
            found = pseudo_labels(teacher, example, config.pseudo_score, config.pseudo_iou)
            self.gauges["pseudo_labels"] = len(found)
            example = example.with_objects(found)
        return example.with_parts()

    def finish_step(self, gauges: Mapping[str, float]) -> None:
        """Follow a change of the weights, given each gauge's mean over the batch."""
        if self.teacher:
            # Until it teaches, it is a plain copy: an average would remember the random start.
            self.teacher.update(self.network.config.teacher_decay if self._is_teaching else 0)

    def kept(self) -> dict[str, Tensor]:
        """Give the tensors, besides the network's, that a checkpoint stores and restores."""
        weights = self.teacher.network.trained_weights() if self.teacher else {}
        return {f"teacher.{name}": value for name, value in weights.items()}

    @property
    def _is_teaching(self) -> bool:
        return self.progress >= self.network.config.teacher_after
