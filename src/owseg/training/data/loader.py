"""From the sampler's draws to batches on the device. Workers read, and this process encodes."""

import math
import multiprocessing
import signal
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from joblib.externals.loky.backend import get_context
from torch import Tensor
from torch.utils.data import DataLoader

from owseg.core.errors import OwsegError
from owseg.core.types import Size
from owseg.nn.batch import Batch, TeacherView, to_device
from owseg.nn.features import Features
from owseg.nn.precision import as_float32
from owseg.training.data.dataset import Example, TrainingDataset
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.sampler import StepSampler
from owseg.training.stopping import SIGNALS

GPU_WORKERS = 2

PIXELS_PER_PASS = 2_200_000
"""Two images of the papers' size, which is what they put on one GPU."""


@dataclass(frozen=True)
class Shard:
    """This process's part of a batch, in passes that each fit into memory."""

    passes: list[Batch]
    is_filler: bool


def load_steps(
    dataset: TrainingDataset, sampler: StepSampler, encoder: FeatureCache
) -> Generator[list[Shard]]:
    """Yield for each step the labelled shard, and then any unlabelled one."""
    workers = _workers(dataset.settings.workers, encoder.device)
    loader = DataLoader(
        dataset,
        batch_sampler=sampler,
        collate_fn=collate,
        num_workers=workers,
        worker_init_fn=_ignore_stop_signals,
        # Unlike Python's own, loky's processes do not run the user's script again, and its queues
        # need no shared memory, of which a container has little.
        multiprocessing_context=get_context("loky") if workers else None,
    )
    loaded = iter(loader)
    try:
        for step, kinds in zip(sampler.steps, loaded, strict=True):
            if isinstance(kinds, OwsegError):
                raise kinds
            limit, progress = dataset.settings.images_per_pass, step / sampler.schedule.steps
            yield [_shard(examples, encoder, limit, progress) for examples in kinds]
    finally:
        if workers:
            loaded._shutdown_workers()  # type: ignore[attr-defined]


def collate(examples: list[Example | OwsegError]) -> list[list[Example]] | OwsegError:
    """Separate the labelled examples from the unlabelled ones."""
    kinds: dict[bool, list[Example]] = {}
    for example in examples:
        if isinstance(example, OwsegError):
            return example
        kinds.setdefault(example.draw.is_labelled, []).append(example)
    return list(kinds.values())


def _workers(asked: int | None, device: torch.device) -> int:
    """On a CPU the step keeps every core busy. A daemon may not start processes."""
    if multiprocessing.current_process().daemon:
        return 0
    if asked is None:
        return 0 if device.type == "cpu" else GPU_WORKERS
    return asked


def _ignore_stop_signals(worker: int) -> None:
    """Ctrl-C and a scheduler signal all processes, but the main one has a step to finish."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _shard(
    examples: list[Example], encoder: FeatureCache, limit: int | None, progress: float
) -> Shard:
    first = examples[0].draw
    limit = limit or max(1, PIXELS_PER_PASS // math.prod(first.padded or first.size))
    passes = (examples[start : start + limit] for start in range(0, len(examples), limit))
    return Shard([_batch(some, encoder, progress) for some in passes], first.is_filler)


def _batch(examples: list[Example], encoder: FeatureCache, progress: float) -> Batch:
    first, sizes = examples[0].draw, [each.draw.size for each in examples]

    intact = cache(lambda: _intact_features(examples, encoder))

    def teacher_views() -> list[TeacherView]:
        views = [each.for_teacher for each in examples if each.for_teacher]
        features = _intact_features(views, encoder) if views else intact()
        return [
            TeacherView(
                as_float32(own), view.draw.size, view.draw.is_flipped != each.draw.is_flipped
            )
            for own, view, each in zip(features, views or examples, examples, strict=True)
        ]

    encode_intact = cache(lambda: stack_features(intact(), sizes, first.padded))
    if erased := [each.erased for each in examples if each.erased is not None]:
        features = stack_features(encoder.encode(erased), sizes, first.padded)
    elif cutouts := [each.cutout for each in examples if each.cutout]:
        cut = [cutout.from_features(own) for cutout, own in zip(cutouts, intact(), strict=True)]
        features = stack_features(cut, sizes, first.padded)
    else:
        features = encode_intact()
    return Batch(
        features,
        first.padded or first.size,
        to_device([each.target for each in examples], encoder.device),
        first.is_labelled,
        progress,
        encode_intact,
        cache(teacher_views),
    )


def _intact_features(examples: list[Example], encoder: FeatureCache) -> list[Features]:
    missing = [each for each in examples if each.stored is None]
    pixels = [each.pixels for each in missing if each.pixels is not None]
    new = iter(encoder.encode(pixels, [each.file for each in missing]))
    return [encoder.unpacked(each.stored) if each.stored else next(new) for each in examples]


def stack_features(
    images: Sequence[Features], sizes: Sequence[Size], padded: Size | None
) -> Features:
    """Join the maps of inputs of `sizes` into a batch, with zeros up to an input of `padded`."""
    return {name: _stacked([own[name] for own in images], sizes, padded) for name in images[0]}


def _stacked(images: list[Tensor], sizes: Sequence[Size], padded: Size | None) -> Tensor:
    """Copy each image's maps once, into a float32 batch that has the channels last, as they do."""
    first = images[0]
    stride = 2 ** round(math.log2(sizes[0][0] / first.shape[2]))
    shape = first.shape[2:] if padded is None else (padded[0] // stride, padded[1] // stride)
    batch = torch.empty(len(images), *shape, first.shape[1], device=first.device).movedim(3, 1)
    for slot, maps, size in zip(batch, images, sizes, strict=True):
        grid = shape if padded is None else (size[0] // stride, size[1] // stride)
        # DINOv2's patches lie on no such grid, and would not line up with the padded input.
        if maps.shape[2:] != grid:
            maps = F.interpolate(maps.float(), grid, mode="bilinear")
        slot[:, : grid[0], : grid[1]] = maps[0]
        slot[:, grid[0] :], slot[:, :, grid[1] :] = 0, 0
    return batch
