"""Adding photos, and datasets with their labels, to a project."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from owseg.app import actions, history
from owseg.app.classes import give_class, given_class, was_given
from owseg.app.history import SAME_OBJECT_IOU, Label
from owseg.app.photo_files import add_files, former_photos
from owseg.app.project import Project
from owseg.app.sources import Found
from owseg.core.deep_images import upright
from owseg.core.images import exif_orientation
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.datasets.joining import (
    HELD_OUT_FIRST,
    are_dividing,
    number_classes,
    split_in_name,
)
from owseg.datasets.loading import labels_in
from owseg.formats.annotations import UNNAMED, stated_track_ids


def add_photos(project: Project, found: Found, classes: Sequence[str] = ()) -> None:
    """Add the photos, classes and objects that are new. Nothing in the project is replaced."""
    with project.transaction():
        ids = iter(add_files(project, found.photos))
        groups = [(each, [*islice(ids, len(each.samples))]) for each in found.datasets]
        new = [each for each, photos in groups if _adds_anything(project, each, photos)]
        _add_classes(project, new, classes)
        # Predictions come last, so that they are never suggested for an object that has a label.
        groups.sort(key=lambda group: not any(each.is_finished for each in group[0].samples))
        for dataset, photos in groups:
            _import_dataset(project, dataset, photos)
        query = "SELECT DISTINCT named_split FROM photos WHERE named_split IS NOT NULL"
        if are_dividing([row[0] for row in project.run(query)]):
            project.run(
                "UPDATE photos SET split = named_split WHERE split = '' AND named_split > ''"
            )


def _adds_anything(project: Project, dataset: Dataset, photos: list[int]) -> bool:
    return any(
        project.photo(photo)["named_split"] is None
        or len(_not_imported(project, photo, _upright(sample)).objects)
        for photo, sample in zip(photos, dataset.samples, strict=True)
    )


def _add_classes(project: Project, datasets: Sequence[Dataset], listed: Sequence[str]) -> None:
    """Number new classes as `convert` would, with the project for the first of its datasets."""
    numbers = {row["id"]: row["number"] for row in project.run("SELECT * FROM classes")}
    samples = [sample for dataset in datasets for sample in dataset.samples]
    present = dict(map(tuple, project.run("SELECT name, number FROM classes")))
    for name, class_id in project.run("SELECT name, class FROM given_names WHERE class"):
        if any(name in dataset.categories for dataset in datasets):  # It may have been renamed.
            present = {each: i for each, i in present.items() if i != numbers[class_id]}
            present[name] = numbers[class_id]
    own = Dataset(project.folder, [], (), present)
    ids = number_classes([own, *datasets], labels_in(samples), listed)
    # Predictions that are all called `object` have no class, and exports add that one at the end.
    is_stated = any(UNNAMED in dataset.class_ids for dataset in datasets)
    is_needed = is_stated or ids.get(UNNAMED) != max(ids.values(), default=0)
    if UNNAMED not in listed and not (is_needed and any(each.is_finished for each in samples)):
        ids.pop(UNNAMED, None)
    wanted = {*listed, *labels_in(samples), *(name for d in datasets for name in d.categories)}
    for name, number in ids.items():
        if name in wanted and not was_given(project, name):
            give_class(project, name, number)


def _import_dataset(project: Project, dataset: Dataset, photos: list[int]) -> None:
    named_split, left_out, outdated = split_in_name(dataset.source), 0, []
    for photo, sample in zip(photos, map(_upright, dataset.samples), strict=True):
        if _is_of_replaced_photo(project, photo, sample):
            outdated.append(sample.path)
        else:
            _describe(project, photo, sample, named_split)
            left_out += _import_objects(project, photo, _not_imported(project, photo, sample))
    if outdated:
        log.warning(
            f"{dataset.source}: the labels of {len(outdated)} files, such as {outdated[0]}, are "
            "not used, since they were imported when those files held other photos."
        )
    if left_out:
        log.warning(
            f"{dataset.source}: {left_out} objects are left out, since the project has a mask for "
            "them already, or they are predictions for a finished photo."
        )


def _not_imported(project: Project, photo: int, sample: Sample) -> Sample:
    """Drop the objects that a dataset gave a photo before, whatever has become of them."""
    objects = sample.objects
    assert objects.categories is not None
    query = "SELECT checksum, name FROM imported WHERE photo = ?"
    given = set(map(tuple, project.run(query, photo)))
    pairs = zip(map(zlib.crc32, objects.masks.counts), objects.categories.tolist(), strict=True)
    is_new = [given.isdisjoint([(checksum, name), (checksum, None)]) for checksum, name in pairs]
    return replace(sample, objects=objects[np.array(is_new, bool)])


def _is_of_replaced_photo(project: Project, photo: int, sample: Sample) -> bool:
    """Tell whether a sample was imported before, when its file still held another photo."""
    return any(
        project.photo(other)["suggestions"] == "imported"
        and len(_not_imported(project, other, sample).objects) < max(1, len(sample.objects))
        for other in former_photos(project, photo)
    )


def _describe(project: Project, photo: int, sample: Sample, named_split: str) -> None:
    """Store what a dataset says about a photo. One that any dataset holds out stays held out."""
    project.set_size(photo, sample.objects.masks.size)
    row = project.photo(photo)
    project.run(
        "UPDATE photos SET split = ?, named_split = ?, frame = COALESCE(frame, ?) WHERE id = ?",
        min(row["split"], sample.split, key=HELD_OUT_FIRST.index),
        min(row["named_split"] or "", named_split, key=HELD_OUT_FIRST.index),
        json.dumps(asdict(sample.frame)) if sample.frame else None,
        photo,
    )


def _import_objects(project: Project, photo: int, sample: Sample) -> int:
    """Add a sample's objects to those of its photo, and return how many were left out.

    Those with a score stay suggestions until the photo is finished.
    """
    row, is_edited = project.photo(photo), actions.is_edited(project, photo)
    labels = _labels(project, photo, sample)
    if not is_edited and (sample.is_finished or (labels and row["suggestions"] == "model")):
        project.run("DELETE FROM objects WHERE photo = ? AND NOT is_accepted", photo)
    present, size = list(history.labels_of(project, photo).values()), sample.objects.masks.size
    ious = Masks(tuple(each.counts for each in labels), size).iou(
        Masks(tuple(each.counts for each in present), size)
    )
    added = []
    for label, overlaps in zip(labels, ious >= SAME_OBJECT_IOU, strict=True):
        same = [present[i] for i in np.flatnonzero(overlaps)]
        if label.is_accepted:
            is_wanted = not any(e.is_accepted and e.class_id == label.class_id for e in same)
        else:
            is_wanted = not same and not row["is_finished"]
        if is_wanted:
            added.append(label)
    history.insert(project, photo, added)
    state = row["state"]
    if not is_edited and sample.is_finished and not any(each.is_accepted for each in present):
        state = "finished"
    elif not is_edited and not sample.is_finished and np.isnan(_scores(sample)).any():
        state = "todo"  # The dataset's own labels of it are not complete.
    if added or state != row["state"]:
        query = "UPDATE photos SET suggestions = 'imported', revision = revision + 1, state = ?"
        project.run(f"{query} WHERE id = ?", state, photo)
    return len(labels) - len(added)


def _labels(project: Project, photo: int, sample: Sample) -> list[Label]:
    """Turn a sample's masks into labels, and note that they have been imported."""
    objects, scores, labels = sample.objects, _scores(sample), []
    assert objects.categories is not None
    track_ids = stated_track_ids(objects)
    for i in np.flatnonzero(objects.masks.areas()):
        counts, name = objects.masks.counts[i], str(objects.categories[i])
        is_accepted = bool(sample.is_finished) or math.isnan(scores[i])
        class_id = given_class(project, name)
        if not class_id and name != UNNAMED:  # Its class has been deleted.
            class_id = give_class(project, name)
        score = None if is_accepted else float(scores[i])
        is_crowd = bool(objects.is_crowd[i])
        labels.append(Label(counts, class_id, is_accepted, is_crowd, score, track_id=track_ids[i]))
        project.run("INSERT INTO imported VALUES (?, ?, ?)", photo, zlib.crc32(counts), name)
    return labels


def _scores(sample: Sample) -> NDArray[np.floating]:
    objects = sample.objects
    return np.full(len(objects), math.nan) if objects.scores is None else objects.scores


def _upright(sample: Sample) -> Sample:
    """Turn masks that were drawn on the photo as it is stored, since the page shows it upright."""
    assert sample.path is not None
    masks = sample.objects.masks
    if sample.is_upright or (orientation := exif_orientation(sample.path)) == 1:
        return sample
    turned = Masks((), (masks.size[1], masks.size[0]) if orientation >= 5 else masks.size)
    for i in range(len(masks)):
        turned += Masks.from_dense(upright(masks[i].dense()[0], orientation)[None])
    return replace(sample, objects=replace(sample.objects, masks=turned), is_upright=True)
