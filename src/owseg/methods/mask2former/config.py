"""Mask2Former's settings. docs/tois.md describes each."""

from typing import Literal, Self

from pydantic import Field, model_validator

from owseg.nn.config import NetworkConfig


class Mask2FormerConfig(NetworkConfig):
    architecture: Literal["published", "version-1"] = "published"
    pyramid: Literal["fpn", "residual"] = "fpn"
    channel_dropout: float = Field(0, ge=0, lt=1)
    width: int = Field(256, ge=4, multiple_of=4)
    heads: int = Field(8, ge=1)
    pixel_layers: int = Field(6, ge=0)
    pixel_hidden: int = Field(1024, ge=1)
    attended_stride: int = 8
    mask_width: int = Field(256, ge=1)
    decoder_layers: int = Field(9, ge=1)
    decoder_hidden: int = Field(2048, ge=1)
    queries: int = Field(100, ge=1)
    query_start: Literal["learned", "dense"] = "learned"

    mask_points: int = Field(12544, ge=0)
    mask_weight: float = Field(5, gt=0)
    object_weight: float = Field(2, gt=0)
    unlabelled_weight: float = Field(0.25, ge=0, le=1)

    @property
    def is_published(self) -> bool:
        return self.architecture == "published"

    @model_validator(mode="after")
    def _check_decoders(self) -> Self:
        if self.attended_stride not in (8, 16, 32):
            raise ValueError("attended_stride must be 8, 16 or 32")
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self
