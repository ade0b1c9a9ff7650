"""The way from photos to the masks that an answer chooses among.

Single photos, batches, tiles and validation all take it. `Answer.select` then makes the choice.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core import rle
from owseg.core.images import box_scale, cropped, network_input, size_of
from owseg.core.instances import Instances
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.inference.feeding import FedRunner
from owseg.inference.runner import Runner
from owseg.postprocess.answers import Answer
from owseg.postprocess.regrowing import RankedBoxes, masks_for_boxes
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window

POOR_MASK_FACTOR = 0.6 ** (1 / 3)
"""What remains of a box's score if its mask has an estimated IoU of only 0.6."""


@dataclass(frozen=True, eq=False)
class View:
    """A window of a photo, as one input of the network.

    Attributes:
        size: the input's (H, W).
        pixels: the (H, W, 3) input, which is needed unless the view is `encoded`.
        encoded: what the runner made of the input, if that is kept.
    """

    window: Window
    size: Size
    pixels: NDArray[np.uint8] | None = None
    encoded: Any = None

    @property
    def extent(self) -> Size:
        """The window's (height, width) in the photo."""
        left, top, right, bottom = self.window
        return bottom - top, right - left

    def encoded_by(self, runner: Runner) -> "View":
        return View(self.window, self.size, encoded=_encode(runner, [self]))

    def in_photo(self, found: Candidates) -> Candidates:
        """Take masks from the frame of the input to that of the photo."""
        scale, shift = box_scale(self.size, self.extent), self.window[:2] * 2
        boxes = None if found.head_boxes is None else found.head_boxes * scale + shift
        return replace(found, regions=found.regions * scale + shift, head_boxes=boxes)


def views_of(photo: Image.Image, settings: ImageSettings, tile: Window | None = None) -> list[View]:
    """Resize a photo, or one tile of it, to each of the scales that the settings ask for."""
    crop, window = (cropped(photo, tile), tile) if tile else (photo, (0, 0, *photo.size))
    inputs = [network_input(crop, side) for side in settings.predicting_sides(size_of(crop))]
    return [View(window, (pixels.shape[0], pixels.shape[1]), pixels) for pixels in inputs]


def draw_candidates(
    runner: Runner, photos: Sequence[Sequence[View]], answer: Answer
) -> list[Instances]:
    """Return the masks that `answer` chooses among, given the views of each whole photo."""
    found = find_masks(runner, photos, answer, answer.candidate_count(1))
    return list(map(answer.merge_scales, found, [views[0].extent for views in photos]))


def find_masks(
    runner: Runner, windows: Sequence[Sequence[View]], answer: Answer, count: int
) -> list[list[Candidates]]:
    """Find `count` masks in each view of each window, in its photo's frame."""
    found: dict[View, Candidates] = {}
    for batch in _batches([view for views in windows for view in views], runner.batch_size):
        encoded = _encode(runner, batch) if batch[0].encoded is None else batch[0].encoded
        results = _masks(runner, encoded, answer, count)
        for view, own in zip(batch, results, strict=True):
            placed = view.in_photo(own)
            found[view] = placed.where(rle.is_readable(placed.regions, view.extent))
    return [[found[view] for view in views] for views in windows]


def _batches(views: Sequence[View], most: int) -> list[list[View]]:
    """Views of equal size share a batch, so nothing is padded. An encoded one is its own batch."""
    by_size: dict[Size, list[View]] = defaultdict(list)
    for view in views:
        if view.encoded is None:
            by_size[view.size].append(view)
    batches = [same[i : i + most] for same in by_size.values() for i in range(0, len(same), most)]
    return batches + [[view] for view in views if view.encoded is not None]


def _encode(runner: Runner, views: Sequence[View]) -> Any:
    return runner.encode(np.stack([view.pixels for view in views if view.pixels is not None]))


def _masks(runner: Runner, encoded: Any, answer: Answer, count: int) -> list[Candidates]:
    """Find `count` masks in each encoded input, and more in those that are too crowded for that."""
    if isinstance(runner, FedRunner):
        return runner.in_batch(_masks, encoded, answer, count)
    proposed = runner.propose(encoded, count)
    found = [own for own in proposed if isinstance(own, Candidates)]
    if boxes := [own for own in proposed if isinstance(own, RankedBoxes)]:
        # If even poor masks would make the inputs crowded, no mask is made for so few boxes.
        asked = [answer.larger_count(POOR_MASK_FACTOR * own.scores, count) for own in boxes]
        if all(asked):
            return _masks(runner, encoded, answer, max(filter(None, asked)))
        worthy = list(map(answer.worth_decoding, boxes))
        found = masks_for_boxes(partial(runner.decode, encoded), worthy)
    asked = [answer.larger_count(own.scores, count) for own in found]
    if not any(asked):
        return found
    again = _masks(runner, encoded, answer, max(filter(None, asked)))
    return [new if more else old for old, new, more in zip(found, again, asked, strict=True)]
