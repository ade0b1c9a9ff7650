"""What an edit works on, and the rule that one object has one mask."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from owseg.app.history import SAME_OBJECT_IOU, Change, Label
from owseg.app.project import Conflict
from owseg.app.questions import ask, counted
from owseg.app.strokes import stroke_mask
from owseg.app.suggester import Suggester
from owseg.core.masks import Masks
from owseg.core.pairs import shared_area
from owseg.core.types import Size

NESTED_SHARE = 0.9


@dataclass(frozen=True)
class Canvas:
    """A photo as an edit finds it.

    Attributes:
        answers: the codes of the user's answers to questions about this edit.
        hand_work: gives the pixels of an object that the user has painted, erased or cut.
        wants_names: false in a project whose user has chosen to label without classes.
    """

    size: Size
    labels: dict[int, Label]
    class_names: dict[int, str]
    answers: Collection[str]
    suggester: Suggester
    hand_work: Callable[[int], Masks]
    wants_names: bool

    def pick(self, *ids: int) -> list[Label]:
        if not self.labels.keys() >= set(ids):
            raise Conflict("The photo's objects have changed, so this edit was not made.")
        return [self.labels[each] for each in dict.fromkeys(ids)]

    def masks(self, labels: Iterable[Label]) -> Masks:
        return Masks(tuple(label.counts for label in labels), self.size)

    @property
    def objects(self) -> list[Label]:
        """All labels but the crowds, which are regions that may hold objects."""
        return [each for each in self.labels.values() if not each.is_crowd]

    @property
    def accepted(self) -> list[Label]:
        return [each for each in self.objects if each.is_accepted]

    def inside(self, x: float, y: float) -> tuple[float, float]:
        """Return the nearest point that lies in a pixel of the photo."""
        return min(max(x, 0), self.size[1] - 0.5), min(max(y, 0), self.size[0] - 0.5)

    def under(self, point: tuple[float, float], first: Sequence[Label] = ()) -> Label | None:
        """Return the smallest object at a point, or one of `first` if that is there."""
        x, y = map(int, self.inside(*point))
        pixel = stroke_mask([(x + 0.5, y + 0.5)], 0, self.size)
        found = self.touched(pixel, first) or self.touched(pixel, self.objects)
        return found[self.masks(found).areas().argmin()] if found else None

    def touched(self, region: Masks, among: Iterable[Label]) -> list[Label]:
        """List the labels that share pixels with a region, those that fit it best first."""
        listed = list(among)
        ious = self.masks(listed).iou(region)[:, 0]
        return [listed[i] for i in np.argsort(-ious, kind="stable") if ious[i] > 0]

    def after(self, change: Change) -> list[Label]:
        """List the objects that a change leaves, with those that it stores first."""
        gone = {*change.deleted, *(label.id for label in change.stored)}
        return [*change.stored, *(each for each in self.labels.values() if each.id not in gone)]

    def unstacked(self, change: Change) -> Change:
        """Extend a change so that it leaves no object with two masks, unless the user wants that.

        A suggestion gives way to an accepted mask. Between accepted ones, the user is asked. A
        change that finishes the photo answers for all its masks, and for a mask within another
        of its class.
        """
        labels = [each for each in self.after(change) if not each.is_crowd]
        is_finish = change.state == "finished"
        rows = [
            i
            for i, each in enumerate(labels)
            if each.is_accepted and (is_finish or not self._stands(each))
        ]
        masks = self.masks(labels)
        near, is_row = masks[rows].pairs(masks), np.isin(np.arange(len(labels)), rows)
        own, others = np.array(rows, int)[near.rows], near.columns
        is_same = near.iou >= SAME_OBJECT_IOU
        if is_finish:
            areas, classes = masks.areas(), np.array([each.class_id or 0 for each in labels])
            shared = shared_area(near.iou, areas[own] + areas[others]).round()
            is_nested = shared / np.minimum(areas[own], areas[others]) >= NESTED_SHARE
            is_same |= is_nested & (classes[own] == classes[others])
        is_same &= (own < others) | ~is_row[others]
        pairs = [(labels[i], labels[j]) for i, j in np.column_stack([own, others])[is_same]]
        dropped = [other for _, other in pairs if not other.is_accepted]
        stacked = [
            pair
            for pair in pairs
            if pair[1].is_accepted and (is_finish or not self._were_stacked(pair))
        ]
        if stacked and self._ask_about(stacked, is_finish) == "drop-stacked":
            for pair in stacked:
                kept, lost = pair if not is_finish else sorted(pair, key=self._area, reverse=True)
                dropped += [] if kept in dropped else [lost]
        return without(change, dropped)

    def _ask_about(self, pairs: list[tuple[Label, Label]], is_finish: bool) -> str:
        text = "This would give an object two masks."
        answers = {"drop-stacked": "Keep the new one", "keep-stacked": "Keep both"}
        if is_finish:
            text = f"This photo has {counted(len(pairs), 'pair')} of masks that lie on each other."
            answers["drop-stacked"] = "Keep the larger"
        return ask(self.answers, text, answers, [each.id for pair in pairs for each in pair])

    def _stands(self, label: Label) -> bool:
        """Tell whether an object is accepted already, with this very mask."""
        before = self.labels.get(label.id)
        return before is not None and before.is_accepted and before.counts == label.counts

    def _were_stacked(self, pair: tuple[Label, Label]) -> bool:
        before = [each for each in self.accepted if each.id in (pair[0].id, pair[1].id)]
        masks = self.masks(before)
        return len(before) == 2 and bool(masks.iou(masks)[0, 1] >= SAME_OBJECT_IOU)

    def _area(self, label: Label) -> int:
        return int(self.masks([label]).areas()[0])


def without(change: Change, labels: Sequence[Label]) -> Change:
    """Make a change delete these objects as well."""
    stored = [each for each in change.stored if each not in labels]
    return replace(change, stored=stored, deleted=[*change.deleted, *(each.id for each in labels)])
