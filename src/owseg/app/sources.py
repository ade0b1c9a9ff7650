"""Reading the sources of `label`: photos, and datasets with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from owseg.app.photo_files import NewPhoto
from owseg.core.errors import InputError, UsageError, check_links
from owseg.core.images import SUFFIXES
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.walk import files_under
from owseg.core.types import PathLike
from owseg.datasets.joining import join_samples
from owseg.datasets.loading import Reading, read_dataset
from owseg.datasets.photo_paths import output_names
from owseg.datasets.sources import list_sources
from owseg.datasets.video import is_video
from owseg.formats.records import stated_id
from owseg.formats.split_files import NoDataset, SeveralDatasets


@dataclass(frozen=True)
class Found:
    """What the sources hold.

    Attributes:
        photos: those of the datasets' samples in their order, and then those without labels.
        datasets: their samples are joined as `convert` joins them.
    """

    photos: list[NewPhoto]
    datasets: Sequence[Dataset] = ()


def read_sources(sources: Sequence[PathLike], project: Path, reading: Reading) -> Found:
    """Read the sources that are datasets, and list the photos of the others."""
    datasets, plain, beside = [], [], []
    for source in (Path(each).expanduser() for each in sources):
        check_links(source)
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
    labelled = [_new_photo(*each, root) for each in zip(samples, names, strict=True)]
    joined = iter(samples)
    datasets = [replace(each, samples=[*islice(joined, len(each.samples))]) for each in datasets]
    return Found([*labelled, *filter(_is_there, [*beside, *photos])], datasets)


def _is_there(photo: NewPhoto) -> bool:
    """Report a broken link in a folder, which must not keep the other photos out."""
    try:
        check_links(photo.path)
    except InputError as error:
        log.warning(f"{error} It is left out.")
        return False
    return True


def _new_photo(sample: Sample, name: str, root: Path | None) -> NewPhoto:
    assert sample.path is not None
    stated = stated_id(sample.id)
    number = stated if isinstance(stated, int) and abs(stated) < 2**53 else None
    if root:
        return NewPhoto(root, name, number)
    return NewPhoto(sample.path.parent, sample.path.name, number)


def _dataset(source: Path, reading: Reading) -> Dataset | None:
    if not source.exists() or (source.is_file() and source.suffix.lower() in SUFFIXES):
        return None
    if source.is_file() and is_video(source):
        raise UsageError(f"{source} is a video. Run owseg predict on it, and label its output.")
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
    return [
        NewPhoto(folder, path.relative_to(folder).as_posix())
        for path in sorted(files_under(folder))
        if (path.parent.resolve(), path.suffix.lower()) in kinds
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
