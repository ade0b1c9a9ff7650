"""A run's folder: what it holds, and whether a run may start or go on in it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from owseg.core.errors import UsageError
from owseg.core.files import replacing
from owseg.core.progress import log
from owseg.inference.model_folder import RECORD, ModelRecord, read_record
from owseg.training.recipe import resolve


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def recipe(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def last(self) -> Path:
        return self.path / "last"

    @property
    def features(self) -> Path:
        return self.path / "features"

    @property
    def parts(self) -> Path:
        return self.path / "parts"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def earlier_record(self, resume: bool) -> ModelRecord | None:
        """Give the record of the run to continue, if there is one. Starting over it is refused."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. Give -o a folder.")
        if (self.last / RECORD).exists():
            if resume:
                return read_record(self.last)
            raise UsageError(f"{self.path} holds a run. Pass --resume, or give -o another folder.")
        # A run that was killed while writing its first checkpoint has left these two.
        firsts = () if resume else (self.recipe, self.last)
        for path in (self.model, self.features, self.metrics, *firsts):
            if path.exists():
                raise UsageError(f"{path} exists, and no checkpoint. Give -o another folder.")
        if resume:
            log.warning(f"{self.path} has no checkpoint to resume, so the run starts afresh.")
        return None

    def add_metrics(self, step: int, losses: dict[str, float]) -> None:
        line = json.dumps({"step": step} | {name: round(loss, 5) for name, loss in losses.items()})
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def forget_after(self, step: int) -> None:
        """Drop what a killed run left after its last checkpoint: those steps are taken again."""
        for scratch in [*self.last.glob(".*.partial"), *self.model.glob(".*.partial")]:
            scratch.unlink()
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
    if changes:
        raise UsageError(
            f"{run.path} cannot be resumed: {'; '.join(changes)}.\n"
            f"Undo that, or start a new run from its weights with --init {run.last}."
        )


def _identity(record: ModelRecord) -> dict[str, Any]:
    training = record.training
    # A setting that is newer than the run has the default, which is what the run did.
    recipe = resolve({"method": record.method, **record.settings, **training.settings})
    stated = {"method": record.method, "--seen": training.seen, "--init": training.init}
    return stated | recipe.values() | {"the encoders' hash": record.encoders}
