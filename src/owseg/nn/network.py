"""What the training loop and the runner need of any method's network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.outputs import Outputs
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.nn.config import NetworkConfig
from owseg.nn.features import Features

TEACHER_CANDIDATES = 100


class Network(nn.Module, ABC):
    """The trainable part of a model: everything after its frozen encoder."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        """Find up to `count` scored masks in each of B inputs of `size`."""

    def pseudo_labels(self, features: Features, size: Size, min_score: float) -> list[Candidates]:
        """As a teacher, find the masks that score at least `min_score`. Others may come too."""
        return self.propose(features, size, TEACHER_CANDIDATES)

    def stages(self, features: Features, size: Size, count: int) -> Sequence[Mapping[str, Stage]]:
        """Return for each image, by title, the masks and maps that `propose` passes through."""
        return [{"Proposals": found} for found in self.propose(features, size, count)]

    def outputs(self, features: Features, size: Size, count: int) -> Outputs[Tensor]:
        """For a batch of one, do the part of `propose` that is all tensors, and can be exported."""
        raise UsageError("This model makes parts for training, and cannot be exported.")

    def trained_weights(self) -> dict[str, Tensor]:
        """Return what a model folder stores. Whatever is frozen comes from the Hub."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}

    def undecayed_weights(self) -> tuple[str, ...]:
        """Return the names of the matrices that AdamW must not decay, such as embeddings."""
        return ()

    def unread_features(self) -> tuple[str, ...]:
        """Return the names of the encoder's maps that training need not load."""
        return ()

    def unused_weights(self) -> tuple[str, ...]:
        """Return the key prefixes of the heads that the settings switch off."""
        return ()
