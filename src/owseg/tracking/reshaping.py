"""Drawing a track's mask in a frame that the model does not segment.

An object that still has the colours of its template keeps that mask, moved as a whole. Any other
is bending, turning or partly covered, and each cell near it is classified anew.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.tracking.appearance import learn
from owseg.tracking.flow import Thumbnail, Window, likeness
from owseg.tracking.outline import filled
from owseg.tracking.track import Shown, Template, Track, move_apart

RIGID_FIT = 0.8
"""With this much of its colours, an object has kept its shape."""

FEWEST_CELLS = 6
TINY_FIT = 0.3
"""An object of fewer cells has no shape on the grid, and is moved as a whole down to this fit."""

PATIENCE = 16
"""After so many frames without a fit, a trusted template gives way to the reshaped one."""

PRIOR = 0.05
TRUSTED_PRIOR = 5
RESHAPED_PRIOR = 0.6
SHARPNESS = 5
"""A template adds `PRIOR` to the score of the cells that it covers, and takes it from the others.

So it does with one of the larger two, times a cell's likeness to the template's frame to the power
of `SHARPNESS`. A cell that looks just as it did is thus what it was.
"""

FREE_REACH = 4
SLOPE = 0.03
MARGIN = 20
"""Beyond `FREE_REACH` cells from the moved template, each cell costs `SLOPE`, up to `MARGIN`."""

REACH_WHILE_HIDDEN = 1
"""With each frame that an object is hidden, it is sought so many cells further."""

PASSING_PENALTY = 1
"""Taken from the cells of another object that moves past, and whose template fits better."""

LEAST_IN_VIEW = 0.05
LEAST_TO_RETURN = 0.15
LEAST_TO_LEARN = 0.5
"""The shares of its full area at which an object is shown, ends its hiding, and is learned from."""

RETURN_SCORE = 0.3
"""The mean score that a hidden object's cells need, so that no vague likeness brings it back."""

LEARN_EVERY = 3


def whole_masks(templates: Sequence[Template], frame: Thumbnail) -> Masks:
    """Draw moved templates, with the parts that are covered."""
    outlines = (template.pose(template.outline) for template in templates)
    return Masks(tuple(filled(outline, frame.size) for outline in outlines), frame.size)


def visible_masks(tracks: Sequence[Track], frame: Thumbnail) -> Shown:
    """Return the masks of the tracks that are in view, and update their templates."""
    shown: Shown = {}
    counts: bytes | None
    tracks = sorted(tracks, key=lambda track: -track.templates[0].fit)
    is_moving = np.array([track.is_moving(frame) for track in tracks], bool)
    passes = move_apart(tracks, frame) & is_moving
    for track, own in zip(tracks, passes, strict=True):
        first, was_in_view = track.templates[0], track.in_view
        if _is_rigid(track, frame):
            track.templates, track.in_view, first.misfit_for = [first], 1, 0
            counts = whole_masks([first], frame).counts[0]
        else:
            track.has_changed, first.misfit_for = True, first.misfit_for + 1
            if first.misfit_for > PATIENCE:
                track.templates = [track.latest]
            others = tuple(shown[tracks[i]] for i in np.flatnonzero(own) if tracks[i] in shown)
            counts = _reshaped(track, frame, Masks(others, frame.size))
        if counts:
            shown[track], track.hidden_for, track.has_vanished = counts, 0, False
        else:
            # The last mask before hiding is only a remnant, and tells little of the way.
            track.templates, track.in_view = track.templates[:1], 0
            track.hidden_for += 1
            track.has_vanished |= was_in_view >= LEAST_TO_LEARN
    return shown


def _is_rigid(track: Track, frame: Thumbnail) -> bool:
    first = track.templates[0]
    is_tiny = track.full_area < FEWEST_CELLS * frame.cell_area
    return first.is_trusted and (first.fit >= RIGID_FIT or (is_tiny and first.fit >= TINY_FIT))


