"""The `export` verb."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owseg.core.errors import OwsegError
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.exporting.bundle import write_export
from owseg.exporting.parity import Parity, parities
from owseg.inference.model_folder import EXAMPLES, RECORD, WEIGHTS, find_model, trainable
from owseg.loading import load
from owseg.naming.storage import write_examples


@dataclass(frozen=True)
class ExportRun:
    """The folder that `export` wrote, and how it agreed with the original on each test image."""

    model: Path
    checks: list[Parity]


def export(
    output: PathLike, *, model: PathLike | None = None, settings: Mapping[str, Any] | None = None
) -> ExportRun:
    """Write a model with its encoders and ONNX graphs, so that it needs no torch and no download.

    It is kept only if its graphs agree with the original.

    Args:
        output: a folder that holds no model. `load` then takes it like any other.
        model: anything that `load` takes.
        settings: as for `load`.
    """
    trainable(find_model(model))
    with OutputFolder(output) as folder:
        folder.refuse_existing([RECORD, WEIGHTS, EXAMPLES, "encoders"])
        options: dict[str, Any] = {"device": "cpu", "precision": "float32"}
        original = load(model, settings=settings, runtime="torch", **options)
        with folder.writing() as staging:
            folder.refuse_existing(write_export(original, staging).files())
            if original.examples:
                write_examples(staging / EXAMPLES, original.examples, self_contained=True)
            exported = load(staging, runtime="onnx", **options)
            checks = parities(replace(original, examples=None), replace(exported, examples=None))
            if faults := [
                f"{c.image} ({c.matched} of {c.masks} masks)" for c in checks if not c.holds
            ]:
                raise OwsegError(
                    f"The export differs from the original on the test images {', '.join(faults)}, "
                    "so it was not kept."
                )
        return ExportRun(folder.path, checks)
