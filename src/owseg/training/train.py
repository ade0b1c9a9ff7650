"""The `train` verb."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import torch

from owseg.bottom_up.sources import Source
from owseg.bottom_up.store import PartStore
from owseg.core.classes import seen_classes
from owseg.core.errors import UsageError
from owseg.core.images import PathLike
from owseg.core.progress import log, track
from owseg.core.sample import Dataset, Sample
from owseg.evaluation.metrics import Scores
from owseg.evaluation.protocols import PROTOCOLS
from owseg.formats.datasets import Reading, read_dataset
from owseg.inference.evaluate import score_model
from owseg.inference.model import USUAL_PROPOSALS, Model
from owseg.inference.model_folder import (
    RECORD,
    WEIGHTS,
    ModelRecord,
    TrainingRecord,
    find_model,
    read_record,
)
from owseg.inference.torch_runner import TorchRunner, check_encoders, read_tensors, restore
from owseg.methods import METHODS
from owseg.nn.encoders import FrozenEncoder
from owseg.nn.example import Example
from owseg.nn.network import Network
from owseg.nn.precision import pick_device
from owseg.training import data as training_data
from owseg.training.checkpoints import load_checkpoint, save_checkpoint, save_model
from owseg.training.feature_cache import FeatureCache
from owseg.training.loop import make_optimizer, run_steps
from owseg.training.recipe import (
    DEFAULT_RECIPE,
    NO_PARTS,
    Recipe,
    read_recipe,
    resolve,
)
from owseg.training.run_folder import RunFolder, check_unchanged
from owseg.training.schedule import Schedule


@dataclass(frozen=True)
class TrainingRun:
    """What `train` made: the model's folder, and its scores if there were images to score."""

    model: Path
    steps: int
    scores: Scores | None


