"""One run, from its first checkpoint to the model that it keeps."""

import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from owseg.bottom_up.store import PartStore
from owseg.core.distributed import is_rank_zero, on_rank_zero, shard, together
from owseg.core.files import write_json
from owseg.core.progress import log, track
from owseg.core.sample import Sample
from owseg.formats.records import read_json
from owseg.inference.model import Model
from owseg.inference.model_folder import RECORD, WEIGHTS, ModelRecord, read_record
from owseg.inference.torch_runner import TorchRunner, restore
from owseg.inference.weights import read_tensors
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.training.data.examples import Examples
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.splits import digest
from owseg.training.learner import Learner, save_model
from owseg.training.loop import run_steps
from owseg.training.pictures import draw_curves, draw_samples
from owseg.training.recipe import Recipe
from owseg.training.run_folder import RunFolder
from owseg.training.schedule import Schedule
from owseg.training.stopping import deferred_stops
from owseg.training.validation import Scoring, scores_of, unlabelled_objects


@dataclass(frozen=True)
class Material:
    """What a run learns from, and what it is scored on.

    Attributes:
        scored_name: how the model's record names the scored images.
        seen: the only classes that are learned, if they are limited.
    """

    labelled: Sequence[Sample]
    unlabelled: Sequence[Sample]
    parts: PartStore | None
    scored: Sequence[Sample]
    scored_name: str
    seen: tuple[str, ...]


@dataclass(frozen=True)
class Outcome:
    """The first and last scorings, where there are any, and whether the last weights were kept."""

    before: Scoring | None
    after: Scoring | None
    is_trained: bool


