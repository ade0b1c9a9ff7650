"""Pairing a model's proposals with annotations, for scoring."""

from collections.abc import Iterator, Sequence

from owseg.core.distributed import shared_map
from owseg.core.instances import Instances
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.model import Model


def proposals_for(
    model: Model, samples: Sequence[Sample], count: int
) -> Iterator[tuple[Instances, Instances]]:
    """Yield each sample's annotations and proposals, with the work shared among the ranks."""
    found = shared_map(lambda sample: model.predict(sample.photo(), count), samples)
    for sample in track(samples, "Scoring"):
        yield sample.ground_truth, next(found)
