"""OwsegNet's settings. See docs/training.md."""

from typing import Literal

from pydantic import Field

from owseg.nn.config import NetworkConfig


class OwsegNetConfig(NetworkConfig):
    predict_zoom: float = Field(1.2, ge=1, le=2)
    candidates: float = Field(1.5, ge=1, le=5)
    demote_repeats: bool = True
    min_score: float = Field(0.45, ge=0, le=1)

    mask_head: Literal["sam", "roi"] = "sam"
    width: int = Field(96, ge=4)
    window_margin: float = Field(24, ge=0)
    regrow_rounds: int = Field(2, ge=0)

    grouping: bool = True
    grouping_growth: float = Field(0.1, ge=0)
    grouping_distance: float = Field(0.5, ge=0, le=2)
    part_nms: float = Field(0.7, gt=0, le=1)
    box_nms: float = Field(0.6, gt=0, le=1)
    objectness_power: float = Field(0.5, ge=0, le=2)
    similarity_boost: float = Field(0.75, ge=0, le=1)

    channel_dropout: float = Field(0.15, ge=0, lt=1)
    unlabelled_weight: float = Field(0.25, ge=0, le=1)
    part_objectness: float = Field(0.7, gt=0, le=1)
    refined_part_objectness: float = Field(0.3, ge=0, le=1)
    parts_per_image: int = Field(96, ge=1)
    masks_per_image: int = Field(8, ge=1)

    @property
    def learns_unlabelled(self) -> bool:
        return True
