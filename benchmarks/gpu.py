"""Time `owseg.predict` on a folder as a GPU runs it: on a real one, or with its outputs replayed.

    python benchmarks/gpu.py cuda FOLDER [--model M]
    python benchmarks/gpu.py replay FOLDER [--model M] [--copies N] [--fastsam PYTHON]

`cuda` reports photos a second for the verb, and the elapsed time of single calls of `predict`, with
the slowest photo. It needs a GPU, and some hundreds of photos.

`replay` needs no GPU. It records the network's outputs for each photo on the CPU, and runs the verb
on copies of the photos with a runner that only looks them up. What is left of the feeding thread's
CPU time is the host's share, without that of launching kernels, which `device.py` counts.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

import numpy as np
from speed import HERE, fastsam

import owseg
from owseg.api.prediction import segmenting
from owseg.core.images import SUFFIXES
from owseg.core.regions import Candidates


class Replay:
    """Asks a real runner what it has not been asked before. An input is known by a few pixels."""

    batch_size, threads = 8, 1

    def __init__(self, runner) -> None:
        self.runner, self.known, self.thread_times = runner, {}, []

    def encode(self, pixels):
        self.thread_times.append(time.thread_time())
        keys = [each[::64, ::64].tobytes() for each in pixels]
        for key, each in zip(keys, pixels, strict=True):
            self._once(key, self.runner.encode, each[None])
        return keys

    def propose(self, keys, count):
        return [self._once((k, count), self.runner.propose, self.known[k], count)[0] for k in keys]

    def decode(self, keys, boxes, images):
        masks = []
        for i in np.unique(images):
            own, encoded = boxes[images == i], self.known[keys[i]]
            only = np.zeros(len(own), int)
            masks.append(
                self._once((keys[i], own.tobytes()), self.runner.decode, encoded, own, only)
            )
        return Candidates.joined(masks)

    def _once(self, key, work, *arguments):
        if key not in self.known:
            self.known[key] = work(*arguments)
        return self.known[key]


def replay(photos: list[Path], options: argparse.Namespace, scratch: Path) -> None:
    model = owseg.load(options.model, device="cpu", threads=1)
    model = replace(model, runner=(runner := Replay(model.runner)))
    (scratch / "photos").mkdir()
    with fastsam(options.fastsam, "cpu") as peer_seconds:
        peer_seconds(photos[0])
        peer = mean(peer_seconds(photo)[1] for photo in photos)
    for photo in photos:
        model.predict(photo)
        for copy in range(options.copies):
            shutil.copyfile(photo, scratch / f"photos/{copy}-{photo.name}")
    count, runner.thread_times = len(photos) * options.copies, []
    # As on a machine with a GPU, the workers are processes, however few cores this one has.
    segmenting.cpu_count = lambda cores=segmenting.cpu_count: max(cores(), 4)
    start = time.process_time()
    owseg.predict(scratch / "photos", scratch / "out", model=model)
    seconds = {"The feeding thread": runner.thread_times[-1] - runner.thread_times[0]}
    seconds["Its whole process, which also writes the results"] = time.process_time() - start
    print(f"{count} photos. FastSAM-s's network, channels-last: {1000 * peer:.0f} ms a photo.")
    for name, total in seconds.items():
        print(f"{name}: {1000 * total / count:.2f} ms a photo, {total / count / peer:.4f} of that.")


def cuda(photos: list[Path], options: argparse.Namespace, scratch: Path) -> None:
    model = owseg.load(options.model, device="cuda")
    for title in ("First pass, with each new shape's set-up", "Second pass"):
        times = []
        for photo in photos[:100]:
            start = time.perf_counter()
            model.predict(photo)
            times.append(1000 * (time.perf_counter() - start))
        slowest = photos[int(np.argmax(times))].name
        print(f"{title}: median {median(times):.1f} ms, and {max(times):.0f} ms for {slowest}.")
    start = time.perf_counter()
    owseg.predict(photos, scratch, model=model)
    print(f"The verb: {len(photos) / (time.perf_counter() - start):.1f} photos a second.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["cuda", "replay"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--copies", type=int, default=8)
    python = HERE.parent / ".venv-fastsam/bin/python"
    parser.add_argument("--fastsam", type=Path, default=python, help="a Python with ultralytics")
    options = parser.parse_args()
    photos = sorted(path for path in options.folder.iterdir() if path.suffix.lower() in SUFFIXES)
    with tempfile.TemporaryDirectory() as scratch:
        (cuda if options.mode == "cuda" else replay)(photos, options, Path(scratch))


if __name__ == "__main__":
    main()
