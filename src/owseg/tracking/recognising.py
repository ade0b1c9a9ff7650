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

SAME = (0.97, 0.9)
"""The least cosine of two descriptors, and Bhattacharyya coefficient of two histograms."""

ALIKE = (0.94, 0.75)
"""The same for a twin. They are lower, since in another view it may look more like the object."""

TWINS_TRIED = 3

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
        """The classifier learned to reject what lay beside it, so rejected places are tried too."""
        if self.has_twin:
            return
        logits = self._logits(frame, own)
        logits -= min(0, float(np.quantile(logits, max(0.5, 1 - TWINS_TRIED * self._share))))
        for _ in range(TWINS_TRIED):
            piece = best_piece(logits)
            self.has_twin |= self._passing(piece, frame, describe, ALIKE) is not None
            logits[piece > 0] = -1

    def recognised(self, frame: Thumbnail, describe: Describe, others: Masks) -> Track | None:
        """Start its track anew if the frame shows it, apart from the masks of other objects."""
        if self.has_twin:
            return None
        piece = best_piece(self._logits(frame, others))
        if (mask := self._passing(piece, frame, describe, SAME)) is None:
            return None
        track = Track(self._track.id, is_given=True, appearance=self._appearance)
        track.score, track.votes = self._track.score, self._track.votes
        track.take_mask(frame, mask, is_trusted=False)
        return track

    def _logits(self, frame: Thumbnail, taken: Masks) -> NDArray[np.float32]:
        logits = self._appearance.scores(frame, frame.whole_grid)
        if len(taken):
            logits[taken.union().coverage(frame.grid_shape)[0] > 0] = min(-1, logits.min())
        return logits

    def _passing(
        self,
        logits: NDArray[np.float32],
        frame: Thumbnail,
        describe: Describe,
        least: tuple[float, float],
    ) -> Masks | None:
        """Return the mask of some logits, if its descriptor and colours are like the object's."""
        least_cosine, least_colours = least
        if (logits > 0).mean() < LEAST_TO_RETURN * self._share:
            return None
        mask = drawn(logits, frame, frame.whole_grid)
        if not mask.areas()[0]:
            return None
        if np.sqrt(_histogram(Template(frame, mask)) * self._histogram).sum() < least_colours:
            return None
        return mask if describe(mask)[0] @ self._descriptor >= least_cosine else None


def _histogram(template: Template) -> NDArray[np.float64]:
    """Return the share of a mask that has each colour. Its rim is mixed with the background."""
    frame, cross = template.frame, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    inner = cv2.erode(template.cells.astype(np.uint8), cross) > 0
    cells = inner if inner.any() else template.cells
    colours = frame.colours(frame.cell_centres(frame.whole_grid))[cells]
    counts, _ = np.histogramdd(colours, COLOUR_LEVELS, [(0, 256)] * 3)
    return counts / len(colours)
