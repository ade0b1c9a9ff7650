"""A run's folder: what it holds, and whether a run may start or go on in it."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.core.storage.files import replacing, write_json
from owseg.formats.records import read_json
from owseg.inference.model_folder import RECORD, ModelRecord, read_record
from owseg.training.recipe import resolve
from owseg.training.validation import Scoring

SCORINGS = TypeAdapter(list[Scoring])


class RunFolder:
    """docs/training.md says what each file is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe, self.inputs = path / "recipe.toml", path / "inputs.json"
        self.first, self.last, self.model = path / "first", path / "last", path / "model"
        self.features, self.parts = path / "features", path / "parts"
        in_version_2 = path / "spared.json"
        self.ignore_boxes = in_version_2 if in_version_2.exists() else path / "ignore_boxes.json"
        self.other_kinds = path / "other_kinds.json"
        self.labels = path / "labels"
        self.part_model = path / "part-model"
        self.metrics, self.scores = path / "metrics.jsonl", path / "scores.json"
        self.curves, self.samples = path / "curves.png", path / "samples"

    def earlier_record(self, resume: bool) -> ModelRecord | None:
        """Return the record of the run to continue, if there is one. A used folder is refused."""
        if (self.last / RECORD).exists():
            if resume:
                return read_record(self.last)
            raise UsageError(
                f"{self.path} holds a run. Pass `resume=True`, or give `output` another folder."
            )
        used = [self.model, self.features, self.metrics, self.scores, self.curves, self.samples]
        if not resume:  # A run that was stopped before its first checkpoint has left these.
            used += [self.recipe, self.inputs, self.ignore_boxes, self.part_model]
            used += [self.other_kinds, self.first, self.last]
        for path in filter(Path.exists, used):
            is_ours = self.inputs.exists() or self.part_model.exists()
            mend = "Pass `resume=True`, or give" if is_ours and not resume else "Give"
            raise UsageError(f"{path} exists, and no checkpoint. {mend} `output` another folder.")
        if resume and not self.part_model.exists():
            log.warning(f"{self.path} has no checkpoint to resume, so the run starts afresh.")
        return None

    def add_metrics(self, step: int, metrics: dict[str, float]) -> None:
        line = json.dumps({"step": step} | {name: round(x, 5) for name, x in metrics.items()})
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def losses(self) -> dict[int, float]:
        """Return each step's total loss."""
        if not self.metrics.exists():
            return {}
        with self.metrics.open(encoding="utf-8") as file:
            return {line["step"]: line["loss"] for line in map(json.loads, file) if "loss" in line}

    def scorings(self) -> list[Scoring]:
        return SCORINGS.validate_python(read_json(self.scores)) if self.scores.exists() else []

    def write_scorings(self, scorings: list[Scoring]) -> None:
        write_json(self.scores, SCORINGS.dump_python(scorings))

    def earlier_inputs(self) -> dict[str, str | None]:
        """Return the `val` and `unlabelled` paths that the run was last given."""
        return read_json(self.inputs) if self.inputs.exists() else {}

    def forget_after(self, step: int) -> None:
        """Drop the metrics that a killed run wrote after the step of its last checkpoint."""
        if self.metrics.exists():
            lines = self.metrics.read_text(encoding="utf-8").split("\n")[:-1]
            kept = [line + "\n" for line in lines if json.loads(line)["step"] <= step]
            with replacing(self.metrics) as scratch:
                scratch.write_text("".join(kept), encoding="utf-8")


def check_unchanged(earlier: ModelRecord, now: ModelRecord, run: RunFolder) -> None:
    """Refuse to resume with other settings or data, and name what differs."""
    before, after = _identity(earlier), _identity(now)
    changes = [
        f"{key} was {before.get(key)!r} and is now {value!r}"
        for key, value in after.items()
        if before.get(key) != value
    ]
    if not changes and earlier.training.digest != now.training.digest:
        changes = [f"the images, annotations or parts of {now.training.data} have changed"]
    if earlier.training.unlabelled != now.training.unlabelled:
        changes.append("the images of `unlabelled` have changed")
    if changes:
        raise UsageError(
            f"{run.path} cannot be resumed: {'; '.join(changes)}.\n"
            f"Undo that, or start a new run from its weights by passing {run.last} as `init`."
        )


def _identity(record: ModelRecord) -> dict[str, Any]:
    training = record.training
    # A setting that is newer than the run has the default, which is what the run did.
    recipe = resolve({"method": record.method, **record.settings, **training.settings})
    stated = {"method": record.method, "`seen`": training.seen, "`init`": training.init}
    return stated | recipe.values() | {"the encoders' hash": record.encoders}
