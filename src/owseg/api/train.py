"""The `train` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import torch

from owseg.bottom_up.sources import ALGORITHMS, Source
from owseg.bottom_up.store import PartStore
from owseg.core.distributed import check_same_job, on_rank_zero
from owseg.core.errors import UsageError
from owseg.core.files import write_json
from owseg.core.progress import log
from owseg.core.sample import Dataset
from owseg.core.types import PathLike
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import Reading, read_dataset
from owseg.evaluation.metrics import Scores
from owseg.inference.migrations import old_recipe_defaults
from owseg.inference.model_folder import (
    WEIGHTS,
    ModelRecord,
    TrainingRecord,
    find_model,
    read_record,
)
from owseg.inference.torch_runner import check_encoders, restore
from owseg.inference.weights import read_tensors
from owseg.methods import METHODS
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.precision import pick_device
from owseg.training.data import splits as training_data
from owseg.training.fit import Fit, Material
from owseg.training.learned_parts import LEARNED, check_parts, first_stage, model_source
from owseg.training.plan import FINE_TUNE, changed, plan
from owseg.training.recipe import NO_PARTS, Recipe, read_recipe
from owseg.training.run_folder import RunFolder, check_unchanged


@dataclass(frozen=True)
class TrainingRun:
    """What `train` made.

    Attributes:
        model: the folder of the model to use.
        scores: that model's, if there were images to score. With `seen`, on the other classes.
        before: the initial model's scores on the classes that were learned.
        after: the trained weights' scores on those classes.
        is_trained: false if the initial model scored better, and `model` is that one.
    """

    model: Path
    steps: int
    scores: Scores | None
    before: Scores | None
    after: Scores | None
    is_trained: bool


def train(
    data: PathLike,
    output: PathLike,
    *,
    recipe: PathLike | None = None,
    init: PathLike | None = None,
    seen: str | Sequence[str] | None = None,
    val: PathLike | None = None,
    unlabelled: PathLike | None = None,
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
        recipe: a shipped recipe's name or a TOML file. By default `fine-tune`.
        init: a model whose weights to start from, as for `load`. For `fine-tune`, `default`.
        seen: a split such as `voc`, or class names. Only they are learned, and the others scored.
        val: a dataset to score the model on.
        unlabelled: a folder of further photos, for a method that learns from such.
        steps: the most steps to take. The schedule is fitted to them.
        seed: of the initial weights, the order of images and all sampling.
        settings: changes to the recipe.
        resume: continue the run in `output`. The other arguments are its own by default.
        device: as for `load`.
    """
    run = RunFolder(Path(output))
    earlier = on_rank_zero(lambda: run.earlier_record(resume))
    changes = dict(settings or {})
    changes |= {key: n for key, n in (("max_steps", steps), ("seed", seed)) if n is not None}
    if earlier:
        own = run.recipe if recipe in (None, FINE_TUNE) else recipe
        old = old_recipe_defaults(earlier.method, earlier.format_version)
        resolved, start = changed(old | read_recipe(own), changes), None
        origin = earlier.training.init if init is None else find_model(init).resolve().name
        seen = seen if seen is not None else earlier.training.seen or None
        inputs = run.earlier_inputs()
        val, unlabelled = val or inputs.get("val"), unlabelled or inputs.get("unlabelled")
    else:
        resolved, start = plan(recipe, init, changes, val is not None)
        origin = start.resolve().name if start else None
    target = pick_device(device)
    check_parts(resolved)
    if unlabelled is not None and not resolved.network.learns_unlabelled:
        raise UsageError(
            "--unlabelled trains through TOIS's consistency loss, which this network lacks.\n"
            "Pass --init tois to fine-tune, or --recipe tois to start afresh."
        )

    if not earlier and resolved.loop.parts not in LEARNED and run.part_model.exists():
        raise UsageError(
            f"{run.path} stopped in its first stage. Repeat its command with --resume."
        )

    dataset = read_dataset(data, True, "train", **reading)
    material = _material(dataset, seen, val, unlabelled, reading, resolved)
    material = replace(material, parts=_part_store(resolved, run, dataset, material, target))
    fit = _prepared(run, resolved, dataset, material, target, earlier, start, origin)
    paths = {"val": val, "unlabelled": unlabelled}
    inputs = {key: str(Path(path).absolute()) for key, path in paths.items() if path is not None}
    on_rank_zero(lambda: write_json(run.inputs, inputs))
    if earlier:
        fit.resume()
    else:
        fit.begin(start)
    outcome = fit.finish()
    kept = outcome.after if outcome.is_trained else outcome.before
    before, after = (each.learned if each else None for each in (outcome.before, outcome.after))
    scores = kept.scores if kept else None
    return TrainingRun(run.model, fit.schedule.steps, scores, before, after, outcome.is_trained)


