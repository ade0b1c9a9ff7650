"""One photo's features, from which every answer about that photo comes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.images import size_of
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.inference.prompts import Prompter
from owseg.inference.runner import Runner, propose_enough, propose_in_batches, views_of
from owseg.naming.described import PROPOSALS, DescribedMasks, objects_then_proposals
from owseg.naming.fitted import Examples
from owseg.naming.selector import MIN_SCORE
from owseg.postprocess.answers import MOST_PROPOSALS, Answer, Objects, Proposals, as_instances
from owseg.postprocess.selection import with_one_owner
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window, stitched, tile_windows

MOST_TILED_PROPOSALS = 5000
SMALLEST_TILE = 64

CROWDED_SHARE = 0.7
"""If examples choose more than this share of the proposals, the photo may hold further objects."""


class EncodedImage:
    """Made by `Model.encode`. Results are best first, and in the frame of the upright photo.

    Attributes:
        size: the photo's (height, width).
    """

    def __init__(
        self,
        photo: Image.Image,
        settings: ImageSettings,
        runner: Runner,
        examples: Examples | None = None,
    ) -> None:
        self.size, self._examples = size_of(photo), examples
        self._photo, self._settings, self._runner = photo, settings, runner
        self._views = views_of(photo, settings)
        self._encoded = [runner.encode(view.pixels[None]) for view in self._views]
        self._prompter = Prompter(runner, self._views[0], self._encoded[0])

    def objects(
        self, min_score: float | None = None, *, tile: bool | int = False, one_owner: bool = False
    ) -> Instances:
        """Find the confident, distinct, whole objects. The arguments are `Model.predict`'s."""
        return self.answer(None, min_score, tile=tile, one_owner=one_owner)

    def proposals(
        self,
        proposals: int,
        min_score: float | None = None,
        *,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> Instances:
        """Find this many best-ranked masks, overlapping and doubtful ones included."""
        return self.answer(proposals, min_score, tile=tile, one_owner=one_owner)

    def answer(
        self,
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> Instances:
        """Do the rest of `Model.predict`. Tiles are encoded now, and their features not kept."""
        check_request(proposals, min_score, tile)
        examples, tiles = self._examples, self._tiles(tile)
        if examples and examples.selector:
            chosen = self._examples_answer(examples, proposals, min_score, tiles)
        else:
            chosen = self._named(self._network_answer(proposals, min_score, tiles))
        return with_one_owner(chosen) if one_owner else chosen

    def _examples_answer(
        self,
        examples: Examples,
        proposals: int | None,
        min_score: float | None,
        tiles: list[Window],
    ) -> Instances:
        if proposals is None:
            return self._examples_objects(examples, min_score, tiles)[0]
        choices = self._choices(max(MOST_PROPOSALS if tiles else PROPOSALS, proposals), tiles)
        return examples.proposals(choices, proposals, min_score or 0)

    def _examples_objects(
        self, examples: Examples, min_score: float | None, tiles: list[Window]
    ) -> tuple[Instances, DescribedMasks]:
        """Return the objects that the examples choose, and the proposals that they chose among."""
        for count in [MOST_PROPOSALS] if tiles else [PROPOSALS, MOST_PROPOSALS]:
            choices = self._choices(count, tiles)
            objects = examples.objects(choices, min_score)
            # The network's own objects already fill a crowded photo, unless the examples add some.
            if len(objects) <= max(CROWDED_SHARE * count, choices.is_object.sum()):
                break
        return objects, choices

    def objects_and_candidates(
        self, min_score: float | None, lower_share: float, tile: bool | int = False
    ) -> tuple[Instances, Instances]:
        """Return the objects, and every mask that scores `lower_share` of their threshold."""
        examples, tiles = self._examples, self._tiles(tile)
        if examples and examples.selector:
            objects, choices = self._examples_objects(examples, min_score, tiles)
            lower = lower_share * (MIN_SCORE if min_score is None else min_score)
            return objects, examples.proposals(choices, len(choices), lower)
        answer = answer_for(None, min_score, self._settings)
        lower = lower_share * answer.min_score
        candidates = self._candidates(replace(answer, min_score=lower), tiles)
        assert candidates.scores is not None
        return answer.select(candidates), candidates[candidates.scores >= lower]

    def _choices(self, count: int, tiles: list[Window]) -> DescribedMasks:
        """Describe the network's own objects, and the others among its best `count` proposals."""
        own, ranking = (answer_for(each, None, self._settings) for each in (None, count))
        windows = list(self._by_window(ranking, tiles))
        proposals = ranking.select(self._joined(ranking, windows, tiles))
        # Tiles keep no features, so one pass over them serves both answers.
        found = self._joined(own, windows, tiles) if tiles else self._candidates(own, tiles)
        joined, is_object = objects_then_proposals(own.select(found), proposals)
        return DescribedMasks(joined, self.describe(joined), is_object)

    def _network_answer(
        self, proposals: int | None, min_score: float | None, tiles: list[Window]
    ) -> Instances:
        answer = answer_for(proposals, min_score, self._settings)
        return answer.select(self._candidates(answer, tiles))

    def _candidates(self, answer: Answer, tiles: list[Window]) -> Instances:
        return self._joined(answer, self._by_window(answer, tiles), tiles)

    def _by_window(self, answer: Answer, tiles: list[Window]) -> Iterator[list[Candidates]]:
        """Yield the network's masks at each scale, for the whole photo and then for each tile."""
        count = answer.candidate_count(1 + len(tiles))
        yield [
            view.in_photo(propose_enough(self._runner, encoded, answer, count)[0])
            for view, encoded in zip(self._views, self._encoded, strict=True)
        ]
        for start in range(0, len(tiles), self._runner.batch_size):
            some = tiles[start : start + self._runner.batch_size]
            views = [views_of(self._photo, self._settings, each) for each in some]
            yield from propose_in_batches(self._runner, views, answer, count)

    def _joined(
        self, answer: Answer, windows: Iterable[list[Candidates]], tiles: list[Window]
    ) -> Instances:
        found = [answer.merge_scales(scales, self.size) for scales in windows]
        return stitched([self._views[0].window, *tiles], found) if tiles else found[0]

    def _named(self, objects: Instances) -> Instances:
        if not self._examples:
            return objects
        return replace(objects, categories=self._examples.names(self.describe(objects)))

    def stages(self, proposals: int | None = None) -> dict[str, Instances | NDArray[np.float32]]:
        """Return, each under a title, the masks that an answer passes through on its way.

        A map, such as TOIS's foreground, is a small array from 0 to 1 that covers the photo.
        """
        check_request(proposals)
        count = answer_for(proposals, None, self._settings).candidate_count(1)
        return {
            title: as_instances(self._views[0].in_photo(found), self.size)
            if isinstance(found, Candidates)
            else found
            for title, found in self._runner.stages(self._encoded[0], count)[0].items()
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

    def describe(self, objects: Instances | Masks) -> NDArray[np.float32]:
        """Average the encoders' features under each of N masks of this photo, found or drawn.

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
        return self._runner.describe(self._encoded[0], masks)

    def described(self, objects: Instances) -> DescribedMasks:
        """Pair masks of this photo with their descriptors."""
        return DescribedMasks(objects, self.describe(objects), np.zeros(len(objects), bool))

    def described_proposals(self) -> DescribedMasks:
        """Return the objects and proposals that examples learn from, and choose among."""
        return self._choices(PROPOSALS, [])

    def _tiles(self, tile: bool | int) -> list[Window]:
        if tile is True:
            tile = max(self._settings.image_size, math.ceil(max(self.size) / 4))
        return tile_windows(self.size, tile) if tile else []


def answer_for(proposals: int | None, min_score: float | None, settings: ImageSettings) -> Answer:
    if proposals is None:
        return Objects(settings.min_score if min_score is None else min_score, settings)
    return Proposals(proposals, min_score or 0, settings)


def check_request(
    proposals: int | None, min_score: float | None = None, tile: bool | int = False
) -> None:
    most = MOST_TILED_PROPOSALS if tile else MOST_PROPOSALS
    if proposals is not None and not (isinstance(proposals, int) and 1 <= proposals <= most):
        raise UsageError(f"`proposals` must be an int from 1 to {most}, not {proposals!r}.")
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"`min_score` must be from 0 to 1, not {min_score}.")
    if not isinstance(tile, bool) and not (isinstance(tile, int) and tile >= SMALLEST_TILE):
        raise UsageError(
            f"`tile={tile!r}` is no tile size. Give an int of at least {SMALLEST_TILE} pixels."
        )
