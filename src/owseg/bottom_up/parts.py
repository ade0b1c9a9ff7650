"""The `parts` verb."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import Source
from owseg.bottom_up.store import PartStore
from owseg.core.errors import InputError, UsageError, validated
from owseg.core.files import replacing
from owseg.core.images import PathLike, read_image, size_of
from owseg.core.instances import Instances
from owseg.core.layout import INSTANCES
from owseg.core.parallel import in_parallel
from owseg.core.progress import log, track
from owseg.core.rle import Size
from owseg.core.sample import Dataset, Sample
from owseg.formats.coco import CocoWriter, folder_info
from owseg.formats.datasets import annotation_files, read_dataset, with_images
from owseg.formats.sources import list_sources

DESCRIPTION = "Part masks from owseg"


@dataclass(frozen=True)
class PartsRun:
    """What `parts` wrote.

    Attributes:
        instances: the COCO file.
        images: how many images it lists.
        parts: how many masks they have.
        failures: a message for each image that was skipped.
    """

    instances: Path
    images: int
    parts: int
    failures: list[str]


def parts(
    data: PathLike,
    output: PathLike,
    *,
    source: PathLike = "selective-search",
    workers: int | None = None,
    images: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
) -> PartsRun:
    """Make ranked part masks, and write them to a store for training and to `instances.json`.

    Images that the store holds are not done again, so the same call continues a stopped one. An
    image that cannot be read is logged and skipped.

    Args:
        data: an annotation file, a dataset folder or a folder of photos.
        output: the folder to write to.
        source: `selective-search`, `mcg`, `grid`, or a COCO file of masks.
        workers: how many processes to use. By default one for each core.
        images: a dataset's images, if they are not in a usual place.
        settings: changes to the `part_` settings.
    """
    folder = Path(output)
    if workers is not None and workers < 1:
        raise UsageError(f"--workers must be at least 1, not {workers}.")
    store = PartStore(
        folder, Source.named(source, validated(PartSettings, settings or {}, "Settings"))
    )
    _check_output(folder, store.source)
    dataset, failures = _read_images(Path(data), images, folder, workers)
    failed = store.fill(dataset.samples, dataset, workers)
    failures += map(str, failed.values())
    for failure in failures:
        log.warning(f"Skipped: {failure}")
    samples = [sample for sample in dataset.samples if sample.id not in failed]
    if not samples:
        raise InputError(f"{data} has no image that could be read, so nothing was written.")

    info = {"description": DESCRIPTION, "source": store.source.name}
    names, root = _names(samples)
    with replacing(folder / INSTANCES) as path, path.open("w", encoding="utf-8") as file:
        writer = CocoWriter(file, "part", info | folder_info(root, folder))
        for name, sample in zip(names, track(samples, f"Writing {INSTANCES}"), strict=True):
            writer.add(name, store.read(sample))
        writer.finish()
    return PartsRun(folder / INSTANCES, writer.images, writer.objects, failures)


def _check_output(folder: Path, source: Source) -> None:
    """Only a file that an earlier call wrote may be replaced."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give -o a folder.")
    target = folder / INSTANCES
    if not target.exists():
        return
    with target.open("rb") as file:
        is_ours = file.read(200).startswith(f'{{"info": {{"description": "{DESCRIPTION}"'.encode())
    if not is_ours or (source.file and source.file.samefile(target)):
        raise UsageError(f"{target} would be overwritten. Give -o another folder, or delete it.")


def _read_images(
    data: Path, images: PathLike | None, output: Path, workers: int | None
) -> tuple[Dataset, list[str]]:
    own = (output / INSTANCES).resolve()
    if not data.is_dir() or any(file.resolve() != own for file in annotation_files(data)):
        return with_images(read_dataset(data), images), []
    listed = list_sources([data])
    samples, failures = [], list(listed.problems)
    sizes = in_parallel(_size, [data / name for name in listed.images], workers, "Checking images")
    for name, size in zip(listed.images, sizes, strict=True):
        if isinstance(size, InputError):
            failures.append(str(size))
        else:
            samples.append(Sample(name, (name,), size, Instances.empty(size), data / name))
    return Dataset(data, samples, ()), failures


def _size(path: Path) -> Size | InputError:
    try:
        return size_of(read_image(path))
    except InputError as error:
        return error


def _names(samples: list[Sample]) -> tuple[list[str], Path | None]:
    """Give the names under which the images were found, and their folder if they share one."""
    names, folders = [], set()
    for sample in samples:
        assert sample.path is not None
        found = sample.path
        name = next(
            (each for each in sample.names if found.as_posix().endswith(each)), sample.names[0]
        )
        names.append(name)
        folders.add(Path(found.as_posix().removesuffix(name)))
    return names, folders.pop() if len(folders) == 1 else None
