"""One photo's features, from which every answer about that photo comes."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.images import size_of
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.inference.pipeline import draw_candidates, views_of
from owseg.inference.probing import needed_tile_side
from owseg.inference.prompts import Prompter
from owseg.inference.runner import Runner
from owseg.inference.tiling import KnownDescriptors, Tile, describe_in_tiles, tiled_candidates
from owseg.postprocess.answers import MOST_PROPOSALS, Answer, answer_for, as_instances
from owseg.postprocess.selection import with_one_owner
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window, tile_windows

MOST_TILED_PROPOSALS = 5000
SMALLEST_TILE = 64


class EncodedImage:
    """Made by `Model.encode`. Results are best first, and in the frame of the upright photo.

    Attributes:
        photo: the upright RGB photo.
        size: its (height, width).
        settings: those of the model.
    """

    def __init__(self, photo: Image.Image, settings: ImageSettings, runner: Runner) -> None:
        self.photo, self.size, self.settings = photo, size_of(photo), settings
        self._runner = runner
        self._views = [view.encoded_by(runner) for view in views_of(photo, settings)]
        self._prompter = Prompter(runner, self._views[0])
        # Before Python 3.12, `cached_property` would make all threads' photos wait for each other.
        self._probed: int | None = None
        self._usual_candidates: Instances | None = None
        self._tiled_candidates: dict[tuple[Window, Answer], Instances] = {}
        self._descriptors: KnownDescriptors = {}

    @property
    def threads(self) -> int:
        """How many CPU threads one call may use."""
        return self._runner.threads

    def objects(
        self, min_score: float | None = None, *, tile: Tile = None, one_owner: bool = False
    ) -> Instances:
        """Find the confident, distinct, whole objects. The arguments are `Model.predict`'s."""
        return self.answer(None, min_score, tile=tile, one_owner=one_owner)

    def proposals(
        self,
        proposals: int,
        min_score: float | None = None,
        *,
        tile: Tile = None,
        one_owner: bool = False,
    ) -> Instances:
        """Find this many best-ranked masks, overlapping and doubtful ones included."""
        return self.answer(proposals, min_score, tile=tile, one_owner=one_owner)

    def answer(
        self,
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: Tile = None,
        one_owner: bool = False,
    ) -> Instances:
        """Do the rest of `Model.predict`. Tiles are encoded now, and only their masks kept."""
        check_request(proposals, min_score, tile)
        chosen = self._chosen(proposals, min_score, tile)
        return with_one_owner(chosen) if one_owner else chosen

    def candidates(self, *answers: Answer, tile: Tile = None) -> list[Instances]:
        """Return, for each of `answers`, the network's masks that it chooses among."""
        if tiles := self.tiles(tile):
            kept = self._tiled_candidates
            if new := [each for each in answers if (tiles[0], each) not in kept]:
                found = tiled_candidates(self._runner, self.photo, self._views, tiles, new)
                kept.update(zip(((tiles[0], each) for each in new), found, strict=True))
            return [kept[tiles[0], each] for each in answers]
        usual = answer_for(None, None, self.settings)
        return [self._usual(each) if each == usual else self._untiled(each) for each in answers]

    def tiles(self, tile: Tile) -> list[Window]:
        """Return the windows that `tile` cuts this photo into, if any."""
        if tile is None:
            tile = self._needed_tile_side()
        elif tile is True:
            quarter = max(self.settings.image_size, math.ceil(max(self.size) / 4))
            tile = self._needed_tile_side() or quarter
        return tile_windows(self.size, tile) if tile else []

    def stages(self, proposals: int | None = None) -> dict[str, Instances | NDArray[np.float32]]:
        """Return, each under a title, the masks that an answer passes through on its way.

        A map, such as TOIS's foreground, is a small array from 0 to 1 that covers the photo.
        """
        check_request(proposals)
        count = answer_for(proposals, None, self.settings).candidate_count(1)
        return {
            title: as_instances(self._views[0].in_photo(found), self.size)
            if isinstance(found, Candidates)
            else found
            for title, found in self._runner.stages(self._views[0].encoded, count)[0].items()
        }

    def prompt(
        self,
        *,
        box: ArrayLike | None = None,
        points: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Instances:
        """Segment the one object that a box, clicks or both point to.

        Args:
            box: xyxy pixels around the object. What lies outside the photo is cut off.
            points: (N, 2) xy pixels.
            labels: (N,) 1 for a point on the object and 0 for one off it. By default all are 1.

        Returns:
            Up to four distinct masks that the prompt may mean, best first. None is empty.
        """
        return self._named(self._prompter.alternatives(box, points, labels))

    def prompt_boxes(self, boxes: ArrayLike) -> Instances:
        """Segment the object in each of (N, 4) xyxy boxes.

        Returns:
            The best mask of each box, in the order of the boxes. It is empty if none was found.
        """
        return self._named(self._prompter.one_for_each(boxes))

    def maps(self, name: str) -> NDArray[np.float32]:
        """Return one of the encoders' maps as an (h, w, C) array that spans the photo."""
        return self._runner.maps(self._views[0].encoded, name)

    def describe(self, objects: Instances | Masks, *, tile: Tile = None) -> NDArray[np.float32]:
        """Average the encoders' features under each of N masks of this photo, found or drawn.

        Args:
            tile: as for `Model.predict`. A small mask gets the features of its tile.

        Returns:
            (N, D) descriptors of unit length, so that a dot product is a cosine similarity.
            That of an empty mask is zero.
        """
        masks = objects.masks if isinstance(objects, Instances) else objects
        if not isinstance(masks, Masks):
            raise UsageError(f"`objects` must be Instances or Masks, not {type(masks).__name__}.")
        if masks.size != self.size:
            raise UsageError(
                f"`objects` are masks of a {masks.size[1]}x{masks.size[0]} image, "
                f"but this photo is {self.size[1]}x{self.size[0]}."
            )
        if tiles := self.tiles(tile):
            return describe_in_tiles(masks, tiles, self._describe, self._descriptors)
        return self._describe(masks, None)

    def _describe(self, masks: Masks, tile: Window | None) -> NDArray[np.float32]:
        view = self._views[0]
        if tile:
            view = views_of(self.photo, self.settings, tile)[0].encoded_by(self._runner)
        return self._runner.describe(view.encoded, masks)

    def _needed_tile_side(self) -> int:
        """Probe the photo once, and return 0 if it needs no tiles."""
        if self._probed is None:
            answer = answer_for(None, None, self.settings)
            side = needed_tile_side(
                self._runner, self.photo, self.settings, lambda: answer.select(self._usual(answer))
            )
            self._probed = side or 0
        return self._probed

    def _usual(self, answer: Answer) -> Instances:
        """Return the whole photo's candidates for the default answer, which a probe needs too."""
        if self._usual_candidates is None:
            self._usual_candidates = self._untiled(answer)
        return self._usual_candidates

    def _untiled(self, answer: Answer) -> Instances:
        return draw_candidates(self._runner, [self._views], answer)[0]

    def _chosen(self, proposals: int | None, min_score: float | None, tile: Tile) -> Instances:
        answer = answer_for(proposals, min_score, self.settings)
        return answer.select(*self.candidates(answer, tile=tile))

    def _named(self, objects: Instances, tile: Tile = None) -> Instances:
        """The network names nothing. A subclass that has examples does."""
        return objects


def check_request(proposals: int | None, min_score: float | None = None, tile: Tile = None) -> None:
    most = MOST_TILED_PROPOSALS if tile else MOST_PROPOSALS
    if proposals is not None and not (isinstance(proposals, int) and 1 <= proposals <= most):
        raise UsageError(f"`proposals` must be an int from 1 to {most}, not {proposals!r}.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"`min_score` must be from 0 to 1, not {min_score}.")
    if not isinstance(tile, bool | None) and not (isinstance(tile, int) and tile >= SMALLEST_TILE):
        raise UsageError(
            f"`tile={tile!r}` is no tile size. Give an int of at least {SMALLEST_TILE} pixels."
        )
