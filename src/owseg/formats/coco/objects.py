"""One COCO annotation or result: its mask, in any of three forms, and its box."""

from typing import Any

import numpy as np

from owseg.core import rle
from owseg.core.images import are_fractions
from owseg.core.types import Size
from owseg.formats.annotations import check_in_pixels, from_polygons, stated_track_ids
from owseg.formats.polygons import pieces
from owseg.formats.records import number
from owseg.formats.writing import Export, Picture


def read_outline(record: dict[str, Any], size: Size) -> tuple[bytes | None, list[float] | None]:
    """Read a record's `segmentation` and `bbox`, of which one may be missing."""
    segmentation, bbox = record.get("segmentation"), record.get("bbox")
    if segmentation is None and not bbox:
        raise ValueError("it has neither a segmentation nor a bbox")
    counts, box = read_segmentation(segmentation, size), _box(bbox) if bbox else None
    if bbox and box and box[2] < 3 and are_fractions(bbox):
        if counts:  # The mask tells where the box is.
            return counts, None
        check_in_pixels(bbox)
    return counts, box


def track_id_of(record: dict[str, Any]) -> Any:
    """Return what a record states as its track id. CVAT puts it among the attributes."""
    attributes = record.get("attributes")
    return record.get(
        "track_id", attributes.get("track_id") if isinstance(attributes, dict) else None
    )


def _box(bbox: Any) -> list[float]:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"its bbox {bbox!r} is not [x, y, width, height]")
    x, y, width, height = [number(value, "bbox") for value in bbox]
    if width < 0 or height < 0:
        raise ValueError(f"its bbox {bbox} has a negative width or height")
    return [x, y, x + width, y + height]


def read_segmentation(segmentation: Any, size: Size) -> bytes | None:
    """Read polygons, or either form of RLE."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _from_rle(segmentation, size)
    if not isinstance(segmentation, list):
        raise ValueError("its segmentation is neither polygons nor RLE")
    return from_polygons(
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
    runs = rle.expand(counts.encode()) if isinstance(counts, str) else np.array(counts, np.float64)
    # Runs of any length could add up to the image's size by overflowing.
    is_in_range = runs.ndim == 1 and runs.min(initial=0) >= 0 and runs.max(initial=0) < 2**32
    if not is_in_range or (runs.dtype.kind == "f" and (runs % 1).any()):
        raise ValueError("its RLE counts are not a list of run lengths")
    runs = runs.astype(np.int64)
    if runs.sum() != height * width:
        raise ValueError(f"its RLE covers {runs.sum()} pixels, but the image has {height * width}")
    # pycocotools' IoU can stop early at a run of no length, so such runs are merged away.
    return rle.compress(runs, size) if runs[1:].all() else rle.encode_edges(runs.cumsum(), size)


def coco_records(picture: Picture, export: Export, polygons: bool = False) -> list[dict[str, Any]]:
    """Return what a dataset file and a results list both say of each object."""
    objects, records = picture.objects, []
    segmentations: list[Any] = objects.masks.to_coco()
    if polygons:
        # COCO keeps crowds as RLE, also among polygons.
        single = np.flatnonzero(~objects.is_crowd)
        for i, crop in zip(single, objects.masks[single].crops(), strict=True):
            segmentations[i] = [ring.ravel().tolist() for ring in pieces(*crop, export.tolerance)]
    fields = picture.labels, picture.scores, stated_track_ids(objects), objects.boxes.tolist()
    for label, score, track_id, box, segmentation in zip(*fields, segmentations, strict=True):
        left, top, right, bottom = box
        record = {
            "category_id": export.ids[label],
            "score": score,
            "track_id": track_id,
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": segmentation,
        }
        records.append({key: value for key, value in record.items() if value is not None})
    return records


def coco_annotations(
    picture: Picture, export: Export, polygons: bool, first_id: int
) -> list[dict[str, Any]]:
    """Return a picture's `annotations`, as a dataset file has them."""
    objects, records = picture.objects, coco_records(picture, export, polygons)
    extras = zip(records, objects.is_crowd.tolist(), objects.masks.areas().tolist(), strict=True)
    return [
        {"id": i, "image_id": picture.number, "iscrowd": int(is_crowd), "area": area} | record
        for i, (record, is_crowd, area) in enumerate(extras, start=first_id)
    ]
