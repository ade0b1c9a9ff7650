"""One annotation in any format, and the ways in which formats draw its mask."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from owseg.core import rle
from owseg.core.images import are_fractions
from owseg.core.instances import UNNAMED as UNNAMED
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.formats.records import number

MOST_POINTS = 10**6
MOST_OUTLINE_PIXELS = 5 * 10**6
"""The limits of one object's polygons. The rasteriser takes 80 bytes for each pixel of outline."""

MOST_TRACK_DIGITS = 18
"""Any such number fits into 64 bits."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """What a record says of an object.

    Attributes:
        counts: its compressed RLE, or `None` if it has a box alone.
        box: xyxy, if the record states one.
        area: as the record states it, or 0.
        record: its place in its file, for messages.
        flagged_by: the tool that made it a crowd, if that tool does so to ordinary masks.
        is_void: whether it is no object, but pixels that the dataset leaves undecided.
    """

    counts: bytes | None
    label: str = UNNAMED
    record: str = ""
    box: list[float] | None = None
    is_crowd: bool = False
    area: float = 0
    score: float | None = None
    flagged_by: str = ""
    track_id: int = UNTRACKED
    is_void: bool = False


def class_name(stated: str) -> str:
    """Spell a name in one way, since macOS stores an accented letter as two characters.

    Half of a surrogate pair, which JSON can hold and UTF-8 cannot, is spelled as its escape.
    """
    return normalize("NFC", stated).rstrip("\0").encode(errors="backslashreplace").decode()


def gather(annotations: Sequence[Annotation], size: Size) -> Instances:
    """Join an image's annotations. One without a mask becomes a region to ignore.

    Where only some have a score, that of the others is NaN.
    """
    counts = tuple(each.counts or _no_pixels(size) for each in annotations)
    masks, scores = Masks(counts, size), [each.score for each in annotations]
    boxes = [each.box for each in annotations]
    if not all(boxes):
        boxes = [box or tight for box, tight in zip(boxes, masks.boxes().tolist(), strict=True)]
    areas = np.array([each.area for each in annotations], float)
    track_ids = [each.track_id for each in annotations]
    return Instances(
        masks,
        np.array(boxes, float).reshape(-1, 4),
        scores=None if set(scores) == {None} else np.array(scores, float),
        categories=np.array([class_name(each.label) for each in annotations], str),
        crowd=np.array([each.is_crowd or each.counts is None for each in annotations], bool),
        stated_areas=areas if (areas > 0).all() else np.where(areas > 0, areas, masks.areas()),
        track_ids=None if set(track_ids) <= {UNTRACKED} else np.array(track_ids, np.int64),
    )


def read_track_id(value: Any) -> int:
    """Read a track id that may be missing or stored as text. Only a whole number from 0 is one."""
    if value is None:
        return UNTRACKED
    text = str(value).removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) <= MOST_TRACK_DIGITS else UNTRACKED


def stated_track_ids(objects: Instances) -> list[int | None]:
    """Return each object's track id, or `None` for one that is in no track."""
    if objects.track_ids is None:
        return [None] * len(objects)
    return [None if each == UNTRACKED else each for each in objects.track_ids.tolist()]


def _no_pixels(size: Size) -> bytes:
    return rle.compress(np.array([size[0] * size[1]]), size)


def merge_groups(shapes: Iterable[tuple[Hashable, Annotation]], size: Size) -> list[Annotation]:
    """Make one object of the shapes that share a label and a group. `None` is no group."""
    groups: dict[Hashable, list[Annotation]] = {}
    for position, (group, shape) in enumerate(shapes):
        groups.setdefault(position if group is None else (group, shape.label), []).append(shape)
    merged = []
    for members in groups.values():
        counts = tuple(each.counts for each in members if each.counts)
        if counts:
            merged.append(
                replace(members[0], counts=Masks(counts, size).union().counts[0], box=None)
            )
        else:
            merged += members
    return merged


def check_in_pixels(coordinates: ArrayLike) -> None:
    if are_fractions(coordinates):
        raise ValueError(
            "its coordinates are fractions, and not pixels. Multiply them by the image's size"
        )


def box_around(points: Any) -> list[float]:
    corners = np.array([number(value, "coordinate") for value in np.ravel(points)]).reshape(-1, 2)
    check_in_pixels(corners)
    return [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()]


def around_turned_box(box: Sequence[float], degrees: float) -> list[float]:
    """Return the upright box around an xyxy box that is turned about its centre."""
    left, top, right, bottom = box
    cos, sin = abs(np.cos(np.radians(degrees))), abs(np.sin(np.radians(degrees)))
    half = np.array([[cos, sin], [sin, cos]]) @ [right - left, bottom - top] / 2
    centre = np.array([left + right, top + bottom]) / 2
    return box_around(np.round([centre - half, centre + half], 6))


def from_polygons(polygons: Sequence[Any], size: Size) -> bytes | None:
    """Draw the pixels whose centres lie in any of the rings of xy points, as COCO does."""
    rings = [np.array(polygon, np.float64).ravel() for polygon in polygons]
    if any(len(ring) % 2 for ring in rings):
        raise ValueError("one of its polygons has an odd number of coordinates")
    reaches = [np.abs(ring).max(initial=0) for ring in rings]
    if not all(reach <= 10 * max(size) for reach in reaches):
        raise ValueError("one of its polygons has a point far outside the image, or no number")
    if 0 < max(reaches, default=0) < 2:
        check_in_pixels(np.concatenate(rings))
    _check_length(rings, longest_edge=2 * max(reaches, default=0))
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    if not (areas := [ring for ring in rings if len(ring) >= 6]):
        return None
    drawn = coco_mask.frPyObjects(areas, *size)
    return (coco_mask.merge(drawn) if len(drawn) > 1 else drawn[0])["counts"]


def _check_length(rings: list[NDArray[np.float64]], longest_edge: float) -> None:
    if (points := sum(map(len, rings)) // 2) > MOST_POINTS:
        raise ValueError(f"its polygons have over {MOST_POINTS:,} points. Store it as RLE")
    # Most polygons are too small to need measuring.
    if points * longest_edge > MOST_OUTLINE_PIXELS:
        edges = (ring.reshape(-1, 2) - np.roll(ring, 2).reshape(-1, 2) for ring in rings)
        if sum(np.abs(each).max(axis=1, initial=0).sum() for each in edges) > MOST_OUTLINE_PIXELS:
            raise ValueError(
                f"its polygons are over {MOST_OUTLINE_PIXELS:,} pixels long. Store it as RLE"
            )


def from_ellipse(
    centre: Sequence[float], radii: Sequence[float], degrees: float, size: Size
) -> bytes | None:
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    points = (radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)) * np.exp(
        1j * np.radians(degrees)
    )
    return from_polygons([np.column_stack([points.real, points.imag]) + centre], size)


def from_crop(crop: NDArray[np.bool_], top: int, left: int, size: Size) -> bytes:
    """Place a mask that covers only its box. What lies outside the image is cut off."""
    inside = crop[max(0, -top) : max(0, size[0] - top), max(0, -left) : max(0, size[1] - left)]
    return rle.encode_crop(inside, max(0, top), max(0, left), size)
