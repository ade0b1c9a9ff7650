"""The `convert` verb."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from owseg.core.errors import InputError, UsageError
from owseg.core.gps import copy_without_gps
from owseg.core.images import exif_orientation
from owseg.core.measuring import ObjectFilter
from owseg.core.progress import track
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.layout import FreeNames, marked
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.joining import join_classes, join_samples
from owseg.datasets.loading import Reading, labels_in, read_dataset
from owseg.datasets.photo_paths import output_names, unpacked_folder
from owseg.formats.annotations import class_name
from owseg.formats.records import stated_id
from owseg.formats.tools.labelme import IGNORE
from owseg.formats.writers import Exporter, output_of
from owseg.formats.writing import LOCAL_FILES, VAL_SHARE, Export, Picture, placed

COCO_IMAGES = "coco-images"


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Attributes:
        outputs: the file or folder of each format.
        objects: how many there are, without crowds.
        classes: the id of each class, as COCO numbers them.
        has_new_ids: whether any of those is not the one that the data has.
    """

    outputs: dict[str, Path]
    images: int
    objects: int
    classes: dict[str, int]
    has_new_ids: bool


def convert(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    formats: str | Sequence[str],
    classes: str | Sequence[str] | None = None,
    val_share: float = VAL_SHARE,
    tolerance: float = 0,
    url_prefix: str = LOCAL_FILES,
    photos: bool = True,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    drop_border: bool = False,
    **reading: Unpack[Reading],
) -> Conversion:
    """Write datasets, or the output of `predict`, as one dataset in other formats.

    Args:
        data: an annotation file or dataset folder, or several, whose classes are joined by name.
        output: a folder that holds none of these formats yet.
        formats: their names.
        classes: all classes in the order of their ids, as a list or with commas between them.
            By default they keep the ids that they have, and otherwise are sorted by name.
        val_share: the share of photos that YOLO's data.yaml holds out, if the data has no split.
        tolerance: how many pixels a polygon may stray from its mask. With 0 it is exact.
        url_prefix: what turns a photo's name into its address, for Label Studio.
        photos: whether to check the photos, and copy them for the tools that want them near.
            Without them, nothing has a colour or a place on a map.
        pixel_size: the side of a pixel, such as "0.5um", for `csv` and `geojson`. By
            default a GeoTIFF is measured in metres, and any other image in pixels.
        min_area: leave out objects of fewer pixels.
        max_area: leave out objects of more pixels.
        drop_border: leave out objects that touch the image's border.
    """
    sources = [data] if isinstance(data, str | os.PathLike) else list(data)
    folder, formats = Path(output), [formats] if isinstance(formats, str) else formats
    if not sources:
        raise UsageError("Name at least one dataset.")
    if not formats:
        raise UsageError("Give `formats` at least once.")
    if not photos and "cutouts" in formats:
        raise UsageError("Cutouts need the photos. Leave out `photos=False`.")
    outputs, listed = {name: folder / output_of(name) for name in formats}, class_list(classes)
    options = Export(
        {}, url_prefix=url_prefix, tolerance=tolerance, val_share=val_share, pixel_size=pixel_size
    )
    wanted = ObjectFilter(min_area, max_area, drop_border)
    with OutputFolder(folder) as out:
        out.refuse_existing(path.name for path in outputs.values())
        datasets = [_read(source, photos, reading) for source in sources]
        samples = join_samples(datasets)
        ids = join_classes(datasets, labels_in(samples), listed)
        crowd_label = _crowd_label(samples, ids)
        if wanted != ObjectFilter():
            samples = [_filtered(sample, wanted) for sample in samples]
        names, root = output_names(samples)
        if has_copies := photos and _needs_copies(samples, formats):
            out.refuse_existing([COCO_IMAGES])
            names, root = [str(name) for name in map(FreeNames().take, names)], folder / COCO_IMAGES
        origin = ", ".join(dataset.source.name for dataset in datasets)
        info = {"description": f"Converted by owseg from {origin}"}
        export = replace(
            options,
            ids=ids,
            crowd_label=crowd_label,
            info=info,
            photos=root,
            output=folder,
            is_tracked=any(sample.objects.track_ids is not None for sample in samples),
        )
        with out.writing() as staging:
            exporter = Exporter(staging, formats, export)
            _write(exporter, samples, names, photos)
            if has_copies:
                _copy_photos(samples, names, marked(staging / COCO_IMAGES))
    exporter.log_losses()
    has_new_ids = any(dataset.class_ids != ids for dataset in datasets)
    return Conversion(outputs, exporter.images, exporter.objects, ids, has_new_ids)


def class_list(classes: str | Sequence[str] | None) -> list[str] | None:
    if classes is None:
        return None
    names = (
        [name.strip() for name in classes.split(",")] if isinstance(classes, str) else list(classes)
    )
    names = [class_name(name) for name in names]
    if not names or not all(names) or len(set(names)) < len(names):
        raise UsageError(f"`classes` must name each class once, and no name may be empty: {names}.")
    return names


def _crowd_label(samples: list[Sample], ids: dict[str, int]) -> str:
    """Return LabelMe's label for crowds, if it is no object's class and not the only one."""
    if IGNORE not in ids or len(ids) == 1:
        return ""
    singles = [replace(each, objects=each.objects[~each.objects.is_crowd]) for each in samples]
    return "" if IGNORE in labels_in(singles) else IGNORE


def _filtered(sample: Sample, wanted: ObjectFilter) -> Sample:
    """Crowds stay, and so do annotations without pixels, which the exporter counts."""
    objects = sample.objects
    is_exempt = objects.is_crowd | (objects.masks.areas() == 0)
    return replace(sample, objects=objects[is_exempt | wanted.keeps(objects.masks)])


def _read(source: PathLike, photos: bool, reading: Reading) -> Dataset:
    dataset = read_dataset(source, photos, **reading)
    if not dataset.samples:
        raise InputError(f"{source} has no images.")
    return dataset


def _needs_copies(samples: list[Sample], formats: Sequence[str]) -> bool:
    """Return whether a COCO file would otherwise refer to the cache of embedded photos."""
    cache = unpacked_folder()
    is_embedded = any(sample.path and sample.path.is_relative_to(cache) for sample in samples)
    return is_embedded and not {"coco", "coco-polygons"}.isdisjoint(formats)


def _copy_photos(samples: list[Sample], names: list[str], folder: Path) -> None:
    for sample, name in zip(samples, names, strict=True):
        assert sample.path is not None
        copy_without_gps(sample.path, placed(folder / name))


def _write(exporter: Exporter, samples: list[Sample], names: list[str], photos: bool) -> None:
    keeps_ids = all(isinstance(stated_id(sample.id), int) for sample in samples)
    named = zip(track(samples, "Converting"), names, strict=True)
    for position, (sample, name) in enumerate(named, start=1):
        path = sample.path if photos else None
        # A copy would show turned in tools, and no longer fit masks that were drawn unturned.
        is_turned = path and not sample.is_upright and exif_orientation(path) > 1
        photo = sample.photo() if is_turned else path
        number = int(sample.id) if keeps_ids else position
        is_finished = bool(sample.is_finished)
        exporter.add(
            Picture(
                number,
                sample.id,
                name,
                sample.objects,
                photo,
                sample.split,
                is_finished,
                sample.frame,
            )
        )
    exporter.finish()
