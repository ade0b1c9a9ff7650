"""The `evaluate` verb."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from owseg.core.classes import seen_classes
from owseg.core.errors import UsageError
from owseg.core.images import PathLike
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.evaluation.metrics import Scores, score
from owseg.evaluation.protocols import Protocol, protocol_named
from owseg.formats.coco_results import read_results
from owseg.formats.datasets import read_dataset, read_photo, warn_of_many_crowds, with_images
from owseg.inference.loading import as_model
from owseg.inference.model import Model, check_request

MODEL_PROPOSALS = 300
"""More than 100, since under `--seen` the masks of seen objects leave the budget."""


def evaluate(
    data: PathLike,
    *,
    model: Model | PathLike | None = None,
    predictions: PathLike | None = None,
    seen: str | Sequence[str] | None = None,
    protocol: str = "oln",
    proposals: int | Literal["all"] | None = None,
    images: PathLike | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Scores:
    """Score a model's proposals, or a file of predictions, against annotations.

    Args:
        data: an annotation file or dataset folder.
        model: a loaded model, or anything that `load` takes.
        predictions: a COCO results list or dataset file, instead of `model`.
        seen: `voc` or class names. Only objects of the other classes then count.
        protocol: `oln`, `udos` or `ldet`.
        proposals: how many masks of each image to use. By default 300 from a model and all of a
            file; `all` is as many as the protocol admits.
        images: the images' folder, if it is not in a usual place.
        device: as for `load`.
        settings: as for `load`.
    """
    if (model is None) == (predictions is None):
        raise UsageError("Give either --model or --predictions. The shipped model is `default`.")
    rules = protocol_named(protocol)
    if proposals is None:
        proposals = "all" if model is None else MODEL_PROPOSALS
    count = rules.largest_budget if proposals == "all" else proposals
    check_request(count)
    dataset = read_dataset(data)
    classes = seen_classes(seen, dataset)
    warn_of_many_crowds(dataset)
    if predictions is None:
        samples = with_images(dataset, images).samples
        return score_model(as_model(model, device, settings), samples, count, rules, classes)
    results = read_results(Path(predictions), dataset)
    pairs = zip(dataset.samples, results.predictions, strict=True)
    ranked = ((sample.objects, found.ranked()[:count]) for sample, found in pairs)
    return score(ranked, rules, classes, results.has_masks)


def score_model(
    model: Model, samples: Sequence[Sample], count: int, protocol: Protocol, seen: Sequence[str]
) -> Scores:
    """Score `count` proposals for each sample. An unreadable image stops it: it would skew them."""
    count = min(count, protocol.largest_budget)
    pairs = (
        (sample.objects, model.predict(read_photo(sample), proposals=count))
        for sample in track(samples, "Scoring")
    )
    return score(pairs, protocol, seen)
