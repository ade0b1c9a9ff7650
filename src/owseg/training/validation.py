"""Scoring a network during its training, and finding the objects that nobody labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.distributed import shared_map
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.evaluation.metrics import Scores, score
from owseg.evaluation.protocols import PROTOCOLS
from owseg.inference.model import Model
from owseg.inference.scoring import proposals_for
from owseg.postprocess.answers import USUAL_PROPOSALS

LABELLED_IOU = 0.3


@dataclass(frozen=True)
class Scoring:
    """A network's scores after `step` steps.

    Attributes:
        scores: as `evaluate` gives them, so with `--seen` on the other classes.
        learned: on the classes that it learns. Only these may choose between two networks.
        digest: of the images and annotations that were scored.
    """

    step: int
    scores: Scores
    learned: Scores
    digest: str

    def beats(self, other: "Scoring") -> bool:
        return (self.learned.mask["AP"] or 0) > (other.learned.mask["AP"] or 0)


def scores_of(
    model: Model, samples: Sequence[Sample], seen: Sequence[str]
) -> tuple[Scores, Scores]:
    """Return a `Scoring`'s two kinds of scores, from one pass over the samples."""
    protocol = PROTOCOLS["oln"]
    pairs = list(proposals_for(model, samples, USUAL_PROPOSALS))
    scores = score(pairs, protocol, seen)
    if not seen:
        return scores, scores
    names = {
        name for truth, _ in pairs if truth.categories is not None for name in truth.categories
    }
    return scores, replace(score(pairs, protocol, sorted(names - set(seen))), seen=())


def unlabelled_objects(model: Model, samples: Sequence[Sample]) -> list[NDArray[np.float64]]:
    """Return, for each sample, the boxes of the objects that `model` finds and nobody labelled."""

    def find(sample: Sample) -> NDArray[np.float64]:
        found, labelled = model.predict(sample.photo()), sample.objects.masks
        is_apart = found.masks.iou(labelled).max(axis=1, initial=0) < LABELLED_IOU
        is_part = found.masks.share_inside(labelled.union())[:, 0] > 0.5
        return found.boxes[is_apart & ~is_part]

    results = shared_map(find, samples)
    return [next(results) for _ in track(samples, "Finding unlabelled objects")]
