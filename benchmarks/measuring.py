"""The time that `Instances.measure` takes, as a ratio to scikit-image's `regionprops`.

python benchmarks/measuring.py [--objects 5000] [--radius 14] [--no-peer]

Both measure the same ragged ellipses on a grid, with their mean colours.
"""

import argparse
import resource
import time

import numpy as np
from PIL import Image

from owseg import Instances, Masks
from owseg.core import rle

PROPERTIES = [
    "centroid", "bbox", "area", "perimeter", "equivalent_diameter_area", "axis_major_length",
    "axis_minor_length", "orientation", "solidity", "intensity_mean",
]  # fmt: skip


def scene(count, radius):
    random, cell, across = np.random.default_rng(0), 5 * radius, int(np.ceil(count**0.5))
    size, (y, x) = (across * cell,) * 2, np.indices((cell, cell)) - cell / 2
    counts = []
    for i in range(count):
        turn = np.arctan2(y, x) + random.uniform(0, 2 * np.pi)
        reach = (
            radius * random.uniform(0.7, 1.3) * (1 + np.cos(2 * turn) / 5 + np.cos(5 * turn) / 9)
        )
        crop = np.hypot(x, y) < reach
        counts.append(rle.encode_crop(crop, i // across * cell, i % across * cell, size))
    return Instances.from_masks(Masks(tuple(counts), size)), Image.new("RGB", size, "teal")


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def peer_seconds(objects, photo):
    from skimage.measure import regionprops_table

    labels, pixels = np.zeros(objects.masks.size, np.int32), np.asarray(photo)
    for i, (top, left, crop) in enumerate(objects.masks.crops(), start=1):
        labels[top : top + crop.shape[0], left : left + crop.shape[1]][crop] = i
    return seconds(lambda: regionprops_table(labels, pixels, PROPERTIES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=5000)
    parser.add_argument("--radius", type=int, default=14)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    objects, photo = scene(options.objects, options.radius)
    print(f"{len(objects)} objects in {photo.width * photo.height / 1e6:.0f} megapixels")
    shapes, ours = seconds(objects.measure), seconds(lambda: objects.measure(photo=photo))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"owseg: {ours:.2f} CPU s, or {shapes:.2f} without colours. Peak: {peak:.0f} MB")
    if not options.no_peer:
        theirs = peer_seconds(objects, photo)
        print(f"regionprops: {theirs:.2f} CPU s. Ratio: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
