"""Compare the default answer on a mosaic of annotated photos with those photos one by one.

    python benchmarks/tiles.py DATA [--model M] [--megapixels 25] [--photos 0:12] [--seamless]
        [--min-area PX]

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
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

import owseg
from owseg.core import rle
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import matched_masks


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


def inner(masks: owseg.Masks, cell: Size) -> owseg.Masks:
    """Leave out the masks at an edge of a mosaic's cell, which fuse with their mirror images."""
    boxes, sides = masks.boxes(), cell[::-1]
    return masks[((boxes[:, :2] - 1) // sides == boxes[:, 2:] // sides).all(axis=1)]


def tally(truth: owseg.Masks, found: owseg.Masks) -> list[int]:
    """Count objects, then their pixels: annotations, masks, and those of each that match."""
    matches = matched_masks(found, truth)
    is_hit = matches < len(truth)
    groups = [truth, found, truth[matches[is_hit]], found[is_hit]]
    return [*map(len, groups[:3]), *(each.areas().sum() for each in groups)]


def report(name: str, counts: Sequence[int]) -> None:
    truth, found, hits, true_area, area, true_hit_area, hit_area = counts
    print(
        f"{name:<11}{found} masks for {truth} objects, recall {hits / truth:.1%}, precision "
        f"{hits / found:.1%}, mean area {area / found / (true_area / truth) - 1:+.1%}, "
        f"area of the matches {hit_area / true_hit_area - 1:+.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--megapixels", type=float, default=25)
    parser.add_argument("--photos", default="0:12")
    parser.add_argument("--seamless", action="store_true")
    parser.add_argument("--min-area", type=int, default=0, help="of annotations and masks")
    options = parser.parse_args()
    samples = read_dataset(options.data, photos=True).samples
    samples = samples[slice(*map(int, options.photos.split(":")))]
    samples = samples[:1] if options.seamless else samples
    mosaic, truth, cells = mosaic_of(samples, options.megapixels, options.seamless)

    def counted(*both: owseg.Masks) -> list[int]:
        kept = [inner(each, samples[0].size) if options.seamless else each for each in both]
        return tally(*(each[each.areas() >= options.min_area] for each in kept))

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
    report("Mosaic", counted(truth, result.objects.masks))

    model, used = owseg.load(options.model), {each.id: each for each in cells}
    singles = {
        key: counted(each.objects.masks, model.predict(each.photo()).masks)
        for key, each in used.items()
    }
    report("One by one", np.sum([singles[each.id] for each in cells], axis=0))
    errors = [abs(found / true - 1) for true, found, *_ in singles.values() if true]
    print(f"A single photo's count is off by a median of {np.median(errors):.1%}")


if __name__ == "__main__":
    main()
