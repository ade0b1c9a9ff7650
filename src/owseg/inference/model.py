"""A loaded model: an image in, its objects out."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.images import ImageLike, box_scale, network_input, read_image, size_of
from owseg.core.instances import Instances
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.postprocess.selection import (
    MIN_SCORE,
    confident,
    confirmed,
    crispest_versions,
    favouring_crisp,
    rank_proposals,
    whole_objects,
    with_one_owner,
)
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window, stitched, tile_windows

MOST_PROPOSALS = 1500
MOST_TILED_PROPOSALS = 5000
USUAL_PROPOSALS = 100
OBJECT_CANDIDATES = 120
MOST_SPARE = 300
SMALLEST_TILE = 64


class Runner(Protocol):
    """A network, as `Network` describes it, that takes an (H, W, 3) input and a count."""

    def propose(self, pixels: NDArray[np.uint8], count: int) -> Candidates: ...

    def stages(self, pixels: NDArray[np.uint8], count: int) -> Mapping[str, Stage]: ...


@dataclass(frozen=True)
class Model:
    """Made by `owseg.load`.

    Attributes:
        name: what it was loaded by.
        settings: its resolved settings.
        runner: its network, on a device.
        digest: a hash of its weights and settings, if it came from a folder.
    """

    name: str
    settings: ImageSettings
    runner: Runner
    digest: str = ""

    def predict(
        self,
        image: ImageLike,
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> Instances:
        """Segment one image.

        Args:
            image: a path, a PIL image or an RGB array.
            proposals: give this many best-ranked masks, overlaps and doubtful ones included,
                instead of the confident, distinct, whole objects.
            min_score: drop masks that score less. Proposals have no threshold unless it is given.
            tile: also segment overlapping tiles, for the small objects of a large photo. A number
                is their long side in pixels.
            one_owner: give a pixel that several masks have to the smallest of them.

        Returns:
            Masks, their tight boxes and scores, best first, in the frame of the upright image.
        """
        check_request(proposals, min_score, tile)
        photo = read_image(image)
        size = size_of(photo)
        side = max(self.settings.image_size, math.ceil(max(size) / 4)) if tile is True else tile
        windows = [(0, 0, size[1], size[0]), *(tile_windows(size, side) if side else ())]
        least = (0 if proposals else MIN_SCORE) if min_score is None else min_score
        count = proposals and min(math.ceil(proposals / len(windows)), MOST_PROPOSALS)
        found = [self._candidates(photo, window, count, least) for window in windows]
        candidates = stitched(windows, found) if windows[1:] else found[0]
        if proposals:
            ranked = rank_proposals(candidates, self.settings.demote_repeats)
            chosen = _scoring(ranked[:proposals], least)
        else:
            chosen = whole_objects(_scoring(candidates, least))
        return with_one_owner(chosen) if one_owner else chosen

    def stages(
        self, image: ImageLike, proposals: int | None = None
    ) -> dict[str, Instances | NDArray[np.float32]]:
        """Give, each under a title, the masks that `predict` passes through on its way.

        A map, such as TOIS's foreground, is a small array from 0 to 1 that covers the image.
        """
        check_request(proposals)
        photo = read_image(image)
        pixels, whole, size = next(self._inputs(photo)), (0, 0, *photo.size), size_of(photo)
        stages = self.runner.stages(pixels, self._count(proposals))
        return {
            title: _masks(_placed(found, pixels, whole), size)
            if isinstance(found, Candidates)
            else found
            for title, found in stages.items()
        }

    def _candidates(
        self, photo: Image.Image, window: Window, proposals: int | None, least: float
    ) -> Instances:
        """Segment a window of the photo, in the photo's frame."""
        size = size_of(photo)
        looks = [
            _placed(self.runner.propose(pixels, self._count(proposals)), pixels, window)
            for pixels in self._inputs(
                photo if window == (0, 0, *photo.size) else photo.crop(window)
            )
        ]
        found = Candidates.joined(looks)
        if not proposals:
            found = confident(found, least)
            return crispest_versions(_masks(found, size), found.stability())
        objects = _masks(favouring_crisp(found) if self.settings.demote_repeats else found, size)
        return confirmed(objects, len(looks[0].scores)) if looks[1:] else objects

    def _inputs(self, photo: Image.Image) -> Iterator[NDArray[np.uint8]]:
        sides = self.settings.predicting_sides(size_of(photo))
        return (network_input(photo, side) for side in sides)

    def _count(self, proposals: int | None) -> int:
        """Masks reorder the ranking of their boxes, so more are made than are asked for."""
        if not proposals:
            return OBJECT_CANDIDATES
        wanted = max(proposals, USUAL_PROPOSALS)
        return min(round(self.settings.candidates * wanted), wanted + MOST_SPARE)


def _placed(found: Candidates, pixels: NDArray[np.uint8], window: Window) -> Candidates:
    """Take masks from the frame of a window's input to that of the photo."""
    left, top, right, bottom = window
    scale = box_scale((pixels.shape[0], pixels.shape[1]), (bottom - top, right - left))
    return replace(found, regions=found.regions * scale + (left, top, left, top))


def _masks(found: Candidates, size: Size) -> Instances:
    return Instances.from_masks(found.masks(size, size), scores=found.scores.astype(np.float64))


def _scoring(objects: Instances, least: float) -> Instances:
    assert objects.scores is not None
    return objects[objects.scores >= least]


def check_request(
    proposals: int | None, min_score: float | None = None, tile: bool | int = False
) -> None:
    most = MOST_TILED_PROPOSALS if tile else MOST_PROPOSALS
    if proposals is not None and not (isinstance(proposals, int) and 1 <= proposals <= most):
        raise UsageError(f"--proposals must be from 1 to {most}, not {proposals}.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"--min-score must be from 0 to 1, not {min_score}.")
    if not isinstance(tile, bool) and not (isinstance(tile, int) and tile >= SMALLEST_TILE):
        raise UsageError(f"--tile-size must be at least {SMALLEST_TILE} pixels, not {tile}.")
