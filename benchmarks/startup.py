"""Measure `owseg predict` on one photo, from the start of its process to the end.

    python benchmarks/startup.py PHOTO [--models default fast] [--python .venv-light/bin/python]

`--python` names the installation to measure. The baseline is a process of this one that only
imports torch and torchvision. Each figure is the median of some runs, after one that fills the
caches. The photo is also measured at 12 megapixels. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from PIL import Image

LARGE = 12_000_000


def cost(command: list[str | Path]) -> tuple[float, float]:
    """Return the CPU seconds of all a command's threads, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(
            command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        messages = process.stderr.read()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(messages)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 10**6


def median_cost(command: list[str | Path], runs: int) -> tuple[float, float]:
    seconds, megabytes = zip(*(cost(command) for _ in range(runs)), strict=True)
    return median(seconds), median(megabytes)


def enlarge(source: Path, target: Path) -> None:
    with Image.open(source) as photo:
        zoom = (LARGE / (photo.width * photo.height)) ** 0.5
        size = round(photo.width * zoom), round(photo.height * zoom)
        photo.convert("RGB").resize(size).save(target, quality=92)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", type=Path)
    parser.add_argument("--models", nargs="+", default=["default", "fast"])
    parser.add_argument("--python", type=Path, default=Path(sys.executable))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    owseg = [options.python.absolute(), "-m", "owseg"]

    with tempfile.TemporaryDirectory() as scratch:
        small, large = options.photo.absolute(), Path(scratch, "large.jpg")
        # Not in this process, whose peak memory would count as that of each command.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(enlarge, small, large).result()
        commands = {
            "import torch, torchvision": [sys.executable, "-c", "import torch, torchvision"],
            "owseg --help": [*owseg, "--help"],
        }
        for model in options.models:
            predict = [*owseg, "predict", "-o", "out", "--model", model]
            cost([*predict, small])
            commands |= {model: [*predict, small], f"{model}, 12 MP": [*predict, large]}
        print(f"{'':28}{'CPU s':>7}{'Ratio':>7}{'Peak MB':>9}")
        baseline = None
        for name, command in commands.items():
            seconds, megabytes = median_cost(command, options.runs)
            baseline = baseline or seconds
            print(f"{name:28}{seconds:7.2f}{seconds / baseline:7.2f}{megabytes:9.0f}", flush=True)


if __name__ == "__main__":
    main()
