"""Measure what examples teach: F1 at an IoU of 0.5, the share of right names, and fitting time.

python benchmarks/examples.py DATA... [--model M] [--skip N] [--scored N]

Each dataset's first photo, or first three, are the examples, and the next nine are scored. "Shown"
and "names" count only the classes that the examples show. "Elsewhere" is how many objects three
example photos find in each scored photo of the other datasets.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import owseg
from owseg import Instances
from owseg.core.sample import Sample
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import matched_masks
from owseg.naming.described import DescribedMasks, ExamplePhoto, described_proposals
from owseg.naming.fitted import Examples
from owseg.naming.from_data import example_photo

EXAMPLES = 3
COLUMNS = ("F1, none", "F1, 1", "shown", "F1, 3", "shown", "names", "elsewhere", "fit, s")


def compare(found: Sequence[Instances], truths: Sequence[Instances]) -> tuple[float, list[tuple]]:
    """Return the F1 over all photos, and the true and the given name of each object found."""
    names = []
    for objects, truth in zip(found, truths, strict=True):
        taken = matched_masks(objects.masks, truth.masks)
        given = [None] * len(objects) if objects.categories is None else objects.categories
        pairs = zip(taken, given, strict=True)
        names += [(truth.categories[i], name) for i, name in pairs if i < len(truth)]
    return 200 * len(names) / sum(map(len, [*found, *truths])), names


class Domain(NamedTuple):
    examples: list[ExamplePhoto]
    proposals: list[DescribedMasks]
    truths: list[Instances]


def encode(model: owseg.Model, samples: Sequence[Sample]) -> Domain:
    return Domain(
        [example_photo(model.encode(each.photo()), each) for each in samples[:EXAMPLES]],
        [described_proposals(model.encode(each.photo())) for each in samples[EXAMPLES:]],
        [each.objects[~each.objects.is_crowd] for each in samples[EXAMPLES:]],
    )


def measure(domain: Domain, foreign: Sequence[DescribedMasks]) -> list[float]:
    photos, proposals, truths = domain
    one, start = Examples.fit(photos[:1]), time.process_time()
    three, seconds = Examples.fit(photos), time.process_time() - start
    figures = [compare([each.instances[each.is_object] for each in proposals], truths)[0]]
    for examples in (one, three):
        found = [examples.objects(each) for each in proposals]
        shown = [each[np.isin(each.categories, examples.namer.classes)] for each in truths]
        f1_of_shown, names = compare(found, shown)
        figures += [compare(found, truths)[0], f1_of_shown]
    right = 100 * np.mean([true == given for true, given in names])
    elsewhere = np.mean([len(three.objects(each)) for each in foreign]) if foreign else np.nan
    return [*figures, right, elsewhere, seconds]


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
    model, domains, rows = owseg.load(options.model), {}, []
    for data in options.data:
        samples = read_dataset(data, photos=True).samples[options.skip :]
        domains[data] = encode(model, samples[: EXAMPLES + options.scored])
    print(" " * 12 + "".join(f"{title:>10}" for title in COLUMNS))
    for data, domain in domains.items():
        foreign = [each for other in domains if other != data for each in domains[other].proposals]
        rows.append(measure(domain, foreign))
        show(data.name if data.is_dir() else data.resolve().parent.name, rows[-1])
    show("mean", np.nanmean(rows, axis=0))


if __name__ == "__main__":
    main()
