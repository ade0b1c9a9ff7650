"""Measure how `predict` over a folder scales with cores, and its memory with the photos.

    python benchmarks/folder.py PHOTOS [--model M] [--counts 10 60] [--cores 1 2]

Each run gets a folder of links to PHOTOS, repeated as needed, and a process of its own that is
pinned to that many cores. The rate without start-up comes from the difference between the two
counts. It needs Linux, and an idle machine.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from owseg.datasets.sources import list_sources


class Cost(NamedTuple):
    peak_megabytes: float
    seconds: float
    cpu_seconds: float


def measure(photos: list[Path], count: int, model: str, cores: list[int]) -> Cost:
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        folder.mkdir()
        for i, photo in zip(range(count), itertools.cycle(photos)):
            (folder / f"{i}{photo.suffix}").symlink_to(photo)
        verb = ["predict", folder, "-o", f"{scratch}/out", "--model", model, "--device", "cpu"]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "owseg", *verb],
            env=environment,
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit("predict failed.")
    return Cost(usage.ru_maxrss / 1024, seconds, usage.ru_utime + usage.ru_stime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--counts", type=int, nargs=2, default=[10, 60])
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    available = sorted(os.sched_getaffinity(0))
    if max(options.cores) > len(available):
        raise SystemExit(f"This process may use only {len(available)} cores.")
    photos = list(list_sources([options.photos]).images.values())
    few, many = options.counts

    rates = []
    print(f"{'Cores':>6}{'Photos':>8}{'Peak MB':>9}{'Seconds':>9}{'CPU s':>9}")
    for cores in options.cores:
        seconds = {}
        for count in options.counts:
            cost = measure(photos, count, options.model, available[:cores])
            print(f"{cores:6}{count:8}{cost[0]:9.0f}{cost[1]:9.1f}{cost[2]:9.1f}", flush=True)
            seconds[count] = cost.seconds
        rates.append((many / seconds[many], (many - few) / (seconds[many] - seconds[few])))
    for cores, (whole, steady) in zip(options.cores, rates, strict=True):
        print(
            f"{cores} cores: {whole:.2f} photos/s (x {whole / rates[0][0]:.2f}), "
            f"and without start-up {steady:.2f} (x {steady / rates[0][1]:.2f})"
        )


if __name__ == "__main__":
    main()
