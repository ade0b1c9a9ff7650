"""A loaded model: an image in, its objects out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.images import ImageLike, Sizing, network_input, read_image, size_of
from owseg.core.instances import Instances
from owseg.core.regions import Candidates, Stage
from owseg.core.rle import Size
from owseg.inference.selection import (
    MIN_SCORE,
    confident,
    crispest_versions,
    rank_proposals,
    whole_objects,
)

MOST_PROPOSALS = 1500
USUAL_PROPOSALS = 100


class Runner(Protocol):
    """A network, as `Network` describes it, that takes an (H, W, 3) input and a count."""

    def propose(self, pixels: NDArray[np.uint8], count: int) -> Candidates: ...

    def stages(self, pixels: NDArray[np.uint8], count: int) -> Mapping[str, Stage]: ...


@dataclass(frozen=True)
class Model:
    """Made by `owseg.load`.

    Attributes:
        name: what it was loaded by.
        sizing: how large it sees images.
        demotes_repeats: whether a proposal that repeats a better one loses score.
        runner: its network, on a device.
        identity: its name and a hash of its weights and settings, if it came from a folder.
    """

    name: str
    sizing: Sizing
    demotes_repeats: bool
    runner: Runner
    identity: str = ""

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
        pixels, size = self._prepare(image)
        found = self.runner.propose(pixels, _candidate_count(proposals))
        if proposals is None:
            found = confident(found, MIN_SCORE if min_score is None else min_score)
        candidates = _in_photo(found, pixels, size)
        if proposals is None:
            return whole_objects(crispest_versions(candidates, found.stability()))
        ranked = rank_proposals(candidates, self.demotes_repeats)[:proposals]
        assert ranked.scores is not None
        return ranked[ranked.scores >= (min_score or 0)]

    def stages(
        self, image: ImageLike, proposals: int | None = None
    ) -> dict[str, Instances | NDArray[np.float32]]:
        """Give, each under a title, the masks that `predict` passes through on its way.

        A map, such as TOIS's foreground, is a small array from 0 to 1 that covers the image.
        """
        check_request(proposals)
        pixels, size = self._prepare(image)
        stages = self.runner.stages(pixels, _candidate_count(proposals))
        return {
            title: _in_photo(found, pixels, size) if isinstance(found, Candidates) else found
            for title, found in stages.items()
        }

    def _prepare(self, image: ImageLike) -> tuple[NDArray[np.uint8], Size]:
        photo = read_image(image)
        return network_input(photo, self.sizing.predicting_side(size_of(photo))), size_of(photo)


def _candidate_count(proposals: int | None) -> int:
    """Masks reorder the ranking of their boxes, so more are made than are asked for."""
    return round(1.2 * max(proposals or 0, USUAL_PROPOSALS))


def _in_photo(found: Candidates, pixels: NDArray[np.uint8], size: Size) -> Instances:
    masks = found.masks((pixels.shape[0], pixels.shape[1]), size)
    return Instances.from_masks(masks, scores=found.scores.astype(np.float64))


def check_request(proposals: int | None, min_score: float | None = None) -> None:
    if proposals is not None and not (
        isinstance(proposals, int) and 1 <= proposals <= MOST_PROPOSALS
    ):
        raise UsageError(f"--proposals must be from 1 to {MOST_PROPOSALS}, not {proposals}.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {min_score}.")
