"""Joining datasets into one: their classes by name, and their images under distinct ids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from owseg.core.errors import UsageError
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.formats.annotations import UNNAMED, stated_track_ids
from owseg.formats.split_files import split_of_file
from owseg.formats.tools.labelme import IGNORE

STAND_INS = (UNNAMED, IGNORE)
"""The labels of objects and crowds that have no class. They come last, and so move no class."""

HELD_OUT_FIRST = ("val", "test", "train", "")

SAME_TRACK_IOU = 0.5


def join_samples(datasets: Sequence[Dataset]) -> list[Sample]:
    """List the images of all datasets, each with its labels, split and state filled in."""
    named_splits = [split_in_name(dataset.source) for dataset in datasets]
    if not are_dividing(named_splits):
        named_splits = [""] * len(datasets)
    groups = [_completed(*pair) for pair in zip(datasets, named_splits, strict=True)]
    groups = _with_tracks_apart(groups)
    samples = _with_each_file_in_one_split(_with_copies_in_one_split(groups))
    if len({sample.id for sample in samples}) < len(samples):
        samples = [replace(sample, id=str(i)) for i, sample in enumerate(samples, start=1)]
    return samples


def split_in_name(source: Path) -> str:
    """Tell the split of a dataset such as instances_val2017.json, or valid/annotations.json."""
    path = source.absolute()
    return split_of_file(path, path.parent.parent if path.is_file() else path.parent)


def are_dividing(named_splits: Collection[str]) -> bool:
    """Tell whether the datasets' names state their splits, as train.json and val.json do."""
    return len(set(named_splits)) > 1 and not {"train", "val"}.isdisjoint(named_splits)


def join_classes(
    datasets: Sequence[Dataset], used: Sequence[str], classes: Sequence[str] | None
) -> dict[str, int]:
    """Return the id of each class, numbered as in COCO.

    Args:
        used: the labels that objects have.
        classes: all classes in order, which overrides the datasets' ids.
    """
    if classes is not None:
        if missing := sorted({*used} - {*classes, *STAND_INS}):
            raise UsageError(
                f"`classes` lacks {', '.join(map(repr, missing))}, which the data has. "
                "Add every class that has an object."
            )
        return number_classes([], used, classes)
    ids = number_classes(datasets, used)
    stated = {name for dataset in datasets for name in dataset.class_ids}
    if new := [name for name in ids if name not in {*stated, *STAND_INS}]:
        log.warning(
            f"{len(new)} classes have no id of their own, and are numbered by name. "
            "Pass `classes` to give them the same ids in every batch."
        )
    return ids or {UNNAMED: 1}


def number_classes(
    datasets: Sequence[Dataset], used: Sequence[str], listed: Sequence[str] = ()
) -> dict[str, int]:
    """Give each class an id, for `convert` and for a project alike.

    A class keeps the id of the first dataset that has one for it, unless another class has taken
    that id. The `listed` ones follow in their order, and then the others, sorted by name.
    """
    ids = _stated_ids(datasets)
    names = {*used, *(name for dataset in datasets for name in dataset.categories)}
    by_name = sorted(names, key=lambda name: (name in STAND_INS, name == IGNORE, name))
    others = [name for name in dict.fromkeys([*listed, *by_name]) if name not in ids]
    return ids | {name: i for i, name in enumerate(others, start=max([0, *ids.values()]) + 1)}


