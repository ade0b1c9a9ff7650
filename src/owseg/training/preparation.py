"""All that comes before a run's first step: its network, its record and its parts."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch

from owseg.bottom_up.sources import ALGORITHMS, SAM, PartSource
from owseg.bottom_up.store import PartStore
from owseg.core.distributed import check_same_job, on_rank_zero
from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.inference.model_folder import (
    FAST_ENCODER,
    WEIGHTS,
    ModelRecord,
    TrainingRecord,
    find_model,
    read_record,
)
from owseg.inference.weight_files import check_encoders
from owseg.inference.weights import read_tensors, restore
from owseg.methods.registry import METHODS
from owseg.nn.network import Network
from owseg.training.data.splits import Splits, count_objects, digest
from owseg.training.learned_parts import LEARNED, first_stage, model_source, sam_source
from owseg.training.plan import RunPlan
from owseg.training.recipe import NO_PARTS, Recipe
from owseg.training.run_folder import RunFolder, check_unchanged
from owseg.training.trained_encoder import STAGES
from owseg.training.trainer import Trainer

DENSE_HEADS = ("part_head.", "start.head.")
"""The names of the same dense box head in OwsegNet and in TOIS."""

LATERALS = "pyramid.laterals."


def prepare(run: RunFolder, plan: RunPlan, splits: Splits, device: torch.device) -> Trainer:
    """Build the network, refuse any change to an earlier run, and make the parts."""
    recipe, parts = plan.recipe, _part_store(run, plan.recipe, splits, device)
    origin = read_record(plan.start) if plan.start else plan.earlier
    if origin is None and FAST_ENCODER in recipe.network.encoders:
        origin = read_record(find_model("fast"))  # That encoder is in the package, not on the Hub.
    encoder = recipe.network.frozen_encoder(origin.pins if origin else None).to(device)
    if not plan.earlier and encoder.repeats_map_names:
        raise UsageError(
            "Of the encoders, only DINOv2 may occur twice. Keep one of each other kind."
        )
    torch.manual_seed(recipe.loop.seed)
    network = METHODS[recipe.method].network(recipe.network, encoder).to(device)
    if plan.start:
        start = read_record(plan.start)
        _check_kept_encoders(plan.start, start, encoder.hashes)
        weights = read_tensors(plan.start / WEIGHTS)
        if len(encoder.hashes) > len(start.encoders):
            weights = _without_effect(network) | weights
        if plan.is_transfer:
            weights = _transferred(weights, network, plan.start)
        # Stages of the encoder that the initial model kept frozen start as the encoder has them.
        stages = {k: v for k, v in network.trained_weights().items() if k.startswith(STAGES)}
        restore(network, stages | weights, plan.start)
    record = ModelRecord(
        method=recipe.method,
        settings=recipe.network.model_dump(mode="json"),
        encoders=encoder.hashes,
        revisions=encoder.revisions,
        own_encoders=[name for name in origin.own_encoders if name in encoder.hashes]
        if origin
        else [],
        folder=origin.folder if origin else run.path,
        licence=recipe.loop.licence,
        training=on_rank_zero(lambda: _describe(plan, splits, parts)),
        retired_settings=plan.earlier.retired_settings if plan.earlier else {},
    ).with_graphs()
    check_same_job([record.model_dump_json()], "the same encoders")
    if plan.earlier:
        check_unchanged(plan.earlier, record, run)
    if parts:
        for error in parts.fill(splits.labelled, splits.dataset).values():
            raise error
    return Trainer(run, recipe, record, splits, parts, encoder, network)


def _check_kept_encoders(folder: Path, start: ModelRecord, hashes: Mapping[str, str]) -> None:
    """The first encoders must be the initial model's. A copy may have another name."""
    kept = dict(islice(hashes.items(), len(start.encoders)))
    for name, sha256 in kept.items():
        if name not in start.encoders and sha256 not in start.encoders.values():
            raise UsageError(
                f"{folder.name} was trained on {' and '.join(start.encoders)}. "
                f"Keep that list, and add {name} after it, or leave out `init`."
            )
    check_encoders(folder, start, kept)


def _without_effect(network: Network) -> dict[str, torch.Tensor]:
    """Return zeros for the layers that read the encoders, so that an added one changes nothing."""
    weights = network.trained_weights().items()
    return {name: torch.zeros_like(each) for name, each in weights if name.startswith(LATERALS)}


def _transferred(
    stored: Mapping[str, torch.Tensor], network: Network, source: Path
) -> dict[str, torch.Tensor]:
    """Take those of another network's weights that fit, and keep the initial ones elsewhere."""
    offered = {name.replace(*DENSE_HEADS): value for name, value in stored.items()} | {**stored}
    initial = network.trained_weights()
    fitting = {
        name: offered[name]
        for name, value in initial.items()
        if name in offered and offered[name].shape == value.shape
    }
    dense_head = {name for name in initial if name.startswith(DENSE_HEADS)}
    if not dense_head or dense_head - fitting.keys():
        raise UsageError(
            f"The weights of {source}, whose method is {read_record(source).method}, do not fit "
            "this network. Keep its `method` and `width`, or leave out `init`."
        )
    log.info(f"{len(fitting)} of the network's {len(initial)} tensors come from {source.name}.")
    return initial | fitting


def _part_store(
    run: RunFolder, recipe: Recipe, splits: Splits, device: torch.device
) -> PartStore | None:
    loop = recipe.loop
    if loop.parts == NO_PARTS:
        return None
    folder = Path(loop.parts_dir).expanduser() if loop.parts_dir else run.parts
    model = Path(loop.parts).expanduser()
    if loop.parts == SAM:
        return PartStore(folder, sam_source(recipe.parts, device))
    if loop.parts in LEARNED:
        model = _train_part_model(RunFolder(run.part_model), first_stage(recipe), splits, device)
    elif loop.parts in ALGORITHMS or not model.is_dir():
        return PartStore(folder, PartSource.named(loop.parts, recipe.parts))
    return PartStore(folder, model_source(model, recipe.parts, device))


def _train_part_model(run: RunFolder, recipe: Recipe, splits: Splits, device: torch.device) -> Path:
    """Train on the main run's own images and classes, or finish doing so."""
    earlier = on_rank_zero(lambda: run.earlier_record(resume=run.path.exists()))
    log.info(f"First stage: the {recipe.method} model, which makes the parts.")
    labelled_only = replace(splits, unlabelled=[], scored=[])
    trainer = prepare(run, RunPlan(recipe, earlier=earlier), labelled_only, device)
    if earlier:
        trainer.resume()
    trainer.finish()
    return run.model


def _describe(plan: RunPlan, splits: Splits, parts: PartStore | None) -> TrainingRecord:
    return TrainingRecord(
        data=splits.dataset.source.name,
        digest=digest(splits.labelled, parts),
        images=len(splits.labelled),
        objects=count_objects(splits.labelled),
        seen=splits.seen,
        init=plan.init_name,
        steps=0,
        settings=plan.recipe.training_values(),
        unlabelled=digest(splits.unlabelled, None) if splits.unlabelled else None,
    )
