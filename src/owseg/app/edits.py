"""The edits that the page sends, and the change that each makes to a photo's objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from owseg.app.history import Change, Label, Prompt
from owseg.app.project import Conflict
from owseg.core import rle
from owseg.core.errors import UsageError
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.inference.encoded_image import EncodedImage

MOST_CLICKS = 64
MOST_STROKE_POINTS = 10_000

Id = Annotated[int, Field(ge=0, lt=2**53)]
Coordinate = Annotated[float, Field(ge=-(10**6), le=10**6)]
Point = tuple[Coordinate, Coordinate]


@dataclass(frozen=True)
class Canvas:
    """What an edit works on.

    Attributes:
        image: the encoded photo, for the edits that prompt the model.
        guess_class: names a new mask from the finished photos.
    """

    size: Size
    labels: dict[int, Label]
    image: EncodedImage | None
    guess_class: Callable[[Masks], int | None]

    def pick(self, *ids: int) -> list[Label]:
        if not self.labels.keys() >= set(ids):
            raise Conflict("The photo's objects have changed, so this edit was not made.")
        return [self.labels[each] for each in dict.fromkeys(ids)]

    def masks(self, *counts: bytes) -> Masks:
        return Masks(counts, self.size)

    def inside(self, x: float, y: float) -> tuple[float, float]:
        return min(max(x, 0), self.size[1]), min(max(y, 0), self.size[0])

    def prompted(
        self, points: list[tuple[float, float, int]], box: tuple[float, float, float, float] | None
    ) -> Prompt:
        assert self.image is not None
        masks = self.image.prompt(
            box=box,
            points=[point[:2] for point in points] or None,
            labels=[point[2] for point in points] or None,
        ).masks
        found = dict.fromkeys(masks[masks.areas() > 0].counts)
        if not found:
            raise UsageError("The model finds nothing there. Try a box, or the brush.")
        return Prompt(points, box, [counts.decode() for counts in found])


class Edit(BaseModel):
    """`revision` is the photo's, as the page last saw it. `key` makes it safe to send twice."""

    revision: Id
    key: str | None = Field(None, max_length=100)


class Review(Edit):
    op: Literal["accept", "delete"]
    ids: list[Id]

    def change(self, canvas: Canvas) -> Change:
        labels = canvas.pick(*self.ids)
        if self.op == "delete":
            return Change(deleted=self.ids)
        return Change([_accepted(label) for label in labels if not label.is_accepted])


class Name(Edit):
    op: Literal["name"]
    ids: list[Id]
    class_id: Id | None = Field(alias="class")

    def change(self, canvas: Canvas) -> Change:
        return Change([_accepted(each, class_id=self.class_id) for each in canvas.pick(*self.ids)])


class Drawing(Edit):
    """An edit that may start an object, whose class is guessed unless one is stated."""

    class_id: Id | None = Field(None, alias="class")

    def new_object(self, canvas: Canvas, counts: bytes, prompt: Prompt | None = None) -> Change:
        is_stated = "class_id" in self.model_fields_set
        class_id = self.class_id if is_stated else canvas.guess_class(canvas.masks(counts))
        return Change([Label(counts, class_id, prompt=prompt)])


class Add(Drawing):
    op: Literal["add"]
    point: Point | None = None
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate] | None = None

    def change(self, canvas: Canvas) -> Change:
        box, points = None, [(*canvas.inside(*self.point), 1)] if self.point else []
        if self.box:
            xs, ys = sorted(self.box[::2]), sorted(self.box[1::2])
            box = (*canvas.inside(xs[0], ys[0]), *canvas.inside(xs[1], ys[1]))
            if box[0] == box[2] or box[1] == box[3]:
                raise UsageError("That box covers nothing of the photo.")
        elif not points:
            raise UsageError("Give a point or a box.")
        prompt = canvas.prompted(points, box)
        return self.new_object(canvas, prompt.alternatives[0].encode(), prompt)


class Cycle(Edit):
    op: Literal["cycle"]
    id: Id
    step: Literal[1, -1] = 1

    def change(self, canvas: Canvas) -> Change:
        (label,) = canvas.pick(self.id)
        if not label.prompt or len(offered := label.prompt.alternatives) < 2:
            return Change()
        following = (offered.index(label.counts.decode()) + self.step) % len(offered)
        return Change([_accepted(label, counts=offered[following].encode())])