def _prepared(
    run: RunFolder,
    recipe: Recipe,
    dataset: Dataset,
    material: Material,
    device: torch.device,
    earlier: ModelRecord | None,
    start: Path | None = None,
    origin: str | None = None,
) -> Fit:
    """Build the network, refuse any change to an earlier run, and make the parts."""
    encoder = recipe.network.frozen_encoder().to(device)
    torch.manual_seed(recipe.loop.seed)
    network = METHODS[recipe.method].network(recipe.network, encoder).to(device)
    if start:
        check_encoders(start, read_record(start), encoder)
        restore(network, read_tensors(start / WEIGHTS), start)
    record = _describe(recipe, encoder, dataset, material, origin)
    check_same_job([record.model_dump_json()], "the same data and settings")
    if earlier:
        check_unchanged(earlier, record, run)
    if material.parts:
        for error in material.parts.fill(material.labelled, dataset).values():
            raise error
    return Fit(run, recipe, record, material, encoder, network)


def _material(
    dataset: Dataset,
    seen: str | Sequence[str] | None,
    val: PathLike | None,
    unlabelled: PathLike | None,
    reading: Reading,
    recipe: Recipe,
) -> Material:
    loop, classes = recipe.loop, seen_classes(seen, dataset)
    kept, scored = training_data.split(dataset.samples, loop, classes)
    samples = training_data.training_samples(
        replace(dataset, samples=kept), classes, loop.snap_masks_to_boxes
    )
    known = [*samples, *scored]
    if val is not None:
        scored = training_data.validation_samples(val, reading, samples)
    others = training_data.unlabelled_samples(unlabelled, known + scored) if unlabelled else []
    name = Path(val).name if val else "holdout"
    return Material(samples, others, None, scored, name, classes)


def _part_store(
    recipe: Recipe, run: RunFolder, dataset: Dataset, material: Material, device: torch.device
) -> PartStore | None:
    loop = recipe.loop
    if loop.parts == NO_PARTS:
        return None
    folder = Path(loop.parts_dir).expanduser() if loop.parts_dir else run.parts
    model = Path(loop.parts).expanduser()
    if loop.parts in LEARNED:
        model = _train_part_model(first_stage(recipe), run, dataset, material, device)
    elif loop.parts in ALGORITHMS or not model.is_dir():
        return PartStore(folder, Source.named(loop.parts, recipe.parts))
    return PartStore(folder, model_source(model, recipe.parts, device))


def _train_part_model(
    recipe: Recipe, run: RunFolder, dataset: Dataset, material: Material, device: torch.device
) -> Path:
    """Train on the run's own images and classes, or finish doing so."""
    own = RunFolder(run.part_model)
    earlier = on_rank_zero(lambda: own.earlier_record(resume=own.path.exists()))
    log.info(f"First stage: the {recipe.method} model, which makes the parts.")
    fit = _prepared(
        own, recipe, dataset, replace(material, unlabelled=[], scored=[]), device, earlier
    )
    if earlier:
        fit.resume()
    fit.finish()
    return own.model


def _describe(
    recipe: Recipe, encoder: FrozenEncoder, dataset: Dataset, material: Material, init: str | None
) -> ModelRecord:
    training = TrainingRecord(
        data=dataset.source.name,
        digest=training_data.digest(material.labelled, material.parts),
        images=len(material.labelled),
        objects=training_data.count_objects(material.labelled),
        seen=material.seen,
        init=init,
        steps=0,
        settings=recipe.training_values(),
        unlabelled=training_data.digest(material.unlabelled, None) if material.unlabelled else None,
    )
    return ModelRecord(
        method=recipe.method,
        settings=recipe.network.model_dump(mode="json"),
        encoders=encoder.hashes,
        licence=recipe.loop.licence,
        training=training,
    )
