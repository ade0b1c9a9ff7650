"""The `export` verb."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owseg.core.errors import OwsegError, UsageError
from owseg.core.progress import log
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.exporting.graphs import write_graphs
from owseg.exporting.parity import Parity, parities
from owseg.inference.model_folder import (
    GRAPH,
    MASK_GRAPH,
    RECORD,
    find_model,
    read_record,
    trainable,
    write_record,
)
from owseg.inference.torch_runner import TorchRunner
from owseg.loading import load
from owseg.model import Model


@dataclass(frozen=True)
class ExportRun:
    """The folder that `export` wrote, and how it agreed with the original on each test image."""

    model: Path
    checks: list[Parity]


def export(
    output: PathLike, *, model: PathLike | None = None, settings: Mapping[str, Any] | None = None
) -> ExportRun:
    """Write a model, with its encoders, as ONNX. It is kept only if it agrees with the original.

    Args:
        output: a folder that holds no model. `load` then takes it, and needs no torch for it.
        model: anything that `load` takes, but an exported model.
        settings: as for `load`. They are fixed in the export.
    """
    with OutputFolder(output) as folder:
        folder.refuse_existing([RECORD, GRAPH, MASK_GRAPH])
        with folder.writing() as staging:
            return ExportRun(folder.path, _write_checked(staging, model, settings))


def _write_checked(
    scratch: Path, model: PathLike | None, settings: Mapping[str, Any] | None
) -> list[Parity]:
    record = read_record(trainable(find_model(model)))
    original = load(model, device="cpu", precision="float32", settings=settings, runtime="torch")
    original = _without_names(original)
    runner = original.runner
    assert isinstance(runner, TorchRunner)
    resolved = runner.network.config.model_dump(mode="json")
    write_graphs(scratch, runner.encoder, runner.network)
    changes = {"settings": resolved, "scores": None, "has_examples": False}
    write_record(scratch, record.model_copy(update=changes))
    checks = parities(original, load(scratch, device="cpu"))
    if faults := [f"{c.image} ({c.matched} of {c.masks} masks)" for c in checks if not c.holds]:
        raise OwsegError(
            f"The export differs from the original on the test images {', '.join(faults)}, "
            "so it was not kept."
        )
    return checks


def _without_names(model: Model) -> Model:
    """The graphs return no features, so neither examples nor names can be applied to an export."""
    if model.examples and model.examples.selector:
        raise UsageError(
            f"{model.name} has examples, which an export cannot keep.\n"
            "Use it as it is, or train on those examples and export the result."
        )
    if model.examples:
        log.warning(f'An export cannot keep the names of {model.name}: every mask is an "object".')
    return replace(model, examples=None)