class Refine(Edit):
    op: Literal["refine"]
    id: Id
    point: Point
    label: Literal[0, 1]

    def change(self, canvas: Canvas) -> Change:
        (label,) = canvas.pick(self.id)
        click = (*canvas.inside(*self.point), self.label)
        if not label.prompt:
            return self._extend_or_trim(canvas, label, click)
        if len(label.prompt.points) >= MOST_CLICKS:
            raise UsageError(f"An object takes {MOST_CLICKS} clicks at most. Use the brush.")
        prompt = canvas.prompted([*label.prompt.points, click], label.prompt.box)
        return Change([_accepted(label, counts=prompt.alternatives[0].encode(), prompt=prompt)])

    def _extend_or_trim(
        self, canvas: Canvas, label: Label, click: tuple[float, float, int]
    ) -> Change:
        """Let a click only add or only remove pixels, so that imported or brushed work is kept."""
        mask = canvas.masks(label.counts)
        left, top, right, bottom = mask.boxes()[0].tolist()
        x, y, is_on = click
        if is_on:
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        best = canvas.prompted([click], (left, top, right, bottom)).alternatives[0].encode()
        found = canvas.masks(best)
        mask = (mask + found).union() if is_on else mask.within(found)
        if not mask.areas()[0]:
            raise UsageError("That click would leave nothing of the object.")
        return Change([_accepted(label, counts=mask.counts[0])])


class Brush(Drawing):
    op: Literal["brush"]
    id: Id | None = None
    points: list[Point] = Field(min_length=1, max_length=MOST_STROKE_POINTS)
    radius: float = Field(gt=0, le=10**4)
    erase: bool = False

    def change(self, canvas: Canvas) -> Change:
        stroke = stroke_mask(self.points, self.radius, canvas.size)
        if self.id is None:
            is_drawn = not self.erase and stroke.areas()[0]
            return self.new_object(canvas, stroke.counts[0]) if is_drawn else Change()
        (label,) = canvas.pick(self.id)
        if self.erase:
            counts = rle.subtract(label.counts, stroke.counts[0], canvas.size)
        else:
            counts = (canvas.masks(label.counts) + stroke).union().counts[0]
        if not canvas.masks(counts).areas()[0]:
            return Change(deleted=[label.id])
        return Change([_accepted(label, counts=counts, prompt=None)])


class Merge(Edit):
    op: Literal["merge"]
    ids: list[Id] = Field(min_length=2)

    def change(self, canvas: Canvas) -> Change:
        labels = canvas.pick(*self.ids)
        counts = canvas.masks(*(label.counts for label in labels)).union().counts[0]
        class_id = next((label.class_id for label in labels if label.class_id), None)
        merged = _accepted(labels[0], counts=counts, class_id=class_id, prompt=None)
        return Change([merged], deleted=[label.id for label in labels[1:]])


class Finish(Edit):
    op: Literal["finish", "reopen"]
    accept: list[Id] = []

    def change(self, canvas: Canvas) -> Change:
        if self.op == "reopen":
            return Change(state="todo")
        accepted = [_accepted(each) for each in canvas.pick(*self.accept) if not each.is_accepted]
        suggested = {each.id for each in canvas.labels.values() if not each.is_accepted}
        return Change(accepted, sorted(suggested - set(self.accept)), state="finished")


class Travel(Edit):
    op: Literal["undo", "redo"]


AnyEdit = Review | Name | Add | Cycle | Refine | Brush | Merge | Finish | Travel


def stroke_mask(points: Sequence[tuple[float, float]], radius: float, size: Size) -> Masks:
    """Draw the pixels whose centres lie within `radius` of the line through xy points."""
    path, radius = np.array([points[0], *points]), max(radius, 0.75)  # No less marks a pixel.
    left, top, right, bottom = _reach(path, radius, size)
    crop = np.zeros((bottom - top, right - left), bool)
    for start, end in pairwise(path):
        x0, y0, x1, y1 = _reach(np.array([start, end]), radius, size)
        xs = (np.arange(x0, x1) + 0.5 - start[0]).astype(np.float32)
        ys = (np.arange(y0, y1) + 0.5 - start[1]).astype(np.float32)[:, None]
        dx, dy = (end - start).tolist()
        along = ((xs * dx + ys * dy) / max(dx * dx + dy * dy, 1e-9)).clip(0, 1)
        is_near = (xs - along * dx) ** 2 + (ys - along * dy) ** 2 <= radius**2
        crop[y0 - top : y1 - top, x0 - left : x1 - left] |= is_near
    return Masks((rle.encode_crop(crop, top, left, size),), size)


def _reach(points: NDArray[np.float64], radius: float, size: Size) -> list[int]:
    """Return the xyxy box of the pixels that a brush can touch from these points."""
    corners = np.floor(points.min(axis=0) - radius), np.ceil(points.max(axis=0) + radius)
    return np.clip(corners, 0, size[::-1]).astype(int).ravel().tolist()


def _accepted(label: Label, **changes: Any) -> Label:
    return replace(label, is_accepted=True, score=None, **changes)
