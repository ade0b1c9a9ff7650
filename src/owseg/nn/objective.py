"""What the training loop needs of any method's losses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from torch import Tensor, nn

from owseg.nn.batch import Batch, Target
from owseg.nn.mean import Losses
from owseg.nn.network import Network
from owseg.nn.teacher import EmaTeacher

N = TypeVar("N", bound=Network)


class Objective(nn.Module, ABC, Generic[N]):
    """Owns a network, and whatever only its training needs.

    Attributes:
        teacher: an EMA of the network, if the settings ask for one.
    """

    def __init__(self, network: N) -> None:
        super().__init__()
        self.network = network
        self.teacher = EmaTeacher(network) if network.config.teacher else None

    @abstractmethod
    def forward(self, batch: Batch) -> Losses:
        """Return the weighted losses, and any metrics, by name.

        Every process must return the same names, so they may depend on the settings,
        `batch.is_labelled` and `batch.progress`, but not on what the images hold.
        """

    def expect_unlabelled(self) -> None:
        """Get ready for batches without annotations, if the config `learns_unlabelled`."""

    def add_pseudo_labels_and_parts(self, batch: Batch) -> tuple[Batch, Losses]:
        """Add both to each image's objects, and return the teacher's metrics too."""
        batch, metrics = self.teacher.label(batch) if self.teacher else (batch, {})
        return batch.map(Target.with_parts), metrics

    def finish_step(self, progress: float, metrics: Mapping[str, float]) -> None:
        """Follow a change of the weights, given the step's losses and metrics."""
        if self.teacher:
            self.teacher.follow(progress)

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        """Return the tensors, besides the network's, that a checkpoint stores and restores."""
        weights = self.teacher.network.trained_weights() if self.teacher else {}
        return {f"teacher.{name}": value for name, value in weights.items()}
