"""What the page needs of one image: a preview, its masks as outlines, and who found what."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.instances import Instances
from owseg.core.overlay import shown_crops, shrunk
from owseg.core.storage.layout import MARKER, PAGE_FILES
from owseg.evaluation.matching import matched_masks
from owseg.formats.annotations import stated_track_ids
from owseg.formats.polygons import trace

PREVIEW_SIDE = 1280
CROWDED = 300
CROWDED_PREVIEW_SIDE = 4096
"""The objects of an image that has over `CROWDED` need a larger preview to be seen."""

MOST_DRAWN = 5000
"""Of one file's predictions for an image. More would make the page slow, and are only counted."""


def draw_sheet(
    number: int,
    photo: Image.Image,
    truth: Instances | None,
    results: Sequence[Instances],
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Make NUMBER.jpg and NUMBER.js, and the figures by which the page sorts and counts.

    Returns:
        The files by their names, and the figures. These are `scores` and `areas`, for each of
        `results`. With annotations there are `objectAreas`, and `found`: for each of `results` and
        each object, the score of the prediction that finds it, or `None`. With both, `classes`
        names each object.
    """
    is_crowded = len(results[0] if truth is None else truth) > CROWDED
    preview = shrunk(photo, CROWDED_PREVIEW_SIDE if is_crowded else PREVIEW_SIDE)
    # Against annotations, a long list of proposals is cut, since it would find anything by chance.
    most = None if truth is None else min(max(CROWDED, 2 * len(truth)), MOST_DRAWN)
    orders = [_order(each)[:most] for each in results]
    ranked = [each[order] for each, order in zip(results, orders, strict=True)]
    figures: dict[str, Any] = {
        "size": preview.size,
        "scores": [_scores(each) for each in ranked],
        "areas": [each.masks.areas().tolist() for each in ranked],
    }
    masks: dict[str, Any] = {"results": [_outlines(each[:MOST_DRAWN], preview) for each in ranked]}
    for outlines, order in zip(masks["results"], orders, strict=True):
        for outline, position in zip(outlines, order.tolist(), strict=False):
            outline["position"] = position
    if truth is not None:
        objects = truth[~truth.is_crowd]
        masks |= {
            "objects": _outlines(objects, preview),
            "crowds": _outlines(truth[truth.is_crowd], preview),
        }
        figures |= {"objects": len(objects), "found": [_found(objects, each) for each in ranked]}
        figures["objectAreas"] = objects.masks.areas().tolist()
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


def _order(objects: Instances) -> NDArray[np.intp]:
    """Return the positions of the objects, best first."""
    if objects.scores is None:
        return np.arange(len(objects))
    return np.argsort(-objects.scores, kind="stable")


def _scores(objects: Instances) -> list[float]:
    scores: list[float] = (
        [1] * len(objects)
        if objects.scores is None
        else np.nan_to_num(objects.scores, nan=1).round(4).tolist()
    )
    return scores


def _found(objects: Instances, ranked: Instances) -> list[float | None]:
    """Better predictions match first, so raising the threshold never changes a match that stays."""
    taken = matched_masks(ranked.masks, objects.masks)
    scores = dict(zip(taken.tolist(), _scores(ranked), strict=True))
    return [scores.get(i) for i in range(len(objects))]


def _outlines(objects: Instances, preview: Image.Image) -> list[dict[str, Any]]:
    labels = [""] * len(objects) if objects.categories is None else objects.categories.tolist()
    outlines = []
    for label, track_id, box, pixels, (top, left, crop) in zip(
        labels,
        stated_track_ids(objects),
        objects.boxes,
        objects.masks.areas().tolist(),
        shown_crops(objects.masks, preview),
        strict=True,
    ):
        rings = [ring + np.array([left, top]) for ring in trace(crop)]
        if not rings:  # It has a box alone, or is too small to show.
            x0, y0, x1, y1 = np.rint(box * preview.width / objects.masks.size[1]).astype(int)
            rings = [np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
        outline = {"label": label, "area": pixels, "path": "".join(map(_svg_path, rings))}
        outlines.append(outline if track_id is None else outline | {"track": track_id})
    return outlines


def _svg_path(ring: Any) -> str:
    steps = (f"h{x}" if x else f"v{y}" for x, y in np.diff(ring, axis=0).tolist())
    return f"M{ring[0, 0]} {ring[0, 1]}{''.join(steps)}z"
