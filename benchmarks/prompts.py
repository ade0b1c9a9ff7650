"""Score box and click prompts against annotations, and time a click on one thread.

python benchmarks/prompts.py DATA... [--model M] [--photos N] [--objects N]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import owseg
from owseg.core.masks import Masks
from owseg.core.sample import Sample
from owseg.datasets.loading import read_dataset
from owseg.inference.encoded_image import EncodedImage

COLUMNS = ("box", "click", "best alternative", "ms a click")
LARGE_PHOTO = (6000, 4000)


def middle_of(mask: Masks) -> tuple[float, float]:
    """Return the xy centre of the pixel that lies deepest inside a mask."""
    ((top, left, crop),) = mask.crops()
    depth = ndimage.distance_transform_edt(np.pad(crop, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return float(left + x + 0.5), float(top + y + 0.5)


def timed_click(image: EncodedImage, point: tuple[float, float]) -> tuple[Masks, float]:
    """Return a click's masks, and the milliseconds of CPU time that they took."""
    start = time.process_time()
    masks = image.prompt(points=[point]).masks
    return masks, 1000 * (time.process_time() - start)


def measured(model: owseg.Model, sample: Sample, count: int) -> Iterator[list[float]]:
    """Yield the `COLUMNS` for each of up to `count` objects, which are drawn with a fixed seed."""
    masks = sample.objects[~sample.objects.is_crowd].masks
    masks = masks[np.random.default_rng(0).permutation(np.flatnonzero(masks.areas()))[:count]]
    image = model.encode(sample.photo())
    box_ious = image.prompt_boxes(masks.boxes()).masks.iou(masks).diagonal()
    for i, box_iou in enumerate(box_ious):
        alternatives, milliseconds = timed_click(image, middle_of(masks[i]))
        ious = alternatives.iou(masks[i])[:, 0]
        yield [box_iou, ious[:1].sum(), ious.max(initial=0), milliseconds]


def print_row(name: str, figures: NDArray[np.float64]) -> None:
    cells = (f"{column} {value:.3g}" for column, value in zip(COLUMNS, figures, strict=True))
    print(f"{name}: {', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int, default=3)
    parser.add_argument("--objects", type=int, default=5)
    options = parser.parse_args()
    model, means = owseg.load(options.model, threads=1), []
    for data in options.data:
        samples = read_dataset(data, photos=True).samples[: options.photos]
        rows = [row for sample in samples for row in measured(model, sample, options.objects)]
        means.append(np.mean(rows, axis=0))
        print_row(f"{data}, {len(rows)} objects", means[-1])
    print_row("Mean of the datasets", np.mean(means, axis=0))

    # Clicks all over the photo also hit its background, whose masks cost the most to draw.
    image = model.encode(samples[0].photo().resize(LARGE_PHOTO))
    points = np.random.default_rng(0).uniform(0, LARGE_PHOTO, (20, 2))
    times = [timed_click(image, tuple(point))[1] for point in points]
    print(f"ms a click at 24 megapixels: median {np.median(times):.0f}, slowest {max(times):.0f}")


if __name__ == "__main__":
    main()
