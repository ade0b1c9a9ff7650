"""The shipped network's settings. docs/training.md describes each."""

from typing import Literal

from pydantic import Field

from owseg.methods.udos.config import GroupingConfig


class UdosConfig(GroupingConfig):
    mask_head: Literal["sam", "roi"] = "sam"
    width: int = Field(96, ge=4)
    window_margin: float = Field(24, ge=0)
    regrow_rounds: int = Field(2, ge=0)

    part_nms: float = Field(0.7, gt=0, le=1)
    box_nms: float = Field(0.6, gt=0, le=1)
    objectness_power: float = Field(0, ge=0, le=2)
    twin_boost: float = Field(0, ge=0, le=1)

    channel_dropout: float = Field(0.15, ge=0, lt=1)
    unlabelled_weight: float = Field(0.25, ge=0, le=1)
    part_objectness: float = Field(1, gt=0, le=1)
    refined_part_objectness: float = Field(0, ge=0, le=1)
    parts_per_image: int = Field(64, ge=1)
    masks_per_image: int = Field(8, ge=1)
