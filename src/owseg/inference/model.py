"""A loaded model: an image in, its objects out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.images import ImageLike, network_input, read_image, size_of
from owseg.core.instances import Instances
from owseg.core.regions import Candidates
from owseg.core.rle import Size
from owseg.inference.selection import (
    MIN_SCORE,
    confident,
    crispest_versions,
    rank_proposals,
    whole_objects,
)

Runner = Callable[[NDArray[np.uint8], int], Candidates]
"""Maps an (H, W, 3) network input and a count to at most that many candidates."""

MOST_PROPOSALS = 1500
USUAL_PROPOSALS = 100


@dataclass(frozen=True)
class Model:
    """Made by `owseg.load`.

    Attributes:
        name: what it was loaded by.
        image_size: the long side of the images that it was trained on.
        zoom: how much larger than that images may be when predicting.
        runner: its network, on a device.
    """

    name: str
    image_size: int
    zoom: float
    runner: Runner

    def predict(
        self, image: ImageLike, proposals: int | None = None, min_score: float | None = None
    ) -> Instances:
        """Segment one image.

        Args:
            image: a path, a PIL image or an RGB array.
            proposals: give this many best-ranked masks, overlaps and doubtful ones included,
                instead of the confident, distinct, whole objects.
            min_score: drop masks that score less. Proposals have no threshold unless it is given.

        Returns:
            Masks, their tight boxes and scores, best first, in the frame of the upright image.
        """
        check_request(proposals, min_score)
        photo = read_image(image)
        pixels = network_input(photo, self.long_side(size_of(photo)))
        # Masks reorder the ranking of their boxes, so more are made than are asked for.
        found = self.runner(pixels, round(1.2 * max(proposals or 0, USUAL_PROPOSALS)))
        if proposals is None:
            found = confident(found, MIN_SCORE if min_score is None else min_score)
        masks = found.masks((pixels.shape[0], pixels.shape[1]), size_of(photo))
        candidates = Instances.from_masks(masks, scores=found.scores.astype(np.float64))
        if proposals is None:
            return whole_objects(crispest_versions(candidates, found.stability()))
        ranked = rank_proposals(candidates)[:proposals]
        assert ranked.scores is not None
        return ranked[ranked.scores >= (min_score or 0)]

    def long_side(self, size: Size) -> float:
        """Zoom in for the sake of small objects, but to no more pixels than a 4:3 photo gets."""
        room = math.sqrt(3 / 4 * max(size) / min(size))
        return self.image_size * max(1, self.zoom * min(room, 1))


def check_request(proposals: int | None, min_score: float | None = None) -> None:
    if proposals is not None and not (
        isinstance(proposals, int) and 1 <= proposals <= MOST_PROPOSALS
    ):
        raise UsageError(f"--proposals must be from 1 to {MOST_PROPOSALS}, not {proposals}.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {min_score}.")
