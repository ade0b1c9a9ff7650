"""Time our models against FastSAM-s's network and one pass of SAM 2.1 tiny's encoder.

    make .venv-fastsam
    python benchmarks/speed.py PHOTO... [--models M...] [--passes N] [--automatic N] [--device D]

All run on one thread, warm, and interleaved photo by photo, so that a busy machine slows them
alike. Times are CPU seconds, or on a GPU elapsed ones. A model is timed from the file to its
encoded masks: the default answer, and 100 proposals. FastSAM-s is its network alone, at 640 px in
float32, with random weights: see `fastsam.py`. SAM's encoder runs at 1024 px in float32, beside the
first few photos only. So does its automatic mode, which is transformers' `mask-generation` pipeline
and takes minutes a photo on a CPU. Five photos take about a minute.
"""

import argparse
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean

import torch

import owseg
from owseg.core.images import read_image
from owseg.nn.encoders.pretrained import Pretrained

HERE = Path(__file__).resolve().parent
SAM = "facebook/sam2.1-hiera-tiny"
ANSWERS = {"objects": None, "100 proposals": 100}

FASTSAM = "FastSAM-s's network, random weights"
CHANNELS_LAST = "The same, channels-last"
ENCODER = "SAM 2.1 tiny's encoder, one pass"
AUTOMATIC = "SAM 2.1 tiny's automatic mode"
UNITS = {FASTSAM: "/ FastSAM-s", CHANNELS_LAST: "/ channels-last", ENCODER: "Passes"}

Times = dict[str, list[float]]


@contextmanager
def fastsam(python: Path, device: str) -> Iterator[Callable[[str], list[float]]]:
    """Start `fastsam.py`, and yield a function that returns its two times for a photo."""
    command = [python, HERE / "fastsam.py", device]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def seconds(photo: str) -> list[float]:
            print(*read_image(photo).size[::-1], file=peer.stdin, flush=True)
            if not (reply := peer.stdout.readline()):
                raise SystemExit(f"{python} could not run FastSAM's network.")
            return [float(each) for each in reply.split()]

        yield seconds


def sam_encoder(device: str) -> Callable[[str], float]:
    from transformers import Sam2Model

    encoder = Sam2Model.from_pretrained(Pretrained.named(SAM)[0].folder).vision_encoder.to(device)
    pixels = torch.randn(1, 3, 1024, 1024, device=device)

    @torch.inference_mode()
    def one_pass(photo: str) -> float:
        return encoder(pixels).last_hidden_state.sum().item()  # Reading it waits for a GPU.

    return one_pass


def contestants(options: argparse.Namespace) -> dict[str, tuple[Callable[[str], object], int]]:
    """Return what runs in this process, each with the number of photos that it gets."""
    works, device = {}, options.device
    for name in options.models:
        model = owseg.load(name, device=device, threads=1)
        for answer, proposals in ANSWERS.items():
            predict = partial(model.predict, proposals=proposals)
            works[f"`{name}`, {answer}"] = predict, len(options.photos)
        model.predict(options.photos[0])
    if options.passes:
        works[ENCODER] = sam_encoder(device), options.passes
        works[ENCODER][0](options.photos[0])
    if options.automatic:
        from transformers import pipeline

        works[AUTOMATIC] = pipeline("mask-generation", SAM, device=device), options.automatic
    return works


def measure(options: argparse.Namespace) -> Times:
    clock = time.process_time if options.device == "cpu" else time.perf_counter
    times: Times = defaultdict(list)
    with fastsam(options.fastsam, options.device) as peer_seconds:
        peer_seconds(options.photos[0])
        works = contestants(options)
        for position, photo in enumerate(options.photos):
            for name, seconds in zip((FASTSAM, CHANNELS_LAST), peer_seconds(photo), strict=True):
                times[name].append(seconds)
            for name, (work, count) in works.items():
                if position < count:
                    start = clock()
                    work(photo)
                    times[name].append(clock() - start)
    return times


def print_table(times: Times) -> None:
    units = {title: mean(times[name]) for name, title in UNITS.items() if name in times}
    print(f"| | Seconds | {' | '.join(units)} |\n|---|---|{'---|' * len(units)}")
    for name, own in times.items():
        ratios = " | ".join(f"{mean(own) / unit:#.3g}" for unit in units.values())
        print(f"| {name} | {mean(own):.3f} | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--models", nargs="+", default=["fast", "default", "accurate", "tois"])
    parser.add_argument("--passes", type=int, default=2, help="how many of SAM's encoder to time")
    parser.add_argument("--automatic", type=int, default=0, help="how many photos SAM's grid gets")
    parser.add_argument("--device", default="cpu")
    python = HERE.parent / ".venv-fastsam/bin/python"
    parser.add_argument("--fastsam", type=Path, default=python, help="a Python with ultralytics")
    options = parser.parse_args()
    if not options.fastsam.exists():
        parser.error(f"{options.fastsam} is missing. Run `make .venv-fastsam` first.")
    torch.set_num_threads(1)
    times = measure(options)
    print(f"Means over {len(options.photos)} photos, on {options.device} with one thread.\n")
    print_table(times)


if __name__ == "__main__":
    main()
