"""The `predict` verb."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from owseg.api.journal import Journal
from owseg.api.prediction_job import Batch
from owseg.core.distributed import check_same_job, is_rank_zero, on_rank_zero, world_size
from owseg.core.errors import InputError
from owseg.core.images import ImageLike
from owseg.core.instances import Instances
from owseg.core.layout import (
    INSTANCES,
    OVERLAYS,
    PAGE,
    PAGE_FILES,
    STAGES,
    VIDEOS,
    refuse_to_overwrite,
)
from owseg.core.progress import log
from owseg.core.types import PathLike
from owseg.datasets.media import Photos
from owseg.formats.writers import COCO, output_of
from owseg.formats.writing import LOCAL_FILES, Export
from owseg.inference.loading import as_model
from owseg.inference.model import Model, check_request
from owseg.viewer.panels import Panels


@dataclass(frozen=True)
class PredictionRun:
    """What `predict` wrote.

    Attributes:
        instances: the COCO file.
        page: the page that shows the masks.
        images: how many images were segmented.
        objects: how many masks they gave.
        failures: a message for each source that was skipped.
        outputs: the folder of each further format.
    """

    instances: Path
    page: Path
    images: int
    objects: int
    failures: list[str]
    outputs: dict[str, Path]


def predict(
    sources: ImageLike | Iterable[ImageLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    proposals: int | None = None,
    min_score: float | None = None,
    formats: str | Sequence[str] = (),
    url_prefix: str = LOCAL_FILES,
    label: str = "object",
    tile: bool | int = False,
    one_owner: bool = False,
    every: int = 1,
    stages: bool = False,
    resume: bool = False,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> PredictionRun:
    """Segment images, and write `instances.json`, overlays and `index.html`.

    An image that cannot be read is logged and skipped. After an interrupt or an error, the files
    hold the images that were finished.

    Args:
        sources: files, folders, globs, videos, PIL images and RGB arrays, or one of them.
        output: a folder that holds no earlier results, unless they are resumed.
        model: a loaded model, or anything that `load` takes.
        proposals: as for `Model.predict`.
        min_score: as for `Model.predict`.
        formats: what to write besides `coco`, each in a folder of its name.
        url_prefix: what turns a photo's name into its address, for Label Studio.
        label: the name of the one category that all objects get.
        tile: as for `Model.predict`.
        one_owner: as for `Model.predict`.
        every: take every n-th frame of a video.
        stages: also draw the steps that lead to each answer, in `stages/`.
        resume: do only the images that an earlier call has not finished, or that have changed.
        device: as for `load`.
        settings: as for `load`.
    """
    folder = Path(output)
    check_request(proposals, min_score, tile)
    formats = list(dict.fromkeys([COCO, *([formats] if isinstance(formats, str) else formats)]))
    outputs, journal = {name: folder / output_of(name) for name in formats}, Journal(folder)
    goes_on = on_rank_zero(
        lambda: _check_output(folder, formats, stages, resume and journal.exists())
    )
    is_single = isinstance(sources, str | os.PathLike | Image.Image | np.ndarray)
    listed = Photos([sources] if is_single else sources, every)  # type: ignore[list-item, arg-type]
    if not listed.images:
        raise InputError("\n".join(listed.problems) or "No images were given.")
    check_same_job([folder.name, *listed.images], "the same photos and -o")
    for problem in listed.problems * is_rank_zero():
        log.warning(f"Skipped: {problem}")
    loaded = as_model(model, device, settings)
    request = {
        "model": f"{loaded.name} {loaded.digest}",
        "proposals": proposals,
        "min_score": min_score,
        "tile": tile,
        "one_owner": one_owner,
        "stages": stages,
        "formats": sorted(formats),
    }
    on_rank_zero(
        lambda: journal.resume(request, [*outputs.values()]) if goes_on else journal.start(request)
    )
    info = {"description": "Model-labelled by owseg", "model": loaded.name}
    export = Export((label,), info, listed.root, url_prefix)
    job = Batch(folder, listed, journal)

    def segment(photo: Image.Image) -> tuple[Instances, Panels | None]:
        objects = loaded.predict(photo, proposals, min_score, tile=tile, one_owner=one_owner)
        return objects, loaded.stages(photo, None if tile else proposals) if stages else None

    try:
        job.run(segment)
    except (Exception, KeyboardInterrupt):
        # A team cannot meet any more, and leaves the files to --resume.
        if world_size() == 1 and (images := job.write(formats, export, job.failures())[0]):
            log.warning(f"Stopped early. {folder} holds {images} images. Go on with --resume.")
        raise
    failures = job.failures()
    images, objects = on_rank_zero(lambda: job.write(formats, export, failures))
    if not images:
        if not goes_on:
            on_rank_zero(journal.remove)
        raise InputError("No image could be read, so nothing was written.")
    del outputs[COCO]
    return PredictionRun(folder / INSTANCES, folder / PAGE, images, objects, failures, outputs)


def _check_output(folder: Path, formats: list[str], stages: bool, goes_on: bool) -> bool:
    if not goes_on:
        pictures = [PAGE, PAGE_FILES, OVERLAYS, VIDEOS, *[STAGES] * stages]
        refuse_to_overwrite(folder, [*map(output_of, formats), *pictures])
    return goes_on
