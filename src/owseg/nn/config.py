"""The settings that every method has. Like each method's own, they are read without torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from owseg.core.storage.hub import Pin
from owseg.postprocess.settings import ImageSettings

if TYPE_CHECKING:
    from owseg.nn.encoders.frozen import FrozenEncoder


class NetworkConfig(ImageSettings):
    """The encoders, and the teacher that may add pseudo-labels. See docs/training.md."""

    encoders: tuple[str, ...] = Field(
        ("facebook/sam2.1-hiera-tiny", "facebook/dinov2-small"), min_length=1
    )
    trained_stages: int = Field(0, ge=0, le=4)
    dinov2_zoom: float = Field(1, ge=1, le=3)
    # The papers rank masks by the network's score alone.
    demote_repeats: bool = False

    teacher: bool = False
    teacher_after: float = Field(0.3, ge=0, lt=1)
    teacher_decay: float = Field(0.999, ge=0, le=1)
    pseudo_score: float = Field(0.8, ge=0, le=1)
    pseudo_iou: float = Field(0.2, ge=0, le=1)

    @property
    def dinov2_side(self) -> int:
        """The long side beyond which a larger input shows DINOv2 no more detail."""
        return round(self.image_size * self.dinov2_zoom)

    @property
    def learns_unlabelled(self) -> bool:
        """Whether the objective has a loss for an image without annotations."""
        return False

    @property
    def needs_parts(self) -> bool:
        """Whether the objective learns nothing without them."""
        return False

    def frozen_encoder(self, pins: Mapping[str, Pin] | None = None) -> "FrozenEncoder":
        from owseg.nn.encoders.frozen import FrozenEncoder

        return FrozenEncoder(self.encoders, self.dinov2_side, self.trained_stages, pins)
