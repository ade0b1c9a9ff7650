"""The `view` verb."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from owseg.core.errors import InputError, UsageError
from owseg.core.instances import Instances
from owseg.core.parallel import in_parallel
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import relative_path
from owseg.core.storage.layout import PAGE, PAGE_FILES, shown_name
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, inspect
from owseg.datasets.photo_paths import output_names
from owseg.datasets.results import read_results
from owseg.datasets.sources import common_folder
from owseg.viewer.page import MOST_FAILURES_SHOWN, save_files, write_page
from owseg.viewer.sheets import draw_sheet

FEWEST_TO_SHARE = 100
SNAP_BROWSERS = ("firefox", "chromium", "brave", "opera", "vivaldi")

Job = tuple[int, Sample, Instances | None, list[Instances]]
"""An image's number, its sample, its annotations if it has any, and each set of predictions."""


@dataclass(frozen=True)
class ViewRun:
    """The page, how many images it shows, and a message for each error that left one out."""

    page: Path
    images: int
    failures: list[str]


def view(
    data: PathLike,
    output: PathLike | None = None,
    *,
    predictions: PathLike | Sequence[PathLike] = (),
    **reading: Unpack[Reading],
) -> ViewRun:
    """Write a page that shows a dataset's masks, and which of them predictions find.

    Args:
        data: an annotation file or dataset folder. Masks that have scores are shown as predictions.
        output: the folder to write to. By default a new temporary one, which lies in
            ~/owseg-views if a browser is installed as a snap.
        predictions: one or two COCO results lists or dataset files.
    """
    files = [predictions] if isinstance(predictions, str | os.PathLike) else list(predictions)
    if len(files) > 2:
        raise UsageError("`predictions` takes one file, or two to compare.")
    with OutputFolder(_temporary_folder() if output is None else output) as folder:
        folder.refuse_existing([PAGE, PAGE_FILES])
        found = inspect(data, True, **reading)
        failures, samples = [str(error) for error in found.errors], found.sound_part().samples
        if not samples:
            raise InputError(failures[0] if failures else f"{data} has no images.")
        found.log_warnings()
        for failure in failures[:MOST_FAILURES_SHOWN]:
            log.warning(f"Skipped: {failure}")
        jobs, names = _jobs(samples, [Path(file) for file in files], found.dataset)
        source = found.dataset.source.resolve()
        with folder.writing() as staging:
            images = _write_sheets(staging, jobs)
            root = source if source.is_dir() else source.parent
            write_page(staging, source.name, names, images, failures, root, len(found.failed))
    return ViewRun(folder.path / PAGE, len(images), failures)


def _temporary_folder() -> str:
    """Make a folder that a browser can read. A snap sees neither /tmp nor hidden folders."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  (It never raises.)
    if any(os.path.isdir(home / "snap" / name) for name in SNAP_BROWSERS):  # noqa: PTH112
        with suppress(OSError):
            (home / "owseg-views").mkdir(exist_ok=True)
            return tempfile.mkdtemp(dir=home / "owseg-views")
    return tempfile.mkdtemp(prefix="owseg-view-")


def _jobs(
    samples: list[Sample], files: list[Path], dataset: Dataset
) -> tuple[list[Job], list[str]]:
    """Return what to draw for each image, and a name for each set of predictions."""
    is_scored = all(s.is_scored for s in samples) and any(len(s.objects) for s in samples)
    if is_scored and not files:
        return [(i, s, None, [s.objects]) for i, s in enumerate(samples)], ["predictions"]
    results = [_by_id(file, dataset) for file in files]
    jobs: list[Job] = [
        (i, s, s.objects, [each[s.id] for each in results]) for i, s in enumerate(samples)
    ]
    paths = [file.resolve() for file in files]
    root = common_folder([path.parent for path in paths]) if paths else Path()
    return jobs, [relative_path(path, root) for path in paths]


def _write_sheets(folder: Path, jobs: list[Job]) -> list[dict[str, Any]]:
    workers = None if len(jobs) >= FEWEST_TO_SHARE else 1
    names, root = output_names([sample for _, sample, _, _ in jobs])
    images = []
    for number, (files, figures) in enumerate(in_parallel(_sheet, jobs, workers, "Drawing")):
        save_files(folder, files)
        images.append({"name": shown_name(names[number], root), "number": number} | figures)
    return images


def _by_id(file: Path, dataset: Dataset) -> dict[str, Instances]:
    results = read_results(file, dataset)
    if not results.has_masks:
        raise InputError(f"{file} holds boxes alone, and the page matches masks.")
    return {
        sample.id: each for sample, each in zip(dataset.samples, results.predictions, strict=True)
    }


def _sheet(job: Job) -> tuple[dict[str, bytes], dict[str, Any]]:
    number, sample, truth, results = job
    return draw_sheet(number, sample.photo(), truth, results)
