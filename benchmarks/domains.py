"""Score a model on datasets far from COCO: its proposals, its default answer, and against SAM.

python benchmarks/domains.py DOMAINS [--model M] [--sam RESULTS] [--proposals 100 300 1000]

DOMAINS holds a NAME/annotations.json for each dataset. The first 12 photos of each are scored, and
--choosing takes the next 8 instead, on which settings are chosen. RESULTS holds a NAME.json of
SAM's masks for the first 2 photos of each.
"""

import argparse
from pathlib import Path

import numpy as np

import owseg
from owseg.core.instances import Instances
from owseg.datasets.loading import read_dataset
from owseg.datasets.results import read_results
from owseg.evaluation.metrics import score
from owseg.evaluation.protocols import PROTOCOLS

SCORED, CHOOSING, WITH_SAM = slice(12), slice(12, 20), slice(2)
EXHAUSTIVE = ("mushrooms", "nuclei", "tools")
"""Only in these is every object annotated, so that a mask without an annotation is wrong."""


def figures(truths: list[Instances], found: list[Instances], *names: str) -> dict[str, float]:
    scores = score(zip(truths, found, strict=True), PROTOCOLS["oln"]).mask
    return {name: scores[name] for name in names}


def matches(truth: Instances, found: Instances) -> int:
    """Count the objects that a mask matches at an IoU of 0.5, best mask first and one each."""
    is_free = np.ones(len(truth), bool)
    for iou in found.masks.iou(truth.masks):
        if (iou * is_free).max(initial=0) >= 0.5:
            is_free[(iou * is_free).argmax()] = False
    return int((~is_free).sum())


def measure(model: owseg.Model, file: Path, options: argparse.Namespace) -> dict[str, float]:
    dataset, name = read_dataset(file, photos=True), file.parent.name
    samples = dataset.samples[CHOOSING if options.choosing else SCORED]
    truths, images = [s.objects for s in samples], [model.encode(s.photo()) for s in samples]
    proposals = {n: [image.proposals(n) for image in images] for n in options.proposals}
    row = {}
    for count, found in proposals.items():
        for key, value in figures(truths, found, "AR@100", "AP").items():
            row[f"{key} of {count}"] = value
    if not options.no_answer:
        answers = [image.objects() for image in images]
        matched = sum(map(matches, truths, answers))
        row["Finds"] = 100 * matched / sum(map(len, truths))
        row["Right"] = 100 * matched / sum(map(len, answers)) if name in EXHAUSTIVE else np.nan
    if options.sam:
        sam = read_results(options.sam / f"{name}.json", dataset).predictions[WITH_SAM]
        many = [image.proposals(300) for image in images[WITH_SAM]]
        for who, few, more in (("owseg", proposals[100][WITH_SAM], many), ("SAM", sam, sam)):
            both = figures(truths[WITH_SAM], [each.ranked()[:100] for each in few], "AR@100", "AP")
            both |= figures(truths[WITH_SAM], more, "AR@300")
            row |= {f"2 photos, {who}: {key}": value for key, value in both.items()}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--sam", type=Path)
    parser.add_argument("--proposals", type=int, nargs="+", default=[100])
    parser.add_argument("--choosing", action="store_true")
    parser.add_argument("--no-answer", action="store_true", help="Skip the default answer.")
    options = parser.parse_args()
    model, files = owseg.load(options.model), sorted(options.domains.glob("*/annotations.json"))
    rows = {file.parent.name: measure(model, file, options) for file in files}
    print(f"{'':28}{'mean':>10}", *(f"{name:>10}" for name in rows))
    for key in next(iter(rows.values())):
        values = [row[key] for row in rows.values()]
        print(f"{key:28}{np.nanmean(values):10.1f}", *(f"{value:10.1f}" for value in values))


if __name__ == "__main__":
    main()
