"""The settings of part masks. docs/udos.md describes each."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

LONGEST_ASPECT = 8


class PartSettings(BaseModel):
    """Areas are shares of the image. At 640 x 480 the defaults are UDOS's 500 and 85,000 px."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    part_min_area: float = Field(0.0016, ge=0, lt=1)
    part_max_area: float = Field(0.28, gt=0, le=1)
    part_limit: int = Field(1500, ge=1)
    part_scales: tuple[PositiveFloat, ...] = Field((50.0, 100.0), min_length=1)
    part_cell: int = Field(64, ge=4)

    @model_validator(mode="after")
    def _areas_are_in_order(self) -> "PartSettings":
        if self.part_min_area >= self.part_max_area:
            raise ValueError("part_min_area must be below part_max_area")
        return self

    def admits(self, shares: NDArray[np.float64], boxes: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Say which regions, given their shares of the image and xyxy boxes, may be parts."""
        sides = boxes[:, 2:] - boxes[:, :2]
        has_aspect = sides.max(axis=1) <= LONGEST_ASPECT * sides.min(axis=1)
        return has_aspect & (shares >= self.part_min_area) & (shares <= self.part_max_area)
