"""Adding photos, and datasets with their labels, to a project."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from owseg.app import history
from owseg.app.classes import add_class, find_class
from owseg.app.history import Label
from owseg.app.project import Project
from owseg.core.deep_images import upright
from owseg.core.errors import InputError, UsageError
from owseg.core.images import SUFFIXES, exif_orientation
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import relative_path
from owseg.core.types import PathLike
from owseg.datasets.joining import join_samples
from owseg.datasets.loading import Reading, read_dataset
from owseg.datasets.photo_paths import output_names
from owseg.datasets.sources import list_sources
from owseg.datasets.video import is_video
from owseg.formats.annotations import UNNAMED
from owseg.formats.readers import NoDataset
from owseg.formats.records import stated_id
from owseg.formats.split_files import SeveralDatasets


@dataclass(frozen=True)
class NewPhoto:
    """A photo by its path from a folder, with its sample if a dataset has it."""

    folder: Path
    name: str
    sample: Sample | None = None


@dataclass(frozen=True)
class Found:
    """What the sources hold. `classes` has the id that a dataset states for each, if any."""

    photos: list[NewPhoto]
    classes: dict[str, int | None]


def read_sources(sources: Sequence[PathLike], project: Path, reading: Reading) -> Found:
    """Read the sources that are datasets, and list the photos of the others."""
    datasets, plain, beside = [], [], []
    for source in (Path(each).expanduser() for each in sources):
        if source.resolve() == project.resolve():
            continue
        if dataset := _dataset(source, reading):
            datasets.append(dataset)
            beside += _photos_beside(dataset, source) if source.is_dir() else []
        else:
            plain.append(source)
    listed = list_sources(plain)
    if listed.problems:
        raise InputError(listed.problems[0])
    photos = [NewPhoto(listed.root, name) for name in listed.images if listed.root]
    samples = _reopen_boxed(_reopen_empty(join_samples(datasets)))
    names, root = output_names(samples)
    labelled = [
        NewPhoto(root, name, sample) if root else NewPhoto(path.parent, path.name, sample)
        for sample, name in zip(samples, names, strict=True)
        if (path := sample.path)
    ]
    return Found([*labelled, *beside, *photos], _classes(datasets, samples))


def add_photos(project: Project, found: Found) -> None:
    """Add what is new. A dataset's labels never replace work that was done in the project."""
    with project.transaction():
        rows = project.run("SELECT * FROM photos")
        paths = {row["id"]: project.path_of(row) for row in rows}
        known = {os.path.realpath(path): photo for photo, path in paths.items()}
        lost = {row["id"]: row for row in rows if not paths[row["id"]].is_file()}
        moved: dict[tuple[str, int], list[int]] = {}
        for photo, row in lost.items():
            moved.setdefault((paths[photo].name, row["file_size"]), []).append(photo)
        to_label, kept = {}, 0
        for new in found.photos:
            path = new.folder / new.name
            if (real := os.path.realpath(path)) not in known:
                twins = moved.get((path.name, path.stat().st_size))
                known[real] = _store(project, new, twins.pop(0) if twins else None)
            if new.sample and known[real] not in to_label and _is_blank(project, known[real]):
                to_label[known[real]] = new.sample
            elif new.sample and len(new.sample.objects):
                kept += 1
        if any(len(each.objects) or each.is_finished for each in to_label.values()) or not rows:
            _add_classes(project, found.classes)
        for photo, sample in to_label.items():
            _import(project, photo, sample)
    if kept:
        log.warning(f"{kept} labelled photos are in the project already, and keep its labels.")


def _dataset(source: Path, reading: Reading) -> Dataset | None:
    if not source.exists() or (source.is_file() and source.suffix.lower() in SUFFIXES):
        return None
    if source.is_file() and is_video(source):
        raise UsageError(f"{source} is a video. Save its frames as photos, and label those.")
    try:
        return read_dataset(source, True, **reading)
    except SeveralDatasets:
        raise
    except NoDataset:
        return None


def _photos_beside(dataset: Dataset, folder: Path) -> list[NewPhoto]:
    """List the photos that lie among a dataset's own, as in a folder that is partly labelled."""
    paths = [sample.path for sample in dataset.samples if sample.path]
    kinds = {(path.parent.resolve(), path.suffix.lower()) for path in paths}
    listed = list_sources([folder])
    photos = [NewPhoto(listed.root, name) for name in listed.images if listed.root]
    return [
        each
        for each in photos
        if ((path := each.folder / each.name).parent.resolve(), path.suffix.lower()) in kinds
    ]


