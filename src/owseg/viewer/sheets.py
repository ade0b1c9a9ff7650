"""What the page needs of one image: a preview, its masks as outlines, and who found what."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from owseg.core.instances import Instances
from owseg.core.storage.layout import MARKER, PAGE_FILES
from owseg.evaluation.matching import THRESHOLDS, assign
from owseg.formats.annotations import stated_track_ids
from owseg.formats.polygons import trace
from owseg.viewer.overlay import shown_crops

PREVIEW_SIDE = 1280
MOST_SHOWN = 300
"""Of one file's predictions for an image. More would be a blur, and slow."""


def draw_sheet(
    number: int,
    photo: Image.Image,
    truth: Instances | None,
    results: Sequence[Instances],
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Make NUMBER.jpg and NUMBER.js, and the figures by which the page sorts and counts.

    Returns:
        The files by their names, and the figures. These are `scores`, for each of `results`. With
        annotations there is also `found`: for each of `results` and each object, the score of the
        prediction that finds it, or `None`. With both, `classes` names each object.
    """
    preview = photo.copy()
    preview.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    ranked = [each.ranked()[:MOST_SHOWN] for each in results]
    figures: dict[str, Any] = {"size": preview.size, "scores": [_scores(each) for each in ranked]}
    masks: dict[str, Any] = {"results": [_outlines(each, preview) for each in ranked]}
    if truth is not None:
        objects = truth[~truth.is_crowd]
        masks |= {
            "objects": _outlines(objects, preview),
            "crowds": _outlines(truth[truth.is_crowd], preview),
        }
        figures |= {"objects": len(objects), "found": [_found(objects, each) for each in ranked]}
        if ranked:
            figures["classes"] = [outline["label"] for outline in masks["objects"]]
    # A script, since a page that is opened from disk may fetch nothing else.
    script = f"receive({number}, {json.dumps(masks)});\n".encode()
    files = {MARKER: b"", f"{number}.jpg": as_jpeg(preview, 85), f"{number}.js": script}
    return {f"{PAGE_FILES}/{name}": content for name, content in files.items()}, figures


def as_jpeg(picture: Image.Image, quality: int) -> bytes:
    """Encode the pixels alone. Pillow would carry over the photo's comment and other metadata."""
    bare, file = picture.copy(), io.BytesIO()
    bare.info = {}
    bare.save(file, "JPEG", quality=quality)
    return file.getvalue()


def _scores(objects: Instances) -> list[float]:
    scores: list[float] = (
        [1] * len(objects)
        if objects.scores is None
        else np.nan_to_num(objects.scores, nan=1).round(4).tolist()
    )
    return scores


def _found(objects: Instances, ranked: Instances) -> list[float | None]:
    """Better predictions match first, so raising the threshold never changes a match that stays."""
    nowhere = np.zeros(len(objects), bool)
    taken = assign(ranked.masks.iou(objects.masks), nowhere, nowhere, THRESHOLDS[:1])[0]
    scores = dict(zip(taken.tolist(), _scores(ranked), strict=True))
    return [scores.get(i) for i in range(len(objects))]


def _outlines(objects: Instances, preview: Image.Image) -> list[dict[str, Any]]:
    labels = [""] * len(objects) if objects.categories is None else objects.categories.tolist()
    outlines = []
    for label, track_id, box, (top, left, crop) in zip(
        labels,
        stated_track_ids(objects),
        objects.boxes,
        shown_crops(objects.masks, preview),
        strict=True,
    ):
        rings = [ring + np.array([left, top]) for ring in trace(crop)]
        if not rings:  # It has a box alone, or is too small to show.
            x0, y0, x1, y1 = np.rint(box * preview.width / objects.masks.size[1]).astype(int)
            rings = [np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
        outline = {"label": label, "area": int(crop.sum()), "path": "".join(map(_svg_path, rings))}
        outlines.append(outline if track_id is None else outline | {"track": track_id})
    return outlines


def _svg_path(ring: Any) -> str:
    steps = (f"h{x}" if x else f"v{y}" for x, y in np.diff(ring, axis=0).tolist())
    return f"M{ring[0, 0]} {ring[0, 1]}{''.join(steps)}z"
