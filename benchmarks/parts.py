"""Time each source of parts against one call of scikit-image's Felzenszwalb segmentation.

    python benchmarks/parts.py PHOTO...

They take turns, photo by photo, and are timed warm, in CPU seconds on one thread. A source's time
runs from the decoded photo to its ranked, encoded masks.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

os.environ["OMP_NUM_THREADS"] = "1"  # Idle BLAS threads would count as CPU time.

import numpy as np
from PIL import Image
from skimage.segmentation import felzenszwalb

from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import ALGORITHMS
from owseg.core.images import read_image

PEER = "felzenszwalb"


def cpu_seconds(work: Callable[[Image.Image], object], photo: Image.Image) -> float:
    start = time.process_time()
    work(photo)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+")
    paths = parser.parse_args().photos

    works = {PEER: lambda photo: felzenszwalb(np.asarray(photo), scale=50, sigma=0.8, min_size=10)}
    works |= {name: partial(each.run, settings=PartSettings()) for name, each in ALGORITHMS.items()}
    photos = map(read_image, [paths[0], *paths])  # The first turn warms them up.
    turns = np.array([[cpu_seconds(work, photo) for work in works.values()] for photo in photos])[
        1:
    ]
    print(f"{len(turns)} photos; CPU seconds a photo, and the ratio to {PEER}")
    for name, times in zip(works, turns.T, strict=True):
        ratio, worst = times.sum() / turns[:, 0].sum(), (times / turns[:, 0]).max()
        print(f"{name:<18}{times.mean():.3f}  {ratio:.2f} (worst photo {worst:.2f})")


if __name__ == "__main__":
    main()
