"""Model folders: `model.json` says what the weights in `model.safetensors` are.

A folder may also hold examples, copies of its encoders, and ONNX graphs. An export holds them all.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from owseg.core.errors import InputError, UsageError, check_links, validated
from owseg.core.storage.files import cached_sha256, replacing
from owseg.core.storage.hub import Pin, fetch
from owseg.core.types import PathLike
from owseg.formats.records import read_json
from owseg.inference.graphs.sets import GraphSet, set_for
from owseg.inference.migrations import migrate_record
from owseg.nn.encoders.pretrained import FILES

FORMAT_VERSION = 3
RECORD = "model.json"
WEIGHTS = "model.safetensors"
EXAMPLES = "examples.safetensors"
OLD_GRAPH = "model.onnx"

SHIPPED = Path(__file__).parent / "shipped"
DEFAULT_MODEL = "default"
FAST_ENCODER = "owseg-conv"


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
        encoders: the SHA-256 of each frozen network that is loaded by name, and not trained.
        revisions: the Hub commit of each of those, unless it was a local folder.
        own_encoders: the names of those of which the folder has a copy. Any others are fetched.
        graphs: the name of a set of ONNX graphs in the package, or an export's own set.
        folder: where the record was read from, and so where those copies are. It is not stored.
        scores: the evaluation at the end of training, if there were images for one.
        has_examples: whether `examples.safetensors` holds what names, and may select, its masks.
        retired_settings: those that an earlier release stored, which now count only in the digest.
    """

    format_version: int = FORMAT_VERSION
    method: str
    settings: dict[str, Any]
    encoders: dict[str, str]
    revisions: dict[str, str] = {}
    own_encoders: list[str] = []
    graphs: str | GraphSet | None = None
    folder: Path = Field(Path(), exclude=True)
    licence: str
    training: TrainingRecord
    scores: dict[str, Any] | None = None
    has_examples: bool = False
    retired_settings: dict[str, Any] = {}

    @property
    def pins(self) -> dict[str, Pin]:
        """The version of each encoder that the model was trained on."""
        copies = {name: self.folder / encoder_folder(name) for name in self.own_encoders}
        return {
            name: Pin(self.revisions.get(name), sha256, copies.get(name))
            for name, sha256 in self.encoders.items()
        }

    def files(self) -> list[str]:
        """List the folder's files but for the record, the examples and the weights."""
        copies = [f"{encoder_folder(name)}/{file}" for name in self.own_encoders for file in FILES]
        return copies + (self.graphs.files() if isinstance(self.graphs, GraphSet) else [])

    def with_graphs(self) -> "ModelRecord":
        """Give a new or migrated record any graphs that the package has for its structure."""
        return self.model_copy(
            update={"graphs": set_for(self.method, self.encoders, self.settings)}
        )


def encoder_folder(name: str) -> str:
    return f"encoders/{Path(name).name}"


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


def shipped_models() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}"))


def find_model(model: PathLike | None) -> Path:
    """Resolve a shipped model's name, a model or run folder, or a Hub id with any `@revision`."""
    name = DEFAULT_MODEL if model is None else model
    if name in shipped_models():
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
        record = read_record(folder)
        files = [RECORD, *record.files(), *([EXAMPLES] if record.has_examples else []), WEIGHTS]
        (folder,) = fetch([name], files, {name: Pin(folder.name)})
        return folder
    raise InputError(
        f"{name} is not a model. Give a folder that holds {RECORD}, a Hugging Face Hub id, "
        f"or one of: {', '.join(shipped_models())}."
    )


def is_old_export(folder: Path) -> bool:
    """Up to version 2, an export had graphs with weights in them, and no file of weights."""
    return (folder / OLD_GRAPH).exists() and not (folder / WEIGHTS).exists()


def trainable(folder: Path) -> Path:
    if is_old_export(folder):
        raise UsageError(
            f"{folder} was exported by an earlier release, and can only predict. Give its original."
        )
    return folder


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
    record.folder = folder.absolute()
    if record.format_version < FORMAT_VERSION:
        migrate_record(record)
        return record.with_graphs()
    return record


def write_record(folder: Path, record: ModelRecord) -> None:
    """Write a record, after copying whichever of its `files` the folder does not have yet."""
    for name in record.files():
        source, target = record.folder / name, folder / name
        if not target.exists() or cached_sha256(target) != cached_sha256(source):
            with replacing(target) as path:
                shutil.copyfile(source, path)
    latest = record.model_copy(update={"format_version": FORMAT_VERSION})
    with replacing(folder / RECORD) as path:
        path.write_text(latest.model_dump_json(indent=2) + "\n", encoding="utf-8")
