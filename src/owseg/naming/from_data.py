"""From a dataset to fitted examples: choosing its photos, and encoding them."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from owseg.core import rle
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log, track
from owseg.core.sample import Dataset, Sample
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, inspect
from owseg.datasets.validation import NO_MASK
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.naming.described import ExamplePhoto, described, described_proposals
from owseg.naming.fitted import Examples, photos_to_fit
from owseg.naming.namer import Namer
from owseg.naming.regression import MOST_ROWS, in_turns

Encode = Callable[[Image.Image], EncodedImage]

MOST_BOXES = 100
"""Of one photo's boxes this many become masks, or one of each class. The others are ignored."""

MOST_PHOTOS_FOR_NAMES = 200


def choose_examples(data: PathLike, reading: Reading) -> Dataset:
    """Read the photos of a dataset that will be fitted. The other photos' files are not read."""
    listed = inspect(data, False, "train", **reading).checked().samples
    # A photo without labels says that nothing in it is wanted only if someone has finished it.
    usable = [each for each in listed if each.is_finished or _label_names(each)]
    if any(each.is_finished and _label_names(each) for each in usable):
        usable = [each for each in usable if each.is_finished is not False]
    names = [_label_names(each) for each in usable]
    if not any(names):
        raise InputError(f"{data} has no object with a mask or a box, so it gives no example.")
    chosen = photos_to_fit(names)
    if len(chosen) < len(usable):
        log.info(f"{len(chosen)} of the {len(usable)} labelled photos serve as examples.")
    _warn_of_lost_classes(names, [names[i] for i in chosen])
    found = inspect(data, True, "train", only={usable[i].id for i in chosen}, **reading)
    found = replace(found, problems=[each for each in found.problems if each.cause != NO_MASK])
    dataset = found.checked()
    found.log_warnings()
    return dataset


def fit_examples(encode: Encode, dataset: Dataset) -> Examples:
    """Encode and fit all photos of a dataset from `choose_examples`."""
    samples = track(dataset.samples, "Encoding examples")
    photos = [example_photo(encode(each.photo()), each, dataset.is_project) for each in samples]
    fitted = Examples.fit(photos)
    _warn_of_lost_classes(map(_label_names, dataset.samples), [fitted.namer.classes])
    class_ids = _class_ids(dataset, fitted.namer.classes)
    return replace(fitted, class_ids=class_ids, digest=digest_of(dataset.samples))


def fit_names(encode: Encode, dataset: Dataset, expects_others: bool) -> Examples | None:
    """Learn only the names of a training set's masks, or return None if all are "object"."""
    samples = [replace(each, objects=_masks(each)) for each in dataset.samples]
    samples = [each for each in samples if len(each.objects)]
    names = [_names(each.objects) for each in samples]
    if {name for own in names for name in own} <= {UNNAMED}:
        return None
    chosen = photos_to_fit(names, MOST_PHOTOS_FOR_NAMES)
    samples = [samples[i] for i in chosen]
    labels = [described(encode(s.photo()), s.objects) for s in track(samples, "Learning names")]
    namer = Namer.fit(labels, expects_others)
    _warn_of_lost_classes(names, [namer.classes])
    return Examples(namer, None, _class_ids(dataset, [*namer.classes, UNNAMED]), digest_of(samples))


def example_photo(image: EncodedImage, sample: Sample, is_complete: bool = False) -> ExamplePhoto:
    """Describe a photo's labels and proposals. Proposals within a crowd are left out."""
    labels, (prompts, ignored) = _masks(sample), _boxes_to_prompt(_boxes(sample))
    if len(prompts):
        masks = labels.masks + image.prompt_boxes(prompts.boxes).masks
        labels = Instances.from_masks(masks, categories=_names(labels) + _names(prompts))
        labels = labels[masks.areas() > 0]
    crowds = sample.objects.masks[sample.objects.is_crowd]
    proposals = described_proposals(image).outside(crowds + _filled(ignored))
    return ExamplePhoto(proposals, described(image, labels), is_complete or not len(labels))


def digest_of(samples: Sequence[Sample]) -> str:
    """Hash the photos, masks, boxes and names, and nothing of where they are stored."""
    hasher = hashlib.sha256()
    for sample in samples:
        objects = sample.objects
        about = [sample.photo_key(), _names(objects), objects.is_crowd.tolist()]
        hasher.update(json.dumps(about).encode() + objects.boxes.tobytes())
        hasher.update(b" ".join(objects.masks.counts))
    return hasher.hexdigest()[:12]


def _masks(sample: Sample) -> Instances:
    objects = sample.objects
    return objects[~objects.is_crowd & (objects.masks.areas() > 0)]


def _boxes(sample: Sample) -> Instances:
    """Return the objects that have a box and no mask, which readers flag as regions to ignore."""
    objects = sample.objects
    objects = objects[objects.is_crowd & (objects.masks.areas() == 0)]
    boxes = objects.boxes.clip(0, sample.size[::-1] * 2)
    return replace(objects, boxes=boxes)[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 0]


def _boxes_to_prompt(boxes: Instances) -> tuple[Instances, Instances]:
    """Split a photo's boxes into those that become masks, evenly from each class, and the rest."""
    names = np.array(_names(boxes))
    order, count = in_turns(names), np.clip(len(set(names)), MOST_BOXES, MOST_ROWS)
    return boxes[np.sort(order[:count])], boxes[order[count:]]


def _label_names(sample: Sample) -> list[str]:
    return _names(_masks(sample)) + _names(_boxes(sample))


def _names(objects: Instances) -> list[str]:
    stated = [""] * len(objects) if objects.categories is None else objects.categories.tolist()
    return [name or UNNAMED for name in stated]


def _filled(boxes: Instances) -> Masks:
    size = boxes.masks.size
    counts = (
        rle.encode_crop(np.ones((bottom - top, right - left), bool), top, left, size)
        for left, top, right, bottom in boxes.boxes.astype(int).tolist()
    )
    return Masks(tuple(counts), size)


def _class_ids(dataset: Dataset, names: Sequence[str]) -> dict[str, int]:
    """Keep the dataset's ids, so that predictions can join it. Other names get the next ids."""
    ids = {name or UNNAMED: class_id for name, class_id in dataset.class_ids.items()}
    others = [name for name in dict.fromkeys(names) if name not in ids]
    return ids | {name: i for i, name in enumerate(others, start=max([0, *ids.values()]) + 1)}


def _warn_of_lost_classes(before: Iterable[Sequence[str]], after: Iterable[Sequence[str]]) -> None:
    if lost := sorted(set[str]().union(*before) - set[str]().union(*after)):
        log.warning(
            f"{len(lost)} classes, such as {lost[0]!r}, have no mask among the labels that names "
            "are learned from, so no object gets those names."
        )
