"""What the training loop and the runner need of any method's network."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from owseg.core.images import Sizing
from owseg.core.regions import Candidates, Stage
from owseg.core.rle import Size
from owseg.nn.encoders import FrozenEncoder
from owseg.nn.taps import Features


class NetworkConfig(BaseModel):
    """The settings that every method has."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoders: tuple[str, ...] = Field(
        ("facebook/sam2.1-hiera-tiny", "facebook/dinov2-small"), min_length=1
    )
    image_size: int = Field(640, ge=32, le=2048)
    short_side: int = Field(0, ge=0)
    predict_zoom: float = Field(1, ge=1, le=2)
    trained_stages: int = Field(0, ge=0, le=4)
    demote_repeats: bool = True

    @property
    def sizing(self) -> Sizing:
        return Sizing(self.image_size, self.short_side, self.predict_zoom)

    @property
    def learns_unlabelled(self) -> bool:
        """Whether the objective has a loss for an image without annotations."""
        return False

    def frozen_encoder(self) -> FrozenEncoder:
        return FrozenEncoder(self.encoders, self.image_size, self.trained_stages)


class Network(nn.Module, ABC):
    """The trainable part of a model: everything after its frozen encoder."""

    @abstractmethod
    def propose(self, features: Features, size: Size, count: int) -> Candidates:
        """Find up to `count` scored masks in an input of `size`."""

    @abstractmethod
    def stages(self, features: Features, size: Size, count: int) -> Mapping[str, Stage]:
        """Give, each under a title, the masks and maps that `propose` passes through on its way."""

    def trained_weights(self) -> dict[str, Tensor]:
        """Give what a model folder stores. Whatever is frozen comes from the Hub."""
        return {name: value for name, value in self.named_parameters() if value.requires_grad}
