"""Reading the model folders, runs and exports that earlier releases stored.

They are migrated as they are read, and never rewritten for that alone. tests/stored/ holds real
folders of each version.

- Version 2 renamed some weights, and changed some defaults.
- Version 3 gave each method its own name, changed more defaults, and removed some settings.
"""

import re
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

if TYPE_CHECKING:
    from owseg.inference.model_folder import ModelRecord

_ANY, _RCNN, _QUERIES = ".*", "udos|maskrcnn", "tois|mask2former"
_STAGE = r"(pyramid.pretrained.layers.\d)"

RENAMED_WEIGHTS: list[tuple[str, str, str]] = [
    # Swin's trained stages were in torchvision's layers, and are in timm's.
    (_ANY, rf"{_STAGE}.1.(norm|reduction)", r"\1.stage.downsample.\2"),
    (_ANY, rf"{_STAGE}.[12].(\d+)", r"\1.stage.blocks.\2"),
    (_ANY, rf"{_STAGE}.(stage.blocks.\d+.mlp).0", r"\1.\2.fc1"),
    (_ANY, rf"{_STAGE}.(stage.blocks.\d+.mlp).3", r"\1.\2.fc2"),
    ("owsegnet", "mask_head.advice", "mask_head.lateral"),
    (_RCNN, "part_heads", "roi_heads"),
    (_RCNN, "own_refiner", "refiner"),
    (_QUERIES, "fine", "lateral"),
    (_QUERIES, "(pixel_decoder|decoder).level_codes", r"\1.level_embeddings"),
    (_QUERIES, "pixel_decoder.narrow", "pixel_decoder.projection"),
    (_QUERIES, "pixel_decoder.masks.0", "pixel_decoder.conv"),
    (_QUERIES, "pixel_decoder.masks.1", "pixel_decoder.norm"),
    (_QUERIES, "pixel_decoder.masks.3", "pixel_decoder.mask_features"),
    (_QUERIES, "start.codes", "start.positions"),
    (_QUERIES, "decoder.reader", "decoder.mask_embedding"),
    (_QUERIES, "decoder.judge", "decoder.class_head"),
]
"""(methods, old prefix, new prefix) for each module that version 2 renamed.

The rows apply in order, each to the result of the last. A prefix is whole parts of a dotted name.
It is a regular expression, so that a group can carry a layer's number into the new prefix.
"""

RENAMED_SETTINGS = {"twin_boost": "similarity_boost"}

REMOVED_SETTINGS = {"reset_heads", "transfer", "ignore_found", "objectness", "merge"}
"""Settings of training that no method has any more. None of them changes a prediction."""

_ONLY_UDOS = {
    "grouping": True,
    "grouping_growth": 0.1,
    "grouping_affinity": "cosine",
    "grouping_distance": 0.5,
    "refinement": True,
    "refine_masks": True,
    "refinement_weight": 3,
    "shared_weights": False,
    "regions": False,
    "affinity_width": 64,
}
_ONLY_TOIS = {
    "foreground_width": 64,
    "foreground_stride": 4,
    "foreground_weight": 2,
    "consistency_weight": 2,
    "merge": "noisy-or",
}

OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    _ANY: {"demote_repeats": True},
    "owsegnet": {
        "predict_zoom": 1,
        "candidates": 1.2,
        "min_score": 0.42,
        "objectness_power": 0,
        "similarity_boost": 0,
        "part_objectness": 1,
        "refined_part_objectness": 0,
        "parts_per_image": 64,
    },
    _RCNN: {"box_iou_samples": "positive", "finest_level_below": 112.0, **_ONLY_UDOS},
    _QUERIES: {
        "architecture": "version-1",
        "decoder_layers": 3,
        "mask_points": 0,
        "objectness": "matched",
        **_ONLY_TOIS,
    },
}
"""By method, the value in version 1 of each setting that is gone or has another default now.

A new setting belongs here too, unless its default does what version 1 did. Values are as in JSON.
"""

