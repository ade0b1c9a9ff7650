"""Measure what examples teach: F1 at an IoU of 0.5, the share of right names, and fitting time.

python benchmarks/examples.py DATA... [--model M] [--skip N] [--scored N]

Each dataset's first photo, or first three, are the examples, and the next nine are scored. Names
count for the objects that are found, of the classes that the examples show, and then of all.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import owseg
from owseg import Instances
from owseg.core.sample import Sample
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import THRESHOLDS, assign
from owseg.naming.described import described_proposals
from owseg.naming.fitted import Examples
from owseg.naming.from_data import example_photo

EXAMPLES = 3
COLUMNS = ("F1, none", "F1, 1", "F1, 3", "names", "of all", "fit, s")


def compare(found: Sequence[Instances], truths: Sequence[Instances]) -> tuple[float, list[tuple]]:
    """Return the F1 over all photos, and the true and the given name of each object found."""
    names = []
    for objects, truth in zip(found, truths, strict=True):
        nowhere = np.zeros(len(truth), bool)
        taken = assign(objects.masks.iou(truth.masks), nowhere, nowhere, THRESHOLDS[:1])[0]
        given = [None] * len(objects) if objects.categories is None else objects.categories
        pairs = zip(taken, given, strict=True)
        names += [(truth.categories[i], name) for i, name in pairs if i < len(truth)]
    return 200 * len(names) / sum(map(len, [*found, *truths])), names


def measure(model: owseg.Model, samples: Sequence[Sample]) -> list[float]:
    photos = [example_photo(model.encode(each.photo()), each) for each in samples[:EXAMPLES]]
    proposals, truths = [], []
    for sample in samples[EXAMPLES:]:
        image = model.encode(sample.photo())
        proposals.append(described_proposals(image))
        truths.append(sample.objects[~sample.objects.is_crowd])
    one, start = Examples.fit(photos[:1]), time.process_time()
    three, seconds = Examples.fit(photos), time.process_time() - start
    f1_of_one, _ = compare([one.objects(each) for each in proposals], truths)
    f1, names = compare([three.objects(each) for each in proposals], truths)
    shown = [true == given for true, given in names if true in three.class_ids]
    every = [true == given for true, given in names]
    f1_of_none, _ = compare([each.instances[each.is_object] for each in proposals], truths)
    return [f1_of_none, f1_of_one, f1, 100 * np.mean(shown), 100 * np.mean(every), seconds]


def show(title: str, figures: Sequence[float]) -> None:
    cells = [f"{each:10.1f}" for each in figures[:-1]]
    print(f"{title:<12}{''.join(cells)}{figures[-1]:10.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--skip", type=int, default=0, help="photos to pass over at the start")
    parser.add_argument("--scored", type=int, default=9)
    options = parser.parse_args()
    model, rows = owseg.load(options.model), []
    print(" " * 12 + "".join(f"{title:>10}" for title in COLUMNS))
    for data in options.data:
        samples = read_dataset(data, photos=True).samples[options.skip :]
        rows.append(measure(model, samples[: EXAMPLES + options.scored]))
        show(data.name if data.is_dir() else data.resolve().parent.name, rows[-1])
    show("mean", np.nanmean(rows, axis=0))


if __name__ == "__main__":
    main()
