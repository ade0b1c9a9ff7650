"""Clicks and boxes on a photo: checking them, and turning them into masks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from owseg.core.errors import UsageError
from owseg.core.images import are_fractions, box_scale
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.inference.pipeline import View
from owseg.inference.runner import Runner
from owseg.postprocess.answers import as_instances
from owseg.postprocess.prompt_scores import BOX_LABELS, prompt_scores

Points = NDArray[np.float64]
Labels = NDArray[np.int64]

MOST_POINTS = 100
REPEAT_IOU = 0.9


@dataclass(frozen=True)
class Prompter:
    """Answers prompts from the features that a runner made of one view of a whole photo."""

    runner: Runner
    view: View

    @property
    def size(self) -> Size:
        return self.view.window[3], self.view.window[2]

    def alternatives(
        self, box: ArrayLike | None, points: ArrayLike | None, labels: ArrayLike | None
    ) -> Instances:
        """Return the distinct masks that one prompt may mean, best first."""
        clicks, marks = _checked_clicks(points, labels, self.size)
        if box is not None:
            corners = _clipped(
                _numbers(box, "box", "(left, top, right, bottom)", 4), "box", self.size
            )
            clicks = np.concatenate([clicks, corners.reshape(2, 2)])
            marks = np.concatenate([marks, BOX_LABELS])
        elif not marks.any():
            raise UsageError("A prompt needs a `box`, or `points` of which one has the label 1.")
        (ranked,) = self._decode(clicks[None], marks)
        is_repeat = (np.tril(ranked.masks.iou(ranked.masks), -1) > REPEAT_IOU).any(axis=1)
        return ranked[~is_repeat & (ranked.masks.areas() > 0)]

    def one_for_each(self, boxes: ArrayLike) -> Instances:
        """Return the best mask of each box."""
        values = _numbers(boxes, "boxes", "a list of (left, top, right, bottom)", -1, 4)
        corners = _clipped(values, "boxes", self.size).reshape(-1, 2, 2)
        best = [ranked[0] for ranked in self._decode(corners, np.array(BOX_LABELS))]
        masks = Masks(tuple(each.masks.counts[0] for each in best), self.size)
        return Instances.from_masks(masks, scores=np.ravel([each.scores for each in best]))

    def _decode(self, prompts: Points, labels: Labels) -> Iterator[Instances]:
        """Yield the ranked masks of each of (N, P, 2) prompts, which share their (P,) labels."""
        height, width = self.view.size
        scale = box_scale(self.size, (height, width))[:2] / max(height, width)
        for start in range(0, len(prompts), self.runner.batch_size):
            some = prompts[start : start + self.runner.batch_size]
            logits, ious = self.runner.prompt(
                self.view.encoded, some * scale, np.tile(labels, (len(some), 1))
            )
            for grids, iou, points in zip(logits, ious, some, strict=True):
                found = Candidates.from_grids(grids, height // grids.shape[1], iou)
                offered = as_instances(self.view.in_photo(found), self.size)
                scores = prompt_scores(offered, found.stability(), points, labels)
                yield replace(offered, scores=scores).ranked()


def _checked_clicks(
    points: ArrayLike | None, labels: ArrayLike | None, size: Size
) -> tuple[Points, Labels]:
    clicks = _numbers([] if points is None else points, "points", "a list of (x, y)", -1, 2)
    if len(clicks) > MOST_POINTS:
        raise UsageError(f"`points` may hold up to {MOST_POINTS} points, not {len(clicks)}.")
    if len(outside := clicks[((clicks < 0) | (clicks > size[::-1])).any(axis=1)]):
        raise UsageError(
            f"`points` has {_text(outside[0])}, which is outside this {size[1]}x{size[0]} photo. "
            "A point is (x, y), in pixels."
        )
    if are_fractions(clicks):
        raise _fractions_error("points", clicks[0], size)
    if labels is None:
        return clicks, np.ones(len(clicks), np.int64)
    marks = _numbers(labels, "labels", "a list of 1 and 0", -1)
    if len(marks) != len(clicks):
        raise UsageError(f"`labels` has {len(marks)} entries, but `points` has {len(clicks)}.")
    if not np.isin(marks, (0, 1)).all():
        raise UsageError("`labels` must be 1 for a point on the object, and 0 for one off it.")
    return clicks, marks.astype(np.int64)


def _clipped(boxes: Points, name: str, size: Size) -> Points:
    """Cut (..., 4) boxes down to the photo, and refuse one of which nothing is left."""
    # (0, 0, 1, 1) is the whole photo in fractions, and no object in pixels.
    for box in boxes.reshape(-1, 4):
        if are_fractions(box) or box.tolist() == [0, 0, 1, 1]:
            raise _fractions_error(name, box, size)
    clipped = boxes.clip(0, size[::-1] * 2)
    if len(empty := boxes[(clipped[..., 2:] <= clipped[..., :2]).any(axis=-1)]):
        raise UsageError(
            f"`{name}` has {_text(empty[0])}, which covers nothing of this {size[1]}x{size[0]} "
            "photo. A box is (left, top, right, bottom), in pixels."
        )
    return clipped


def _fractions_error(name: str, values: Points, size: Size) -> UsageError:
    return UsageError(
        f"`{name}` has {_text(values)}, which is in fractions of the photo, and not in pixels. "
        f"Multiply each x by {size[1]} and each y by {size[0]}."
    )


def _numbers(values: ArrayLike, name: str, form: str, *shape: int) -> NDArray[np.float64]:
    """Convert an argument to finite numbers of a shape, in which -1 stands for any length."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"`{name}` must be {form}, made of numbers.") from error
    if array.shape == (0,) and shape[0] == -1:
        return array.reshape(0, *shape[1:])
    if array.ndim != len(shape) or shape[-1] not in (-1, array.shape[-1]):
        raise UsageError(f"`{name}` must be {form}, but has the shape {array.shape}.")
    if not np.isfinite(array).all():
        raise UsageError(f"`{name}` must be {form}, but holds a value that is no finite number.")
    return array


def _text(numbers: NDArray[np.float64]) -> str:
    return f"({', '.join(f'{each:g}' for each in numbers)})"