def _reopen_empty(samples: list[Sample]) -> list[Sample]:
    """Take photos without objects for background, unless they are most of the data."""
    empty = sum(bool(each.is_finished) and not len(each.objects) for each in samples)
    if empty <= len(samples) / 2:
        return samples
    log.warning(f"{empty} of {len(samples)} photos have no object, and so count as unfinished.")
    return [each if len(each.objects) else replace(each, is_finished=False) for each in samples]


def _reopen_boxed(samples: list[Sample]) -> list[Sample]:
    """Take a photo for unfinished if an object has only a box, which a project cannot hold."""
    boxes = [np.sum(each.objects.masks[each.objects.is_crowd].areas() == 0) for each in samples]
    if total := sum(boxes):
        log.warning(f"{total} annotations have no mask. Their photos count as unfinished.")
    pairs = zip(samples, boxes, strict=True)
    return [replace(sample, is_finished=False) if count else sample for sample, count in pairs]


def _classes(datasets: list[Dataset], samples: list[Sample]) -> dict[str, int | None]:
    """List the classes with ids first. Predictions that are all called `object` have no class."""
    classes: dict[str, int | None] = {}
    for dataset in datasets:
        classes |= {name: i for name, i in dataset.class_ids.items() if name not in classes}
    if not any(sample.is_finished for sample in samples):
        classes.pop(UNNAMED, None)
    others = {name for each in datasets for name in each.categories} - {*classes, UNNAMED, ""}
    return classes | dict.fromkeys(sorted(others))


def _add_classes(project: Project, classes: dict[str, int | None]) -> None:
    for name, number in classes.items():
        class_id = find_class(project, name) or add_class(project, name, number=number)
        actual = project.value("SELECT number FROM classes WHERE id = ?", class_id)
        if number not in (None, actual):
            log.warning(f"The class {name!r} has the id {actual} in the project, not {number}.")


def _store(project: Project, new: NewPhoto, moved: int | None) -> int:
    """Add a photo, or note the new place of one that has moved, and return its id."""
    folder = new.folder.resolve()
    place = list(map(os.fsencode, [new.name, str(folder), relative_path(folder, project.folder)]))
    if moved:
        query = "UPDATE photos SET name = ?, folder = ?, relative_folder = ? WHERE id = ?"
        project.run(query, *place, moved)
        return moved
    number = stated_id(new.sample.id) if new.sample else None
    is_usable = isinstance(number, int) and abs(number) < 2**53
    if not is_usable or project.run("SELECT 1 FROM photos WHERE number = ?", number):
        number = project.value("SELECT COALESCE(MAX(number), 0) + 1 FROM photos")
    columns = "number, name, folder, relative_folder, file_size"
    file_size = (folder / new.name).stat().st_size
    project.run(f"INSERT INTO photos ({columns}) VALUES (?, ?, ?, ?, ?)", number, *place, file_size)
    return project.count()


def _is_blank(project: Project, photo: int) -> bool:
    is_imported = project.photo(photo)["suggestions"] == "imported"
    return not is_imported and not history.last_step(project, photo)


def _import(project: Project, photo: int, sample: Sample) -> None:
    """Store a sample's objects. Those with a score stay suggestions until a photo is finished."""
    masks, objects = _upright_masks(sample), sample.objects
    assert objects.categories is not None
    scores = np.full(len(objects), math.nan) if objects.scores is None else objects.scores
    labels = []
    for i in np.flatnonzero(masks.areas()):
        is_accepted = bool(sample.is_finished) or math.isnan(scores[i])
        score = None if is_accepted else float(scores[i])
        class_id = find_class(project, str(objects.categories[i]))
        labels.append(
            Label(masks.counts[i], class_id, is_accepted, bool(objects.is_crowd[i]), score)
        )
    query = "UPDATE photos SET height = ?, width = ?, split = ? WHERE id = ?"
    project.run(query, *masks.size, sample.split, photo)
    if labels or sample.is_finished:
        project.run("DELETE FROM objects WHERE photo = ?", photo)
        history.insert(project, photo, labels, step=0)
        query = "UPDATE photos SET suggestions = 'imported', revision = revision + 1"
        project.run(f"{query}, is_finished = ? WHERE id = ?", bool(sample.is_finished), photo)


def _upright_masks(sample: Sample) -> Masks:
    """Turn masks that were drawn on the photo as it is stored, since the page shows it upright."""
    assert sample.path is not None
    masks = sample.objects.masks
    if sample.is_upright or (orientation := exif_orientation(sample.path)) == 1:
        return masks
    turned = Masks((), (masks.size[1], masks.size[0]) if orientation >= 5 else masks.size)
    for i in range(len(masks)):
        turned += Masks.from_dense(upright(masks[i].dense()[0], orientation)[None])
    return turned
