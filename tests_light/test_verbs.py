"""The verbs with the shipped models, as a user of the plain installation runs them."""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import httpx
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

from builders import write_awkward
from client import Client
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import WRITERS


def test_predict_finds_the_coins_in_under_800_mb(light, tmp_path):
    Image.fromarray(data.coins()).save(tmp_path / "coins.jpg", quality=95)
    # A child's peak memory starts at that of its parent, so a small process is put in between.
    script = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "owseg", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
    command = "predict", tmp_path / "coins.jpg", "-o", tmp_path / "out"
    out, _ = light.run("python", "-c", script, *command)
    assert int(out.split()[-1]) * (1 if sys.platform == "darwin" else 1024) < 800 * 10**6
    boxes = read_dataset(tmp_path / "out/instances.json").samples[0].objects.boxes
    sides = boxes[:, 2:] - boxes[:, :2]
    assert 21 <= ((sides > 30) & (sides < 75)).all(axis=1).sum() <= 24
    assert Image.open(tmp_path / "out/overlays/coins.jpg").size == (384, 303)
    assert "coins.jpg" in (tmp_path / "out/index.html").read_text()


def test_prompts_and_descriptors(light, shapes):
    sample = read_dataset(shapes, photos=True).samples[0]
    script = """
import json, sys, owseg
image, (square, disc) = owseg.load().encode(sys.argv[1]), json.loads(sys.argv[2])
centre = (disc[0] + disc[2]) / 2, (disc[1] + disc[3]) / 2
found = image.prompt(box=square)[:1], image.prompt(points=[centre], labels=[1])[:1]
print(json.dumps([[each.boxes[0].tolist(), image.describe(each)[0].tolist()] for each in found]))
"""
    out, _ = light.run("python", "-c", script, sample.path, sample.objects.boxes.tolist())
    boxes, (square, disc) = zip(*json.loads(out), strict=True)
    assert np.abs(boxes - sample.objects.boxes).max() <= 2
    assert np.corrcoef(square, disc)[0, 1] < 0.95


def test_examples_name_the_objects(light, shapes, tmp_path):
    photo = shapes.parent / "train/1.png"
    light.run("owseg", "predict", photo, "-o", tmp_path, "--examples", shapes, "--model", "fast")
    found, truth = (
        read_dataset(tmp_path).samples[0].objects,
        read_dataset(shapes).samples[1].objects,
    )
    iou = truth.masks.iou(found.masks)
    assert iou.max(axis=1).min() > 0.8
    assert found.categories[iou.argmax(axis=1)].tolist() == ["square", "disc"]


def test_evaluate_scores_a_model_but_needs_an_extra_to_plot(light, shapes, tmp_path):
    command = "owseg", "evaluate", shapes, "--model", "fast", "--proposals", 20, "--json"
    assert json.loads(light.run(*command)[0])["mask"]["AR@10"] > 70
    _, refusal = light.run(*command, "--plot", tmp_path / "recall.png", code=2)
    assert "needs the plot extra" in refusal


def test_the_labelling_app_serves_its_page_and_answers_a_box(light, shapes, tmp_path):
    sample = read_dataset(shapes, photos=True).samples[0]
    server = light.start(
        "owseg",
        *("label", sample.path, "-o", tmp_path, "--no-browser", "--model", "fast"),
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        user = Client(server.stdout.readline().strip())
        assert "main.js" in user.http.get("/").text
        assert not user.open(1)["problem"]
        user.edit("delete", ids=user.ids())
        square = sample.objects.boxes[0].tolist()
        assert user.edit("add", box=square)["objects"][0]["box"] == pytest.approx(square, abs=2)
        user.edit("finish")
        os.kill(server.pid, signal.SIGINT)
        assert server.wait(120) == 0
    finally:
        server.kill()
    assert len(read_dataset(tmp_path).samples[0].objects) == 1


def test_serve_answers_a_photo(light, shapes):
    sample = read_dataset(shapes, photos=True).samples[0]
    server = light.start("owseg", "serve", "--model", "fast", "--port", "0")
    try:
        address = f"{server.stdout.readline().strip()}/v1/predict"
        answer = httpx.post(address, content=sample.path.read_bytes(), timeout=120, trust_env=False)
    finally:
        server.kill()
    boxes = [each["bbox"] for each in answer.json()["annotations"]]
    assert pytest.approx([*sample.objects.boxes[0, :2], 38, 38], abs=2) in boxes


def test_every_format_is_written_checked_and_viewed(light, tmp_path):
    source, output = write_awkward(tmp_path / "source"), tmp_path / "out"
    formats = [name for name, kind in WRITERS.items() if not kind.is_per_video]
    light.run("owseg", "convert", source, "-o", output, *(f"--format={name}" for name in formats))
    for name in ("coco-polygons", "yolo", "cvat", "label-studio", "labelme", "id-maps"):
        report = json.loads(light.run("owseg", "check", output / name, "--json")[0])
        assert (report["images"], report["instances"]) == (3, 5), name
    light.run("owseg", "view", source, "--predictions", source, "-o", tmp_path / "page")
    assert Counter(path.suffix for path in (tmp_path / "page/viewer").iterdir())[".jpg"] == 3


def test_the_images_that_pillow_cannot_read_alone(light, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    pixels[0, :2] = [[0], [255]]
    deep = pixels.astype(np.uint16) * 4
    tifffile.imwrite(tmp_path / "a.tif", deep, compression="lzw")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, reversible=True))
    script = """
import sys, numpy
from owseg.core.images import read_image
print([numpy.asarray(read_image(path)).tolist() for path in sys.argv[1:]])
"""
    heic = Path(__file__).parents[1] / "tests/core/turned.heic"
    *others, turned = json.loads(light.run("python", "-c", script, *tmp_path.iterdir(), heic)[0])
    assert others == [pixels.tolist()] * 3
    assert np.shape(turned) == (64, 32, 3)
