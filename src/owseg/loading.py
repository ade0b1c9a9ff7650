"""The `load` function."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from owseg.core.errors import UsageError
from owseg.core.storage.files import sha256_of
from owseg.core.types import PathLike
from owseg.inference.migrations import as_udos_if_asked, digested_settings
from owseg.inference.model_folder import (
    EXAMPLES,
    FAST_ENCODER,
    OLD_GRAPH,
    WEIGHTS,
    Origin,
    find_model,
    is_old_export,
    read_record,
)
from owseg.inference.runtimes import PRECISIONS, RUNTIMES, RunOptions, choice, open_model
from owseg.model import Model, check_threads
from owseg.naming.storage import read_examples


def load(
    model: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str = "auto",
    settings: Mapping[str, Any] | None = None,
    threads: int | None = None,
    runtime: str = "auto",
) -> Model:
    """Load a model. Its frozen encoders are downloaded the first time.

    Args:
        model: a shipped model's name, a model, run or exported folder, or a Hugging Face Hub id.
        device: `cpu`, or a torch device. By default a CUDA GPU, if the `train` extra is there.
        precision: `int8` in ONNX Runtime, `bfloat16` in torch, or `float32` in either. `auto`
            takes OWSEG_PRECISION, or else the fastest.
        settings: changes to the stored settings, such as `{"grouping": False}`.
        threads: the most CPU threads that one call of the model uses. By default OMP_NUM_THREADS,
            or else one for each core that the process may run on.
        runtime: `onnx` or `torch`. `auto` takes OWSEG_RUNTIME, or else ONNX Runtime where the
            model runs on a CPU and has graphs.
    """
    check_threads(threads)
    folder = find_model(model)
    record = as_udos_if_asked(read_record(folder), settings or {})
    precision = choice("precision", precision, PRECISIONS)
    target = RunOptions(device, precision, choice("runtime", runtime, RUNTIMES), threads)
    config, runner = open_model(record, settings or {}, target)
    # Stored parts and resuming rely on it, so a later release's new settings must not change it.
    digested = digested_settings(None if is_old_export(folder) else record, config)
    stated = json.dumps(digested, sort_keys=True)
    sha256 = sha256_of(folder / (OLD_GRAPH if is_old_export(folder) else WEIGHTS))
    digest = hashlib.sha256((sha256 + stated).encode()).hexdigest()[:12]
    origin = Origin(folder.resolve(), record, sha256, digest)
    # Any other encoder is too slow for every frame of a video, so its model borrows `fast`'s.
    fast = None if FAST_ENCODER in record.encoders else partial(_fast, device)
    loaded = Model(origin.folder.name, config, runner, digest, origin, load_fast=fast)
    return loaded.with_fitted(read_examples(folder / EXAMPLES)) if record.has_examples else loaded


@cache
def _fast(device: str | None) -> Model:
    return load("fast", device=device)


def as_model(
    model: Model | PathLike | None, device: str | None, settings: Mapping[str, Any] | None
) -> Model:
    """Load `model` unless it is loaded already."""
    if not isinstance(model, Model):
        return load(model, device=device, settings=settings)
    if device or settings:
        raise UsageError("The model is already loaded. Give its device and settings to load().")
    return model
