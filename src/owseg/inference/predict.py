"""The `predict` verb."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from owseg.core.errors import InputError, OwsegError, UsageError
from owseg.core.files import replacing
from owseg.core.images import ImageLike, PathLike, read_image
from owseg.core.layout import INSTANCES, OVERLAYS, PAGE, STAGES
from owseg.core.progress import log, track
from owseg.formats.coco import CocoWriter, folder_info
from owseg.formats.sources import list_sources
from owseg.inference.loading import as_model
from owseg.inference.model import Model, check_request
from owseg.viewer.page import Gallery

FORMATS = ("coco",)


@dataclass(frozen=True)
class PredictionRun:
    """What `predict` wrote.

    Attributes:
        instances: the COCO file.
        page: the page that shows the overlays.
        images: how many images were segmented.
        objects: how many masks they gave.
        failures: a message for each source that was skipped.
    """

    instances: Path
    page: Path
    images: int
    objects: int
    failures: list[str]


def predict(
    sources: ImageLike | Iterable[ImageLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    proposals: int | None = None,
    min_score: float | None = None,
    formats: Sequence[str] = FORMATS,
    label: str = "object",
    stages: bool = False,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> PredictionRun:
    """Segment images, and write `instances.json`, overlays and `index.html`.

    An image that cannot be read is logged and skipped. After an interrupt or a crash, the files
    hold the images that were finished.

    Args:
        sources: files, folders, globs, PIL images and RGB arrays, or one of them.
        output: a folder that holds no earlier results.
        model: a loaded model, or anything that `load` takes.
        proposals: as for `Model.predict`.
        min_score: as for `Model.predict`.
        formats: what to write. There is only `coco`.
        label: the name of the one category that all objects get.
        stages: also draw the steps that lead to each answer, in `stages/`.
        device: as for `load`.
        settings: as for `load`.
    """
    folder = Path(output)
    check_request(proposals, min_score)
    _check_output(folder, formats, stages)
    is_single = isinstance(sources, str | os.PathLike | Image.Image | np.ndarray)
    listed = list_sources([sources] if is_single else sources)  # type: ignore[list-item, arg-type]
    if not listed.images:
        raise InputError("\n".join(listed.problems) or "No images were given.")
    failures = list(listed.problems)
    for problem in failures:
        log.warning(f"Skipped: {problem}")
    loaded = as_model(model, device, settings)

    info: dict[str, Any] = {"description": "Model-labelled by owseg", "model": loaded.name}
    info |= folder_info(listed.root, folder)
    gallery = Gallery(folder)
    stopped_by: BaseException | None = None
    with replacing(folder / INSTANCES) as path, path.open("w", encoding="utf-8") as file:
        writer = CocoWriter(file, label, info)
        try:
            for name, source in track(list(listed.images.items()), "Segmenting"):
                if photo := _read_or_skip(source, failures):
                    objects = loaded.predict(photo, proposals, min_score)
                    steps = loaded.stages(photo, proposals) if stages else None
                    writer.add(name, objects)
                    gallery.add(name, photo, objects, steps)
        except (Exception, KeyboardInterrupt) as error:
            stopped_by = error
        writer.finish()
        if not writer.images:  # An empty result would only stand in the way of the next try.
            raise stopped_by or InputError("No image could be read, so nothing was written.")
    gallery.write(failures)
    if stopped_by:
        log.warning(f"Stopped early. {folder} holds the first {writer.images} images.")
        raise stopped_by
    return PredictionRun(folder / INSTANCES, folder / PAGE, writer.images, writer.objects, failures)


def _check_output(folder: Path, formats: Sequence[str], stages: bool) -> None:
    if unknown := [name for name in formats if name not in FORMATS]:
        raise UsageError(f"There is no format {unknown[0]!r}. Choose from: {', '.join(FORMATS)}.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give -o a folder.")
    if earlier := [
        name
        for name in (INSTANCES, PAGE, OVERLAYS, *([STAGES] * stages))
        if (folder / name).exists()
    ]:
        raise UsageError(
            f"{folder} already holds {', '.join(earlier)}. Give -o another folder, or delete them."
        )


def _read_or_skip(source: ImageLike, failures: list[str]) -> Image.Image | None:
    try:
        return read_image(source)
    except OwsegError as error:
        log.warning(f"Skipped: {error}")
        failures.append(str(error))
        return None
