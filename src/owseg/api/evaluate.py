"""The `evaluate` verb."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from owseg.api.seen import warn_of_learned_classes
from owseg.core.distributed import check_same_job, on_rank_zero, shared_map
from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.core.types import PathLike
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import Reading, read_dataset
from owseg.datasets.results import read_results
from owseg.evaluation.metrics import Scores, summary, tallies
from owseg.evaluation.plot import check_plot, plot_recall
from owseg.evaluation.protocols import protocol_named
from owseg.loading import as_model
from owseg.model import Model, check_request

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
    plot: PathLike | None = None,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **reading: Unpack[Reading],
) -> Scores:
    """Score a model's proposals, or a file of predictions, against annotations.

    Args:
        data: an annotation file or dataset folder.
        model: a loaded model, or anything that `load` takes.
        predictions: a COCO results list or dataset file, instead of `model`.
        seen: a split such as `voc`, or class names. Only objects of the other classes then count.
        protocol: `oln`, `udos` or `ldet`.
        proposals: how many masks of each image to use. By default 300 from a model and all of a
            file; `all` is as many as the protocol admits.
        plot: a .png, .svg or .pdf file to draw recall against budget in.
        device: as for `load`.
        settings: as for `load`.
    """
    if (model is None) == (predictions is None):
        raise UsageError("Give either `model` or `predictions`. The shipped model is `default`.")
    rules = protocol_named(protocol)
    if proposals is None:
        proposals = "all" if model is None else MODEL_PROPOSALS
    count = rules.largest_budget if proposals == "all" else proposals
    check_request(count)
    if plot is not None:
        on_rank_zero(lambda: check_plot(Path(plot)))
    dataset = read_dataset(data, predictions is None, "val", **reading)
    classes, has_masks = seen_classes(seen, dataset), True
    if predictions is None:
        check_same_job([sample.id for sample in dataset.samples], "the same dataset")
        loaded = as_model(model, device, settings)
        if loaded.origin:
            warn_of_learned_classes(loaded.name, loaded.origin.record.training, classes)
        pairs = proposals_for(loaded, dataset.samples, min(count, rules.largest_budget))
    else:
        results = read_results(Path(predictions), dataset)
        both, has_masks = zip(dataset.samples, results.predictions, strict=True), results.has_masks
        pairs = ((sample.ground_truth, found.ranked()[:count]) for sample, found in both)
    counts = tallies(pairs, rules, classes, has_masks)
    if plot is not None:
        on_rank_zero(lambda: plot_recall(Path(plot), *counts))
    return summary(*counts)


def proposals_for(
    model: Model, samples: Sequence[Sample], count: int
) -> Iterator[tuple[Instances, Instances]]:
    """Yield each sample's annotations and proposals, with the work shared among the ranks."""
    found = shared_map(lambda sample: model.predict(sample.photo(), count), samples)
    for sample in track(samples, "Scoring"):
        yield sample.ground_truth, next(found)
