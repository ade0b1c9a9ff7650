"""The `convert` verb."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from owseg.core.errors import InputError, UsageError
from owseg.core.images import exif_orientation
from owseg.core.layout import refuse_to_overwrite
from owseg.core.progress import log, track
from owseg.core.sample import Sample
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, labels_in, read_dataset
from owseg.datasets.photo_paths import output_names
from owseg.formats.annotations import UNNAMED
from owseg.formats.records import stated_id
from owseg.formats.writers import WRITERS, Exporter, output_of
from owseg.formats.writing import LOCAL_FILES, Export, Picture


@dataclass(frozen=True)
class Conversion:
    """The file or folder of each format, and how many images and objects each has."""

    outputs: dict[str, Path]
    images: int
    objects: int


def convert(
    data: PathLike,
    output: PathLike,
    *,
    formats: str | Sequence[str],
    url_prefix: str = LOCAL_FILES,
    photos: bool = True,
    **reading: Unpack[Reading],
) -> Conversion:
    """Write a dataset, or the output of `predict`, in other formats.

    Args:
        data: an annotation file or dataset folder.
        output: a folder that holds none of these formats yet.
        formats: their names.
        url_prefix: what turns a photo's name into its address, for Label Studio.
        photos: whether to check the photos, and copy them for the tools that want them near.
    """
    folder, formats = Path(output), [formats] if isinstance(formats, str) else formats
    if not formats or (not photos and "cutouts" in formats):
        raise UsageError("Give --format at least once. For cutouts, leave out --no-photos.")
    outputs = {name: folder / output_of(name) for name in formats}
    refuse_to_overwrite(folder, [path.name for path in outputs.values()])
    dataset = read_dataset(data, photos, **reading)
    if not dataset.samples:
        raise InputError(f"{data} has no images.")
    samples = [_labelled(sample) for sample in dataset.samples]
    labels = tuple(dict.fromkeys([*dataset.categories, *labels_in(samples)])) or (UNNAMED,)
    names, root = output_names(samples)
    info = {"description": f"Converted by owseg from {dataset.source.name}"}
    exporter = Exporter(folder, formats, Export(labels, info, root, url_prefix))
    keeps_ids = all(isinstance(stated_id(sample.id), int) for sample in samples)
    for i, (sample, name) in enumerate(
        zip(track(samples, "Converting"), names, strict=True), start=1
    ):
        photo = sample.path if photos else None
        is_turned = photo and not sample.is_upright and exif_orientation(photo) > 1
        number = int(sample.id) if keeps_ids else i
        exporter.add(
            Picture(
                number,
                sample.id,
                name,
                sample.objects,
                sample.photo() if is_turned else photo,
                sample.split,
            )
        )
    exporter.finish()
    _log_losses(samples, formats)
    return Conversion(outputs, exporter.images, exporter.objects)


def _labelled(sample: Sample) -> Sample:
    labels = sample.objects.categories
    assert labels is not None
    return replace(
        sample, objects=replace(sample.objects, categories=np.where(labels == "", UNNAMED, labels))
    )


def _log_losses(samples: list[Sample], formats: Sequence[str]) -> None:
    is_drawn = [sample.objects.masks.areas() > 0 for sample in samples]
    if empty := sum(int((~each).sum()) for each in is_drawn):
        log.warning(f"{empty} annotations have no pixels, and are left out.")
    crowds = sum(
        int((s.objects.is_crowd & each).sum()) for s, each in zip(samples, is_drawn, strict=True)
    )
    if crowds and (lacking := [name for name in formats if not WRITERS[name].has_crowds]):
        log.warning(
            f"{crowds} crowd regions are left out of {', '.join(lacking)}, which cannot mark them."
        )
