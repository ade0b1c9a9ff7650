"""Measure what three labelled photos teach, what unlabelled ones add, and what `fast` learns of it.

    python benchmarks/fine_tuning.py DATA WORK [--steps N] [--runs NAME...]

DATA is a COCO file. Its first 12 photos are scored, the next 3 are learned with their labels, and
the rest without. A run that WORK holds already is only scored again.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

import owseg
from owseg.core.storage.files import write_json
from owseg.datasets.loading import read_dataset

SCORED, LABELLED, UNLABELLED = slice(12), slice(12, 15), slice(15, None)
RUNS = ("default", "labelled", "unlabelled", "fast", "distilled")


def split(data: Path, work: Path) -> None:
    """Write test.json, train.json and the folder photos/."""
    content, samples = json.loads(data.read_bytes()), read_dataset(data, photos=True).samples
    info = {"image_folder": str(samples[0].path.parent.resolve())}
    for name, some in (("test.json", SCORED), ("train.json", LABELLED)):
        images = content["images"][some]
        ids = {image["id"] for image in images}
        own = [each for each in content["annotations"] if each["image_id"] in ids]
        write_json(work / name, content | {"images": images, "annotations": own, "info": info})
    (work / "photos").mkdir(exist_ok=True)
    for sample in samples[UNLABELLED]:
        shutil.copyfile(sample.path, work / "photos" / sample.path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()
    work = options.work
    split(options.data, work)
    trainings = {
        "labelled": {"data": work / "train.json"},
        "unlabelled": {"data": work / "train.json", "unlabelled": work / "photos"},
        "distilled": {"data": work / "photos", "distil": work / "labelled"},
    }
    for name in options.runs:
        model, start = work / name if name in trainings else name, time.process_time()
        if name in trainings and not (model / "model").exists():
            settings = {"holdout": 0}
            owseg.train(output=model, steps=options.steps, settings=settings, **trainings[name])
        seconds = time.process_time() - start
        scores = owseg.evaluate(work / "test.json", model=model, proposals=100)
        figures = ", ".join(f"{key} {scores.mask[key]:.1f}" for key in ("AP", "AR@100"))
        print(f"{name}: {figures}, names {scores.names}, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