def _stated_ids(datasets: Sequence[Dataset]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for dataset in datasets:
        taken = set(ids.values())
        for label, class_id in dataset.class_ids.items():
            if class_id not in taken:
                ids.setdefault(label or UNNAMED, class_id)
        own = dataset.class_ids.items()
        if moved := [label for label, class_id in own if ids.get(label or UNNAMED) != class_id]:
            log.warning(
                f"{dataset.source}: {len(moved)} classes, such as {moved[0]!r}, change their ids, "
                "since classes are joined by name."
            )
    return ids


def _completed(dataset: Dataset, split: str) -> list[Sample]:
    """Fill in what a dataset does not say. If all its objects have scores, they are predictions."""
    is_predicted = all(sample.is_scored for sample in dataset.samples)
    samples = []
    for sample in dataset.samples:
        labels = sample.objects.categories
        assert labels is not None
        samples.append(
            replace(
                sample,
                objects=replace(sample.objects, categories=np.where(labels == "", UNNAMED, labels)),
                split=sample.split or split,
                is_finished=not is_predicted if sample.is_finished is None else sample.is_finished,
            )
        )
    return samples


def _with_tracks_apart(groups: list[list[Sample]]) -> list[list[Sample]]:
    """Give a track a new id if an earlier dataset of the same frames has that id for another.

    Datasets that share no frame are parts of one labelling, such as its splits, and keep their ids.
    """
    free = count(max(_track_ids(chain.from_iterable(groups)), default=0) + 1)
    earlier: dict[tuple[str, Path], list[Sample]] = defaultdict(list)
    renamed: dict[tuple[str, Path], dict[int, int]] = defaultdict(dict)
    groups = [list(group) for group in groups]
    for group in groups:
        videos = defaultdict(list)
        for i, sample in enumerate(group):
            if sample.frame and sample.objects.track_ids is not None:
                videos[sample.frame.video, _file_of(sample).parent].append(i)
        for video, indices in videos.items():
            later, stated = [group[i] for i in indices], renamed[video]
            pairs = _on_same_frames(earlier[video], later)
            used = _track_ids(earlier[video]) if pairs else set(stated.values())
            new = _continued_ids(pairs, stated)
            for each in sorted(used & _track_ids(later) - new.keys()):
                new[each] = next(free)
                if not pairs:
                    log.warning(
                        f"{video[0]}: several datasets have a track {each}, and no shared frame "
                        f"shows which one the last continues. It becomes track {new[each]}."
                    )
            stated |= {now: before for before, now in new.items() if now != before}
            for i in indices:
                group[i] = _renumbered(group[i], new)
                earlier[video].append(group[i])
    return groups


def _file_of(sample: Sample) -> Path:
    return sample.path.resolve() if sample.path else Path(next(iter(sample.names), sample.id))


def _track_ids(samples: Iterable[Sample]) -> set[int]:
    return {each for s in samples for each in stated_track_ids(s.objects) if each is not None}


def _on_same_frames(earlier: list[Sample], later: list[Sample]) -> list[tuple[Sample, Sample]]:
    by_file = defaultdict(list)
    for sample in earlier:
        by_file[_file_of(sample)].append(sample)
    return [(old, new) for new in later for old in by_file[_file_of(new)]]


def _continued_ids(pairs: list[tuple[Sample, Sample]], stated: dict[int, int]) -> dict[int, int]:
    """Map each later id to an earlier track that had that id, and has its mask in a shared frame.

    Args:
        stated: the id that each renumbered track had in its own dataset.
    """
    continued = {}
    for old, new in pairs:
        if old.size == new.size:
            old_ids, new_ids = stated_track_ids(old.objects), stated_track_ids(new.objects)
            for i, j in np.argwhere(old.objects.masks.iou(new.objects.masks) >= SAME_TRACK_IOU):
                before, now = old_ids[i], new_ids[j]
                if before is not None and now is not None and stated.get(before, before) == now:
                    continued[now] = before
    return continued


def _renumbered(sample: Sample, new: dict[int, int]) -> Sample:
    assert sample.objects.track_ids is not None
    ids = np.array([new.get(each, each) for each in sample.objects.track_ids.tolist()], np.int64)
    return replace(sample, objects=replace(sample.objects, track_ids=ids))


def _with_copies_in_one_split(groups: list[list[Sample]]) -> list[Sample]:
    """Put a photo that several datasets hold in one split: a held-out one, if any says so."""
    samples = [sample for group in groups for sample in group]
    owners = [owner for owner, group in enumerate(groups) for _ in group]
    by_name = defaultdict(list)
    for i, sample in enumerate(samples):
        if sample.path:
            by_name[sample.path.name].append(i)
    by_content = defaultdict(list)
    for name, indices in by_name.items():
        if len({owners[i] for i in indices}) > 1:
            for i in indices:
                by_content[name, samples[i].photo_key()].append(i)
    copies = [each for each in by_content.values() if len({owners[i] for i in each}) > 1]
    for indices in copies:
        split = min((samples[i].split for i in indices), key=HELD_OUT_FIRST.index)
        for i in indices:
            samples[i] = replace(samples[i], split=split)
    if copies:
        log.warning(
            f"{len(copies)} photos, such as {samples[copies[0][0]].path}, are in several datasets. "
            "Each keeps the labels of all, in one split."
        )
    return samples


def _with_each_file_in_one_split(samples: list[Sample]) -> list[Sample]:
    """Hold out a file that one dataset lists both for training and in a held-out split."""
    splits = defaultdict(set)
    for sample in samples:
        splits[sample.path].add(sample.split)
    chosen = {
        path: min(own, key=HELD_OUT_FIRST.index)
        for path, own in splits.items()
        if path and len(own) > 1
    }
    if chosen:
        log.warning(
            f"{len(chosen)} photos, such as {next(iter(chosen))}, are listed in several splits. "
            "Each is written to one only, which is val if that is among them."
        )
    return [replace(s, split=chosen[s.path]) if s.path in chosen else s for s in samples]
