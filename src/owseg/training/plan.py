"""From the arguments of `train` to a recipe, and to the model that it starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from owseg.core.progress import log
from owseg.core.types import PathLike
from owseg.inference.model_folder import ModelRecord, find_model, read_record, trainable
from owseg.training.recipe import NO_PARTS, Recipe, method_of, read_recipe, resolve
from owseg.training.run_folder import RunFolder

FINE_TUNE, DISTIL = "fine-tune", "distil"
STARTS = {FINE_TUNE: "default", DISTIL: "fast"}
"""The recipes that take their network from an initial model, and that model by default."""

AFRESH = {"udos": "udos-paper", "maskrcnn": "maskrcnn-paper", "mask2former": "mask2former-paper"}
"""The recipe that trains a method from the start, where it has not the method's own name."""

SELF_TRAINING = {
    "pseudo_score": 0.85,
    "unlabelled_after": 0.5,
    "teacher_decay": 0.97,
    "student_zoom": 0.8,
    "unlabelled_batch": 1,
}
"""How OwsegNet learns from unlabelled photos, in a run of a few hundred steps."""

SHAPING = ("method", "encoders", "trained_stages", "mask_head", "width")
"""Settings that the shipped weights cannot follow."""


@dataclass(frozen=True)
class RunPlan:
    """A run's settings, and where it starts.

    Attributes:
        start: the folder of the initial weights, for a new run that has such.
        init_name: how the model's record names those weights.
        earlier: the record of the run's last checkpoint, if it is resumed.
    """

    recipe: Recipe
    start: Path | None = None
    init_name: str | None = None
    earlier: ModelRecord | None = None

    @property
    def is_transfer(self) -> bool:
        """Whether it starts from another method, or drops an encoder, so that few weights fit."""
        if self.start is None:
            return False
        start, encoders = read_record(self.start), self.recipe.network.encoders
        return start.method != self.recipe.method or len(start.encoders) > len(encoders)


def plan_new_run(
    recipe: PathLike | None,
    init: PathLike | None,
    changes: Mapping[str, Any],
    has_val: bool,
    has_unlabelled: bool = False,
) -> RunPlan:
    """By default a new run fine-tunes the shipped model."""
    if recipe is None and "distil" in changes:
        recipe = DISTIL
    if recipe is None and init is None and (shaping := [key for key in SHAPING if key in changes]):
        method = method_of(changes)
        recipe = AFRESH.get(method, method)
        log.info(f"With its own {shaping[0]}, the network starts afresh, by the recipe {recipe}.")
    recipe = recipe or FINE_TUNE
    if recipe not in STARTS:
        values = _keeping_threshold(read_recipe(recipe))
        if has_unlabelled and method_of(values) == "owsegnet":
            values = SELF_TRAINING | values
        start = None if init is None else trainable(find_model(init))
    else:
        init = init or STARTS[str(recipe)]
        start = trainable(find_model(init))
        record = read_record(start)
        values = {"method": record.method} | record.settings
        if has_unlabelled and record.method == "owsegnet":
            values |= SELF_TRAINING
        values |= read_recipe(recipe) | ({"holdout": 0} if has_val else {})
    return RunPlan(changed(values, changes), start, start.resolve().name if start else None)


def plan_resumed_run(
    run: RunFolder,
    earlier: ModelRecord,
    recipe: PathLike | None,
    init: PathLike | None,
    changes: Mapping[str, Any],
) -> RunPlan:
    """Whatever is not given again is as the run had it."""
    # The record comes first, since it also has the settings that are newer than the run.
    values = earlier.settings | read_recipe(run.recipe)
    if recipe is not None and recipe not in STARTS:
        given = read_recipe(recipe)
        values = values | given if method_of(given) == earlier.method else given
    init_name = earlier.training.init if init is None else find_model(init).resolve().name
    return RunPlan(changed(values, changes), None, init_name, earlier)


def changed(values: Mapping[str, Any], changes: Mapping[str, Any]) -> Recipe:
    """Apply `--set` to a recipe. To call the labels complete also drops the recipe's parts."""
    is_completed = changes.get("labels") == "complete" and values.get("labels") != "complete"
    implied = {"parts": NO_PARTS} if is_completed else {}
    return resolve({**values, **implied, **_keeping_threshold(changes)})


def _keeping_threshold(stated: Mapping[str, Any]) -> dict[str, Any]:
    """Keep training from replacing a `min_score` that the user has stated."""
    return {"choose_min_score": False, **stated} if "min_score" in stated else dict(stated)
