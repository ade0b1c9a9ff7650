"""The options of `predict`, which a resumed call inherits from the calls before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from owseg.api.prediction.following import stored_choices
from owseg.core.errors import UsageError
from owseg.core.extras import require
from owseg.core.measuring import ObjectFilter
from owseg.core.storage.files import relative_path
from owseg.core.types import PathLike
from owseg.formats.writers import COCO, WRITERS, output_of
from owseg.formats.writing import LOCAL_FILES, Export
from owseg.inference.model_folder import shipped_models
from owseg.loading import as_model, load
from owseg.model import KEY_EVERY, Model, check_request, check_tracking
from owseg.tracking.given import check_following

FIXED = (
    "proposals", "min_score", "tile", "one_owner", "stages", "label", "track", "key_every",
    "min_area", "max_area", "drop_border", "follow",
)  # fmt: skip
"""These decide what the journal holds, so they cannot change from one call to the next."""

CHANGEABLE = ("formats", "url_prefix", "tolerance", "pixel_size", "every")


@dataclass(frozen=True)
class Options:
    """The arguments of `predict` that have the same names, and what identifies the model.

    Attributes:
        model: the model's name and digest.
        model_name: the name or Hub id by which the model can be loaded again.
        model_folder: or else its folder, relative to the output.
        examples: the digest of the examples, which the journal holds as they were fitted.
    """

    proposals: int | None = None
    min_score: float | None = None
    tile: bool | int | None = None
    one_owner: bool = False
    stages: bool = False
    label: str | None = None
    track: bool = False
    follow: list[Any] | None = None
    key_every: int = KEY_EVERY
    formats: list[str] = field(default_factory=list)
    url_prefix: str = LOCAL_FILES
    tolerance: float | None = None
    pixel_size: str | None = None
    min_area: float | None = None
    max_area: float | None = None
    drop_border: bool = False
    every: int = 1
    settings: Mapping[str, Any] | None = None
    model: str = ""
    model_name: str | None = None
    model_folder: str | None = None
    examples: str | None = None

    def object_filter(self) -> ObjectFilter:
        return ObjectFilter(self.min_area, self.max_area, self.drop_border)


def merged(earlier: Mapping[str, Any], given: Mapping[str, Any], folder: Path) -> Options:
    """Apply the arguments of `predict` that are not `None` to the earlier options."""
    given = {name: given[name] for name in (*FIXED, *CHANGEABLE) if given[name] is not None}
    if choices := stored_choices(given.pop("follow", None), folder):
        given |= {"follow": choices, "track": True}
    added = [given["formats"]] if isinstance(given["formats"], str) else given["formats"]
    formats = list(dict.fromkeys([COCO, *earlier.get("formats", ()), *added]))
    options = Options(**{**earlier, **given, "formats": formats})
    check_request(options.proposals, options.min_score, options.tile)
    if options.every < 1:
        raise UsageError(f"`every` must be at least 1, not {options.every}.")
    for name in formats:
        output_of(name)
    # These check their arguments, before a model is loaded.
    options.object_filter()
    Export({}, tolerance=options.tolerance, pixel_size=options.pixel_size)
    for name in FIXED if earlier else ():
        if (before := getattr(Options(**earlier), name)) != getattr(options, name):
            is_unset = before is getattr(Options(), name)
            began = "without that option" if is_unset else f"with `{name}={before!r}`"
            raise UsageError(
                f"{folder} cannot be resumed with `{name}={getattr(options, name)!r}`, "
                f"since it was begun {began}.\n"
                "Leave the option out, or give `output` another folder."
            )
    if options.follow:
        check_following(given.get("min_score"), given.get("key_every"), given.get("tile"))
    if options.track:
        _check_tracking(options)
    elif "key_every" in given:
        raise UsageError("`key_every` needs `track=True`.")
    elif of_tracks := [name for name in formats if WRITERS[name].is_per_video]:
        raise UsageError(f"The format {of_tracks[0]} needs `track=True`.")
    if options.stages:
        require("train", "Showing `stages`")
    return options


def _check_tracking(options: Options) -> None:
    if options.proposals is not None:
        raise UsageError("`track` follows objects, and not `proposals`. Leave out one of them.")
    if options.stages:
        raise UsageError("`track` does not segment every frame, so it has no `stages` to draw.")
    check_tracking(options.key_every)


def with_model(
    options: Options,
    folder: Path,
    model: Model | PathLike | None,
    device: str | None,
    settings: Mapping[str, Any] | None,
) -> tuple[Options, Model]:
    """Load the model that was given, or else the earlier one, and note it in the options."""
    if model is None:
        model = _earlier_model(options, folder)
    if not isinstance(model, Model):
        settings = {**(options.settings or {}), **(settings or {})}
        is_folder = model is not None and model not in shipped_models() and Path(model).exists()
        path = relative_path(Path(model or "").resolve(), folder.resolve()) if is_folder else None
        name = None if is_folder or model is None else str(model)
        options = replace(options, settings=settings, model_name=name, model_folder=path)
    if options.stages and not isinstance(model, Model):
        # Only torch shows stages, so it also gives the answer that they lead to.
        loaded = load(model, device=device, settings=settings, runtime="torch")
    else:
        loaded = as_model(model, device, settings)
    identity = f"{loaded.name} {loaded.digest}"
    # A model whose folder was renamed is still the same model.
    if options.model and options.model.split()[-1] != identity.split()[-1]:
        raise UsageError(
            f"{folder} cannot be resumed: `model` was {options.model!r} and is now {identity!r}.\n"
            "Give `output` another folder, or use the earlier model and settings. "
            "If an upgrade replaced that model, the changelog says where it is."
        )
    return replace(options, model=identity), loaded


def _earlier_model(options: Options, folder: Path) -> PathLike | None:
    if options.model_folder:
        return folder / options.model_folder
    name = options.model.rpartition(" ")[0]
    return options.model_name or (name if name in shipped_models() else None)
