"""Model folders: `model.json` says what the weights in `model.safetensors` are.

An exported model has ONNX graphs in place of the weights.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from owseg.core.errors import InputError, UsageError, check_links, validated
from owseg.core.storage.files import replacing
from owseg.core.storage.hub import Pin, fetch
from owseg.core.types import PathLike
from owseg.formats.records import read_json
from owseg.inference.migrations import migrate_record

FORMAT_VERSION = 3
RECORD = "model.json"
WEIGHTS = "model.safetensors"
EXAMPLES = "examples.safetensors"
GRAPH = "model.onnx"
MASK_GRAPH = "masks.onnx"

SHIPPED = Path(__file__).parent / "shipped"
SHIPPED_GRAPHS = SHIPPED / "graphs"
DEFAULT_MODEL = "default"

PRESETS: dict[str, dict[str, Any]] = {"accurate": {"second_zoom": 1.8, "candidates": 2.5}}
"""Shipped models that are the default one's weights under other settings."""


class TrainingRecord(BaseModel):
    """What a model learned from.

    Attributes:
        data: the annotation file's name, without its folders.
        digest: a hash of the images and annotations that were used.
        seen: the only classes that were used, if they were limited.
        init: the name of the model that training started from, if any.
        settings: those of the training loop.
        unlabelled: a hash of the images that were used without annotations, if any.
    """

    data: str
    digest: str
    images: int
    objects: int
    seen: tuple[str, ...]
    init: str | None
    steps: int
    settings: dict[str, Any]
    unlabelled: str | None = None


class Versioned(BaseModel):
    """What every version of `model.json` has, and so can be read first."""

    format_version: int


class ModelRecord(Versioned):
    """The content of `model.json`.

    Attributes:
        format_version: the version that it was stored in. It is always written in the latest.
        settings: those of the method.
        encoders: the SHA-256 of each frozen network that is loaded by name, and not stored.
        revisions: the Hub commit of each of those, unless it was a local folder.
        scores: the evaluation at the end of training, if there were images for one.
        has_examples: whether `examples.safetensors` holds what names, and may select, its masks.
        retired_settings: those that an earlier release stored, which now count only in the digest.
    """

    format_version: int = FORMAT_VERSION
    method: str
    settings: dict[str, Any]
    encoders: dict[str, str]
    revisions: dict[str, str] = {}
    licence: str
    training: TrainingRecord
    scores: dict[str, Any] | None = None
    has_examples: bool = False
    retired_settings: dict[str, Any] = {}

    @property
    def pins(self) -> dict[str, Pin]:
        """The version of each encoder that the model was trained on."""
        return {name: Pin(self.revisions.get(name), sha) for name, sha in self.encoders.items()}


@dataclass(frozen=True)
class Origin:
    """Where a loaded model came from.

    Attributes:
        sha256: the hash that its weights file had.
        digest: the model's digest without any examples.
    """

    folder: Path
    record: ModelRecord
    sha256: str
    digest: str


def find_model(model: PathLike | None) -> Path:
    """Resolve a shipped model's name, a model or run folder, or a Hub id with any `@revision`."""
    name = DEFAULT_MODEL if model is None or preset_of(model) else model
    shipped = sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}"))
    if name in shipped:
        return SHIPPED / name
    path = Path(name)
    for folder in (path, path / "model"):
        if (folder / RECORD).is_file():
            return folder
        check_links(folder / RECORD)
    # A mistyped path into a folder that exists is not sent to the Hub.
    if (
        isinstance(name, str)
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?", name)
        and not path.parent.exists()
    ):
        (folder,) = fetch([name], (RECORD, WEIGHTS))
        if read_record(folder).has_examples:
            (folder,) = fetch([name], (RECORD, EXAMPLES, WEIGHTS), {name: Pin(folder.name)})
        return folder
    raise InputError(
        f"{name} is not a model. Give a folder that holds {RECORD}, a Hugging Face Hub id, "
        f"or one of: {', '.join([*shipped, *PRESETS])}."
    )


def is_exported(folder: Path) -> bool:
    return (folder / GRAPH).exists() and not (folder / WEIGHTS).exists()


def trainable(folder: Path) -> Path:
    if is_exported(folder):
        raise UsageError(f"{folder} is exported, and can only predict. Give its original.")
    return folder


def preset_of(model: PathLike | None) -> dict[str, Any]:
    """Return the changes to the stored settings that a model's name stands for."""
    return PRESETS.get(model, {}) if isinstance(model, str) else {}


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this owseg reads up to {FORMAT_VERSION}. "
            "Upgrade owseg."
        )


def read_record(folder: Path) -> ModelRecord:
    path = folder / RECORD
    content = read_json(path)
    check_version(path, validated(Versioned, content, str(path), InputError).format_version)
    record = validated(ModelRecord, content, str(path), InputError)
    if record.format_version < FORMAT_VERSION:
        migrate_record(record)
    return record


def write_record(folder: Path, record: ModelRecord) -> None:
    latest = record.model_copy(update={"format_version": FORMAT_VERSION})
    with replacing(folder / RECORD) as path:
        path.write_text(latest.model_dump_json(indent=2) + "\n", encoding="utf-8")
