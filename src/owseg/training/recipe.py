"""Settings for a run: the defaults, then one TOML recipe, then single changes."""

import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

from owseg.bottom_up.settings import PartSettings
from owseg.core.errors import InputError, UsageError, check_links, validated
from owseg.core.images import SIDE_MULTIPLE
from owseg.core.progress import log
from owseg.core.storage.files import replacing
from owseg.core.types import PathLike
from owseg.inference.migrations import REMOVED_SETTINGS, current_settings
from owseg.methods.registry import METHODS
from owseg.nn.config import NetworkConfig

RECIPES = Path(__file__).parent / "recipes"
NO_PARTS = "none"
RECIPE_ALIASES = {"udos": "owsegnet"}
"""The published UDOS's recipe is `udos-paper`, and `udos` has always trained OwsegNet."""


class LoopSettings(BaseModel):
    """The settings that do not depend on the method. docs/training.md describes each."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(0, ge=0)
    epochs: float = Field(10, gt=0)
    min_steps: int = Field(300, ge=1)
    max_steps: int | None = Field(None, ge=1)
    batch_size: int = Field(2, ge=1)
    optimizer: Literal["adamw", "sgd"] = "adamw"
    adam_beta2: float = Field(0.99, ge=0, lt=1)
    learning_rate: float = Field(0.002, gt=0)
    pretrained_rate: float = Field(0.1, ge=0)
    weight_decay: float = Field(0.1, ge=0)
    decay_pretrained: bool = False
    warm_up_steps: int | None = Field(None, ge=1)
    rate_drops: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = ()
    largest_gradient: float = Field(5, ge=0)
    ema: Annotated[float, Field(ge=0, lt=1)] | Literal["rate"] = 0.0
    precision: Literal["float32", "bfloat16", "auto"] = "float32"
    int8_features: bool = False

    flip: bool = False
    crop: int = Field(0, ge=0, multiple_of=SIDE_MULTIPLE)
    scale_range: tuple[PositiveFloat, PositiveFloat] = (0.1, 2)
    cutout: Literal["none", "image", "features", "background"] = "none"
    scenes: int = Field(0, ge=0)
    drawn_shapes: float = Field(0.45, ge=0, le=1)

    distil: str | None = None
    labels: Literal["partial", "complete"] = "partial"
    keep_unlabelled: bool = True
    unlabelled_after: float = Field(0.3, ge=0, lt=1)
    unlabelled_batch: int | None = Field(None, ge=1)
    student_zoom: float = Field(0, ge=0, le=2)
    parts: str = NO_PARTS
    novel_parts: int | None = Field(None, ge=1)
    holdout: float = Field(0, ge=0, lt=1)
    most_held_out: int | None = Field(None, ge=1)
    keep_better: bool = False
    choose_min_score: bool = True
    snap_masks_to_boxes: bool = False
    licence: str = "unspecified"

    names: bool = False
    scorings: int = Field(1, ge=1)
    workers: int | None = Field(None, ge=0)
    images_per_pass: int | None = Field(None, ge=1)
    checkpoint_every: int = Field(200, ge=1)
    cache_dir: str | None = None
    cache_gb: float = Field(20, ge=0)
    parts_dir: str | None = None

    @property
    def erases_pixels(self) -> bool:
        """Whether the student's input is new at every use, and so is never cached."""
        return self.cutout in ("image", "background")


HOUSEKEEPING = frozenset(
    {
        "names",
        "scorings",
        "choose_min_score",
        "workers",
        "images_per_pass",
        "checkpoint_every",
        "cache_dir",
        "cache_gb",
        "parts_dir",
    }
)
"""Settings that change the weights by rounding at most, and so may differ on resuming."""


@dataclass(frozen=True)
class Recipe:
    """Resolved settings. In a file they share one flat table."""

    method: str
    network: NetworkConfig
    loop: LoopSettings
    parts: PartSettings

    def values(self) -> dict[str, Any]:
        tables = (each.model_dump(mode="json") for each in (self.network, self.loop, self.parts))
        return {"method": self.method} | {key: table[key] for table in tables for key in table}

    def training_values(self) -> dict[str, Any]:
        """Return what a model records of how it was trained, which names no folder."""
        loop = self.loop.model_dump(mode="json", exclude={*HOUSEKEEPING, "licence"})
        loop |= {key: Path(loop[key]).name for key in ("parts", "distil") if loop[key]}
        return loop | self.parts.model_dump(mode="json")

    def write(self, path: Path) -> None:
        values = {key: value for key, value in self.values().items() if value is not None}
        with replacing(path) as scratch:
            scratch.write_text(tomli_w.dumps(values), encoding="utf-8")


def read_recipe(recipe: PathLike) -> dict[str, Any]:
    """Read a shipped recipe by its name, or a TOML file, such as a run's own."""
    names = sorted(path.stem for path in RECIPES.glob("*.toml"))
    name = RECIPE_ALIASES.get(recipe, recipe) if isinstance(recipe, str) else recipe
    path = RECIPES / f"{name}.toml" if name in names else Path(recipe)
    check_links(path)
    if not path.is_file():
        raise UsageError(f"{recipe} is neither a file nor one of the recipes: {', '.join(names)}.")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a recipe.") from error
    if removed := sorted(REMOVED_SETTINGS & values.keys()):
        log.warning(f"{path} has settings that no longer exist: {', '.join(removed)}.")
    current = current_settings({key: values[key] for key in values if key not in removed})
    return _with_intended_method(current, path) if values.get("method") == "udos" else current


def _with_intended_method(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Tell the paper's `udos` from that of format version 2, which was OwsegNet."""
    ours, papers = (METHODS[name].config.model_fields.keys() for name in ("owsegnet", "udos"))
    if values.keys() & (ours - papers):
        return values | {"method": "owsegnet"}
    if not values.keys() & (papers - ours):
        log.warning(
            f'In {path}, method = "udos" is the network of the UDOS paper. '
            'For that of the shipped models, write method = "owsegnet".'
        )
    return values


def method_of(values: Mapping[str, Any]) -> str:
    method = current_settings(values).get("method", "owsegnet")
    if not isinstance(method, str) or method not in METHODS:
        given = reprlib.repr(method)  # It may be a table of any depth.
        raise UsageError(f"There is no method {given}. Choose from: {', '.join(METHODS)}.")
    return method


def resolve(values: Mapping[str, Any]) -> Recipe:
    """Check settings, and fill in the defaults."""
    method, rest = method_of(values), current_settings(values)
    rest.pop("method", None)
    loop = {key: rest.pop(key) for key in LoopSettings.model_fields if key in rest}
    parts = {key: rest.pop(key) for key in PartSettings.model_fields if key in rest}
    return Recipe(
        method,
        validated(METHODS[method].config, rest, "Settings"),
        validated(LoopSettings, loop, "Settings"),
        validated(PartSettings, parts, "Settings"),
    )
