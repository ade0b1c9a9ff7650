"""What the model offers for one photo, given what the project holds: suggestions, names, masks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.app.assistant import Prepared
from owseg.app.class_words import ClassWords
from owseg.app.classes import give_class
from owseg.app.history import Label
from owseg.app.project import ACCEPTED, Project
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.naming.fitted import Examples

MOST_OFFERED = 5
REPEAT_IOU = 0.8

FEWEST_SIZES, MOST_SIZES = 3, 200
LEAST_SPREAD = 0.3
BOX_SIDE = 1.2
"""The side of the box around a click, over the root of the usual object's area."""

# These weights were fitted on other photos than those that benchmarks/labelling.py scores.
SCORE, AGREEMENT, PLAIN_CLICK, OVERLAP, OVERSIZE = 3.5, 2.5, 1.0, -3.5, -1.0


@dataclass(frozen=True)
class Suggester:
    """`prepared` is `None` while the photo is not encoded, and then only `guess` may be called."""

    project: Project
    prepared: Prepared | None
    examples: Examples | None
    words: ClassWords | None = None

    @property
    def image(self) -> EncodedImage:
        assert self.prepared is not None
        return self.prepared.image

    def suggestions(self) -> list[Label]:
        assert self.prepared is not None
        found = self.prepared.objects
        if self.examples:
            found = self.examples.objects(self.prepared.proposals)
        names = [UNNAMED] * len(found) if found.categories is None else found.categories.tolist()
        if self.examples:
            classes = self._classes(names)
        elif self.words and self.words.is_on:
            classes = self.words.classes(self.image, found)
        elif set(names) <= {UNNAMED}:
            classes = [self._only_class()] * len(found)
        else:  # A model that was trained on named classes brings them into the project.
            classes = [give_class(self.project, each) for each in names]
        assert found.scores is not None
        described = zip(found.masks.counts, classes, found.scores.tolist(), strict=True)
        return [Label(counts, own, False, score=score) for counts, own, score in described]

    def guess(self, mask: Masks) -> int | None:
        """Name a mask that the user made."""
        guessed = None
        if self.prepared and self.examples:
            descriptors = self.image.describe(Instances.from_masks(mask))
            (guessed,) = self._classes(self.examples.names(descriptors).tolist())
        elif self.prepared and self.words and self.words.is_on:
            (guessed,) = self.words.classes(self.image, Instances.from_masks(mask))
        return guessed or self._only_class()

    def masks_at(self, point: tuple[float, float], taken: Masks) -> Masks:
        """Return the masks that a click may mean, best first.

        A click alone does not say how much is meant: a berry, its bunch or the bush. So the model
        is also asked with a box of the project's usual size, and a mask ranks lower if it is
        unusually large or reaches into those that are `taken`.
        """
        clicked, sides = self.image.prompt(points=[point]), self._usual_sides()
        answers = [clicked]
        if len(sides) >= FEWEST_SIZES:
            reach = BOX_SIDE / 2 * np.median(sides)
            box = np.concatenate([np.subtract(point, reach), np.add(point, reach)])
            answers.append(self.image.prompt(points=[point], box=box))
        masks = sum((each.masks for each in answers[1:]), clicked.masks)
        if not len(masks):
            return masks
        iou = masks.iou(masks)
        merits = (
            SCORE * np.concatenate([each.scores for each in answers if each.scores is not None])
            + AGREEMENT * iou.mean(axis=1)
            + PLAIN_CLICK * (np.arange(len(masks)) < len(clicked))
            + OVERLAP * masks.share_inside(taken.union())[:, 0]
        )
        if len(answers) > 1:
            logs, usual = np.log(masks.areas()) / 2, np.log(sides)
            merits += OVERSIZE * ((logs - usual.mean()) / max(usual.std(), LEAST_SPREAD)).clip(0)
        kept = distinct(iou, np.argsort(-merits, kind="stable").tolist())
        # The model's own first choice stays on offer, for an object unlike all those so far.
        last = [i for i in kept[MOST_OFFERED:] if iou[0, i] >= REPEAT_IOU][:1]
        return masks[kept[: MOST_OFFERED - len(last)] + last]

    def _usual_sides(self) -> NDArray[np.float64]:
        """Return the roots of the areas of the newest accepted objects, scaled to this photo."""
        rows = self.project.run(
            "SELECT counts, height, width FROM objects JOIN photos ON photos.id = photo "
            f"WHERE {ACCEPTED} AND NOT is_crowd ORDER BY objects.id DESC LIMIT {MOST_SIZES}"
        )
        shares = np.array([Masks((c,), (h, w)).areas()[0] / (h * w) for c, h, w in rows])
        return np.sqrt(shares[shares > 0] * np.prod(self.image.size))

    def _classes(self, names: list[str]) -> list[int | None]:
        """Turn the examples' names, which are class ids or stand for no class, into ids."""
        ids = {str(row["id"]): row["id"] for row in self.project.run("SELECT id FROM classes")}
        return [ids.get(name) for name in names]

    def _only_class(self) -> int | None:
        """A project with one class needs no guess, unless the user also keeps unnamed objects."""
        classes = self.project.run("SELECT id FROM classes LIMIT 2")
        return classes[0]["id"] if len(classes) == 1 and not keeps_unnamed(self.project) else None


def distinct(iou: NDArray[np.float64], order: Iterable[int]) -> list[int]:
    """Keep, in this order, each of N masks that repeats no earlier one, given their (N, N) IoUs."""
    kept: list[int] = []
    for i in order:
        if (iou[i, kept] < REPEAT_IOU).all():
            kept.append(i)
    return kept


def keeps_unnamed(project: Project) -> bool:
    """Tell whether a finished photo has an object without a name."""
    query = "SELECT 1 FROM objects JOIN photos ON photos.id = photo WHERE class IS NULL"
    return bool(project.run(f"{query} AND is_accepted AND state = 'finished' LIMIT 1"))