def train(
    data: PathLike,
    output: PathLike,
    *,
    recipe: PathLike | None = None,
    init: PathLike | None = None,
    seen: str | Sequence[str] | None = None,
    val: PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> TrainingRun:
    """Train a model, leaving it in `output/model` and the latest checkpoint in `output/last`.

    Args:
        data: an annotation file or dataset folder.
        output: the run's folder.
        recipe: a shipped recipe's name or a TOML file. By default `udos`.
        init: a model whose weights to start from, as for `load`.
        seen: a split such as `voc`, or class names. Only they are learned, and the others scored.
        val: a dataset to score the result on.
        steps: the most steps to take. The schedule is fitted to them.
        seed: of the initial weights, the order of images and all sampling.
        settings: changes to the recipe.
        resume: continue the run in `output`, with its own recipe, `seen` and `init` by default.
        device: as for `load`.
    """
    run = RunFolder(Path(output))
    earlier = run.earlier_record(resume)
    start = find_model(init) if init is not None else None
    if recipe is None and earlier:
        recipe = run.recipe
    changes = dict(settings or {})
    changes |= {key: n for key, n in (("max_steps", steps), ("seed", seed)) if n is not None}
    resolved = resolve(
        (_default_recipe(start) if recipe is None else read_recipe(recipe)) | changes
    )
    target = pick_device(device)
    parts = _part_store(resolved, run)

    dataset = read_dataset(data, True, "train", **reading)
    if seen is None and earlier:
        seen = earlier.training.seen or None
    classes = seen_classes(seen, dataset)
    samples, scored = _choose_samples(dataset, val, reading, classes, resolved)

    encoder = resolved.network.frozen_encoder().to(target)
    torch.manual_seed(resolved.loop.seed)
    network = METHODS[resolved.method].network(resolved.network, encoder).to(target)
    if start:
        check_encoders(start, read_record(start), encoder)
        restore(network, read_tensors(start / WEIGHTS), start)

    origin = start.resolve().name if start else earlier.training.init if earlier else None
    record = _describe(resolved, encoder, dataset, samples, parts, classes, origin)
    if earlier:
        check_unchanged(earlier, record, run)
    if parts:
        for error in parts.fill(samples, dataset).values():
            raise error
    _fit(
        network, encoder, resolved, samples, parts, run, record, target, resume=earlier is not None
    )

    scores = None
    if scored:
        runner = TorchRunner(encoder, network, target, "auto")
        config = resolved.network
        model = Model(run.path.name, config.sizing, config.demote_repeats, runner)
        scores = score_model(model, scored, USUAL_PROPOSALS, PROTOCOLS["oln"], classes)
        record.scores = {"data": Path(val).name if val else "holdout", **asdict(scores)}
        save_model(run.model, network, record)
    return TrainingRun(run.model, record.training.steps, scores)


def _default_recipe(init: Path | None) -> dict[str, Any]:
    """Give the default recipe, with the initial model's network if there is one."""
    values = read_recipe(DEFAULT_RECIPE)
    if init:
        record = read_record(init)
        network = METHODS[values["method"]].config.model_fields
        values = {key: value for key, value in values.items() if key not in network}
        values |= {"method": record.method, **record.settings}
    return values


def _part_store(recipe: Recipe, run: RunFolder) -> PartStore | None:
    loop = recipe.loop
    if loop.parts == NO_PARTS:
        if not getattr(recipe.network, "learn_annotations", True):
            raise UsageError("With learn_annotations=false, set parts too, or nothing is learned.")
        return None
    folder = Path(loop.parts_dir).expanduser() if loop.parts_dir else run.parts
    return PartStore(folder, Source.named(loop.parts, recipe.parts))


def _choose_samples(
    dataset: Dataset,
    val: PathLike | None,
    reading: Reading,
    seen: Sequence[str],
    recipe: Recipe,
) -> tuple[list[Sample], list[Sample]]:
    """Give the samples to train on and those to score."""
    kept, scored = training_data.split(dataset.samples, recipe.loop.holdout)
    snap = recipe.loop.snap_masks_to_boxes
    samples = training_data.training_samples(replace(dataset, samples=kept), seen, snap)
    if val is not None:
        scored = training_data.validation_samples(val, reading, samples)
    return samples, scored


def _describe(
    recipe: Recipe,
    encoder: FrozenEncoder,
    dataset: Dataset,
    samples: list[Sample],
    parts: PartStore | None,
    seen: tuple[str, ...],
    init: str | None,
) -> ModelRecord:
    training = TrainingRecord(
        data=dataset.source.name,
        digest=training_data.digest(samples, parts),
        images=len(samples),
        objects=training_data.count_objects(samples),
        seen=seen,
        init=init,
        steps=0,
        settings=recipe.training_values(),
    )
    return ModelRecord(
        method=recipe.method,
        settings=recipe.network.model_dump(mode="json"),
        encoders=encoder.hashes,
        licence=recipe.loop.licence,
        training=training,
    )


def _fit(
    network: Network,
    encoder: FrozenEncoder,
    recipe: Recipe,
    samples: list[Sample],
    parts: PartStore | None,
    run: RunFolder,
    record: ModelRecord,
    device: torch.device,
    resume: bool,
) -> None:
    """Take the steps that are left, with checkpoints, and save the model."""
    loop, config = recipe.loop, recipe.network
    optimizer = make_optimizer(network, loop)
    schedule = Schedule(loop, len(samples))
    first_step = load_checkpoint(run.last, network, optimizer) if resume else 0

    def checkpoint(step: int) -> None:
        record.training.steps = step
        save_checkpoint(run.last, network, optimizer, record)

    run.forget_after(first_step)
    recipe.write(run.recipe)
    checkpoint(first_step)
    log.info(f"{record.training.objects} objects in {len(samples)} images, {schedule.steps} steps.")

    cache_folder = Path(loop.cache_dir).expanduser() if loop.cache_dir else run.features
    cache = FeatureCache(cache_folder, loop.cache_gb, encoder, config, device)
    # Ahead of the steps, so that their estimate of the time left holds.
    for index in track(schedule.samples_from(first_step), "Encoding images"):
        cache.fill(samples[index])

    def example_at(index: int, is_flipped: bool) -> Example:
        sample = samples[index]
        features, own = cache.features(sample, is_flipped), parts.read(sample) if parts else None
        return training_data.make_example(sample, features, config.sizing, device, own, is_flipped)

    objective = METHODS[recipe.method].objective(network)
    for step, losses in run_steps(objective, optimizer, schedule, example_at, first_step):
        run.add_metrics(step, losses)
        if step % loop.checkpoint_every == 0:
            checkpoint(step)
    checkpoint(schedule.steps)
    if not (run.model / RECORD).exists():  # Resuming a finished run must not drop its scores.
        save_model(run.model, network, record)
    if not loop.cache_dir:
        shutil.rmtree(run.features)
