"""One run, from its first checkpoint to the model that it keeps."""

from collections.abc import Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from owseg.bottom_up.sources import SAM
from owseg.bottom_up.store import PartStore
from owseg.core.distributed import is_rank_zero, on_rank_zero, shard, shared_map, together
from owseg.core.images import input_size
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log, track
from owseg.core.sample import Sample
from owseg.core.storage.files import write_json
from owseg.core.types import Size
from owseg.formats.records import read_json
from owseg.inference.model_folder import (
    EXAMPLES,
    RECORD,
    WEIGHTS,
    ModelRecord,
    read_record,
    write_record,
)
from owseg.inference.torch_runner import TorchRunner
from owseg.inference.weights import holds_tensors, read_tensors, restore
from owseg.model import Model
from owseg.naming.from_data import fit_names
from owseg.naming.storage import write_examples
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.scenes.library import Library
from owseg.scenes.store import SceneStore
from owseg.training.data.dataset import TrainingDataset
from owseg.training.data.feature_cache import FeatureCache, remove_cache
from owseg.training.data.int8_encoder import Int8Encoder
from owseg.training.data.loader import load_steps
from owseg.training.data.sampler import StepSampler
from owseg.training.data.splits import Splits, digest, learned_objects
from owseg.training.loop import run_steps
from owseg.training.other_kinds import Kinds, flag_other_kinds, read_other_kinds, write_other_kinds
from owseg.training.pictures import draw_curves, draw_samples
from owseg.training.recipe import NO_PARTS, Recipe
from owseg.training.run_folder import RunFolder
from owseg.training.schedule import Schedule
from owseg.training.state import TrainState, save_model
from owseg.training.stopping import deferred_stops
from owseg.training.threshold import AnswerTally, best_threshold
from owseg.training.trained_encoder import with_encoder_frozen
from owseg.training.validation import Scoring, answers_of, scores_of, unlabelled_objects

THRESHOLD_PHOTOS = 50
THRESHOLD_TRAINING_PHOTOS = 8


@dataclass(frozen=True)
class Outcome:
    """The first and last scorings, where there are any, and whether the last weights were kept."""

    before: Scoring | None
    after: Scoring | None
    is_trained: bool

    @property
    def kept(self) -> Scoring | None:
        return self.after if self.is_trained else self.before


