"""One COCO annotation or result: its mask, in any of three forms, and its box."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from owseg.core import rle
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.rle import Size
from owseg.formats.records import number


@dataclass(frozen=True)
class Outline:
    """What a record says of an object's extent. Either field may be missing."""

    counts: bytes | None
    box: list[float] | None


def read_outline(record: dict[str, Any], size: Size) -> Outline:
    """Read a record's `segmentation` and `bbox`, for an image of `size`."""
    segmentation, bbox = record.get("segmentation"), record.get("bbox")
    if segmentation is None and not bbox:
        raise ValueError("it has neither a segmentation nor a bbox")
    return Outline(_counts(segmentation, size), _box(bbox) if bbox else None)


def gather(outlines: Sequence[Outline], size: Size) -> Instances:
    """Join outlines. A missing mask is left empty, and a missing box comes from its mask."""
    nothing = Masks((), size).union().counts[0]
    masks = Masks(tuple(outline.counts or nothing for outline in outlines), size)
    boxes = [outline.box or box for outline, box in zip(outlines, masks.boxes(), strict=True)]
    return Instances(masks, np.array(boxes, np.float64).reshape(-1, 4))


def _box(bbox: Any) -> list[float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"its bbox {bbox!r} is not [x, y, width, height]")
    x, y, width, height = (number(value, "bbox") for value in bbox)
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {bbox} has a negative width or height")
    return [x, y, x + width, y + height]


def _counts(segmentation: Any, size: Size) -> bytes | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _from_rle(segmentation, size)
    if not isinstance(segmentation, list):
        raise ValueError("its segmentation is neither polygons nor RLE")
    return _from_polygons(
        segmentation if isinstance(segmentation[0], list) else [segmentation], size
    )


def _from_rle(segmentation: dict[str, Any], size: Size) -> bytes:
    height, width = (int(number(side, "size")) for side in segmentation["size"])
    if (height, width) != size:
        raise ValueError(
            f"its mask is {width}x{height}, but the image is {size[1]}x{size[0]}. "
            "Masks must be in the frame of the whole image, with size as [height, width]"
        )
    counts = segmentation["counts"]
    runs = rle.expand(counts.encode()) if isinstance(counts, str) else np.array(counts, np.int64)
    if runs.ndim != 1 or (runs < 0).any():
        raise ValueError("its RLE counts are not a list of run lengths")
    if runs.sum() != height * width:
        raise ValueError(f"its RLE covers {runs.sum()} pixels, but the image has {height * width}")
    # pycocotools' IoU can stop early at a run of no length, so such runs are merged away.
    return rle.encode_edges(runs.cumsum(), size)


def _from_polygons(polygons: list[Any], size: Size) -> bytes | None:
    rings = [np.array(polygon, np.float64).ravel() for polygon in polygons]
    for ring in rings:
        if len(ring) % 2:
            raise ValueError("one of its polygons has an odd number of coordinates")
        # The rasteriser's memory grows with a polygon's extent.
        if not (np.abs(ring) <= 10 * max(size)).all():
            raise ValueError("one of its polygons has a point far outside the image, or no number")
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    areas = [ring.tolist() for ring in rings if len(ring) >= 6]
    return coco_mask.merge(coco_mask.frPyObjects(areas, *size))["counts"] if areas else None
