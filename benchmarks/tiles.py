"""Compare `--tile` on a mosaic of 16 photos with those photos one by one, and measure its memory.

    python benchmarks/tiles.py DATA [--model M]

Each of the first 16 photos of DATA lies in a 640 px cell. Both sides get 100 proposals a photo.
Then the mosaic is enlarged to 48 megapixels, and the command makes 300 masks of it.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import owseg
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import THRESHOLDS, match
from owseg.formats.annotations import from_crop

CELL, ACROSS = 640, 4
SIZE = (CELL * ACROSS, CELL * ACROSS)


def hits(truth: owseg.Instances, found: owseg.Instances) -> int:
    nowhere = np.zeros(len(truth), bool)
    return int(match(found.masks.iou(truth.masks), nowhere, nowhere, nowhere).hit.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    options = parser.parse_args()
    samples = read_dataset(options.data, photos=True).samples[: ACROSS**2]
    samples = [replace(each, objects=each.objects[~each.objects.is_crowd]) for each in samples]
    mosaic, counts = Image.new("RGB", SIZE, "grey"), []
    for i, sample in enumerate(samples):
        top, left = (CELL * place for place in divmod(i, ACROSS))
        mosaic.paste(sample.photo(), (left, top))
        crops = sample.objects.masks.crops()
        counts += [from_crop(crop, top + y, left + x, SIZE) for y, x, crop in crops]
    truth = owseg.Instances.from_masks(owseg.Masks(tuple(counts), SIZE))

    # First, since a child's peak starts at its parent's size.
    with tempfile.TemporaryDirectory() as scratch:
        mosaic.resize((8000, 6000)).save(f"{scratch}/large.jpg")
        verb = ["predict", f"{scratch}/large.jpg", "-o", f"{scratch}/out", "--proposals", "300"]
        subprocess.run([sys.executable, "-m", "owseg", *verb, "--model", options.model], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"300 masks of 48 megapixels: {peak:.2f} GB")

    model, budget = owseg.load(options.model), 100 * len(samples)
    found = {
        "One by one": sum(hits(each.objects, model.predict(each.photo(), 100)) for each in samples),
        "Mosaic, tiled": hits(truth, model.predict(mosaic, budget, tile=True)),
    }
    for name, count in found.items():
        print(f"{name:<15}mask AR {100 * count / len(truth) / len(THRESHOLDS):.1f}")
    print(f"Ratio {found['Mosaic, tiled'] / found['One by one']:.2f}, on {len(truth)} objects")


if __name__ == "__main__":
    main()
