"""The settings of Mask R-CNN, OLN and LDET. docs/udos.md describes each."""

import math
from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from owseg.nn.config import NetworkConfig


class MaskRcnnConfig(NetworkConfig):
    learn_annotations: bool = True
    class_score: Literal["last", "first", "centerness", "none"] = "last"
    box_iou: bool = True
    box_iou_samples: Literal["overlapping", "positive"] = "overlapping"
    mask_iou: bool = True
    intact_masks: bool = False

    width: int = Field(256, ge=4)
    finest_stride: int = 4
    anchor_sizes: tuple[PositiveFloat, ...] = (16.0, 32.0, 64.0, 128.0, 256.0)
    anchor_aspects: tuple[PositiveFloat, ...] = Field((0.5, 1.0, 2.0), min_length=1)
    finest_level_below: PositiveFloat | None = None
    bin_samples: int = Field(2, ge=1)
    box_width: int = Field(1024, ge=4)
    iou_width: int = Field(256, ge=4)
    mask_width: int = Field(256, ge=4)
    mask_layers: int = Field(4, ge=1)

    train_proposals: int = Field(2000, ge=1)
    roi_samples: int = Field(512, ge=4)
    masks_per_image: int = Field(128, ge=1)
    test_proposals: int = Field(1000, ge=1)
    part_nms: float = Field(0.5, gt=0, le=1)
    detections: int = Field(300, ge=1)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.finest_stride not in (4, 8, 16):
            raise ValueError("finest_stride must be 4, 8 or 16")
        if len(self.anchor_sizes) != (levels := 7 - int(math.log2(self.finest_stride))):
            raise ValueError(f"anchor_sizes needs {levels} sizes, one for each stride up to 64")
        if self.class_score == "none" and not (self.box_iou or self.mask_iou):
            raise ValueError("with class_score=none, box_iou or mask_iou must rank the masks")
        return self

    @property
    def needs_parts(self) -> bool:
        return not self.learn_annotations

    @property
    def first_stage_classifies(self) -> bool:
        """Without its class score, only the box IoU can choose the boxes that get a mask."""
        if self.class_score == "none":
            return not self.box_iou
        return self.class_score != "centerness"