class Fit:
    """Every process of a team runs it. Only the leader writes."""

    def __init__(
        self,
        run: RunFolder,
        recipe: Recipe,
        record: ModelRecord,
        material: Material,
        encoder: FrozenEncoder,
        network: Network,
    ) -> None:
        self.run, self.recipe, self.record, self.material = run, recipe, record, material
        self.encoder, self.learner = encoder, Learner(network, recipe)
        self.device: torch.device = next(network.parameters()).device
        self.schedule = Schedule(recipe.loop, len(material.labelled), len(material.unlabelled))
        self.scorings: list[Scoring] = []

    def begin(self, init: Path | None) -> None:
        """Store what only the first weights can tell, before the checkpoint that makes it a run."""
        run, network = self.run, self.learner.network
        if init:
            first = read_record(init).model_copy(update={"settings": self.record.settings})
            on_rank_zero(lambda: save_model(run.first, network, first))
        if self._spares:
            boxes = unlabelled_objects(self._model(network), self.material.labelled)
            on_rank_zero(lambda: write_json(run.spared, [each.tolist() for each in boxes]))

    def resume(self) -> None:
        step = self.record.training.steps = self.learner.load(self.run.last)
        self.scorings = [
            each
            for each in self.run.scorings()
            if each.step <= step and each.digest == self._digest
        ]

    def finish(self) -> Outcome:
        """Take the steps that are left, and keep a model."""
        first_step = self.record.training.steps
        on_rank_zero(lambda: self.run.forget_after(first_step))
        on_rank_zero(lambda: self.recipe.write(self.run.recipe))
        self._checkpoint(first_step)
        first = self._first_network()
        # Now, so that a scoring which cannot be done stops the run at its start.
        before = self._score(0, first) if first else None
        self._train(first_step)
        after = self._score(self.schedule.steps, self.learner.result)
        is_worse = bool(self.recipe.loop.keep_better and before and after and before.beats(after))
        outcome = Outcome(before, after, not is_worse)
        on_rank_zero(lambda: self._keep(outcome, first))
        return outcome

    def _train(self, first_step: int) -> None:
        loop, steps = self.recipe.loop, self.schedule.steps
        counts = self.record.training
        log.info(f"{counts.objects} objects in {counts.images} images, {steps} steps.")
        scored_steps = {steps * i // loop.scorings for i in range(1, loop.scorings)}
        examples = self._examples(first_step)
        with deferred_stops() as stop:
            for step, figures in run_steps(
                self.learner, self.schedule, examples.stream, first_step
            ):
                if figures and is_rank_zero():
                    self.run.add_metrics(step, figures)
                stopped_by = stop()
                is_due = step % loop.checkpoint_every == 0 or step in scored_steps
                # After a skipped step the weights may be on their way to diverging.
                if stopped_by or step == steps or (figures and is_due):
                    self._checkpoint(step)
                if stopped_by:
                    log.warning(f"Stopped after step {step}. Go on with --resume.")
                    raise stopped_by
                if step in scored_steps:
                    self._score(step, self.learner.result)

    def _examples(self, first_step: int) -> Examples:
        loop, material, run = self.recipe.loop, self.material, self.run
        folder = Path(loop.cache_dir).expanduser() if loop.cache_dir else run.features
        cache = FeatureCache(folder, loop.cache_gb, self.encoder, self.recipe.network, self.device)

        def fill() -> None:
            for index in track(shard(self.schedule.samples_from(first_step)), "Encoding images"):
                cache.fill(material.labelled[index])

        # Ahead of the steps, so that their estimate of the time left holds.
        if not loop.crop and loop.cutout != "image":
            together(fill)
        stored = read_json(run.spared) if self._spares and run.spared.exists() else []
        spared = [np.array(boxes, np.float64).reshape(-1, 4) for boxes in stored]
        return Examples(material.labelled, material.unlabelled, material.parts, spared, cache, loop)

    def _checkpoint(self, step: int) -> None:
        self.record.training.steps = step
        on_rank_zero(lambda: self.learner.save(self.run.last, self.record))

    def _score(self, step: int, network: Network) -> Scoring | None:
        """Score the network of a step, unless that is done or there are no images for it."""
        material = self.material
        if material.scored and all(each.step != step for each in self.scorings):
            both = scores_of(self._model(network), material.scored, material.seen)
            self.scorings.append(Scoring(step, *both, self._digest))
            self.scorings.sort(key=lambda each: each.step)
            on_rank_zero(lambda: self.run.write_scorings(self.scorings))
            on_rank_zero(lambda: draw_curves(self.run.curves, self.run.losses(), self.scorings))
        return next((each for each in self.scorings if each.step == step), None)

    def _keep(self, outcome: Outcome, first: Network | None) -> None:
        run, material = self.run, self.material
        scoring = outcome.after if outcome.is_trained else outcome.before
        if not self.recipe.loop.cache_dir:
            shutil.rmtree(run.features)
        # Resuming a finished run with nothing to score must not drop its scores.
        if (run.model / RECORD).exists() and not scoring:
            return
        network, record = self.learner.result, self.record
        if first and not outcome.is_trained:
            network, record = first, read_record(run.first)
        scores = {"data": material.scored_name, **asdict(scoring.scores)} if scoring else None
        save_model(run.model, network, record.model_copy(update={"scores": scores}))
        draw_curves(run.curves, run.losses(), self.scorings)
        shown = ({"Before": first} if first else {}) | {"After": self.learner.result}
        models = {title: self._model(each) for title, each in shown.items()}
        draw_samples(run.samples, material.scored, models)

    def _first_network(self) -> Network | None:
        if not (self.record.training.init and (self.run.first / RECORD).exists()):
            return None
        network = deepcopy(self.learner.network)
        restore(network, read_tensors(self.run.first / WEIGHTS), self.run.first)
        return network

    def _model(self, network: Network) -> Model:
        runner = TorchRunner(self.encoder, network, self.device, "auto")
        return Model(self.run.path.name, self.recipe.network, runner)

    @property
    def _spares(self) -> bool:
        return bool(self.record.training.init) and self.recipe.loop.labels == "partial"

    @cached_property
    def _digest(self) -> str:
        return digest(self.material.scored, None)
