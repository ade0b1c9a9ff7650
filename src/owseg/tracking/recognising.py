"""Finding a chosen object anywhere in a frame, once a cut or a long absence has ended its path.

The classifier that was learned from the user's mask proposes a place. It takes most objects of the
same kind for its own, so the proposal must also have the descriptor and the colours of that mask.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.tracking.appearance import learn
from owseg.tracking.flow import Thumbnail
from owseg.tracking.observing import Describe
from owseg.tracking.reshaping import LEAST_TO_RETURN, best_piece, drawn
from owseg.tracking.track import Template, Track

SAME_COSINE = 0.97
SAME_COLOURS = 0.9
"""The least cosine of two descriptors, and Bhattacharyya coefficient of two histograms."""

COLOUR_LEVELS = 6


class Target:
    """An object as the user gave it.

    Attributes:
        has_twin: whether something that would pass for it was ever in view beside it. Its looks
            then do not identify it.
    """

    def __init__(self, track: Track, describe: Describe) -> None:
        given = track.latest
        self._track, self.has_twin = track, False
        self._appearance = learn(None, given.frame, given.cells, is_trusted=True)
        self._descriptor, self._histogram = describe(given.mask)[0], _histogram(given)
        self._share = given.area / math.prod(given.frame.size)

    def look_for_twin(self, frame: Thumbnail, describe: Describe, own: Masks) -> None:
        self.has_twin = self.has_twin or self._search(frame, describe, own) is not None

    def recognised(self, frame: Thumbnail, describe: Describe, others: Masks) -> Track | None:
        """Start its track anew if the frame shows it, apart from the masks of other objects."""
        if self.has_twin or (mask := self._search(frame, describe, others)) is None:
            return None
        track = Track(self._track.id, is_given=True, appearance=self._appearance)
        track.score, track.votes = self._track.score, self._track.votes
        track.take_mask(frame, mask, is_trusted=False)
        return track

    def _search(self, frame: Thumbnail, describe: Describe, taken: Masks) -> Masks | None:
        """Return the mask that looks most like it, if that passes for it and is not `taken`."""
        logits = self._appearance.scores(frame, frame.whole_grid)
        if len(taken):
            logits[taken.union().coverage(frame.grid_shape)[0] > 0] = -1
        logits = best_piece(logits)
        if (logits > 0).mean() < LEAST_TO_RETURN * self._share:
            return None
        mask = drawn(logits, frame, frame.whole_grid)
        if not mask.areas()[0]:
            return None
        if np.sqrt(_histogram(Template(frame, mask)) * self._histogram).sum() < SAME_COLOURS:
            return None
        return mask if describe(mask)[0] @ self._descriptor >= SAME_COSINE else None


def _histogram(template: Template) -> NDArray[np.float64]:
    """Return the share of a mask that has each colour. Its rim is mixed with the background."""
    frame, cross = template.frame, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    inner = cv2.erode(template.cells.astype(np.uint8), cross) > 0
    cells = inner if inner.any() else template.cells
    colours = frame.colours(frame.cell_centres(frame.whole_grid))[cells]
    counts, _ = np.histogramdd(colours, COLOUR_LEVELS, [(0, 256)] * 3)
    return counts / len(colours)
