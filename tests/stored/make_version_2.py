"""Make version-2.tar.xz: folders as owseg stored them in format version 2.

It runs on commit ef1ef5e only. The archive stands for what users have on disk, so it is never
made again with later code.

    git worktree add ../owseg-ef1ef5e ef1ef5e
    PYTHONPATH=../owseg-ef1ef5e/src:tests python tests/stored/make_version_2.py EMPTY_FOLDER

The photos and the tiny encoders are those of version-1.tar.xz, and are not stored again.
`expected.json` holds the digest of each model, and what it gave for one photo.
"""

import os
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from owseg.inference.model import Model
from owseg.methods.udos.sam.box_head import RoiBoxHead
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import owseg
from builders import write_json
from owseg.training.run_folder import RunFolder

ARCHIVE = Path(__file__).resolve().with_name("version-2.tar.xz")
BORROWED = ("data", "encoders")
DATA, PHOTO, CLICK = "data/train.json", "data/train/0.png", [(30, 40)]
SAM, DINO, RESNET = (f"encoders/{name}" for name in ("sam", "dino", "resnet"))

SMALL = {"image_size": 128, "batch_size": 1, "learning_rate": 0.005, "warm_up_steps": 5}
SMALL |= {"optimizer": "adamw", "largest_gradient": 5, "cache_gb": 1, "parts": "none"}
SMALL |= {"encoders": [RESNET], "trained_stages": 0, "width": 8}
UDOS = SMALL | {"encoders": [SAM, DINO], "pretrained_rate": 1}
RCNN = SMALL | {"box_width": 16, "iou_width": 8, "mask_width": 8, "mask_layers": 2}
RCNN |= {"finest_stride": 8, "anchor_sizes": [32, 48, 64, 128], "detections": 20}
RCNN |= {"train_proposals": 50, "test_proposals": 50, "roi_samples": 16, "masks_per_image": 4}
QUERIES = SMALL | {"width": 16, "mask_width": 8, "pixel_hidden": 16, "decoder_hidden": 16}
QUERIES |= {"heads": 2, "pixel_layers": 1, "decoder_layers": 3, "queries": 8, "mask_points": 256}
QUERIES |= {"foreground_width": 5, "teacher": False, "crop": 0, "cutout": "none"}
STATEFUL = {"ema": 0.9, "teacher": True, "teacher_after": 0, "parts": "grid", "flip": False}
STATEFUL |= {"checkpoint_every": 2}
TINY_MODELS = {
    "udos-sam": ("udos", 80, UDOS),
    "rcnn-udos": ("udos-paper", 60, RCNN),
    "rcnn-plain": ("maskrcnn-paper", 60, RCNN),
    "tois-learned": ("tois-paper", 60, QUERIES),
    "tois-plain": ("mask2former-paper", 60, QUERIES),
    "tois-dense": ("tois", 60, QUERIES | {"encoders": [SAM]}),
}


def coarsen(file):
    """Keep four bits of each weight's mantissa, so that a full-size model compresses well."""
    with safe_open(file, "numpy") as opened:
        metadata = opened.metadata()
    weights = load_file(file)
    for name, weight in weights.items():
        bits = (weight.view(np.uint32) + np.uint32(1 << 18)) & np.uint32(0xFFF80000)
        weights[name] = bits.view(np.float32).reshape(weight.shape)
    save_file(weights, file, metadata)


@torch.no_grad()
def sparse_box_head(head, width, build=RoiBoxHead.__init__):
    """No setting makes this head small, so most of its units start at zero, and stay there."""
    build(head, width)
    head.layers[0].weight[:, : -width - 2].unflatten(1, (head.BINS**2, -1))[:, :, 2:] = 0
    for layer, live in ((head.narrow, 2), (head.layers[3], 24)):
        layer.weight[live:] = layer.bias[live:] = 0


def write_models():
    Path("models").mkdir()
    for name in ("default", "fast"):
        run = owseg.train(DATA, f"scratch/{name}", init=name, steps=2, settings={"holdout": 0})
        coarsen(run.model / "model.safetensors")
        run.model.rename(f"models/from-{name}")
    owseg.load("models/from-default").with_examples(DATA).save("models/with-examples")
    for name, (recipe, steps, settings) in TINY_MODELS.items():
        with patch.object(RoiBoxHead, "__init__", sparse_box_head):
            run = owseg.train(
                DATA, f"scratch/{name}", recipe=recipe, steps=steps, settings=settings
            )
        run.model.rename(f"models/{name}")
    for name in ("udos-sam", "tois-dense"):
        owseg.export(f"exports/{name}", model=f"models/{name}")


def train_until_killed(name):
    """Die by SIGKILL in step 3 of 4, one step after a checkpoint."""
    add_metrics = RunFolder.add_metrics

    def killing(run, step, losses):
        add_metrics(run, step, losses)
        if step == 3:
            signal.raise_signal(signal.SIGKILL)

    with patch.object(RunFolder, "add_metrics", killing):
        owseg.train(DATA, f"runs/{name}", init=f"models/{name}", steps=4, settings=STATEFUL)


def write_killed_runs():
    for name in ("udos-sam", "rcnn-udos", "tois-learned"):
        done = subprocess.run([sys.executable, __file__, ".", name])
        assert done.returncode == -signal.SIGKILL


def write_unfinished_predictions():
    """Press Ctrl-C on photo 3 of 4, with a shipped model and with one that has examples."""
    for folder, name in (("default", "default"), ("examples", "models/with-examples")):
        found = [owseg.load(name).predict(f"data/train/{i}.png") for i in range(2)]
        interrupted = patch.object(Model, "predict", side_effect=[*found, KeyboardInterrupt])
        with interrupted, suppress(KeyboardInterrupt):
            owseg.predict("data/train", f"predicted/{folder}", model=name, formats="yolo")


def as_json(found):
    return {
        "scores": found.scores.tolist(),
        "counts": [counts.decode() for counts in found.masks.counts],
        "categories": None if found.categories is None else list(found.categories),
    }


def write_expected():
    expected = {}
    for record in sorted(Path().glob("[mer]*/**/model.json")):
        folder, model = record.parent, owseg.load(record.parent, precision="float32")
        image = model.encode(PHOTO)
        results = {"digest": model.digest, "proposals": as_json(image.proposals(8))}
        if folder.name in ("from-default", "from-fast", "with-examples"):
            results["objects"] = as_json(image.objects())
            results["click"] = as_json(image.prompt(points=CLICK))
        expected[folder.as_posix()] = results
    write_json(Path("expected.json"), expected)


def main(folder, run=None):
    os.chdir(folder)
    if run:
        train_until_killed(run)
    with tarfile.open(ARCHIVE.with_name("version-1.tar.xz")) as archive:
        members = [each for each in archive if each.name.startswith(BORROWED)]
        archive.extractall(members=members, filter="data")
    write_models()
    write_killed_runs()
    write_unfinished_predictions()
    write_expected()
    weights = Path("models/with-examples/model.safetensors")
    weights.unlink()
    weights.hardlink_to("models/from-default/model.safetensors")
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(set(Path().iterdir()) - set(map(Path, ["scratch", *BORROWED]))):
            archive.add(path, filter=lambda each: each.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
