"""Time `predict` against one float32 pass of SAM 2.1 tiny's encoder at 1024 px.

    python benchmarks/speed.py PHOTO... [--model M] [--device D]

The two take turns, photo by photo, so that a busy machine slows both alike. `predict` is timed
warm, from the file to 100 encoded masks. Its peak memory is that of the whole command on the same
photos, in a process of its own.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import mean

import torch
from transformers import Sam2Model

import owseg
from owseg.nn.pretrained import Pretrained

PROPOSALS = 100


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def yardstick(device: str) -> Callable[[], float]:
    sam = Pretrained.named("facebook/sam2.1-hiera-tiny")[0].network(Sam2Model)
    encoder = sam.get_submodule("vision_encoder").to(device)
    pixels = torch.randn(1, 3, 1024, 1024, device=device)

    @torch.inference_mode()
    def one_pass() -> float:
        return encoder(pixels).last_hidden_state.sum().item()  # Reading it waits for a GPU.

    return one_pass


def peak_gigabytes(photos: list[str], model: str, device: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = ["-o", folder, "--model", model, "--device", device, f"--proposals={PROPOSALS}"]
        command = [sys.executable, "-m", "owseg", "predict", *photos, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--model", default="default")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    # First, while this process is small: a child's peak starts from its parent's size.
    peak = peak_gigabytes(options.photos, options.model, options.device)
    model, peer = owseg.load(options.model, device=options.device), yardstick(options.device)
    turns = [
        (seconds(partial(model.predict, photo, proposals=PROPOSALS)), seconds(peer))
        for photo in [options.photos[0], *options.photos]
    ]
    ours, theirs = zip(*turns[1:], strict=True)  # The first turn warms both up.
    ratios = [a / b for a, b in turns[1:]]
    print(f"{len(ours)} photos on {options.device}, {torch.get_num_threads()} threads")
    print(f"predict:      {mean(ours):.2f} s")
    print(f"encoder pass: {mean(theirs):.2f} s")
    print(f"ratio:        {sum(ours) / sum(theirs):.2f} (worst photo {max(ratios):.2f})")
    print(f"peak memory:  {peak:.2f} GB")


if __name__ == "__main__":
    main()
