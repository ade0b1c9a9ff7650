"""Measure how `predict`'s peak memory and time grow with the number of photos.

    python benchmarks/folder.py PHOTOS --model M [--counts 200 2000]

Each count gets a folder of links to PHOTOS, repeated as needed, and a process of its own.
"""

import argparse
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

from owseg.datasets.sources import list_sources


def measure(photos: list[Path], count: int, model: str) -> tuple[float, float, float]:
    """Give the peak resident megabytes, the seconds, and the CPU's seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        folder.mkdir()
        for i, photo in zip(range(count), itertools.cycle(photos)):
            (folder / f"{i}{photo.suffix}").symlink_to(photo)
        verb = ["predict", str(folder), "-o", f"{scratch}/out", "--model", model]
        start = time.perf_counter()
        process = os.posix_spawn(sys.executable, [sys.executable, "-m", "owseg", *verb], os.environ)
        _, status, usage = os.wait4(process, 0)
        if status:
            raise SystemExit("predict failed.")
        return usage.ru_maxrss / 1024, time.perf_counter() - start, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--counts", type=int, nargs=2, default=[200, 2000])
    options = parser.parse_args()
    photos = list(list_sources([options.photos]).images.values())
    few, many = (measure(photos, count, options.model) for count in options.counts)
    for name, small, large in zip(("Peak MB", "Seconds", "CPU seconds"), few, many, strict=True):
        print(f"{name:<12}{small:8.0f}{large:8.0f}   x {large / small:.2f}")


if __name__ == "__main__":
    main()