class Trainer:
    """Trains, scores and checkpoints. Every process runs it, and only rank 0 writes."""

    def __init__(
        self,
        run: RunFolder,
        recipe: Recipe,
        record: ModelRecord,
        splits: Splits,
        parts: PartStore | None,
        encoder: FrozenEncoder,
        network: Network,
    ) -> None:
        self.run, self.recipe, self.record, self.splits = run, recipe, record, splits
        self.parts, self.encoder = parts, encoder
        self.state = TrainState(network, recipe, bool(splits.unlabelled))
        self.device: torch.device = next(network.parameters()).device
        self.schedule = Schedule(recipe.loop, len(splits.labelled) + recipe.loop.scenes)
        self.scorings: list[Scoring] = []

    def begin(self, init: Path | None) -> None:
        """Store the initial model and its ignore boxes, which resuming could not make again."""
        run, network = self.run, self.state.network
        if init:
            first = read_record(init)
            if first.has_examples and is_rank_zero():
                log.warning(
                    f"Training starts from the network of {init}, without its examples or names."
                )
            # The run may have other settings than that model, and a further encoder.
            own = self.record.model_dump(include={"settings", "encoders", "revisions", "graphs"})
            first = first.model_copy(update=own | {"has_examples": False})
            on_rank_zero(lambda: save_model(run.first, network, first))
        # SAM's parts make targets of those same objects.
        if self._keeps_unlabelled and self.recipe.loop.parts != SAM:
            self._store_unlabelled_objects()

    def _store_unlabelled_objects(self) -> None:
        """Those that may be of a labelled kind are ignored, and the others become soft labels."""
        run, samples, recipe = self.run, self.splits.labelled, self.recipe
        found = unlabelled_objects(self._model(self.state.network), samples, self._cache)
        # The maps that are cached ahead of trained stages say little about an object's kind.
        is_plain = recipe.loop.parts == NO_PARTS and not recipe.network.trained_stages
        if recipe.method == "owsegnet" and is_plain:
            pairs = list(zip(found, flag_other_kinds(samples, found, self._cache), strict=True))
            others = [own.masks[is_other] for own, is_other in pairs]
            found = [own[~is_other] for own, is_other in pairs]
            on_rank_zero(lambda: write_other_kinds(run.other_kinds, others))
        on_rank_zero(lambda: write_json(run.ignore_boxes, [own.boxes.tolist() for own in found]))

    def resume(self) -> None:
        step = self.record.training.steps = self.state.load(self.run.last)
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
        if first_step < self.schedule.steps:
            self._train(first_step)
        after = self._score(self.schedule.steps, self.state.result)
        is_worse = bool(self.recipe.loop.keep_better and before and after and before.beats(after))
        outcome = Outcome(before, after, not is_worse)
        min_score = self.recipe.network.min_score
        if outcome.is_trained:
            min_score = after.tally.min_score if after and after.tally else self._min_score()
        on_rank_zero(lambda: self._keep(outcome, first, min_score))
        return outcome

    def _train(self, first_step: int) -> None:
        loop, steps = self.recipe.loop, self.schedule.steps
        counts = self.record.training
        log.info(f"{counts.objects} objects in {counts.images} images, {steps} steps.")
        scored_steps = {steps * i // loop.scorings for i in range(1, loop.scorings)}
        others = read_other_kinds(self.run.other_kinds, self.splits.labelled)
        batches = load_steps(*self._data(first_step, others))
        if others and self.splits.unlabelled and (teacher := self.state.objective.teacher):
            teacher.likeness = Kinds.of(self.splits.labelled, others, self._cache).likeness
        with deferred_stops() as stop, closing(batches):
            for step, metrics in run_steps(self.state, self.schedule, batches, first_step):
                if metrics and is_rank_zero():
                    self.run.add_metrics(step, metrics)
                stopped_by = stop()
                is_due = step % loop.checkpoint_every == 0 or step in scored_steps
                # After a skipped step the weights may be on their way to diverging.
                if stopped_by or step == steps or (metrics and is_due):
                    self._checkpoint(step)
                if stopped_by:
                    log.warning(f"Stopped after step {step}. Go on with `resume=True`.")
                    raise stopped_by
                if step in scored_steps:
                    self._score(step, self.state.result)

    def _data(
        self, first_step: int, other_kinds: list[Masks]
    ) -> tuple[TrainingDataset, StepSampler, FeatureCache]:
        loop, config, splits, run = self.recipe.loop, self.recipe.network, self.splits, self.run
        scenes = self._scene_store.scenes(Library(splits.labelled, self._parts_of))
        labelled = [*splits.labelled, *(scene.sample for scene in scenes)]

        def size(sample: Sample, zoom: float = 1) -> Size:
            if loop.crop:
                return loop.crop, loop.crop
            return input_size(sample.size, zoom * config.training_side(sample.size))

        unlabelled = [size(each, loop.student_zoom or 1) for each in splits.unlabelled]
        sizes = list(map(size, labelled))
        sampler = StepSampler(self.schedule, sizes, unlabelled, first_step=first_step)

        def fill() -> None:
            for index in track(shard(sampler.samples_left()), "Encoding images"):
                self._cache.fill(labelled[index])

        # Ahead of the steps, so that their estimate of the time left holds.
        if not loop.crop and loop.cutout != "image":
            together(fill)
        stored = read_json(run.ignore_boxes) if run.ignore_boxes.exists() else []
        boxes = [np.array(each, np.float64).reshape(-1, 4) for each in stored]
        # Workers only read the parts, and need no copy of a model that made them.
        parts = self.parts and replace(self.parts, source=replace(self.parts.source, model=None))
        dataset = TrainingDataset(
            splits.labelled,
            splits.unlabelled,
            parts,
            boxes,
            self._cache.files,
            loop,
            scenes,
            other_kinds,
        )
        return dataset, sampler, self._cache

    def _parts_of(self, sample: Sample) -> Instances:
        return self.parts.read(sample) if self.parts else Instances.empty(sample.size)

    @cached_property
    def _cache(self) -> FeatureCache:
        folder, unread = self._cache_folder, self.state.network.unread_features()
        gigabytes, config = self.recipe.loop.cache_gb, self.recipe.network
        in_int8 = self.recipe.loop.int8_features
        encoder = Int8Encoder(self.encoder, self.record) if in_int8 else self.encoder
        return FeatureCache(folder, gigabytes, encoder, config, self.device, unread)

    @property
    def _cache_folder(self) -> Path:
        shared = self.recipe.loop.cache_dir
        return Path(shared).expanduser() if shared else self.run.features

    @property
    def _scene_store(self) -> SceneStore:
        loop, side = self.recipe.loop, self.recipe.network.image_size
        data = f"{self.record.training.digest} {self.recipe.parts.part_limit}"
        return SceneStore(self._cache_folder, data, loop.scenes, loop.seed, side, loop.drawn_shapes)

    def _checkpoint(self, step: int) -> None:
        self.record.training.steps = step
        on_rank_zero(lambda: self.state.save(self.run.last, self.record))

    def _score(self, step: int, network: Network) -> Scoring | None:
        """Score the network of a step, unless that is done or there are no images for it."""
        splits = self.splits
        if splits.scored and all(each.step != step for each in self.scorings):
            count = THRESHOLD_PHOTOS if step in (0, self.schedule.steps) else 0
            proposals, objects = answers_of(self._model(network), splits.scored, count)
            truths = [learned_objects(each.objects, splits.seen) for each in splits.scored[:count]]
            pairs, tally = list(zip(truths, objects, strict=True)), None
            if pairs:
                min_score = self._min_score(pairs) if step else self.recipe.network.min_score
                tally = AnswerTally.of(pairs, min_score)
            both = scores_of(splits.scored, proposals, splits.seen)
            self.scorings.append(Scoring(step, *both, self._digest, tally))
            self.scorings.sort(key=lambda each: each.step)
            on_rank_zero(lambda: self.run.write_scorings(self.scorings))
            on_rank_zero(lambda: draw_curves(self.run.curves, self.run.losses(), self.scorings))
        return next((each for each in self.scorings if each.step == step), None)

    def _min_score(self, pairs: Sequence[tuple[Instances, Instances]] = ()) -> float:
        """Choose the threshold on scored photos' annotations and objects, or on training photos."""
        loop, splits, stated = self.recipe.loop, self.splits, self.recipe.network.min_score
        if not loop.choose_min_score:
            return stated
        if not pairs:
            samples, model = (
                splits.labelled[:THRESHOLD_TRAINING_PHOTOS],
                self._model(self.state.result),
            )
            found = shared_map(
                lambda sample: model.predict(sample.photo(), min_score=0, tile=False), samples
            )
            pairs = list(zip((sample.objects for sample in samples), found, strict=True))
        chosen = best_threshold(pairs, loop.labels == "complete")
        if chosen is None:
            return stated
        # A higher one would drop the kinds that the initial model finds and nobody labelled.
        return min(chosen, stated) if self._keeps_unlabelled else chosen

    def _keep(self, outcome: Outcome, first: Network | None, min_score: float) -> None:
        run, splits = self.run, self.splits
        scoring = outcome.kept
        if not self.recipe.loop.cache_dir:
            self._scene_store.remove()
            remove_cache(run.features)
        # Resuming a finished run with nothing to score must not drop its scores.
        is_kept = (run.model / RECORD).exists()
        if is_kept and not scoring:
            return
        network, record = self.state.result, self.record
        if first and not outcome.is_trained:
            network, record = first, read_record(run.first)
        encoder, network, record = with_encoder_frozen(
            run.model, self.encoder, network, record, splits.labelled
        )
        scores = {"data": splits.scored_name, **asdict(scoring.scores)} if scoring else None
        # The same weights in a newer format, or under another threshold, would get another digest.
        if is_kept and holds_tensors(run.model / WEIGHTS, network.trained_weights()):
            # A trained encoder was calibrated again, which on another device changes its hash.
            changes = {"scores": scores, "encoders": record.encoders}
            write_record(run.model, read_record(run.model).model_copy(update=changes))
        else:
            update = {
                "scores": scores,
                "settings": record.settings | {"min_score": min_score},
                "has_examples": self.recipe.loop.names
                and self._write_names(self._model(network, encoder)),
            }
            save_model(run.model, network, record.model_copy(update=update))
        draw_curves(run.curves, run.losses(), self.scorings)
        chosen = self.recipe.network.model_copy(update={"min_score": min_score})
        models = {"Before": self._model(first)} if first else {}
        models["After"] = replace(self._model(self.state.result), settings=chosen)
        draw_samples(run.samples, splits.scored, models)

    def _write_names(self, model: Model) -> bool:
        """Fit and store the names of the training set's classes. Return whether it has any."""
        dataset = replace(self.splits.dataset, samples=list(self.splits.labelled))
        expects_others = self.recipe.loop.labels == "partial" or bool(self.splits.seen)
        if names := fit_names(model.encode, dataset, expects_others):
            write_examples(self.run.model / EXAMPLES, names)
        return names is not None

    def _first_network(self) -> Network | None:
        if not self._has_first:
            return None
        network = deepcopy(self.state.network)
        restore(network, read_tensors(self.run.first / WEIGHTS), self.run.first)
        return network

    def _model(self, network: Network, encoder: FrozenEncoder | None = None) -> Model:
        runner = TorchRunner(encoder or self.encoder, network, self.device, "auto")
        return Model(self.run.path.name, self.recipe.network, runner)

    @property
    def _keeps_unlabelled(self) -> bool:
        """Whether the objects that the initial model finds beside the labels must stay findable."""
        loop = self.recipe.loop
        return self._has_first and loop.labels == "partial" and loop.keep_unlabelled

    @property
    def _has_first(self) -> bool:
        return bool(self.record.training.init) and (self.run.first / RECORD).exists()

    @cached_property
    def _digest(self) -> str:
        return digest(self.splits.scored, None)
