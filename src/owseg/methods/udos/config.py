"""The settings that UDOS adds to Mask R-CNN's. docs/udos.md describes each."""

from typing import Literal, Self

from pydantic import Field, model_validator

from owseg.methods.mask_rcnn.config import MaskRcnnConfig


class UdosConfig(MaskRcnnConfig):
    grouping: bool = True
    grouping_growth: float = Field(0.1, ge=0)
    grouping_affinity: Literal["local", "cosine"] = "local"
    grouping_distance: float = Field(0.7, ge=0, le=2)
    refinement: bool = True
    refine_masks: bool = True
    refinement_weight: float = Field(3, gt=0)
    shared_weights: bool = False
    regions: bool = False
    affinity_width: int = Field(64, ge=4)

    @model_validator(mode="after")
    def _refiner_has_annotations(self) -> Self:
        if self.refinement and not self.learn_annotations:
            raise ValueError("the refiner learns from annotations, so set refinement=false too")
        return self

    @property
    def first_stage_classifies(self) -> bool:
        """UDOS chooses its parts by class score, even if that does not rank the final masks."""
        chooses_parts = self.refinement and self.class_score != "centerness"
        return chooses_parts or super().first_stage_classifies
