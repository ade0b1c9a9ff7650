"""Drawing the tracks' masks, and deciding which is in front where they cross."""

from collections.abc import Sequence, Set

import numpy as np

from owseg.core import rle
from owseg.core.masks import Masks
from owseg.tracking.flow import Thumbnail, likeness
from owseg.tracking.motion import Points
from owseg.tracking.outline import filled, points_in
from owseg.tracking.track import Track, move_apart

LEAST_OVERLAP = 0.03
"""Two masks that share less of the smaller one merely touch."""

IN_FRONT_BY = 0.1
"""The lead in likeness, on the pixels that two tracks share, which puts one in front."""

NESTED_SHARE = 0.5


def whole_masks(tracks: Sequence[Track], frame: Thumbnail) -> Masks:
    """Draw the tracks' masks, with the parts that are covered."""
    outlines = (track.pose(track.template.outline) for track in tracks)
    return Masks(tuple(filled(outline, frame.size) for outline in outlines), frame.size)


def visible_masks(
    tracks: Sequence[Track], masks: Masks, frame: Thumbnail, nested: Set[tuple[int, int]]
) -> Masks:
    """Take from each track's mask what another has moved in front of, and note that share.

    Args:
        nested: the pairs of ids whose masks overlapped in the key frame, as a tie and its person.
    """
    counts, areas = list(masks.counts), masks.areas()
    for i, j in np.argwhere(np.triu(masks.iou(masks), 1) > 0).tolist():
        if (tracks[i].id, tracks[j].id) in nested:
            continue
        shared = masks[i].within(masks[j])
        if shared.areas()[0] < LEAST_OVERLAP * min(areas[i], areas[j]):
            continue
        points = points_in(shared.counts[0], masks.size)
        lead = _likeness_at(tracks[i], points, frame) - _likeness_at(tracks[j], points, frame)
        if abs(lead) > IN_FRONT_BY:
            behind = j if lead > 0 else i
            counts[behind] = rle.subtract(counts[behind], shared.counts[0], masks.size)
    visible = Masks(tuple(counts), masks.size)
    for track, covered in zip(tracks, (areas - visible.areas()) / areas.clip(1), strict=True):
        track.covered = covered
    return visible


def nested_pairs(tracks: Sequence[Track], masks: Masks, frame: Thumbnail) -> set[tuple[int, int]]:
    """Return, in both orders, the ids of tracks that lie one in the other and move together."""
    is_inside = masks.share_inside(masks) > NESTED_SHARE
    is_inside &= ~move_apart(tracks, frame)
    return {(tracks[i].id, tracks[j].id) for i, j in np.argwhere(is_inside | is_inside.T)}


def _likeness_at(track: Track, points: Points, frame: Thumbnail) -> float:
    """Measure how well a track's template explains some points of the frame."""
    source = track.template.frame
    expected = source.colours(track.pose.inverse()(points)) * frame.gain_over(source)
    return float(likeness(frame.colours(points), expected).mean())
