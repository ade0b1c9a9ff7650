"""The `predict` verb."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from owseg.core.errors import InputError, OwsegError
from owseg.core.images import ImageLike, PathLike, read_image
from owseg.core.layout import INSTANCES, OVERLAYS, PAGE, PAGE_FILES, STAGES, refuse_to_overwrite
from owseg.core.progress import log, track
from owseg.formats.export import LOCAL_FILES, Export, Picture
from owseg.formats.sources import list_sources
from owseg.formats.writers import COCO, Exporter, output_of
from owseg.inference.loading import as_model
from owseg.inference.model import Model, check_request
from owseg.viewer.page import Gallery

COCO_NAME = re.compile(r"\d{12}", re.ASCII)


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
        formats: what to write besides `coco`, each in a folder of its name.
        url_prefix: what turns a photo's name into its address, for Label Studio.
        label: the name of the one category that all objects get.
        stages: also draw the steps that lead to each answer, in `stages/`.
        device: as for `load`.
        settings: as for `load`.
    """
    folder = Path(output)
    check_request(proposals, min_score)
    formats = [COCO, *([formats] if isinstance(formats, str) else formats)]
    pictures = [PAGE, PAGE_FILES, OVERLAYS, *[STAGES] * stages]
    refuse_to_overwrite(folder, [*map(output_of, formats), *pictures])
    is_single = isinstance(sources, str | os.PathLike | Image.Image | np.ndarray)
    listed = list_sources([sources] if is_single else sources)  # type: ignore[list-item, arg-type]
    if not listed.images:
        raise InputError("\n".join(listed.problems) or "No images were given.")
    failures = list(listed.problems)
    for problem in failures:
        log.warning(f"Skipped: {problem}")
    loaded = as_model(model, device, settings)

    info = {"description": "Model-labelled by owseg", "model": loaded.name}
    exporter = Exporter(folder, formats, Export((label,), info, listed.root, url_prefix))
    gallery, ids = Gallery(folder), _coco_ids(listed.images)
    stopped_by: BaseException | None = None
    try:
        for name, source in track(list(listed.images.items()), "Segmenting"):
            if photo := _read_or_skip(source, failures):
                objects = loaded.predict(photo, proposals, min_score)
                steps = loaded.stages(photo, proposals) if stages else None
                labelled = replace(objects, categories=np.full(len(objects), label))
                number = ids.get(name, exporter.images + 1)
                exporter.add(
                    Picture(
                        number,
                        str(number),
                        name,
                        labelled,
                        source if isinstance(source, Path) else photo,
                    )
                )
                gallery.add(name, photo, objects, steps)
    except (Exception, KeyboardInterrupt) as error:
        stopped_by = error
    exporter.finish()
    if not gallery.images:
        raise stopped_by or InputError("No image could be read, so nothing was written.")
    gallery.write(failures)
    if stopped_by:
        log.warning(f"Stopped early. {folder} holds the first {exporter.images} images.")
        raise stopped_by
    outputs = {name: folder / output_of(name) for name in formats if name != COCO}
    return PredictionRun(
        folder / INSTANCES, folder / PAGE, exporter.images, exporter.objects, failures, outputs
    )


def _coco_ids(names: Collection[str]) -> dict[str, int]:
    """COCO's photos are named by their ids, which its evaluation server wants back."""
    ids = {name: int(stem) for name in names if COCO_NAME.fullmatch(stem := Path(name).stem)}
    return ids if len(set(ids.values())) == len(names) else {}


def _read_or_skip(source: ImageLike, failures: list[str]) -> Image.Image | None:
    try:
        return read_image(source)
    except OwsegError as error:
        log.warning(f"Skipped: {error}")
        failures.append(str(error))
        return None
