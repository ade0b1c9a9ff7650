"""COCO dataset files, which LVIS shares: reading annotations, and writing predictions."""

import json
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.progress import log
from owseg.core.rle import Size
from owseg.core.sample import Dataset, Sample
from owseg.formats.coco_objects import Outline, gather, read_outline
from owseg.formats.records import id_text, number, read_json, reading

Annotation = tuple[Outline, str, bool, float]
"""An outline, its class, whether it is a crowd, and its stated area or NaN."""

MOST_PIXELS = 2**31
"""Run lengths are 32-bit."""


def read_coco(path: Path) -> Dataset:
    """Read every image and annotation. Annotation ids are not used, so they may be anything."""
    content = read_json(path)
    if not is_dataset(content):
        raise InputError(f"{path} is not a COCO dataset: it needs lists of images and annotations.")
    with reading(path, "categories"):
        names = {id_text(kind["id"]): str(kind["name"]) for kind in content.get("categories") or ()}
    images = read_images(content, path)
    found: dict[str, list[Annotation]] = defaultdict(list)
    for position, record in enumerate(content["annotations"]):
        with reading(path, f"annotations[{position}]"):
            image_id = id_text(record["image_id"])
            if image_id not in images:
                raise ValueError(f"its image {image_id} is not among the file's images")
            found[image_id].append(_annotation(record, images[image_id].size, names))
    if maskless := sum(not each[0].counts for group in found.values() for each in group):
        log.warning(f"{path}: {maskless} annotations have no mask, and are ignored like crowds.")
    samples = [replace(s, objects=_objects(found[s.id], s.size)) for s in images.values()]
    return Dataset(path, samples, tuple(names.values()), _image_folder(content, path))


def is_dataset(content: Any) -> bool:
    keys = ("images", "annotations")
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)


def read_images(content: dict[str, Any], path: Path) -> dict[str, Sample]:
    """Read a dataset's list of images, by id and without their objects."""
    images: dict[str, Sample] = {}
    for position, record in enumerate(content["images"]):
        with reading(path, f"images[{position}]"):
            image_id = id_text(record["id"])
            if image_id in images:
                raise ValueError(f"another image has its id, {image_id}")
            height, width = (int(number(record[side], side)) for side in ("height", "width"))
            if min(height, width) < 1 or height * width > MOST_PIXELS:
                raise ValueError(f"its size, {width}x{height}, is not from 1 to 2^31 pixels")
            size = (height, width)
            images[image_id] = Sample(image_id, _names(record), size, Instances.empty(size))
    return images


def _names(record: dict[str, Any]) -> tuple[str, ...]:
    names = [record["file_name"].replace("\\", "/")] if record.get("file_name") else []
    if record.get("coco_url"):
        *folders, name = record["coco_url"].split("/")
        names += ["/".join([*folders[-1:], name]), name]
    return tuple(dict.fromkeys(names))


def _annotation(record: dict[str, Any], size: Size, names: dict[str, str]) -> Annotation:
    outline = read_outline(record, size)
    kind = "" if record.get("category_id") is None else id_text(record["category_id"])
    if names and kind and kind not in names:
        raise ValueError(f"its category {kind} is not among the file's categories")
    is_crowd = number(record.get("iscrowd") or 0, "iscrowd") != 0 or outline.counts is None
    # Some labelling tools write 0 for an area that they did not work out.
    area = number(record.get("area") or 0, "area") or np.nan
    return outline, names.get(kind, kind), is_crowd, area


def _objects(annotations: list[Annotation], size: Size) -> Instances:
    outlines, categories, crowd, areas = ([each[i] for each in annotations] for i in range(4))
    objects = gather(outlines, size)  # type: ignore[arg-type]
    stated = np.array(areas, np.float64)
    return replace(
        objects,
        categories=np.array(categories, str),
        crowd=np.array(crowd, bool),
        stated_areas=np.where(stated > 0, stated, objects.masks.areas()),
    )


def _image_folder(content: dict[str, Any], path: Path) -> Path | None:
    info = content.get("info")
    folder = info.get("image_folder") if isinstance(info, dict) else None
    return path.parent / folder if isinstance(folder, str) else None


def folder_info(images: Path | None, output: Path) -> dict[str, str]:
    """Give the entry of `info` that leads from a file in `output` to its images."""
    if images is None:
        return {}
    return {"image_folder": Path(os.path.relpath(images.resolve(), output.resolve())).as_posix()}


class CocoWriter:
    """Streams predictions into a dataset file. Masks are written as they come, and not kept."""

    def __init__(self, file: TextIO, label: str, info: dict[str, Any]) -> None:
        self._file = file
        self._images: list[dict[str, Any]] = []
        self.objects = 0
        head = {"info": info, "licenses": [], "categories": [{"id": 1, "name": label}]}
        file.write(json.dumps(head)[:-1] + ', "annotations": [')

    @property
    def images(self) -> int:
        return len(self._images)

    def add(self, name: str, objects: Instances) -> None:
        """Add an image, by its relative file name, and its scored objects."""
        assert objects.scores is not None
        image_id = len(self._images) + 1
        masks = objects.masks
        lines = []
        for i, (segmentation, area) in enumerate(zip(masks.to_coco(), masks.areas(), strict=True)):
            left, top, right, bottom = objects.boxes[i].tolist()
            record = {
                "id": self.objects + i + 1,
                "image_id": image_id,
                "category_id": 1,
                "iscrowd": 0,
                "score": float(objects.scores[i]),
                "bbox": [left, top, right - left, bottom - top],
                "area": int(area),
                "segmentation": segmentation,
            }
            lines.append(("\n" if record["id"] == 1 else ",\n") + json.dumps(record))
        height, width = masks.size
        self._images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        self._file.write("".join(lines))
        self.objects += len(objects)

    def finish(self) -> None:
        self._file.write(f'\n], "images": {json.dumps(self._images)}}}\n')
