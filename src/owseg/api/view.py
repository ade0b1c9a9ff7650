"""The `view` verb."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from owseg.core.errors import InputError, UsageError
from owseg.core.instances import Instances
from owseg.core.layout import PAGE, PAGE_FILES, marked, refuse_to_overwrite
from owseg.core.parallel import in_parallel
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, inspect
from owseg.datasets.photo_paths import output_names
from owseg.datasets.results import read_results
from owseg.viewer.page import write_page
from owseg.viewer.sheets import write_sheet

MOST_FAILURES_SHOWN = 20
FEWEST_TO_SHARE = 100


@dataclass(frozen=True)
class View:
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
) -> View:
    """Write a page that shows a dataset's masks, and which of them predictions find.

    Args:
        data: an annotation file or dataset folder. Masks that have scores are shown as predictions.
        output: the folder to write to. By default a new temporary one.
        predictions: one or two COCO results lists or dataset files.
    """
    files = [predictions] if isinstance(predictions, str | os.PathLike) else list(predictions)
    if len(files) > 2:
        raise UsageError("Give --predictions once, or twice to compare two files.")
    if output is not None:
        refuse_to_overwrite(Path(output), (PAGE, PAGE_FILES))
    found = inspect(data, True, **reading)
    failures, samples = [str(error) for error in found.errors], found.sound_part().samples
    if not samples:
        raise InputError(failures[0] if failures else f"{data} has no images.")
    found.log_warnings()
    for failure in failures[:MOST_FAILURES_SHOWN]:
        log.warning(f"Skipped: {failure}")
    results = [_by_id(Path(file), found.dataset) for file in files]
    jobs: list[Job] = [
        (i, s, s.objects, [each[s.id] for each in results]) for i, s in enumerate(samples)
    ]
    names = [str(file) for file in files]
    if (
        not files
        and all(sample.is_scored for sample in samples)
        and any(len(s.objects) for s in samples)
    ):
        jobs, names = [(i, s, None, [s.objects]) for i, s in enumerate(samples)], ["predictions"]

    folder = Path(tempfile.mkdtemp(prefix="owseg-view-") if output is None else output)
    workers = None if len(jobs) >= FEWEST_TO_SHARE else 1
    sheets = in_parallel(partial(_sheet, marked(folder / PAGE_FILES)), jobs, workers, "Drawing")
    images = [
        {"name": name, "number": number} | figures
        for number, (name, figures) in enumerate(zip(output_names(samples)[0], sheets, strict=True))
    ]
    write_page(
        folder,
        found.dataset.source.name or str(data),
        names,
        images,
        failures[:MOST_FAILURES_SHOWN],
    )
    return View(folder / PAGE, len(images), failures)


def _by_id(file: Path, dataset: Dataset) -> dict[str, Instances]:
    results = read_results(file, dataset)
    if not results.has_masks:
        raise InputError(f"{file} holds boxes alone, and the page matches masks.")
    return {
        sample.id: each for sample, each in zip(dataset.samples, results.predictions, strict=True)
    }


Job = tuple[int, Sample, Instances | None, list[Instances]]


def _sheet(folder: Path, job: Job) -> dict[str, Any]:
    number, sample, truth, results = job
    return write_sheet(folder, number, sample.photo(), truth, results)
