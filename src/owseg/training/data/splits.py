"""Choosing the images to train on and to score."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from owseg.bottom_up.store import PartStore
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.types import PathLike
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import Reading, read_dataset
from owseg.datasets.unlabelled import folder_samples
from owseg.formats.annotations import from_crop
from owseg.training.recipe import LoopSettings

LARGEST_SNAP = 2


@dataclass(frozen=True)
class Splits:
    """What a run learns from, and what it is scored on.

    Attributes:
        dataset: all that was read, which a file of parts may refer to.
        scored_name: how the model's record names the scored images.
        seen: the only classes that are learned, if they are limited.
    """

    dataset: Dataset
    labelled: Sequence[Sample]
    unlabelled: Sequence[Sample]
    scored: Sequence[Sample]
    scored_name: str
    seen: tuple[str, ...]


def read_splits(
    data: PathLike,
    seen: str | Sequence[str] | None,
    val: PathLike | None,
    unlabelled: PathLike | None,
    reading: Reading,
    settings: LoopSettings,
) -> Splits:
    """Read and check the images that the arguments of `train` name."""
    # A teacher labels photos upright, so in a distillation `exif` describes only `val`.
    upright: Reading = {"exif": "apply"} if settings.distil else {}
    dataset = read_dataset(data, True, "train", **reading | upright)
    classes = seen_classes(seen, dataset)
    kept, held_out = split(dataset.samples, settings, classes)
    labelled = training_samples(
        replace(dataset, samples=kept), classes, settings.snap_masks_to_boxes
    )
    scored = held_out if val is None else validation_samples(val, reading, labelled)
    others = unlabelled_samples(unlabelled, labelled + held_out + scored) if unlabelled else []
    return Splits(dataset, labelled, others, scored, Path(val).name if val else "holdout", classes)


def split(
    samples: list[Sample], settings: LoopSettings, seen: Sequence[str]
) -> tuple[list[Sample], list[Sample]]:
    """Set a share of the samples aside, the same for every seed so that runs compare.

    With `keep_better`, only samples with an object are set aside, and one is left to train on.
    Frames of a video are nearly alike, so a video is set aside whole or not at all.
    """
    eligible = [
        i
        for i, sample in enumerate(samples)
        if not settings.keep_better or not learned_objects(sample.objects, seen).is_crowd.all()
    ]
    count = math.ceil(settings.holdout * len(eligible))
    count = max(0, min(count, len(eligible) - 1, settings.most_held_out or count))
    keys = [sample.frame.video if sample.frame else i for i, sample in enumerate(samples)]
    groups = Counter(keys[i] for i in eligible)
    names, aside, size = list(groups), set(), 0
    for i in np.random.default_rng(0).permutation(len(names)):
        if size < count and size + groups[names[i]] <= max(count, len(eligible) / 2):
            aside.add(names[i])
            size += groups[names[i]]
    if count and len(names) == 1:
        log.warning("All images are frames of one video, so none is held out. Give `val` another.")
    scored = [samples[i] for i in eligible if keys[i] in aside]
    if (most := settings.most_held_out) and len(scored) > most:
        scored = [scored[i * len(scored) // most] for i in range(most)]
    return [sample for sample, key in zip(samples, keys, strict=True) if key not in aside], scored


def learned_objects(objects: Instances, seen: Sequence[str]) -> Instances:
    wanted = objects.is_crowd | (objects.masks.areas() > 0)
    if seen and objects.categories is not None:
        wanted &= np.isin(objects.categories, seen)
    return objects[wanted]


def training_samples(dataset: Dataset, seen: Sequence[str], snap: bool) -> list[Sample]:
    """Keep the annotations to learn from. With `seen`, images without a seen object go too."""
    samples = []
    for sample in dataset.samples:
        objects = learned_objects(sample.objects, seen)
        objects = snapped_to_boxes(objects) if snap else objects
        if not seen or not objects.is_crowd.all():
            samples.append(replace(sample, objects=objects))
    if not count_objects(samples):
        raise InputError(
            f"{dataset.source} has no object masks to train on, "
            "once crowds and any classes outside `seen` are left out.\n"
            'If its crowds are single objects, pass `crowds="objects"`.'
        )
    return samples


def validation_samples(val: PathLike, reading: Reading, trained: Sequence[Sample]) -> list[Sample]:
    """Read the samples to score. Their images are in a usual place, or with the training images."""
    usual: Reading = {"exif": reading.get("exif", "apply"), "crowds": reading.get("crowds", "auto")}
    try:
        samples = read_dataset(val, True, "val", **usual).samples
    except InputError:
        if reading.get("images") is None:
            raise
        samples = read_dataset(val, True, "val", **usual | {"images": reading["images"]}).samples
    known = {sample.path.resolve() for sample in trained if sample.path}
    if shared := sum(sample.path.resolve() in known for sample in samples if sample.path):
        log.warning(
            f"{shared} images of {val} are also trained on, so its scores will be too high."
        )
    elif videos := _video_folders(samples) & _video_folders(trained):
        log.warning(
            f"{val} has frames of {len(videos)} videos that are also trained on, "
            "so its scores will be too high."
        )
    return samples


def _video_folders(samples: Sequence[Sample]) -> set[tuple[str, Path]]:
    return {(s.frame.video, s.path.resolve().parent) for s in samples if s.frame and s.path}


def unlabelled_samples(folder: PathLike, others: Sequence[Sample]) -> list[Sample]:
    """Read a folder's photos, without any that is a copy of a labelled or a scored one."""
    samples, failures = folder_samples(Path(folder).expanduser(), is_upright=True)
    if failures:
        raise InputError("\n".join(failures))
    known = {sample.photo_key() for sample in others}
    new = [sample for sample in samples if sample.photo_key() not in known]
    if not new:
        raise InputError(f"{folder} holds only images that are labelled or scored already.")
    if len(new) < len(samples):
        log.info(f"{len(samples) - len(new)} images of {folder} are labelled, and left out.")
    return new


def count_objects(samples: Sequence[Sample]) -> int:
    return sum(int((~sample.objects.is_crowd).sum()) for sample in samples)


def snapped_to_boxes(objects: Instances) -> Instances:
    """Undo a shift of all of an image's masks against its boxes, as re-tracing outlines causes."""
    if not len(objects):
        return objects
    offsets = (objects.boxes - objects.masks.boxes()).reshape(-1, 2, 2).mean(axis=1)
    right, down = np.rint(np.median(offsets, axis=0)).astype(int).tolist()
    if not 0 < max(abs(right), abs(down)) <= LARGEST_SNAP:
        return objects
    size = objects.masks.size
    counts = [
        from_crop(crop, top + down, left + right, size) for top, left, crop in objects.masks.crops()
    ]
    return replace(objects, masks=Masks(tuple(counts), size))


def digest(samples: Sequence[Sample], parts: PartStore | None) -> str:
    """Hash all that training reads of the samples, and nothing of where it is stored."""
    hasher = hashlib.sha256(parts.source.key.encode() if parts else b"")
    for sample in samples:
        objects = sample.objects
        hasher.update(sample.photo_key().encode() + b" ".join(objects.masks.counts))
        hasher.update(objects.boxes.tobytes() + objects.is_crowd.tobytes())
    return hasher.hexdigest()
