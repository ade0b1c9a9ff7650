"""Any tool's predictions, as a COCO results list or dataset file, joined to a dataset's images."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.formats.coco import is_dataset, read_images
from owseg.formats.coco_objects import Outline, gather, read_outline
from owseg.formats.records import id_text, number, read_json, reading


@dataclass(frozen=True)
class Results:
    """Predictions for each of a dataset's samples, in its order. Detectors give no masks."""

    predictions: list[Instances]
    has_masks: bool


def read_results(path: Path, dataset: Dataset, skip_other_images: bool = False) -> Results:
    """Read predictions for `dataset`. One that does not fit its image is an error.

    So is one for an image that the dataset lacks, unless `skip_other_images`.
    """
    content = read_json(path)
    if isinstance(content, list):
        records, key, samples = content, "", {sample.id: sample for sample in dataset.samples}
    elif is_dataset(content):
        records, key = content["annotations"], "annotations"
        samples = _join_by_name(read_images(content, path), dataset, path, skip_other_images)
    else:
        raise InputError(f"{path} is neither a COCO results list nor a COCO dataset file.")

    has_scores, has_masks = _any_has(records, "score"), _any_has(records, "segmentation")
    outlines: dict[str, list[Outline]] = defaultdict(list)
    scores: dict[str, list[float]] = defaultdict(list)
    for position, record in enumerate(records):
        with reading(path, f"{key or 'record '}[{position}]"):
            image_id = id_text(record["image_id"])
            if image_id not in samples and skip_other_images:
                continue
            if image_id not in samples:
                raise ValueError(f"its image {image_id} is not in {dataset.source}")
            if has_masks and record.get("segmentation") is None:
                raise ValueError("it has no segmentation, though other records have")
            sample = samples[image_id]
            outlines[sample.id].append(read_outline(record, sample.size))
            scores[sample.id].append(number(record["score"], "score") if has_scores else 1.0)

    if records and not has_scores:
        log.warning(f"{path} has no scores, so its masks are ranked in the file's order.")
    if absent := len(dataset.samples) - len(samples if key else outlines):
        if skip_other_images and absent == len(dataset.samples):
            raise InputError(f"{path} has none of the images of {dataset.source}.")
        log.warning(
            f"{path} has nothing for {absent} of the {len(dataset.samples)} images."
            + ("" if skip_other_images else " Their objects count as missed.")
        )
    predictions = [
        replace(gather(outlines[s.id], s.size), scores=np.array(scores[s.id], np.float64))
        for s in dataset.samples
    ]
    return Results(predictions, has_masks or not records)


def _any_has(records: list[Any], key: str) -> bool:
    return any(isinstance(each, dict) and each.get(key) not in (None, []) for each in records)


def _join_by_name(
    images: dict[str, Sample], dataset: Dataset, path: Path, skip_others: bool
) -> dict[str, Sample]:
    """Map a predictions file's image ids to samples. Each tool numbers images in its own way."""
    by_id = {sample.id: sample for sample in dataset.samples}
    by_file: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        for file in {PurePosixPath(name).name for name in sample.names}:
            by_file[file].append(sample)

    joined: dict[str, Sample] = {}
    taken: set[str] = set()
    for image in images.values():
        name = image.names[0] if image.names else image.id
        with reading(path, f"image {name}"):
            same_id = by_id.get(image.id)
            if same_id and (not image.names or not same_id.names or name == same_id.names[0]):
                sample = same_id
            else:
                matches = _named(name, by_file[PurePosixPath(name).name])
                if skip_others and not matches:
                    continue
                if len(matches) != 1:
                    raise ValueError(
                        f"{dataset.source} has {len(matches) or 'no'} images of that name"
                    )
                sample = matches[0]
            if sample.size != image.size:
                raise ValueError(
                    f"it is {image.size[1]}x{image.size[0]}, "
                    f"but {sample.size[1]}x{sample.size[0]} in {dataset.source}"
                )
            if sample.id in taken:
                raise ValueError(f"an earlier image is also {dataset.source}'s image {sample.id}")
        taken.add(sample.id)
        joined[image.id] = sample
    return joined


def _named(name: str, candidates: list[Sample]) -> list[Sample]:
    """Find the samples with this path, or else those whose path differs by leading folders."""
    parts = PurePosixPath(name).parts

    def ends_alike(other: str) -> bool:
        pairs = zip(reversed(parts), reversed(PurePosixPath(other).parts), strict=False)
        return all(ours == theirs for ours, theirs in pairs)

    matches = [sample for sample in candidates if name in sample.names]
    return matches or [sample for sample in candidates if any(map(ends_alike, sample.names))]
