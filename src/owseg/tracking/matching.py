"""Deciding which mask of a key frame continues which track."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.postprocess.selection import DISTINCT_IOU
from owseg.tracking.detections import Detections
from owseg.tracking.flow import Thumbnail
from owseg.tracking.track import Track, move_apart

LEAST_IOU = 0.3
LEAST_IOU_OF_A_CANDIDATE = 0.5
"""The overlap that a track needs with one of the frame's objects, and with any other mask."""

OBJECT_BONUS = 0.15
LOST_PENALTY = 0.1
"""Added to the sum of IoU and cosine, by which the pairs are ranked."""

UNLIKE = 0.5
"""Descriptors with a lower cosine are of different objects, however well the masks overlap."""

ALIKE = 0.87
"""From this cosine on, a lost object is recognised near its expected place without any overlap."""

REACH = 2
"""How far from that place, in units of the square root of its area."""

LEAST_AREA_SHARE = 0.4

LEAST_FIT = 0.55

LEAST_MEMBER_IN_VIEW = 0.25
MEMBER_INSIDE = 0.7
MEMBER_SHARE = 0.12
"""A mask holds a track if it has this much of it, and the track fills this much of the mask."""


def merges(
    tracks: Sequence[Track], visible: Masks, masks: Masks, frame: Thumbnail
) -> NDArray[np.bool_]:
    """Flag the (tracks, masks) pairs in which a mask merges objects that are only passing.

    Such a mask holds several tracks that still look like themselves, and move in different ways.
    """
    inside = visible.share_inside(masks)
    shared = inside * visible.areas()[:, None]
    is_member = (inside >= MEMBER_INSIDE) & (shared >= MEMBER_SHARE * masks.areas())
    is_member &= np.array(
        [track.in_view >= LEAST_MEMBER_IN_VIEW and not track.is_lost for track in tracks], bool
    )[:, None]
    return is_member & (move_apart(tracks, frame).astype(np.float32) @ is_member > 0)


def match(
    tracks: Sequence[Track],
    ious: NDArray[np.float64],
    found: Detections,
    is_usable: NDArray[np.bool_],
) -> dict[int, Track | None]:
    """Choose a key frame's masks, and the track that each continues. A new object has none.

    Args:
        ious: (tracks, masks) the overlap of each track's carried mask with each mask found.
        is_usable: (masks,) false for those to pass over.
    """
    masks = found.instances.masks
    conflicts = masks.iou(masks) > DISTINCT_IOU
    chosen: dict[int, Track | None] = {}
    is_free, is_waiting = is_usable.copy(), np.ones(len(tracks), bool)
    affinity = _affinity(tracks, ious, found) if tracks else ious
    pairs = np.argwhere(affinity > 0)
    for row, column in pairs[np.argsort(-affinity[affinity > 0], kind="stable")].tolist():
        if is_waiting[row] and is_free[column]:
            chosen[column], is_waiting[row] = tracks[row], False
            is_free &= ~conflicts[column]
    return chosen | dict.fromkeys(np.flatnonzero(is_free[: found.object_count]).tolist())


def _affinity(
    tracks: Sequence[Track], ious: NDArray[np.float64], found: Detections
) -> NDArray[np.float64]:
    """Rate each pair of a track and a mask. An overlap that suffices outranks any descriptor."""
    is_object = np.arange(len(found.instances)) < found.object_count
    is_active = np.array([not track.is_lost for track in tracks])[:, None]
    unknown = np.full(len(found.instances), (UNLIKE + ALIKE) / 2)
    cosines = np.array(
        [unknown if t.descriptor is None else found.descriptors @ t.descriptor for t in tracks]
    )
    overlaps = np.where(
        is_object, ious >= LEAST_IOU, is_active & (ious >= LEAST_IOU_OF_A_CANDIDATE)
    )
    by_overlap = 1 + ious + cosines + OBJECT_BONUS * is_object - LOST_PENALTY * ~is_active
    nearness = _nearness(tracks, found.instances.masks)
    by_descriptor = np.where(is_object & (cosines >= ALIKE), cosines * nearness, 0)
    # Where a lost track's pixels have changed, the overlap may be chance.
    fits = np.array([track.latest.fit >= LEAST_FIT for track in tracks])[:, None]
    least = np.where(is_active | fits, UNLIKE, ALIKE)
    return np.where(overlaps & (cosines >= least), by_overlap, by_descriptor)


def _nearness(tracks: Sequence[Track], masks: Masks) -> NDArray[np.float64]:
    """Rate from 1 to 0 how near each mask is to each track. A far smaller mask gets 0.

    A larger one does not, since the track may have been last seen partly covered.
    """
    boxes, areas = masks.boxes(), np.array([track.full_area for track in tracks])[:, None]
    centres = boxes @ np.array([0.5, 0.5j, 0.5, 0.5j])
    distances = np.abs(np.array([track.latest.centre for track in tracks])[:, None] - centres)
    nearness = 1 - distances / (REACH * np.sqrt(np.maximum(areas, masks.areas())))
    return np.where(masks.areas() >= LEAST_AREA_SHARE * areas, nearness, 0).clip(0)
