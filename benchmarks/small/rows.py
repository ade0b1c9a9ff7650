"""The rows of the small benchmark. Each is one of its recipes with some switches."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results")
BUDGETS = (100, 300)
BASELINE, HEADLINE = "maskrcnn", "udos"

ONE_STAGE = {"grouping": False, "refinement": False}
NO_IOU = {"box_iou": False, "mask_iou": False}
# Selective search ranks its parts partly at random, so it needs many to cover the objects.
SELECTIVE_SEARCH = {"parts": "selective-search", "part_limit": 340}
MCG = {"parts": "mcg", "part_limit": 30}
FIRST_MASKS = {"refine_masks": False}
AUTHORS_GROUPING = {"grouping_affinity": "cosine", "grouping_distance": 0.5}

OLN = {"class_score": "centerness", "anchor_aspects": [1], "part_nms": 0.7}
LDET = {"cutout": "background", "intact_masks": True, "ema": "rate"}
GGN = {"part_limit": 20, "novel_parts": 3, "anchor_aspects": [1], "part_nms": 0.7}
REGIONS = {"regions": True, "affinity_width": 24}

MASK2FORMER = {"foreground_weight": 0, "consistency_weight": 0}
# At the default threshold of 0.8, so small a teacher adds no masks.
TOIS = {"cutout": "features", "teacher": True, "teacher_decay": 0.99, "pseudo_score": 0.4}
# The branch alone teaches the instances nothing, so both methods can go on from this start.
START = {"consistency_weight": 0, "image_size": 384, "min_steps": 2400, "max_steps": 2400}
SHORT_START = START | {"min_steps": 1200, "max_steps": 1200}
FURTHER = {"image_size": 384, "min_steps": 800, "max_steps": 800, "learning_rate": 0.0015}
FURTHER_TOIS = FURTHER | TOIS | {"teacher_after": 0, "unlabelled_after": 0}


@dataclass(frozen=True)
class Training:
    """A recipe of this folder, and changes to it.

    Attributes:
        photos: the share of the photos whose labels are used.
        instances: the share of their annotations that is kept.
        unlabelled: whether the other photos are used without labels.
        part_model: the training whose proposals are this one's parts.
        start: the training whose weights this one starts from.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    recipe: str = "udos"
    photos: float = 1
    instances: float = 1
    unlabelled: bool = False
    part_model: str | None = None
    start: str | None = None


# The other 15% of the photos serve for choosing.
dropped = partial(Training, recipe="tois", photos=0.85, instances=0.7)
few_photos = partial(Training, recipe="tois", photos=0.3)

TRAININGS = {
    "maskrcnn": Training(ONE_STAGE | NO_IOU),
    "maskrcnn-ss": Training(ONE_STAGE | NO_IOU | SELECTIVE_SEARCH | {"learn_annotations": False}),
    "maskrcnn-sc": Training(ONE_STAGE | {"class_score": "none"}),
    "udos": Training(SELECTIVE_SEARCH),
    "udos-mcg": Training(MCG),
    "mask2former": Training(MASK2FORMER, "tois"),
    "tois": Training(TOIS, "tois"),
    "dropped-start": dropped(START),
    "dropped-mask2former": dropped(FURTHER | MASK2FORMER, start="dropped-start"),
    "dropped-tois": dropped(FURTHER_TOIS, start="dropped-start"),
    "few-start": few_photos(SHORT_START),
    "few-mask2former": few_photos(FURTHER | MASK2FORMER, start="few-start"),
    "few-tois": few_photos(FURTHER_TOIS, start="few-start"),
    "few-unlabelled": few_photos(FURTHER_TOIS, start="few-start", unlabelled=True),
    "affinity": Training({}, "affinity"),
    "oln": Training(ONE_STAGE | OLN),
    "ldet": Training(ONE_STAGE | NO_IOU | LDET),
    "ggn": Training(ONE_STAGE | NO_IOU | GGN, part_model="affinity"),
    "udos-regions": Training(MCG | REGIONS | FIRST_MASKS),
}


@dataclass(frozen=True)
class Row:
    """A source of parts, or a training and the changes made to it for prediction.

    Attributes:
        paper: the box and mask AR@100 that the UDOS paper gives for it.
        against: the row that TOIS's table compares it with.
    """

    title: str
    source: str | None = None
    training: str = HEADLINE
    changes: dict[str, Any] = field(default_factory=dict)
    paper: tuple[float, float] | None = None
    against: str | None = None


METHOD_ROWS = {
    "selective-search": Row("Selective search", source="selective-search", paper=(14.3, 6.7)),
    "mcg": Row("MCG", source="mcg", paper=(23.6, 19.4)),
    "affinity": Row("GGN's regions", training="affinity"),
    "maskrcnn": Row("Mask R-CNN", training="maskrcnn", paper=(25.1, 20.5)),
    "maskrcnn-ss": Row("Mask R-CNN_SS", training="maskrcnn-ss", paper=(24.1, 20.9)),
    "maskrcnn-sc": Row("Mask R-CNN_SC", training="maskrcnn-sc", paper=(25.6, 24.9)),
    "oln": Row("OLN", training="oln", paper=(32.5, 26.9)),
    "ldet": Row("LDET", training="ldet", paper=(30.9, 26.7)),
    "ggn": Row("GGN", training="ggn", paper=(31.6, 28.7)),
    "mask2former": Row("Mask2Former", training="mask2former"),
    "tois": Row("TOIS", training="tois"),
    "udos": Row("UDOS", paper=(33.5, 31.6)),
    "mcg-parts": Row("UDOS on MCG", training="udos-mcg", paper=(32.4, 29.4)),
    "mcg-first-masks": Row(
        "UDOS on MCG, first stage's masks", training="udos-mcg", changes=FIRST_MASKS
    ),
    "udos-regions": Row("UDOS on MCG + GGN's regions", training="udos-regions"),
}

UDOS_ROWS = {
    "no-grouping": Row("no grouping", changes={"grouping": False}),
    "no-refinement": Row("no refinement", changes={"refinement": False}, paper=(32.6, 30.7)),
    "parts-only": Row("neither", changes=ONE_STAGE, paper=(25.4, 11.8)),
    "no-box-iou": Row("no box IoU", changes={"box_iou": False}, paper=(32.9, 29.2)),
    "no-mask-iou": Row("no mask IoU", changes={"mask_iou": False}, paper=(32.7, 28.9)),
    "no-iou": Row("neither IoU", changes=NO_IOU, paper=(29.0, 24.3)),
    "delta-0": Row("δ = 0", changes={"grouping_growth": 0}),
    "delta-0.3": Row("δ = 0.3", changes={"grouping_growth": 0.3}),
    "authors-grouping": Row("the authors' grouping", changes=AUTHORS_GROUPING),
    "no-class": Row("no class score", changes={"class_score": "none"}),
}

TOIS_ROWS = {
    name: Row(title, training=name, against=against)
    for name, title, against in (
        ("mask2former", "Mask2Former", None),
        ("tois", "TOIS", "mask2former"),
        ("dropped-mask2former", "Dropped: Mask2Former", None),
        ("dropped-tois", "Dropped: TOIS", "dropped-mask2former"),
        ("few-mask2former", "Few: Mask2Former", None),
        ("few-tois", "Few: TOIS", "few-mask2former"),
        ("few-unlabelled", "Few: TOIS with unlabelled photos", "few-mask2former"),
    )
}

ROWS = METHOD_ROWS | UDOS_ROWS | TOIS_ROWS
