"""The results of one Label Studio annotation. Coordinates are percentages of the image."""

import base64
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from owseg.core.images import check_pixels, naming
from owseg.core.types import Size
from owseg.formats.annotations import (
    UNNAMED,
    Annotation,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
)
from owseg.formats.records import Problems, number, optional_score
from owseg.formats.tools import label_studio_rle

Result = dict[str, Any]

SHAPES = {
    "brush": "rle",
    "magicwand": "rle",
    "bitmask": "imageDataURL",
    "polygon": "points",
    "vector": "vertices",
    "ellipse": "radiusX",
    "rectangle": "width",
}
"""The types of regions that have an area, each with the key that only its kind of value has."""

ANSWERS = ("choices", "taxonomy", "textarea", "rating", "number", "datetime", "relation")
"""The types of results that say something about an image or a region, and draw nothing."""


def type_of(result: Result) -> str:
    return str(result.get("type")).strip().lower()


def load_regions(
    path: Path, task: str, results: list[Result], size: Size, problems: Problems
) -> list[Annotation]:
    """Read the regions of one image. Each tag that a region uses repeats it, under the same id."""
    by_id: dict[str | int, list[Result]] = {}
    for position, result in enumerate(results):
        by_id.setdefault(position if result.get("id") is None else str(result["id"]), []).append(
            result
        )
    annotations = []
    for region_id, own in by_id.items():
        with problems.reading(path, where := f"{task}, region {region_id}"):
            for result in _distinct_shapes(own):
                key = _geometry_key(result)
                if cause := _why_no_outline(key, result):
                    problems.leave_out(path, where, cause)
                    continue
                label, *others = _labels([result, *own])
                if others:
                    problems.leave_out(path, where, "a region's second label cannot be kept")
                counts, box = _outline(key, result["value"], size)
                score = optional_score(result.get("score", result["value"].get("score")))
                annotations.append(Annotation(counts, label, where, box, score=score))
    return annotations


def _distinct_shapes(results: list[Result]) -> list[Result]:
    """Return one result for each shape. In a hand-made file, several shapes may share an id."""
    drawn = [each for each in results if type_of(each) not in (*ANSWERS, "labels")]
    if len(drawn) == 1:
        return drawn
    shapes: dict[str, Result] = {}
    for result in drawn or [each for each in results if type_of(each) == "labels"]:
        value = result.get("value") or {}
        shapes.setdefault(repr([value.get(key) for key in (*SHAPES.values(), "x", "y")]), result)
    return list(shapes.values())


def _geometry_key(result: Result) -> str:
    if type_of(result) == "labels":
        return next((key for key in SHAPES.values() if key in result["value"]), "")
    return SHAPES.get(type_of(result).removesuffix("labels"), "")


def _why_no_outline(key: str, result: Result) -> str:
    if not key:
        return f"a region of type {result.get('type')!r} is no outline"
    value = result["value"]
    if key not in value:
        raise KeyError(key)
    if key in ("points", "vertices"):
        if not value.get("closed", key == "points") or len(value[key]) < 3:
            return "an open path has no area"
        if key == "vertices" and any(point.get("isBezier") for point in value[key]):
            return "a path with Bézier curves cannot be read"
    return ""


def _labels(results: list[Result]) -> list[str]:
    """Return a region's labels, or failing those what was chosen for it."""
    for ending in ("labels", "choices"):
        for result in results:
            for key, labels in (result.get("value") or {}).items():
                if key.lower().endswith(ending) and labels:
                    return list(map(str, labels)) if isinstance(labels, list) else [str(labels)]
    return [UNNAMED]


def _outline(
    key: str, value: dict[str, Any], size: Size
) -> tuple[bytes | None, list[float] | None]:
    """Return a mask, or for a rectangle its box.

    A result's `image_rotation` turns only the view: its coordinates are in the unturned image.
    """
    if key in ("rle", "imageDataURL"):
        check_pixels(size, "its image")
        decode = label_studio_rle.decode if key == "rle" else _decode_bitmask
        return decode(value[key], size), None
    percent = np.array(size[::-1]) / 100
    if key in ("points", "vertices"):
        points = value[key] if key == "points" else [(p["x"], p["y"]) for p in value[key]]
        return from_polygons([np.array(points, float) * percent], size), None

    def in_pixels(*names: str) -> list[float]:
        return [number(value[name], name) * unit for name, unit in zip(names, percent, strict=True)]

    origin, degrees = in_pixels("x", "y"), number(value.get("rotation") or 0, "rotation")
    if key == "radiusX":
        return from_ellipse(origin, in_pixels("radiusX", "radiusY"), degrees, size), None
    # A rectangle turns clockwise about its first corner.
    width, height = in_pixels("width", "height")
    corners = np.array([0, width, width + 1j * height, 1j * height])
    corners *= np.exp(1j * np.radians(degrees))
    return None, box_around((np.column_stack([corners.real, corners.imag]) + origin).round(6))


def _decode_bitmask(address: str, size: Size) -> bytes:
    """Read a PNG data URL, which is transparent outside the mask."""
    data = base64.b64decode(address.rpartition(",")[2])
    with naming("its mask"), Image.open(BytesIO(data)) as image:
        if image.size != size[::-1]:
            raise ValueError(
                f"its mask is {image.width}x{image.height}, but the image is {size[1]}x{size[0]}"
            )
        return from_crop(np.asarray(image.convert("RGBA"))[..., 3] > 127, 0, 0, size)
