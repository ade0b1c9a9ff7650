"""LabelMe: a JSON file of shapes beside each photo."""

import base64
import json
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from owseg.core import rle
from owseg.core.images import naming
from owseg.core.progress import log
from owseg.core.storage.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import (
    Annotation,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
    merge_groups,
    read_track_id,
    stated_track_ids,
)
from owseg.formats.listing import Entry, Listing, split_named, split_of, stated_names
from owseg.formats.polygons import pieces
from owseg.formats.records import (
    Problems,
    id_text,
    image_size,
    optional_score,
    read_json,
    stated_class,
)
from owseg.formats.source import Source, contents_that_fit
from owseg.formats.writing import Export, Picture, placed

IGNORE, BACKGROUND = "__ignore__", "_background_"
OUTLINES = ("polygon", "circle", "mask")
BOXES = ("rectangle", "oriented_rectangle", "rotation")
"""The last is X-AnyLabeling's name for an oriented rectangle."""

MARKS = ("point", "points", "line", "linestrip")
CROWD_CLASS = "crowd_of"
"""Our key for the class of a region to ignore. LabelMe keeps the keys that it does not know."""

Shape = tuple[str | None, Annotation]
"""A shape with its group."""


def read_labelme(source: Source) -> Listing | None:
    if not (files := source.json_for_each_photo(_is_labelme, "shapes", "imageData")):
        return None
    folder = source.folder
    listing = Listing("labelme", source.path, [folder, folder / "images", folder / ".." / "images"])
    for file, content in contents_that_fit(files, _is_labelme, listing):
        with listing.problems.reading(file):
            listing.entries.append(_entry(file, content, folder))
    return listing


def _is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def _entry(file: Path, content: dict[str, Any], folder: Path) -> Entry:
    relative = file.relative_to(folder)
    stated = stated_names(content.get("imagePath") or f"{file.stem}.png")
    name = PurePosixPath(stated[0])
    beside = [(relative.parent / each).as_posix() for each in (*stated, name.name)]
    # A user who renames a photo and its JSON file leaves the old name in `imagePath`.
    same_stem = relative.with_suffix(name.suffix).as_posix()
    names = [same_stem, *beside] if (folder / same_stem).is_file() else [*beside, same_stem]
    sides = content.get("imageHeight"), content.get("imageWidth")
    return Entry(
        relative.with_suffix("").as_posix(),
        tuple(dict.fromkeys(names)),
        image_size(*sides) if any(sides) else None,
        file,
        partial(_load, file, content["shapes"]),
        split_named(str(content.get("split"))) or split_of(relative),
        embedded=partial(_embedded_photo, file) if content.get("imageData") else None,
    )


def _embedded_photo(file: Path) -> bytes:
    return base64.b64decode(read_json(file)["imageData"].rpartition(",")[2])


def _load(file: Path, shapes: list[Any], size: Size, problems: Problems) -> list[Annotation]:
    found: list[Shape] = []
    for position, shape in enumerate(shapes):
        with problems.reading(file, where := f"shapes[{position}]"):
            kind = str(shape.get("shape_type") or "polygon").lower()
            if kind in MARKS:
                problems.leave_out(file, where, f"a {kind} has no area")
            elif kind not in OUTLINES + BOXES:
                problems.leave_out(file, where, f"a shape has the unknown type {kind!r}")
            elif not shape["points"]:
                problems.leave_out(file, where, "a shape has no points")
            elif shape["label"] != BACKGROUND:
                group = None if shape.get("group_id") is None else id_text(shape["group_id"])
                found.append((group, _annotation(shape, kind, where, size)))
            elif hole := _mask(shape, kind, size):
                found = [(group, _without(each, hole, size)) for group, each in found]
    return merge_groups(found, size)


def _without(annotation: Annotation, hole: bytes, size: Size) -> Annotation:
    """Cut a hole, as LabelMe does by painting the background over the shapes before it."""
    if annotation.counts is None:
        return annotation
    return replace(annotation, counts=rle.subtract(annotation.counts, hole, size))


def _annotation(shape: dict[str, Any], kind: str, where: str, size: Size) -> Annotation:
    counts, is_crowd = None if kind in BOXES else _mask(shape, kind, size), shape["label"] == IGNORE
    label = shape.get(CROWD_CLASS, IGNORE) if is_crowd else shape["label"]
    box = None if counts else box_around(shape["points"])
    score, track_id = optional_score(shape.get("score")), read_track_id(shape.get("track_id"))
    return Annotation(
        counts, stated_class(label), where, box, is_crowd, score=score, track_id=track_id
    )


def _mask(shape: dict[str, Any], kind: str, size: Size) -> bytes | None:
    points = np.array(shape["points"], np.float64)
    if kind == "circle":
        radius = float(np.hypot(*(points[1] - points[0])))
        return from_ellipse(points[0].tolist(), [radius, radius], 0, size)
    if kind == "mask":
        with naming("its mask"), Image.open(BytesIO(base64.b64decode(shape["mask"]))) as image:
            crop = np.asarray(image.convert("L")) > 0
        return from_crop(crop, round(points[0, 1]), round(points[0, 0]), size)
    if kind == "rectangle":
        left, top, right, bottom = box_around(points)
        points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    return from_polygons([points], size)


class LabelMeWriter:
    """A piece of an object is a polygon, with its holes bridged. Several pieces share a group."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._tolerance, self._names = folder, export.tolerance, FreeNames()
        self._renamed = 0

    def add(self, picture: Picture) -> None:
        objects, shapes = picture.objects, []
        track_ids = stated_track_ids(objects)
        fields = zip(
            picture.labels, picture.scores, objects.is_crowd, objects.masks.crops(), strict=True
        )
        for group, (label, score, is_crowd, crop) in enumerate(fields):
            rings = pieces(*crop, self._tolerance)
            if label == BACKGROUND and not is_crowd:
                label, self._renamed = BACKGROUND.strip("_"), self._renamed + 1
            shape: dict[str, Any] = {
                "label": IGNORE if is_crowd else label,
                "group_id": group if len(rings) > 1 else None,
                "shape_type": "polygon",
                "flags": {},
            }
            if is_crowd:
                shape[CROWD_CLASS] = label
            if score is not None:
                shape["score"] = score
            if track_ids[group] is not None:
                shape["track_id"] = track_ids[group]
            shapes += [shape | {"points": ring.tolist()} for ring in rings]
        name, (height, width) = self._names.take(picture.file_name), objects.masks.size
        image = {
            "imagePath": name.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        content = {"version": "5.0.0", "flags": {}, "shapes": shapes} | image
        if picture.split:
            content["split"] = picture.split
        placed(self._folder / name.with_suffix(".json")).write_text(json.dumps(content))
        picture.copy_photo(self._folder / name)

    def finish(self) -> None:
        if self._renamed:
            log.warning(
                f"LabelMe takes {BACKGROUND} for a hole, so {self._renamed} objects of that class "
                f"are named {BACKGROUND.strip('_')}."
            )