# In a checkpoint, a name follows its role: "exp_avg/", "average/" or "objective/teacher.".
_ROLE = re.compile(r"(?:\w+/(?:teacher\.)?)?")


def current_name(method: str, key: str) -> str:
    """Return today's key for a tensor of a version-1 weights file or checkpoint."""
    name = _ROLE.sub("", key, count=1)
    role = key.removesuffix(name)
    for methods, old, new in RENAMED_WEIGHTS:
        if re.fullmatch(methods, method):
            name = re.sub(rf"^(?:{old})(?=\.|$)", new, name)
    return role + name


def current_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Bring a flat table of settings, with its `method`, up to version 3.

    `rcnn` stood for both UDOS and Mask R-CNN, and TOIS without its branch for Mask2Former. The
    caller must rename `udos` to `owsegnet`, since only it knows which version the table is in.
    """
    values = {RENAMED_SETTINGS.get(key, key): value for key, value in settings.items()}
    if values.get("method") == "rcnn":
        stated = _ONLY_UDOS | values
        if any(stated[stage] for stage in ("grouping", "refinement", "regions")):
            return values | {"method": "udos"}
        return _without(values, _ONLY_UDOS) | {"method": "maskrcnn"}
    weights = values.get("foreground_weight"), values.get("consistency_weight")
    if values.get("method") == "tois" and weights == (0, 0):
        return _without(values, _ONLY_TOIS) | {"method": "mask2former"}
    return values


def migrate_record(record: "ModelRecord") -> None:
    """Bring the record of a version-1 or version-2 folder up to date, in place."""
    named = {"method": "owsegnet" if record.method == "udos" else record.method}
    defaults = _old_defaults(current_settings(record.settings | named)["method"])
    stored = defaults | {RENAMED_SETTINGS.get(k, k): v for k, v in record.settings.items()}
    settings = _without(current_settings(stored | named), REMOVED_SETTINGS)
    record.method, record.settings = settings.pop("method"), settings
    record.training.settings = _without(record.training.settings, REMOVED_SETTINGS)
    record.retired_settings = {
        key: value for key, value in _without(stored, settings).items() if value != defaults[key]
    }


def as_udos_if_asked(record: "ModelRecord", changes: Mapping[str, Any]) -> "ModelRecord":
    """Let a Mask R-CNN take UDOS's settings, since grouping needs no weights of its own.

    Up to version 2 they were one method, so a migrated record gets its own values of them back.
    """
    if record.method != "maskrcnn" or not changes.keys() & _ONLY_UDOS.keys():
        return record
    own = {key: value for key, value in record.retired_settings.items() if key in _ONLY_UDOS}
    settings = _ONLY_UDOS | own if own else {"grouping": False, "refinement": False}
    update = {
        "method": "udos",
        "settings": record.settings | settings,
        "retired_settings": _without(record.retired_settings, own),
        "graphs": None,
    }
    return record.model_copy(update=update)


def digested_settings(record: "ModelRecord | None", config: BaseModel) -> dict[str, Any]:
    """Return the settings that differ from the defaults of version 1, under that version's names.

    A model's digest hashes these, so no change of a setting's name or default changes it. An
    export has no `record` here, since its graphs hold its method's settings.
    """
    old = _old_defaults(record.method if record else "")
    changed = config.model_dump(exclude_defaults=True)
    old_names = {new: name for name, new in RENAMED_SETTINGS.items()}
    return (record.retired_settings if record else {}) | {
        old_names.get(key, key): value
        for key, value in config.model_dump(mode="json").items()
        if (value != old[key] if key in old else key in changed)
    }


def _old_defaults(method: str) -> dict[str, Any]:
    tables = (table for methods, table in OLD_DEFAULTS.items() if re.fullmatch(methods, method))
    return {key: value for table in tables for key, value in table.items()}


def _without(values: Mapping[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}
