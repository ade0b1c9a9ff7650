"""The settings that TOIS adds to Mask2Former's. docs/tois.md describes each."""

from typing import Self

from pydantic import Field, model_validator

from owseg.methods.mask2former.config import Mask2FormerConfig


class ToisConfig(Mask2FormerConfig):
    foreground_width: int = Field(64, ge=5)
    foreground_stride: int = 4
    foreground_weight: float = Field(2, ge=0)
    consistency_weight: float = Field(2, ge=0)

    @model_validator(mode="after")
    def _check_branch(self) -> Self:
        if self.foreground_stride not in (4, 8):
            raise ValueError("foreground_stride must be 4 or 8")
        if self.consistency_weight and not self.foreground_weight:
            raise ValueError("consistency needs the foreground branch: set consistency_weight=0")
        return self

    @property
    def learns_unlabelled(self) -> bool:
        return self.consistency_weight > 0
