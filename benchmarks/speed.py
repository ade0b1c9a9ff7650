"""Time `predict` against SAM 2.1 tiny: one float32 pass of its encoder, and its automatic mode.

    python benchmarks/speed.py PHOTO... [--models M...] [--automatic N] [--device D]

All take turns, photo by photo, so that a busy machine slows them alike. `predict` is timed warm,
from the file to 100 encoded masks. Its peak memory is that of the whole command on the same photos,
in a process of its own. The automatic mode is transformers' `mask-generation` pipeline with its
defaults, which takes minutes on a CPU, and so gets only the first N photos.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from statistics import mean

import torch
from transformers import Sam2Model, pipeline

import owseg
from owseg.inference.torch_runner import TorchRunner
from owseg.nn.encoders.pretrained import Pretrained

PROPOSALS = 100
SAM = "facebook/sam2.1-hiera-tiny"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def yardstick(device: str) -> Callable[[], float]:
    sam = Pretrained.named(SAM)[0].network(Sam2Model)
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
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def stopwatches(model: owseg.Model) -> Counter[str]:
    """Make a model add up the seconds of its stages. On a GPU they would not be waited for."""
    spent: Counter[str] = Counter()

    def watch(title: str, owner: object, method: str) -> None:
        inner = getattr(owner, method)

        def timed(*arguments: object) -> object:
            start, result = time.perf_counter(), inner(*arguments)
            spent[title] += time.perf_counter() - start
            return result

        setattr(owner, method, timed)

    if isinstance(runner := model.runner, TorchRunner):
        for member in runner.encoder.members:
            watch(type(member).__name__, member, "forward")
        for name, module in runner.network.named_children():
            watch(name, module, "forward")
        if hasattr(runner.network, "mask_head"):
            watch("mask decoder", runner.network.mask_head, "decode")
    return spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--models", nargs="+", default=["fast", "default", "accurate", "tois"])
    parser.add_argument("--automatic", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    photos, device, few = options.photos, options.device, options.automatic

    # First, while this process is small: a child's peak starts from its parent's size.
    peaks = {name: peak_gigabytes(photos, name, device) for name in options.models}
    models, one_pass = {name: owseg.load(name, device=device) for name in peaks}, yardstick(device)
    automatic = pipeline("mask-generation", SAM, device=device)
    one_pass()
    for model in models.values():
        model.predict(photos[0], PROPOSALS)
    stages, times = {name: stopwatches(model) for name, model in models.items()}, defaultdict(list)
    for i, photo in enumerate(photos):
        for name, model in models.items():
            times[name].append(seconds(partial(model.predict, photo, PROPOSALS)))
        times["pass"].append(seconds(one_pass))
        if i < few:
            times["automatic"].append(seconds(partial(automatic, photo)))

    print(f"{len(photos)} photos on {device}, {torch.get_num_threads()} threads")
    print(f"Encoder pass: {mean(times['pass']):.2f} s")
    if few:
        print(f"Automatic mode: {mean(times['automatic']):.0f} s")
    for name in models:
        own = times[name]
        passes = sum(own) / sum(times["pass"])
        print(f"{name}: {mean(own):.2f} s, {passes:.3f} passes, {peaks[name]:.2f} GB")
        if few:
            ratio = sum(times["automatic"]) / sum(own[:few])
            print(f"  {ratio:.0f} times as fast as the automatic mode")
        spent = {**stages[name], "all else": sum(own) - stages[name].total()}
        print("  " + ", ".join(f"{title} {each / sum(own):.0%}" for title, each in spent.items()))


if __name__ == "__main__":
    main()