def _reshaped(track: Track, frame: Thumbnail, others: Masks) -> bytes | None:
    """Classify the cells near a track. Return its mask, unless too little of it is in view.

    Args:
        others: the masks of the objects that pass in front of it.
    """
    if track.to_learn:
        lesson, track.to_learn, track.learned_ago = track.to_learn, None, 0
        track.appearance = learn(track.appearance, lesson.frame, lesson.cells, lesson.is_trusted)
    assert track.appearance
    window = _window(track, frame)
    logits = track.appearance.scores(frame, window) + _prior(track, frame, window)
    if len(others):
        logits -= PASSING_PENALTY * others.union().coverage(frame.grid_shape)[0][window]
    if track.hidden_for:
        logits = best_piece(logits)
    inside = logits > 0
    track.in_view = min(float(inside.sum()) * frame.cell_area / track.full_area, 1)
    if track.in_view < (LEAST_TO_RETURN if track.hidden_for else LEAST_IN_VIEW):
        return None
    if track.hidden_for and logits[inside].mean() < RETURN_SCORE:
        return None
    mask = drawn(logits, frame, window)
    if not mask.areas()[0]:
        return None
    if track.in_view >= LEAST_TO_RETURN:
        track.take_mask(frame, mask, is_trusted=False)
        if track.learned_ago >= LEARN_EVERY and track.in_view >= LEAST_TO_LEARN:
            track.to_learn = track.latest
    return mask.counts[0]


def drawn(logits: NDArray[np.floating], frame: Thumbnail, window: Window) -> Masks:
    """Enlarge the logits of a window's cells to a mask of the whole frame."""
    region = np.array([[window[1].start, window[0].start, window[1].stop, window[0].stop]], float)
    found = Candidates([logits.astype(np.float32)], region, np.ones(1, np.float32))
    return found.masks(frame.grid_shape, frame.size)


def _window(track: Track, frame: Thumbnail) -> Window:
    """Return the cells around the track's expected place."""
    points = frame.in_cells(np.hstack([each.pose(each.points) for each in track.templates]))
    margin = MARGIN + REACH_WHILE_HIDDEN * track.hidden_for
    spans = []
    for values, length in zip((points.imag, points.real), frame.grid_shape, strict=True):
        start = int(np.clip(values.min() - margin, 0, length - 1))
        spans.append(slice(start, int(np.clip(values.max() + margin, start + 1, length))))
    return spans[0], spans[1]


def _prior(track: Track, frame: Thumbnail, window: Window) -> NDArray[np.floating]:
    """Rate a window's cells by where the track's moved templates put the object."""
    cells = frame.cell_centres(window)
    colours, votes, is_expected = frame.colours(cells), [], np.zeros(cells.shape, bool)
    for template in track.templates:
        source, origins = template.frame, template.pose.inverse()(cells)
        before = source.colours(origins) * frame.gain_over(source)
        unchanged = likeness(colours, before) * source.holds(origins)
        shape = template.coverage_at(origins)
        weight = TRUSTED_PRIOR if template.is_trusted else RESHAPED_PRIOR
        votes.append((PRIOR + weight * unchanged**SHARPNESS) * (2 * shape - 1))
        is_expected |= shape >= 0.5
    if is_expected.any():
        distances = cv2.distanceTransform((~is_expected).astype(np.uint8), cv2.DIST_L2, 3)
    else:  # It has left the frame, and may come back near where it left.
        distances = np.abs(frame.in_cells(cells - track.latest.centre))
    reach = FREE_REACH + REACH_WHILE_HIDDEN * track.hidden_for
    return np.sum(votes, axis=0) - SLOPE * (distances - reach).clip(0)


def best_piece(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """Keep only the connected piece whose logits add up to most."""
    _, pieces = cv2.connectedComponents((logits > 0).astype(np.uint8))
    best = np.bincount(pieces.ravel(), logits.clip(0).ravel()).argmax()
    return np.where(pieces == best, logits, -np.abs(logits))
