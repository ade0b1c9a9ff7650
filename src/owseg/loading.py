"""The `load` function."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from owseg.core.errors import InputError, UsageError, validated
from owseg.core.storage.files import sha256_of
from owseg.core.types import PathLike
from owseg.inference.graphs.exported import ExportedSettings, open_export
from owseg.inference.migrations import digested_settings
from owseg.inference.model_folder import (
    EXAMPLES,
    GRAPH,
    RECORD,
    WEIGHTS,
    Origin,
    find_model,
    is_exported,
    preset_of,
    read_record,
)
from owseg.inference.runner import Runner
from owseg.inference.runtimes import PRECISIONS, RUNTIMES, Target, choice, open_model
from owseg.model import Model, check_threads
from owseg.naming.storage import read_examples
from owseg.postprocess.settings import ImageSettings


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
            model runs on a CPU and the shipped graphs fit it.
    """
    check_threads(threads)
    folder, preset = find_model(model), preset_of(model)
    record = read_record(folder)
    runner: Runner
    config: ImageSettings
    if is_exported(folder):
        if settings or precision not in ("auto", "float32") or runtime not in ("auto", "onnx"):
            raise UsageError(
                f"{folder} is exported: it runs in ONNX Runtime, in float32, with fixed settings."
            )
        config = validated(ExportedSettings, record.settings, str(folder / RECORD), InputError)
        runner, weights = open_export(folder, config, device, threads), GRAPH
    else:
        precision = choice("precision", precision, PRECISIONS)
        target = Target(device, precision, choice("runtime", runtime, RUNTIMES), threads)
        config, runner = open_model(folder, record, {**preset, **(settings or {})}, target)
        weights = WEIGHTS
    # Stored parts and resuming rely on it, so a later release's new settings must not change it.
    digested = digested_settings(None if is_exported(folder) else record, config)
    stated = json.dumps(digested, sort_keys=True)
    sha256 = sha256_of(folder / weights)
    digest = hashlib.sha256((sha256 + stated).encode()).hexdigest()[:12]
    name = str(model) if preset else folder.resolve().name
    loaded = Model(name, config, runner, digest, Origin(folder.resolve(), record, sha256, digest))
    return loaded.with_fitted(read_examples(folder / EXAMPLES)) if record.has_examples else loaded


def as_model(
    model: Model | PathLike | None, device: str | None, settings: Mapping[str, Any] | None
) -> Model:
    """Load `model` unless it is loaded already."""
    if not isinstance(model, Model):
        return load(model, device=device, settings=settings)
    if device or settings:
        raise UsageError("The model is already loaded. Give its device and settings to load().")
    return model
