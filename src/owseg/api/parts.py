"""The `parts` verb."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from owseg.api.migration import migrate_part_store
from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import SAM, PartSource
from owseg.bottom_up.store import PartStore
from owseg.core.distributed import on_rank_zero
from owseg.core.errors import InputError, UsageError, validated
from owseg.core.extras import require
from owseg.core.progress import log, track
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import remove_partial_files
from owseg.core.storage.layout import INSTANCES, STORE
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, inspect
from owseg.datasets.photo_paths import output_names
from owseg.datasets.unlabelled import folder_samples
from owseg.formats.split_files import NoDataset
from owseg.formats.writers import COCO, Exporter
from owseg.formats.writing import Export, Picture

DESCRIPTION = "Part masks from owseg"
LABEL = "part"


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
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    **reading: Unpack[Reading],
) -> PartsRun:
    """Make ranked part masks, and write them to a store for training and to `instances.json`.

    Images that the store holds are not done again, so the same call continues a stopped one. An
    image that cannot be read is logged and skipped.

    Args:
        data: an annotation file, a dataset folder or a folder of photos.
        output: the folder to write to.
        source: `selective-search`, `mcg`, `grid`, `sam`, or a COCO file of masks.
        workers: how many processes to use. By default one for each core.
        settings: changes to the `part_` settings.
        resume: say so if there is nothing to continue. Stored parts are used either way.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"`workers` must be at least 1, not {workers}.")
    part_settings = validated(PartSettings, settings or {}, "Settings")
    store = PartStore(Path(output), _source(source, part_settings))
    with OutputFolder(output, shared=True) as folder:
        on_rank_zero(lambda: _prepare(folder, store.source))
        if resume and not store.home.exists():
            log.warning(f"{output} has no parts with these settings, so the run starts afresh.")
        dataset, failures = _read_images(Path(data), reading, folder.path, workers)
        failed = store.fill(dataset.samples, dataset, workers)
        failures += map(str, failed.values())
        for failure in failures:
            log.warning(f"Skipped: {failure}")
        samples = [sample for sample in dataset.samples if sample.id not in failed]
        if not samples:
            raise InputError(f"{data} has no image that could be read, so nothing was written.")
        images, count = on_rank_zero(lambda: _export(store, samples, folder))
    return PartsRun(folder.path / INSTANCES, images, count, failures)


def _source(name: PathLike, settings: PartSettings) -> PartSource:
    if name != SAM:
        return PartSource.named(name, settings)
    # Only this source needs torch, which takes seconds to load.
    require("train", "Making parts with SAM")
    from owseg.nn.devices import pick_device
    from owseg.training.learned_parts import sam_source

    return sam_source(settings, pick_device(None))


def _prepare(folder: OutputFolder, source: PartSource) -> None:
    remove_partial_files(folder.path_of(f"{STORE}/{source.name}").parent)
    migrate_part_store(folder)
    folder.refuse_changed([INSTANCES])
    target = folder.path / INSTANCES
    if source.file and target.exists() and source.file.samefile(target):
        raise UsageError(
            f"{target} is the `source`, and would be overwritten. Give `output` another folder."
        )


def _export(store: PartStore, samples: list[Sample], folder: OutputFolder) -> tuple[int, int]:
    info = {"description": DESCRIPTION, "source": store.source.name}
    names, root = output_names(samples)
    with folder.writing() as staging:
        exporter = Exporter(staging, [COCO], Export({LABEL: 1}, info, root, output=folder.path))
        for i, sample in enumerate(track(samples, f"Writing {INSTANCES}")):
            found = store.read(sample)
            labelled = replace(found, categories=np.full(len(found), LABEL))
            exporter.add(Picture(i + 1, str(i + 1), names[i], labelled, None))
        exporter.finish()
    return exporter.images, exporter.objects


def _read_images(
    data: Path, reading: Reading, output: Path, workers: int | None
) -> tuple[Dataset, list[str]]:
    # Where the output lies among the photos, an earlier call's file is no dataset of the user's.
    if [file.resolve() for file in data.glob("*.json")] != [(output / INSTANCES).resolve()]:
        with suppress(NoDataset):
            found = inspect(data, True, **reading)
            return found.sound_part(), [str(error) for error in found.errors]
    samples, failures = folder_samples(data, reading.get("exif") != "ignore", workers)
    return Dataset(data, samples, ()), failures
