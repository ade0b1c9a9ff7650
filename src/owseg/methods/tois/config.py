"""TOIS's settings. docs/tois.md describes each."""

from typing import Literal

from pydantic import Field, model_validator

from owseg.nn.network import NetworkConfig

Merge = Literal["noisy-or", "sigmoid-sum"]


class ToisConfig(NetworkConfig):
    pyramid: Literal["fpn", "residual"] = "fpn"
    channel_dropout: float = Field(0, ge=0, lt=1)
    width: int = Field(256, ge=4, multiple_of=4)
    heads: int = Field(8, ge=1)
    pixel_layers: int = Field(6, ge=0)
    pixel_hidden: int = Field(1024, ge=1)
    attended_stride: int = 8
    mask_width: int = Field(256, ge=1)
    decoder_layers: int = Field(3, ge=1)
    decoder_hidden: int = Field(2048, ge=1)
    queries: int = Field(100, ge=1)
    query_start: Literal["learned", "dense"] = "learned"
    foreground_width: int = Field(64, ge=5)
    foreground_stride: int = 4

    mask_weight: float = Field(5, gt=0)
    foreground_weight: float = Field(2, ge=0)
    consistency_weight: float = Field(2, ge=0)
    object_weight: float = Field(2, gt=0)
    objectness: Literal["matched", "iou"] = "matched"
    merge: Merge = "noisy-or"
    unlabelled_weight: float = Field(0.25, ge=0, le=1)

    @model_validator(mode="after")
    def _fit_together(self) -> "ToisConfig":
        if self.attended_stride not in (8, 16, 32):
            raise ValueError("attended_stride must be 8, 16 or 32")
        if self.foreground_stride not in (4, 8):
            raise ValueError("foreground_stride must be 4 or 8")
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        if self.consistency_weight and not self.foreground_weight:
            raise ValueError("consistency needs the foreground branch: set consistency_weight=0")
        return self

    @property
    def learns_unlabelled(self) -> bool:
        return self.consistency_weight > 0
