"""The edits that the page sends, and the change that each makes to a photo's objects."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from owseg.app.canvas import Canvas, without
from owseg.app.history import SAME_OBJECT_IOU, Change, Label, Prompt
from owseg.app.mending import grown, minus, trimmed
from owseg.app.questions import ask, counted
from owseg.app.strokes import split_mask, stroke_mask
from owseg.core.errors import UsageError
from owseg.core.masks import Masks

MOST_STROKE_POINTS = 10_000
SAME_MASK_IOU = 0.9
LEAST_RETRIED_SHARE = 0.25

BRUSH, ERASE, SPLIT, SUBTRACT = HAND_WORK = "Brush", "Erase", "Split", "Take out"
"""The titles of the actions whose pixels Grow and Trim respect. Projects store them."""

Id = Annotated[int, Field(ge=0, lt=2**53)]
Coordinate = Annotated[float, Field(ge=-(10**6), le=10**6)]
Point = tuple[Coordinate, Coordinate]
Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]
Stroke = Annotated[list[Point], Field(min_length=1, max_length=MOST_STROKE_POINTS)]


@dataclass(frozen=True)
class EditResult:
    """What an edit comes to.

    Attributes:
        title: what Undo calls it.
        selects: whether the page selects the first object that it stores.
        note: what the page says about it.
    """

    title: str
    change: Change
    selects: bool = False
    note: str = ""


class Edit(BaseModel):
    """`revision` is the photo's, as the page last saw it. `key` makes it safe to send twice.

    `ids` are the selected objects. A tool prefers them, but works on what is under the pointer.
    """

    revision: Id
    key: str | None = Field(None, max_length=100)
    ids: list[Id] = []


class Review(Edit):
    op: Literal["accept", "delete"]

    def outcome(self, canvas: Canvas) -> EditResult:
        labels = canvas.pick(*self.ids)
        if self.op == "delete":
            return EditResult(f"Delete {counted(len(labels), 'mask')}", Change(deleted=self.ids))
        labels = [_accepted(label) for label in labels if not label.is_accepted]
        return EditResult(f"Accept {counted(len(labels), 'mask')}", Change(labels))


class Name(Edit):
    """A typed `name` stands for its class, which is added if it is new."""

    op: Literal["name"]
    class_id: Id | None = Field(None, alias="class")
    name: str | None = None

    def outcome(self, canvas: Canvas) -> EditResult:
        labels = [_accepted(each, class_id=self.class_id) for each in canvas.pick(*self.ids)]
        return EditResult(f"Name {counted(len(labels), 'mask')}", Change(labels))


class Add(Edit):
    """A click or a box. Without a class, a new object's is guessed and an old one's is kept."""

    op: Literal["add"]
    class_id: Id | None = Field(None, alias="class")
    point: Point | None = None
    box: Box | None = None

    def outcome(self, canvas: Canvas) -> EditResult:
        if self.box:
            return self._by_box(canvas, self.box)
        if not self.point:
            raise UsageError("Give a point or a box.")
        point = canvas.inside(*self.point)
        if not (present := canvas.under(point)):
            offered = canvas.suggester.masks_at(point, canvas.masks(canvas.objects))
            return self._new(canvas, _prompted(offered, [(*point, 1)]))
        if inner := self._inner_object(canvas, present, point):
            return self._new(canvas, inner)
        return self._take(present)

    def _inner_object(self, canvas: Canvas, outer: Label, point: Point) -> Label | None:
        """Ask before a click renames a mask in which the model sees a smaller object there."""
        if not (outer.is_accepted and outer.class_id and self.class_id in canvas.class_names):
            return None
        if self.class_id == outer.class_id:
            return None
        try:
            others = canvas.masks(each for each in canvas.objects if each.id != outer.id)
            offered = canvas.suggester.masks_at(point, others)
        except UsageError:  # The model takes no prompts.
            return None
        smaller = offered[offered.areas() < SAME_OBJECT_IOU * canvas.masks([outer]).areas()[0]]
        if not len(smaller) or smaller.counts[0] != offered.counts[0]:
            return None
        old, new = canvas.class_names[outer.class_id], canvas.class_names[self.class_id]
        answers = {"inside": f"Add “{new}” inside it", "rename": f"Rename it to “{new}”"}
        answer = ask(canvas.answers, f"That lies in a mask named “{old}”.", answers, [outer.id])
        return _prompted(smaller, [(*point, 1)]) if answer == "inside" else None

    def _by_box(self, canvas: Canvas, dragged: Box) -> EditResult:
        xs, ys = sorted(dragged[::2]), sorted(dragged[1::2])
        box = (*canvas.inside(xs[0], ys[0]), *canvas.inside(xs[1], ys[1]))
        if box[0] == box[2] or box[1] == box[3]:
            raise UsageError("That box covers nothing of the photo.")
        label = _prompted(canvas.suggester.image.prompt(box=box).masks, [], box)
        mask = canvas.masks([label])
        for old in canvas.pick(*self.ids):
            if _is_second_try(canvas, old, mask, box):
                is_guessed = old.class_id == canvas.suggester.guess(canvas.masks([old]))
                label = replace(label, id=old.id, class_id=None if is_guessed else old.class_id)
                note = "The box replaced the mask of your click."
                return replace(self._new(canvas, label), note=note)
        for old in canvas.touched(mask, canvas.labels.values())[:1]:
            iou = canvas.masks([old]).iou(mask)[0, 0]
            if iou >= SAME_MASK_IOU and not old.is_crowd:
                return self._take(old)
            if iou >= SAME_OBJECT_IOU:
                label = replace(label, class_id=old.class_id)
        return self._new(canvas, label)

    def _take(self, label: Label) -> EditResult:
        taken = _accepted(label, class_id=self.class_id or label.class_id)
        note = "That has a mask. For an object inside it, drag a box." if taken == label else ""
        title = "Name 1 mask" if self.class_id else "Accept 1 mask"
        return EditResult(title, Change([taken]), True, note)

    def _new(self, canvas: Canvas, label: Label) -> EditResult:
        class_id = self.class_id or label.class_id or canvas.suggester.guess(canvas.masks([label]))
        return EditResult("Add 1 mask", Change([replace(label, class_id=class_id)]), True)


class Cycle(Edit):
    """Go `step` places on among the masks that the model offered for an object."""

    op: Literal["cycle"]
    id: Id
    step: int = 1

    def outcome(self, canvas: Canvas) -> EditResult:
        (label,) = canvas.pick(self.id)
        if not label.prompt or len(offered := label.prompt.alternatives) < 2:
            raise UsageError("The model has no other mask for this object.")
        following = (offered.index(label.counts.decode()) + self.step) % len(offered)
        changed = _accepted(label, counts=offered[following].encode())
        return EditResult("Take another mask", Change([changed]), True)


class Refine(Edit):
    """Grow a mask if `label` is 1, and trim it if that is 0."""

    op: Literal["refine"]
    point: Point
    label: Literal[0, 1]

    def outcome(self, canvas: Canvas) -> EditResult:
        selected, click = canvas.pick(*self.ids), canvas.inside(*self.point)
        clicked = canvas.under(click, selected)
        if not self.label:
            if not clicked:
                raise UsageError("There is no mask there to trim.")
            return self._trim(canvas, clicked, click)
        if clicked and (clicked.is_accepted or clicked in selected or len(selected) != 1):
            note = "Now click a part that this mask lacks."
            return EditResult("Accept 1 mask", Change([_accepted(clicked)]), True, note)
        if len(selected) != 1:
            raise UsageError("Click one mask first, and then a part that it lacks.")
        if clicked:  # The missing part is a suggestion, which the mask takes in.
            counts = canvas.masks([*selected, clicked]).union().counts[0]
            return EditResult("Grow", Change([_redrawn(selected[0], counts)], [clicked.id]), True)
        return self._grow(canvas, selected[0], click)

    def _grow(self, canvas: Canvas, label: Label, click: Point) -> EditResult:
        mask = canvas.masks([label])
        erased = minus(canvas.hand_work(label.id), mask)
        others = canvas.masks(each for each in canvas.accepted if each.id != label.id)
        offered = grown(canvas.suggester.image, mask, click, erased, others)
        return self._mended("Grow", label, offered, click)

    def _trim(self, canvas: Canvas, label: Label, click: Point) -> EditResult:
        mask = canvas.masks([label])
        painted = canvas.hand_work(label.id).within(mask)
        offered = trimmed(canvas.suggester.image, mask, click, painted)
        return self._mended("Trim", label, offered, click)

    def _mended(self, title: str, label: Label, offered: Masks, click: Point) -> EditResult:
        if not len(offered):
            raise UsageError("The model finds no part of its own there. Use Brush, Erase or Split.")
        # The box stands for the mask that was mended, so that this is no mask of a single click.
        new = _prompted(offered, [(*click, self.label)], tuple(offered.boxes()[0].tolist()))
        changed = _accepted(label, counts=new.counts, prompt=new.prompt)
        return EditResult(title, Change([changed]), True)


class Brush(Edit):
    op: Literal["brush"]
    class_id: Id | None = Field(None, alias="class")
    points: Stroke
    radius: float = Field(gt=0, le=10**4)
    erase: bool = False

    def outcome(self, canvas: Canvas) -> EditResult:
        stroke = stroke_mask(self.points, self.radius, canvas.size)
        selected = canvas.pick(*self.ids)
        touched = canvas.touched(stroke, selected)
        if self.erase:
            return self._erase(
                canvas, stroke, touched or canvas.touched(stroke, canvas.labels.values())
            )
        if not stroke.areas()[0]:
            return EditResult(BRUSH, Change())
        under = canvas.under(self.points[0])
        suggestion = [under] if under and not under.is_accepted else []
        if label := next(iter([*touched, *suggestion, *selected[-1:]]), None):
            counts = (canvas.masks([label]) + stroke).union().counts[0]
            painted = _redrawn(label, counts)
            if not label.is_accepted and self.class_id:
                painted = replace(painted, class_id=self.class_id)
        else:
            painted = Label(stroke.counts[0], self.class_id or canvas.suggester.guess(stroke))
        return EditResult(BRUSH, Change([painted]), True)

    def _erase(self, canvas: Canvas, stroke: Masks, touched: list[Label]) -> EditResult:
        if not touched:
            raise UsageError("There is no mask there to erase.")
        rest = minus(canvas.masks(touched[:1]), stroke)
        if not rest.areas()[0]:
            return EditResult(ERASE, Change(deleted=[touched[0].id]))
        return EditResult(ERASE, Change([_redrawn(touched[0], rest.counts[0])]), True)


class Split(Edit):
    op: Literal["split"]
    points: Stroke

    def outcome(self, canvas: Canvas) -> EditResult:
        selected, line = canvas.pick(*self.ids), stroke_mask(self.points, 1, canvas.size)
        touched = canvas.touched(line, selected) or canvas.touched(line, canvas.labels.values())
        # A stroke between two separate pieces of a mask touches neither.
        low, high = np.min(self.points, axis=0), np.max(self.points, axis=0)
        others = [*selected, *canvas.labels.values()]
        boxes = canvas.masks(others).boxes()
        is_near = (boxes[:, :2] < high).all(axis=1) & (boxes[:, 2:] > low).all(axis=1)
        for label in touched or [others[i] for i in np.flatnonzero(is_near)]:
            if parts := split_mask(canvas.masks([label]), self.points):
                larger, smaller = (_redrawn(label, counts) for counts in parts.counts)
                return EditResult(
                    SPLIT, Change([replace(smaller, id=0, track_id=None), larger]), True
                )
        raise UsageError("Draw the line right across a mask, from outside to outside.")


class Merge(Edit):
    op: Literal["merge"]
    ids: list[Id] = Field(min_length=2)

    def outcome(self, canvas: Canvas) -> EditResult:
        first, *rest = labels = canvas.pick(*self.ids)
        classes = {f"class-{each.class_id}": each.class_id for each in labels if each.class_id}
        class_id = next(iter(classes.values()), None)
        if len(classes) > 1:
            answers = {code: canvas.class_names[each] for code, each in classes.items()}
            text = "These masks have different classes. Which does the merged one get?"
            class_id = classes[ask(canvas.answers, text, answers)]
        merged = _redrawn(first, canvas.masks(labels).union().counts[0])
        change = Change([replace(merged, class_id=class_id)], [each.id for each in rest])
        return EditResult(f"Merge {len(labels)} masks", change, True)


class Subtract(Edit):
    """Take the last of the masks out of the others."""

    op: Literal["subtract"]
    ids: list[Id] = Field(min_length=2)

    def outcome(self, canvas: Canvas) -> EditResult:
        *others, last = canvas.pick(*self.ids)
        others = canvas.touched(canvas.masks([last]), others)
        rests = minus(canvas.masks(others), canvas.masks([last]))
        if not others:
            raise UsageError("The last of these masks shares no pixel with the others.")
        if not rests.areas().all():
            raise UsageError("That would leave nothing of a mask. Select the one to take out last.")
        return EditResult(SUBTRACT, Change(list(map(_redrawn, others, rests.counts))), True)


class Suggest(Edit):
    """Replace the suggestions with those of all that has been learned by now."""

    op: Literal["suggest"]

    def outcome(self, canvas: Canvas) -> EditResult:
        found, drawn = canvas.suggester.suggestions(), canvas.masks(canvas.accepted)
        is_new = canvas.masks(found).pairs(drawn).best() < SAME_OBJECT_IOU
        old = {each.counts: each.id for each in canvas.labels.values() if not each.is_accepted}
        fresh = [replace(found[i], id=old.get(found[i].counts, 0)) for i in np.flatnonzero(is_new)]
        kept = {each.id for each in fresh}
        gone = [
            each.id
            for each in canvas.labels.values()
            if not each.is_accepted and each.id not in kept
        ]
        note = f"The model has {counted(len(fresh), 'suggestion')} for this photo."
        return EditResult("Suggest again", Change(fresh, gone), note=note)


class Finish(Edit):
    op: Literal["finish"]
    accept: list[Id] = []

    def outcome(self, canvas: Canvas) -> EditResult:
        accepted = [_accepted(each) for each in canvas.pick(*self.accept) if not each.is_accepted]
        suggested = {each.id for each in canvas.labels.values() if not each.is_accepted}
        change = Change(accepted, sorted(suggested - set(self.accept)), "finished")
        unnamed = [each for each in canvas.after(change) if not each.class_id and not each.is_crowd]
        if unnamed and canvas.wants_names:
            text = (
                f"This photo has {counted(len(unnamed), 'mask')} without a name. "
                "What you keep is exported, and teaches the model to find more of the kind."
            )
            answers = {"drop-unnamed": "Finish without them", "keep-unnamed": "Keep them unnamed"}
            if ask(canvas.answers, text, answers, [each.id for each in unnamed]) == "drop-unnamed":
                change = without(change, unnamed)
        return EditResult("Finish", change)


class SetState(Edit):
    """Set a photo aside, or make it one to do again. Its file need not be readable."""

    op: Literal["set"]
    state: Literal["todo", "skipped", "removed"]

    def outcome(self, canvas: Canvas) -> EditResult:
        title, note = {
            "todo": ("Mark as unfinished", ""),
            "skipped": ("Skip", "Skipped. Undo, or Photos, brings it back."),
            "removed": ("Remove", "Removed from the project. Undo, or Photos, brings it back."),
        }[self.state]
        return EditResult(title, Change(state=self.state), note=note)


AnyEdit = (
    Review
    | Name
    | Add
    | Cycle
    | Refine
    | Brush
    | Split
    | Merge
    | Subtract
    | Suggest
    | Finish
    | SetState
)


def _prompted(
    offered: Masks, points: list[tuple[float, float, int]], box: Box | None = None
) -> Label:
    """Make an object of the best of the model's masks, with the others as its alternatives."""
    if not (found := list(dict.fromkeys(offered[offered.areas() > 0].counts))):
        raise UsageError("The model finds nothing there. Try a box, or the brush.")
    return Label(found[0], prompt=Prompt(points, box, [counts.decode() for counts in found]))


def _is_second_try(canvas: Canvas, old: Label, mask: Masks, box: Box) -> bool:
    """Tell whether a box is centred on the click that made `old`, and so means the same object.

    A much smaller mask may be an object that lies on the boxed one, and is left alone.
    """
    if not old.prompt or old.prompt.box or len(old.prompt.points) != 1:
        return False
    shares = (np.array(old.prompt.points[0][:2]) - box[:2]) / np.subtract(box[2:], box[:2])
    is_large = canvas.masks([old]).areas()[0] >= LEAST_RETRIED_SHARE * mask.areas()[0]
    return bool(is_large and (abs(shares - 0.5) < 0.3).all())


def _accepted(label: Label, **changes: Any) -> Label:
    return replace(label, is_accepted=True, score=None, **changes)


def _redrawn(label: Label, counts: bytes) -> Label:
    """Give an object another mask, to which the model's alternatives no longer apply."""
    return label if counts == label.counts else _accepted(label, counts=counts, prompt=None)
