"""Reading model folders and runs that were stored in format version 1.

They are migrated as they are read, and never rewritten for that alone. A model's digest hashes
its weights file, so it stays the same. tests/stored/ holds real folders of version 1.
"""

import re
from typing import Any

from pydantic import BaseModel

EVERY_METHOD = "*"
_STAGE = r"(pyramid.pretrained.layers.\d)"

RENAMED_WEIGHTS: list[tuple[str, str, str]] = [
    # Swin's trained stages were in torchvision's layers, and are in timm's.
    (EVERY_METHOD, rf"{_STAGE}.1.(norm|reduction)", r"\1.stage.downsample.\2"),
    (EVERY_METHOD, rf"{_STAGE}.[12].(\d+)", r"\1.stage.blocks.\2"),
    (EVERY_METHOD, rf"{_STAGE}.(stage.blocks.\d+.mlp).0", r"\1.\2.fc1"),
    (EVERY_METHOD, rf"{_STAGE}.(stage.blocks.\d+.mlp).3", r"\1.\2.fc2"),
    ("udos", "mask_head.advice", "mask_head.lateral"),
    ("rcnn", "part_heads", "roi_heads"),
    ("rcnn", "own_refiner", "refiner"),
    ("tois", "fine", "lateral"),
    ("tois", "(pixel_decoder|decoder).level_codes", r"\1.level_embeddings"),
    ("tois", "pixel_decoder.narrow", "pixel_decoder.projection"),
    ("tois", "pixel_decoder.masks.0", "pixel_decoder.conv"),
    ("tois", "pixel_decoder.masks.1", "pixel_decoder.norm"),
    ("tois", "pixel_decoder.masks.3", "pixel_decoder.mask_features"),
    ("tois", "start.codes", "start.positions"),
    ("tois", "decoder.reader", "decoder.mask_embedding"),
    ("tois", "decoder.judge", "decoder.class_head"),
]
"""(method, old prefix, new prefix) for each module whose weights have another name now.

The rows apply in order, each to the result of the last. A prefix is whole parts of a dotted name.
It is a regular expression, so that a group can carry a layer's number into the new prefix.
"""

OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "rcnn": {
        "box_iou_samples": "positive",
        "finest_level_below": 112.0,
        "grouping_affinity": "cosine",
        "grouping_distance": 0.5,
    },
    "tois": {"architecture": "version-1", "decoder_layers": 3, "mask_points": 0},
}
"""By method, the value in version 1 of each network setting whose default is now another.

A new setting belongs here too, unless its default does what version 1 did. Values are as in JSON.
"""

OLD_TRAINING_DEFAULTS: dict[str, Any] = {}
"""The same for the settings of the training loop and of the parts."""

# In a checkpoint, a name follows its role: "exp_avg/", "average/" or "objective/teacher.".
_ROLE = re.compile(r"(?:\w+/(?:teacher\.)?)?")


def current_name(method: str, key: str) -> str:
    """Return today's key for a tensor of a version-1 weights file or checkpoint."""
    name = _ROLE.sub("", key, count=1)
    role = key.removesuffix(name)
    for owner, old, new in RENAMED_WEIGHTS:
        if owner in (method, EVERY_METHOD):
            name = re.sub(rf"^(?:{old})(?=\.|$)", new, name)
    return role + name


def old_defaults(method: str) -> dict[str, Any]:
    """Return the network settings that a version-1 model has where it states none."""
    return OLD_DEFAULTS.get(EVERY_METHOD, {}) | OLD_DEFAULTS.get(method, {})


def old_recipe_defaults(method: str, format_version: int) -> dict[str, Any]:
    """Return the settings that a stored run has where its recipe.toml states none."""
    return old_defaults(method) | OLD_TRAINING_DEFAULTS if format_version == 1 else {}


def digested_settings(method: str, config: BaseModel) -> dict[str, Any]:
    """Return the settings that differ from the defaults of version 1.

    A model's digest hashes these, so neither a new setting nor a new default changes it.
    """
    old, changed = old_defaults(method), config.model_dump(exclude_defaults=True)
    return {
        key: value
        for key, value in config.model_dump(mode="json").items()
        if (value != old[key] if key in old else key in changed)
    }
