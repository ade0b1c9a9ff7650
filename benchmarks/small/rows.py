"""The rows of the small benchmark. Each is `recipe.toml` with some switches."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results")
BUDGETS = (100, 300)
BASELINE, HEADLINE = "maskrcnn", "udos"

ONE_STAGE = {"grouping": False, "refinement": False}
NO_IOU = {"box_iou": False, "mask_iou": False}
SELECTIVE_SEARCH = {"parts": "selective-search"}

TRAININGS: dict[str, dict[str, Any]] = {
    "maskrcnn": ONE_STAGE | NO_IOU,
    "maskrcnn-ss": ONE_STAGE | NO_IOU | SELECTIVE_SEARCH | {"learn_annotations": False},
    "maskrcnn-sc": ONE_STAGE | {"class_score": "none"},
    "udos": SELECTIVE_SEARCH,
    "udos-shared": SELECTIVE_SEARCH | {"shared_weights": True},
    "udos-refiner-class": SELECTIVE_SEARCH | {"class_score": "last"},
    "udos-grid": {"parts": "grid", "part_limit": 100},
    "udos-mcg": {"parts": "mcg"},
}


@dataclass(frozen=True)
class Row:
    """A source of parts, or a training and the changes made to it for prediction.

    Attributes:
        paper: the box and mask AR@100 that the UDOS paper gives for it.
    """

    title: str
    source: str | None = None
    training: str = HEADLINE
    changes: dict[str, Any] = field(default_factory=dict)
    paper: tuple[float, float] | None = None


ROWS = {
    "selective-search": Row("Selective search", source="selective-search", paper=(14.3, 6.7)),
    "mcg": Row("MCG", source="mcg", paper=(23.6, 19.4)),
    "maskrcnn": Row("Mask R-CNN", training="maskrcnn", paper=(25.1, 20.5)),
    "maskrcnn-ss": Row("Mask R-CNN_SS", training="maskrcnn-ss", paper=(24.1, 20.9)),
    "maskrcnn-sc": Row("Mask R-CNN_SC", training="maskrcnn-sc", paper=(25.6, 24.9)),
    "udos": Row("UDOS", paper=(33.5, 31.6)),
    "no-grouping": Row("no grouping", changes={"grouping": False}),
    "no-refinement": Row("no refinement", changes={"refinement": False}, paper=(32.6, 30.7)),
    "parts-only": Row("neither", changes=ONE_STAGE, paper=(25.4, 11.8)),
    "no-box-iou": Row("no box IoU", changes={"box_iou": False}, paper=(32.9, 29.2)),
    "no-mask-iou": Row("no mask IoU", changes={"mask_iou": False}, paper=(32.7, 28.9)),
    "no-iou": Row("neither IoU", changes=NO_IOU, paper=(29.0, 24.3)),
    "delta-0": Row("δ = 0", changes={"grouping_growth": 0}),
    "delta-0.3": Row("δ = 0.3", changes={"grouping_growth": 0.3}),
    "no-class": Row("no class score", changes={"class_score": "none"}),
    "refiner-class": Row("refiner's class score", training="udos-refiner-class"),
    "shared": Row("shared weights", training="udos-shared", paper=(33.5, 28.3)),
    "grid-parts": Row("grid parts", training="udos-grid", paper=(9.9, 9.2)),
    "mcg-parts": Row("MCG parts", training="udos-mcg", paper=(32.4, 29.4)),
    "mcg-no-box-iou": Row("MCG parts, no box IoU", training="udos-mcg", changes={"box_iou": False}),
}
