"""Parts that a model makes: SAM, one that the user names, or one that the run trains first."""

from functools import cache
from pathlib import Path

import torch

from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import ALGORITHMS, SAM, PartSource
from owseg.core.errors import UsageError
from owseg.loading import load
from owseg.methods.owsegnet.sam_masks import REVISION, SamParts
from owseg.postprocess.answers import MOST_PROPOSALS
from owseg.training.recipe import NO_PARTS, Recipe, read_recipe, resolve

LEARNED = {"ggn": "affinity", "ssn": "ssn"}
"""The recipe that each learned source of parts is trained by."""

SHARED = ("encoders", "image_size", "short_side", "trained_stages")
"""The network settings that a part model takes from its run."""

PLAIN = {
    "parts": NO_PARTS,
    "cutout": "none",
    "crop": 0,
    "ema": 0,
    "keep_better": False,
    "scenes": 0,
    "choose_min_score": False,
}
"""The loop settings that a part model does not take from its run."""


def check_parts(recipe: Recipe) -> None:
    parts, names = recipe.loop.parts, [*ALGORITHMS, SAM, *LEARNED]
    if parts == NO_PARTS:
        if recipe.network.needs_parts:
            raise UsageError("With learn_annotations=false, set parts too, or nothing is learned.")
    elif parts not in names and not Path(parts).expanduser().exists():
        raise UsageError(
            f"{parts} is no COCO file, model folder or source of parts: {', '.join(names)}."
        )


def first_stage(recipe: Recipe) -> Recipe:
    """Return the recipe of a run's part model. What its own leaves open is as in the run."""
    values = recipe.values()
    inherited = {key: values[key] for key in (*SHARED, *type(recipe.loop).model_fields)}
    return resolve(inherited | PLAIN | read_recipe(LEARNED[recipe.loop.parts]))


def model_source(folder: Path, settings: PartSettings, device: torch.device) -> PartSource:
    """Make a source of a model's best `part_limit` proposals."""
    model, count = load(folder, device=str(device)), min(settings.part_limit, MOST_PROPOSALS)
    key = f"{model.digest}-{count}"
    return PartSource(
        "model", key, settings, model=lambda s: model.predict(s.photo(), count, tile=False).masks
    )


def sam_source(settings: PartSettings, device: torch.device) -> PartSource:
    """Make a source of SAM's masks. SAM is loaded only if the store lacks some."""
    loaded = cache(lambda: SamParts(device))
    return PartSource(
        SAM, str(REVISION), settings, model=lambda s: loaded()(s.photo(), s.objects.masks)
    )
