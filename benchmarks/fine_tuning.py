"""Measure what three labelled photos teach, what unlabelled ones add, and what `fast` learns of it.

    python benchmarks/fine_tuning.py WORK DATA... [--runs NAME...] [--seed N] [--choosing]

Each DATA is a COCO file in a folder of its own. Its first 12 photos are scored, the next 3 are
learned with their labels, and the rest without. `all-labelled` learns the labels of the rest too,
which shows how much they could teach. A run that WORK holds already is only scored again.

--choosing scores the first 12 of the photos that were learned without labels. Choose settings by
that, and not by the photos that are reported.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import numpy as np

import owseg
from owseg.core.storage.files import write_json
from owseg.datasets.loading import read_dataset

FILES = {
    "test.json": slice(12),
    "train.json": slice(12, 15),
    "all.json": slice(12, None),
    "choosing.json": slice(15, 27),
}
UNLABELLED = slice(15, None)
RUNS = ("default", "labelled", "unlabelled", "all-labelled", "fast", "distilled")


def split(data: Path, work: Path) -> None:
    """Write the `FILES` and the folder photos/."""
    content, samples = json.loads(data.read_bytes()), read_dataset(data, photos=True).samples
    info = {"image_folder": str(samples[0].path.parent.resolve())}
    for name, some in FILES.items():
        images = content["images"][some]
        ids = {image["id"] for image in images}
        own = [each for each in content["annotations"] if each["image_id"] in ids]
        write_json(work / name, content | {"images": images, "annotations": own, "info": info})
    (work / "photos").mkdir(exist_ok=True)
    for sample in samples[UNLABELLED]:
        shutil.copyfile(sample.path, work / "photos" / sample.path.name)


def measure(name: str, work: Path, options: argparse.Namespace) -> list[float]:
    """Return a run's mask AP, its mask AR@100, and the CPU seconds of its training."""
    seed = options.seed
    trainings = {
        "labelled": {"data": work / "train.json"},
        "unlabelled": {"data": work / "train.json", "unlabelled": work / "photos"},
        "all-labelled": {"data": work / "all.json"},
        "distilled": {"data": work / "photos", "distil": work / f"labelled-{seed}"},
    }
    run, start = work / f"{name}-{seed}", time.process_time()
    if name in trainings and not (run / "model").exists():
        settings = {"holdout": 0}
        owseg.train(
            output=run, steps=options.steps, seed=seed, settings=settings, **trainings[name]
        )
    seconds = time.process_time() - start
    data = work / ("choosing.json" if options.choosing else "test.json")
    scores = owseg.evaluate(data, model=run if name in trainings else name, proposals=100)
    return [scores.mask["AP"], scores.mask["AR@100"], seconds]


def show(title: str, figures: list[float]) -> None:
    print("{}: AP {:.1f}, AR@100 {:.1f}, {:.0f} CPU seconds".format(title, *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--choosing", action="store_true")
    options = parser.parse_args()
    figures: dict[str, list[list[float]]] = {name: [] for name in options.runs}
    for data in options.data:
        work = options.work / data.resolve().parent.name
        split(data, work)
        for name, own in figures.items():
            own.append(measure(name, work, options))
            show(f"{work.name}, {name}", own[-1])
    for name, own in figures.items():
        show(f"Mean, {name}", np.mean(own, axis=0).tolist())


if __name__ == "__main__":
    main()
