"""LabelMe: a JSON file of shapes beside each photo."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from owseg.core.errors import InputError
from owseg.core.images import naming
from owseg.core.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import (
    Annotation,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
    merge_groups,
)
from owseg.formats.listing import Entry, Listing, split_of, stated_names
from owseg.formats.polygons import pieces
from owseg.formats.records import Problems, image_size, read_json
from owseg.formats.writing import Export, Picture, placed

IGNORE, BACKGROUND = "__ignore__", "_background_"
MOST_SNIFFED = 5
MOST_SNIFFED_BYTES = 10**8
"""A larger file is no single photo's, and would take long to tell apart."""


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def read_labelme(path: Path, content: Any) -> Listing:
    return _read(path, path.parent, [path])


def find_labelme(folder: Path, files: list[Path]) -> Listing | None:
    records = [file for file in files if file.suffix.lower() == ".json"]
    for file in sorted(records, key=lambda file: file.stat().st_size)[:MOST_SNIFFED]:
        with suppress(InputError):
            if file.stat().st_size < MOST_SNIFFED_BYTES and is_labelme(read_json(file)):
                return _read(folder, folder, records)
    return None


def _read(source: Path, folder: Path, files: Sequence[Path]) -> Listing:
    listing = Listing("labelme", source, [folder, folder / "images", folder / ".." / "images"])
    for file in files:
        with listing.problems.reading(file):
            if not is_labelme(content := read_json(file)):
                listing.notes.append(f"{file} has no shapes, and is passed over.")
                continue
            relative, stated = file.relative_to(folder), stated_names(content["imagePath"])
            # Renaming a photo and its file leaves the old name inside.
            twin = relative.with_suffix(PurePosixPath(stated[0]).suffix).as_posix()
            beside = [
                (relative.parent / name).as_posix()
                for name in (*stated, PurePosixPath(stated[0]).name)
            ]
            sides = content.get("imageHeight"), content.get("imageWidth")
            names = tuple(
                dict.fromkeys([twin, *beside] if (folder / twin).is_file() else [*beside, twin])
            )
            size, load = (
                image_size(*sides) if any(sides) else None,
                partial(_load, file, content["shapes"]),
            )
            listing.entries.append(
                Entry(
                    relative.with_suffix("").as_posix(), names, size, file, load, split_of(relative)
                )
            )
    return listing


def _load(file: Path, shapes: list[Any], size: Size, problems: Problems) -> list[Annotation]:
    found = []
    for position, shape in enumerate(shapes):
        with problems.reading(file, where := f"shapes[{position}]"):
            kind, label = shape.get("shape_type") or "polygon", str(shape["label"])
            if kind in ("point", "points", "line", "linestrip"):
                problems.warn(file, where, f"a {kind} has no area, and is left out")
            elif kind not in ("polygon", "rectangle", "circle", "mask"):
                raise ValueError(f"its shape_type {kind!r} cannot be read. Draw it as a polygon")
            elif label != BACKGROUND:
                counts, box = _mask(shape, kind, size), box_around(shape["points"])
                score = shape.get("score") if isinstance(shape.get("score"), float) else None
                own = Annotation(
                    counts, label, where, None if counts else box, label == IGNORE, score=score
                )
                found.append(
                    (None if shape.get("group_id") is None else str(shape["group_id"]), own)
                )
    return merge_groups(found, size)


def _mask(shape: dict[str, Any], kind: str, size: Size) -> bytes | None:
    points = np.array(shape["points"], np.float64)
    if kind == "circle":
        return from_ellipse(points[0].tolist(), [np.hypot(*(points[1] - points[0]))] * 2, 0, size)
    if kind == "mask":
        with naming("its mask"), Image.open(BytesIO(base64.b64decode(shape["mask"]))) as image:
            crop = np.asarray(image.convert("L")) > 0
        return from_crop(crop, int(points[0, 1]), int(points[0, 0]), size)
    return from_polygons([points], size) if kind == "polygon" else None


class LabelMeWriter:
    """A piece of an object is a polygon, with its holes bridged. Several pieces share a group."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names = folder, FreeNames()

    def add(self, picture: Picture) -> None:
        objects, shapes = picture.objects, []
        fields = zip(
            picture.labels, picture.scores, objects.is_crowd, objects.masks.crops(), strict=True
        )
        for group, (label, score, is_crowd, crop) in enumerate(fields):
            rings = pieces(*crop)
            shape: dict[str, Any] = {
                "label": IGNORE if is_crowd else label,
                "group_id": group if len(rings) > 1 else None,
                "shape_type": "polygon",
                "flags": {},
            } | ({} if score is None else {"score": score})
            shapes += [shape | {"points": ring.tolist()} for ring in rings]
        name, (height, width) = self._names.take(picture.file_name), objects.masks.size
        image = {
            "imagePath": name.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        content = {"version": "5.0.0", "flags": {}, "shapes": shapes} | image
        placed(self._folder / name.with_suffix(".json")).write_text(json.dumps(content))
        picture.copy_photo(self._folder / name)

    def finish(self) -> None:
        """Each file is whole once it is added."""
