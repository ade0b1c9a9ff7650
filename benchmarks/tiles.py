"""Compare the default answer on a mosaic of annotated photos with those photos one by one.

    python benchmarks/tiles.py DATA [--model M] [--megapixels 25] [--photos 0:12] [--seamless]

The photos, which must be of one size, are repeated to fill the mosaic. The command segments it in a
process of its own, for its time and memory. An object is found at a mask IoU of 0.5.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import owseg
from owseg.core import rle
from owseg.core.measuring import ObjectFilter
from owseg.core.sample import Sample
from owseg.datasets.loading import read_dataset


def mosaic_of(
    samples: Sequence[Sample], megapixels: float, seamless: bool
) -> tuple[Image.Image, owseg.Masks, list[Sample]]:
    """Return a mosaic, its annotations and the sample in each cell.

    Args:
        seamless: mirror every other row and column, so that no edge shows between equal photos.
    """
    height, width = samples[0].objects.masks.size
    across = round(math.sqrt(1.5e6 * megapixels) / width)
    down = round(1e6 * megapixels / (across * width * height))
    size = (down * height, across * width)
    cells = list(islice(cycle(samples), down * across))
    mosaic, counts = Image.new("RGB", size[::-1]), []
    for i, sample in enumerate(cells):
        row, column = divmod(i, across)
        flips = [axis for axis, place in enumerate((row, column)) if seamless and place % 2]
        top, left = row * height, column * width
        mosaic.paste(Image.fromarray(np.flip(np.asarray(sample.photo()), flips)), (left, top))
        for y, x, crop in sample.objects.masks.crops():
            y0 = height - y - crop.shape[0] if 0 in flips else y
            x0 = width - x - crop.shape[1] if 1 in flips else x
            counts.append(rle.encode_crop(np.flip(crop, flips), top + y0, left + x0, size))
    return mosaic, owseg.Masks(tuple(counts), size), cells


def tally(truth: owseg.Masks, found: owseg.Masks) -> list[int]:
    """Count the objects that were found, the annotations and the masks, and the pixels of both."""
    pairs = (truth + found).overlaps()
    is_match = (pairs.earlier < len(truth)) & (pairs.later >= len(truth)) & (pairs.iou >= 0.5)
    hits = min(len(set(each[is_match])) for each in (pairs.earlier, pairs.later))
    return [hits, len(truth), len(found), truth.areas().sum(), found.areas().sum()]


def report(name: str, hits: int, truth: int, found: int, true_area: int, area: int) -> None:
    print(
        f"{name:<11}{found} masks for {truth} objects, recall {hits / truth:.1%}, precision "
        f"{hits / found:.1%}, mean area {area / found / (true_area / truth) - 1:+.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--megapixels", type=float, default=25)
    parser.add_argument("--photos", default="0:12")
    parser.add_argument("--seamless", action="store_true")
    options = parser.parse_args()
    samples = read_dataset(options.data, photos=True).samples
    samples = samples[slice(*map(int, options.photos.split(":")))]
    if options.seamless:
        # An object at the border fuses with its mirror image, so its annotation is left out.
        inner = ObjectFilter(None, None, drop_border=True).keeps(samples[0].objects.masks)
        samples = [replace(samples[0], objects=samples[0].objects[inner])]
    mosaic, truth, cells = mosaic_of(samples, options.megapixels, options.seamless)

    # This comes before the model is loaded here, since a child's peak starts at its parent's size.
    with tempfile.TemporaryDirectory() as scratch:
        mosaic.save(f"{scratch}/mosaic.tif")
        verb = [
            "predict",
            f"{scratch}/mosaic.tif",
            "-o",
            f"{scratch}/out",
            "--model",
            options.model,
        ]
        child = subprocess.Popen([sys.executable, "-m", "owseg", *verb])
        usage = os.wait4(child.pid, 0)[2]
        (result,) = read_dataset(Path(scratch, "out/instances.json"), photos=False).samples
    seconds = (usage.ru_utime + usage.ru_stime) / math.prod(mosaic.size) * 1e6
    print(f"{mosaic.size}: {seconds:.2f} CPU s a megapixel, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    report("Mosaic", *tally(truth, result.objects.masks))

    model, used = owseg.load(options.model), {each.id: each for each in cells}
    singles = {
        key: tally(each.objects.masks, model.predict(each.photo()).masks)
        for key, each in used.items()
    }
    report("One by one", *np.sum([singles[each.id] for each in cells], axis=0))
    errors = [abs(found / true - 1) for _, true, found, *_ in singles.values() if true]
    print(f"A single photo's count is off by a median of {np.median(errors):.1%}")


if __name__ == "__main__":
    main()
