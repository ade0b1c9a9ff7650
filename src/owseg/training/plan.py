"""From the arguments of `train` to a recipe, and to the model that it starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from owseg.core.progress import log
from owseg.core.types import PathLike
from owseg.inference.model_folder import find_model, preset_of, read_record, trainable
from owseg.methods import METHODS
from owseg.training.recipe import NO_PARTS, Recipe, read_recipe, resolve

FINE_TUNE = "fine-tune"
AFRESH = {"rcnn": "udos-paper"}
"""The recipe that trains a method from the start, where it has not the method's own name."""

SHAPING = ("method", "encoders", "trained_stages", "mask_head", "width")
"""Settings that the shipped weights cannot follow."""


def plan(
    recipe: PathLike | None, init: PathLike | None, changes: Mapping[str, Any], has_val: bool
) -> tuple[Recipe, Path | None]:
    """Return a new run's settings and first weights. By default it fine-tunes the shipped model."""
    if recipe is None and init is None and (shaping := [key for key in SHAPING if key in changes]):
        method = str(changes.get("method"))
        recipe = AFRESH.get(method, method) if method in METHODS else "udos"
        log.info(f"With its own {shaping[0]}, the network starts afresh, by the recipe {recipe}.")
    if recipe not in (None, FINE_TUNE):
        resolved = changed(read_recipe(recipe), changes)
        return resolved, None if init is None else trainable(find_model(init))
    start = trainable(find_model(init))
    record = read_record(start)
    values = {"method": record.method} | record.settings | preset_of(init) | read_recipe(FINE_TUNE)
    return changed(values | ({"holdout": 0} if has_val else {}), changes), start


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> Recipe:
    """Apply `--set` to a recipe. To call the labels complete also drops the recipe's parts."""
    is_completed = changes.get("labels") == "complete" and values.get("labels") != "complete"
    return resolve({**values, **({"parts": NO_PARTS} if is_completed else {}), **changes})
