"""Choosing the images to train on, and turning each into an `Example`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from owseg.bottom_up.store import PartStore
from owseg.core.errors import InputError
from owseg.core.images import PathLike, Sizing, input_size
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.formats.annotations import from_crop
from owseg.formats.datasets import Reading, read_dataset
from owseg.nn.example import Example, input_boxes
from owseg.nn.taps import Features

LARGEST_SNAP = 2


def split(samples: list[Sample], holdout: float) -> tuple[list[Sample], list[Sample]]:
    """Set a share of the samples aside. The same ones for every seed, so that runs compare."""
    count = min(int(np.ceil(holdout * len(samples))), len(samples) - 1) if samples else 0
    aside = set(np.random.default_rng(0).permutation(len(samples))[:count].tolist())
    kept = [sample for i, sample in enumerate(samples) if i not in aside]
    return kept, [samples[i] for i in sorted(aside)]


def training_samples(dataset: Dataset, seen: Sequence[str], snap: bool) -> list[Sample]:
    """Keep the annotations to learn from. With `seen`, images without a seen object go too."""
    samples = []
    for sample in dataset.samples:
        objects = sample.objects
        wanted = objects.is_crowd | (objects.masks.areas() > 0)
        if seen and objects.categories is not None:
            wanted &= np.isin(objects.categories, seen)
        objects = snapped_to_boxes(objects[wanted]) if snap else objects[wanted]
        if not seen or not objects.is_crowd.all():
            samples.append(replace(sample, objects=objects))
    if not count_objects(samples):
        raise InputError(
            f"{dataset.source} has no object masks to train on, "
            "once crowds and any classes outside --seen are left out.\n"
            "If its crowds are single objects, pass --crowds objects."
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
        log.warning(f"{shared} images of {val} are also trained on, so its scores will flatter.")
    return samples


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


def make_example(
    sample: Sample,
    features: Features,
    sizing: Sizing,
    device: torch.device,
    parts: Instances | None = None,
    is_flipped: bool = False,
) -> Example:
    size = input_size(sample.size, sizing.training_side(sample.size))
    objects, crowd = sample.objects, sample.objects.is_crowd
    # A box with no extent gives the losses nothing to divide by, and comes of a lazy export.
    stated, tight = objects.boxes, objects.masks.boxes()
    boxes = np.where((stated[:, 2:] > stated[:, :2]).all(axis=1, keepdims=True), stated, tight)
    own, crowds = (
        input_boxes(boxes[some], sample.size, size, is_flipped).to(device)
        for some in (~crowd, crowd)
    )
    return Example(features, size, own, objects.masks[~crowd], crowds, parts, is_flipped)
