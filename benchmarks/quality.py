"""Score models on all of a dataset, and on its first photos, in one pass.

python benchmarks/quality.py DATA --models M... [--first N] [--only-first]
"""

import argparse
from pathlib import Path

import owseg
from owseg.api.evaluate import proposals_for
from owseg.datasets.loading import read_dataset
from owseg.evaluation.metrics import score
from owseg.evaluation.protocols import PROTOCOLS

FIGURES = ("AR@10", "AR@100", "AR_small", "AR_medium", "AR_large", "AP")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", "default", "accurate", "tois"])
    parser.add_argument("--first", type=int, default=40)
    parser.add_argument("--only-first", action="store_true")
    options = parser.parse_args()
    samples = read_dataset(options.data, photos=True).samples
    samples = samples[: options.first] if options.only_first else samples
    for name in options.models:
        pairs = list(proposals_for(owseg.load(name), samples, 100))
        for count in sorted({len(pairs), min(options.first, len(pairs))}):
            scores = score(pairs[:count], PROTOCOLS["oln"])
            figures = ", ".join(f"{key} {scores.mask[key] or 0:.2f}" for key in FIGURES)
            print(
                f"{name}, {count} photos: {figures}, box AR@100 {scores.box['AR@100']:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
