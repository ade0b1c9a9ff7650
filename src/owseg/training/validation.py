"""Scoring a network during its training, and finding the objects that nobody labelled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from owseg.core.distributed import shared_map
from owseg.core.images import input_size
from owseg.core.instances import Instances
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.evaluation.metrics import Scores, score
from owseg.evaluation.protocols import PROTOCOLS
from owseg.inference.pipeline import View, draw_candidates
from owseg.inference.runner import Encoded
from owseg.model import Model
from owseg.postprocess.answers import USUAL_PROPOSALS, answer_for
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.threshold import AnswerTally

LABELLED_IOU = 0.3


@dataclass(frozen=True)
class Scoring:
    """A network's scores after `step` steps.

    Attributes:
        scores: as `evaluate` gives them, so with `--seen` on the other classes.
        learned: on the classes that it learns. Only these may choose between two networks.
        digest: of the images and annotations that were scored.
        tally: of its default answer, at the first step and the last.
    """

    step: int
    scores: Scores
    learned: Scores
    digest: str
    tally: AnswerTally | None = None

    def beats(self, other: "Scoring") -> bool:
        return (self.learned.mask["AP"] or 0) > (other.learned.mask["AP"] or 0)


def answers_of(
    model: Model, samples: Sequence[Sample], for_threshold: int
) -> tuple[list[Instances], list[Instances]]:
    """Encode each sample once, and return the proposals of all and the objects of the first few.

    Args:
        for_threshold: how many samples get their objects, of any score, to choose a threshold on.
    """

    def answer(position: int) -> tuple[Instances, Instances | None]:
        image = model.encode(samples[position].photo())
        objects = image.objects(min_score=0, tile=False) if position < for_threshold else None
        return image.proposals(USUAL_PROPOSALS, tile=False), objects

    results = shared_map(answer, range(len(samples)))
    both = [next(results) for _ in track(samples, "Scoring")]
    return [each for each, _ in both], [each for _, each in both if each is not None]


def scores_of(
    samples: Sequence[Sample], proposals: Sequence[Instances], seen: Sequence[str]
) -> tuple[Scores, Scores]:
    """Return a `Scoring`'s two kinds of scores."""
    protocol = PROTOCOLS["oln"]
    pairs = [(sample.objects, own) for sample, own in zip(samples, proposals, strict=True)]
    scores = score(pairs, protocol, seen)
    if not seen:
        return scores, scores
    names = {
        name for truth, _ in pairs if truth.categories is not None for name in truth.categories
    }
    return scores, replace(score(pairs, protocol, sorted(names - set(seen))), seen=())


def unlabelled_objects(
    model: Model, samples: Sequence[Sample], cache: FeatureCache
) -> list[Instances]:
    """Return, for each sample, the objects that `model` finds and nobody labelled.

    It sees the features that training will use, so that no photo is encoded for this alone.
    """

    def find(sample: Sample) -> Instances:
        found, labelled = _objects_in_cache(model, sample, cache), sample.objects.masks
        is_apart = found.masks.iou(labelled).max(axis=1, initial=0) < LABELLED_IOU
        is_part = found.masks.share_inside(labelled.union())[:, 0] > 0.5
        return found[is_apart & ~is_part]

    results = shared_map(find, samples)
    return [next(results) for _ in track(samples, "Finding unlabelled objects")]


def _objects_in_cache(model: Model, sample: Sample, cache: FeatureCache) -> Instances:
    size = input_size(sample.size, model.settings.training_side(sample.size))
    view = View((0, 0, *sample.size[::-1]), size, encoded=Encoded(cache.features(sample), size))
    answer = answer_for(None, None, model.settings)
    return answer.select(*draw_candidates(model.runner, [[view]], answer))
