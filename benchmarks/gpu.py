"""Time prediction and training steps on an NVIDIA GPU, which should have nothing else to do.

    python benchmarks/gpu.py predict PHOTOS [--models M...]
    python benchmarks/gpu.py train COCO_FILE [--parts-dir DIR]

`predict` takes the folder's photos in turn, so no interface meets a photo that another has warmed
up. `train` gives the median of a recipe's steps 7 to 16, with the loading of images, and the most
memory that torch had allocated by then.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import owseg
from owseg.training.run_folder import RunFolder

WARM_STEPS, TIMED_STEPS = 6, 10
MIXED = {"precision": "bfloat16"}
TEACHING = {"teacher_after": 0}
TRAININGS = [
    ("maskrcnn-paper", 2, {}),
    ("udos-paper", 2, {}),
    ("tois-paper", 2, TEACHING),
    ("maskrcnn-paper", 16, MIXED),
    ("udos-paper", 16, MIXED),
    ("tois-paper", 8, MIXED | TEACHING),
]


class TimedEnoughError(Exception):
    """Ends a run without its last checkpoint and scoring."""


def milliseconds(work: Callable[[list[Path]], object], photos: list[Path]) -> str:
    start = time.perf_counter()
    work(photos)
    return f"{1000 * (time.perf_counter() - start) / len(photos):.0f}"


def prediction_cells(name: str, device: str, photos: list[Path], scratch: Path) -> list[str]:
    model, large = owseg.load(name, device=device), scratch / "large.jpg"
    Image.open(photos[0]).resize((6000, 4000)).save(large)

    def one_by_one(some: list[Path]) -> object:
        return [model.predict(photo) for photo in some]

    def whole_verb(some: list[Path]) -> object:
        return owseg.predict(some, scratch / name, model=model)

    warm, *shares = (photos[first::4] for first in range(4))
    one_by_one(warm), model.predict_batch(warm)
    works = one_by_one, model.predict_batch, whole_verb
    return [*map(milliseconds, works, shares), milliseconds(one_by_one, [large] * 3)]


def step_cells(data: Path, recipe: str, device: str, settings: dict[str, Any]) -> list[str]:
    ends: list[float] = []

    def after_step(*_: object) -> None:
        ends.append(time.perf_counter())
        if len(ends) == WARM_STEPS + TIMED_STEPS:
            raise TimedEnoughError

    torch.cuda.reset_peak_memory_stats()
    with (
        tempfile.TemporaryDirectory() as run,
        patch.object(RunFolder, "add_metrics", after_step),
        suppress(TimedEnoughError),
    ):
        owseg.train(data, run, recipe=recipe, seen="voc", settings=settings, device=device)
    seconds = np.median(np.diff(ends)[-TIMED_STEPS:])
    return [f"{seconds:.2f}", f"{torch.cuda.max_memory_allocated() / 1e9:.1f}"]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["predict", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", "default", "tois"])
    parser.add_argument("--parts-dir", default="runs/parts")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    if options.job == "predict":
        photos = sorted(options.data.iterdir())
        print_row("ms a photo", "model.predict", "model.predict_batch", "predict", "24 MP")
        with tempfile.TemporaryDirectory() as scratch:
            for name in options.models:
                print_row(name, *prediction_cells(name, options.device, photos, Path(scratch)))
        return
    print_row("Recipe", "Images", "Precision", "Seconds a step", "GB")
    for recipe, images, changes in TRAININGS:
        settings = {"batch_size": images, "images_per_pass": images, "workers": 4} | changes
        settings["parts_dir"] = options.parts_dir
        cells = step_cells(options.data, recipe, options.device, settings)
        print_row(recipe, images, changes.get("precision", "float32"), *cells)


if __name__ == "__main__":
    main()
