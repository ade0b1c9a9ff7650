"""The settings that apply around any network, and so to an exported one too."""

import math

from pydantic import BaseModel, ConfigDict, Field

from owseg.core.types import Size


class ImageSettings(BaseModel):
    """How large a network sees an image, and what becomes of its masks. See docs/training.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    image_size: int = Field(640, ge=32, le=2048)
    short_side: int = Field(0, ge=0)
    predict_zoom: float = Field(1, ge=1, le=2)
    second_zoom: float = Field(0, ge=0, le=3)
    candidates: float = Field(1.2, ge=1, le=5)
    largest_doubtful: float = Field(1, gt=0, le=1)
    demote_repeats: bool = True
    min_score: float = Field(0.42, ge=0, le=1)
    best_mask_iou: float = Field(1, gt=0, le=1)
    sure_factor: float = Field(1.3, ge=1)

    def training_side(self, size: Size) -> float:
        """Return the long side that an image of `size` gets in training."""
        return min(self.image_size, self.short_side * max(size) / min(size) or math.inf)

    def predicting_sides(self, size: Size) -> list[float]:
        """Zoom in for the sake of small objects, but to no more pixels than a 4:3 photo gets."""
        room = math.sqrt(3 / 4 * max(size) / min(size))
        zooms = filter(None, (self.predict_zoom, self.second_zoom))
        return [self.training_side(size) * max(1, zoom * min(room, 1)) for zoom in zooms]
