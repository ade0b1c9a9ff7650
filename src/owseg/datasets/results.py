"""Any tool's predictions, as a COCO results list or dataset file, joined to a dataset's images."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.layout import INSTANCES
from owseg.core.types import Size
from owseg.datasets.photo_paths import SamplesByName
from owseg.formats.annotations import UNNAMED, Annotation, gather, read_track_id
from owseg.formats.coco.dataset import category_names, is_dataset, read_images
from owseg.formats.coco.objects import read_outline, track_id_of
from owseg.formats.coco.results import NAME
from owseg.formats.records import Problems, id_text, number, read_json, reading

Images = dict[str, tuple[tuple[str, ...], Size | None]]


@dataclass(frozen=True)
class Results:
    """Predictions for each of a dataset's samples, in its order. Detectors give no masks."""

    predictions: list[Instances]
    has_masks: bool


def read_results(path: Path, dataset: Dataset, skip_other_images: bool = False) -> Results:
    """Read predictions for `dataset`, from a file or a folder of `predict`.

    One that does not fit its image is an error. So is one for an image that the dataset lacks,
    unless `skip_other_images`, or the dataset is a project, which lacks its unfinished photos.
    """
    if path.is_dir():
        if not (path / INSTANCES).is_file():
            raise InputError(f"{path} holds no {INSTANCES}. Name the JSON file of the predictions.")
        path /= INSTANCES
    content = read_json(path)
    if isinstance(content, list):
        records, key, images = content, "", _named_images(content)
    elif is_dataset(content):
        problems = Problems()
        records, key, images = (
            content["annotations"],
            "annotations",
            read_images(content, path, problems),
        )
        if problems:
            raise InputError(str(problems[0]))
    else:
        raise InputError(f"{path} is neither a COCO results list nor a COCO dataset file.")
    samples = {sample.id: sample for sample in dataset.samples}
    skips = skip_other_images or dataset.is_project
    if key or images:
        samples = _join_by_name(images, dataset, path, skips)

    has_scores, has_masks = _any_has(records, "score"), _any_has(records, "segmentation")
    names = _class_names(content, path, dataset)
    found: dict[str, list[Annotation]] = defaultdict(list)
    for position, record in enumerate(records):
        with reading(path, f"{key or 'record '}[{position}]"):
            image_id = id_text(record["image_id"])
            if image_id not in samples and skips:
                continue
            if image_id not in samples:
                raise ValueError(f"its image {image_id} is not in {dataset.source}")
            if has_masks and record.get("segmentation") is None:
                raise ValueError("it has no segmentation, though other records have")
            counts, box = read_outline(record, samples[image_id].size)
            score = number(record["score"], "score") if has_scores else 1.0
            name = names.get(str(record.get("category_id")), UNNAMED)
            track_id = read_track_id(track_id_of(record))
            annotation = Annotation(counts, name, box=box, score=score, track_id=track_id)
            found[samples[image_id].id].append(annotation)

    if records and not has_scores:
        log.warning(f"{path} has no scores, so its masks are ranked in the file's order.")
    if absent := len(dataset.samples) - len(samples if key else found):
        if skips and absent == len(dataset.samples):
            raise InputError(f"{path} has none of the images of {dataset.source}.")
        log.warning(
            f"{path} has nothing for {absent} of the {len(dataset.samples)} images."
            + ("" if skip_other_images else " Their objects count as missed.")
        )
    gathered = (gather(found[sample.id], sample.size) for sample in dataset.samples)
    return Results(
        [
            replace(
                each, categories=each.categories if names else None, crowd=None, stated_areas=None
            )
            for each in gathered
        ],
        has_masks or not records,
    )


def _class_names(content: Any, path: Path, dataset: Dataset) -> dict[str, str]:
    """Return the predictions' class names by id, or none if they are class-agnostic.

    A results list has the dataset's ids. Class-agnostic tools put a single id or name in theirs.
    """
    if isinstance(content, list):
        ids = {str(each.get("category_id")) for each in content if isinstance(each, dict)}
        return {str(i): name for name, i in dataset.class_ids.items()} if len(ids) > 1 else {}
    names = category_names(content, path)
    stated = set(names.values()) - {UNNAMED}
    return names if len(stated) > 1 or stated & set(dataset.categories) else {}


def _any_has(records: list[Any], key: str) -> bool:
    return any(isinstance(each, dict) and each.get(key) not in (None, []) for each in records)


def _named_images(records: list[Any]) -> Images:
    named = (each for each in records if isinstance(each, dict) and NAME in each)
    return {str(each.get("image_id")): ((str(each[NAME]),), None) for each in named}


def _join_by_name(
    images: Images, dataset: Dataset, path: Path, skip_others: bool
) -> dict[str, Sample]:
    """Map a predictions file's image ids to samples. Each tool numbers images in its own way."""
    by_id, by_name = (
        {sample.id: sample for sample in dataset.samples},
        SamplesByName(dataset.samples),
    )
    joined: dict[str, Sample] = {}
    taken: set[str] = set()
    for image_id, (names, size) in images.items():
        name = names[0] if names else image_id
        with reading(path, f"image {name}"):
            same_id = by_id.get(image_id)
            is_same = same_id and (not names or not same_id.names or name == same_id.names[0])
            matches = [same_id] if same_id and is_same else by_name.matching(name)
            if skip_others and not matches:
                continue
            if len(matches) != 1:
                raise ValueError(f"{dataset.source} has {len(matches) or 'no'} images of that name")
            sample = matches[0]
            if size and sample.size != size:
                raise ValueError(
                    f"it is {size[1]}x{size[0]}, "
                    f"but {sample.size[1]}x{sample.size[0]} in {dataset.source}"
                )
            if sample.id in taken:
                raise ValueError(f"an earlier image is also {dataset.source}'s image {sample.id}")
        taken.add(sample.id)
        joined[image_id] = sample
    return joined
