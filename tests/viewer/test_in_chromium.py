"""The page in a real browser, opened from disk. A script of the test's plays the user."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import coco_rle, instances, rectangles, save, write_json
from owseg.viewer.page import draw_pictures, save_files, write_page

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --window-size=1300,900
    --virtual-time-budget=20000 --dump-dom"""

PLAYER = """<script>
const all = (query) => [...document.querySelectorAll(query)];
const texts = (query) => all(query).map((node) => node.textContent);
const set = async (id, value) => {
  const input = document.getElementById(id);
  input.value = value;
  input.dispatchEvent(new Event("input"));
  await settled();
};
const settled = async () => {
  while (all("script[src]").length) await new Promise((done) => setTimeout(done, 20));
};
const hover = (x, y) => {
  const place = new DOMPoint(x, y).matrixTransform(all("svg")[0].getScreenCTM());
  const target = document.elementFromPoint(place.x, place.y);
  target.dispatchEvent(new Event("pointerover", { bubbles: true }));
  return [all(".picked").length, texts(".count")[0]];
};
addEventListener("load", async () => {
  await settled();
  const seen = [];
  STEPS;
  document.body.dataset.seen = JSON.stringify(seen);
});
</script>"""

HOSTILE = '<img src=x onerror="document.title=1"><script>$x #?.png'
A, B, C = (10, 10, 60, 60), (30, 30, 40, 40), (70, 70, 90, 90)


def played(page, steps):
    """Run JavaScript steps on the page, and give what they pushed to `seen`."""
    copy = page.with_name("played.html")
    copy.write_text(page.read_text() + PLAYER.replace("STEPS", steps))
    command = [
        CHROMIUM,
        *FLAGS.split(),
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
        f"--user-data-dir={page.parent / 'profile'}",
        copy.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))


def test_hover_slider_and_names_that_hold_html(tmp_path):
    name = HOSTILE + "</script>"
    objects = instances([B, A], scores=[0.9, 0.5], categories=["<b>small</b>", "large"])
    files, image = draw_pictures(0, name + ".jpg", Image.new("RGB", (100, 100)), objects)
    save_files(tmp_path, files)
    write_page(
        tmp_path, "Model-labelled by owseg", ["predictions"], [image | {"name": name}], [name]
    )
    steps = """
        seen.push(texts(".name"), texts("#failures"), all("img, main b").length, document.title);
        seen.push(hover(35, 35), hover(20, 20), hover(80, 20));
        await set("score", 0.6);
        seen.push(all("path").length, texts("#summary"))"""
    assert played(tmp_path / "index.html", steps) == [
        *([name], [f"Skipped: {name}"], 0, "owseg: Model-labelled by owseg"),
        *([1, "<b>small</b>, 0.90"], [1, "large, 0.50"], [0, "2 masks"]),
        *(1, ["1 mask in 1 image"]),
    ]


def test_found_missed_and_two_files(tmp_path):
    def records(*rows):
        return [
            {"image_id": i, "segmentation": coco_rle(rectangles([box])[0]), "score": s}
            for i, box, s in rows
        ]

    names = ["easy.png", HOSTILE]
    for name in names:
        save(tmp_path / name, np.zeros((100, 100, 3)))
    images = [
        {"id": i, "file_name": name, "height": 100, "width": 100} for i, name in enumerate(names)
    ]
    truth = records((0, A, None), (1, A, None), (1, B, None), (1, C, None))
    data = write_json(tmp_path / "data.json", {"images": images, "annotations": truth})
    first = write_json(
        tmp_path / "1.json", records((0, A, 0.9), (1, A, 0.3), (1, A, 0.2), (1, B, 0.8))
    )
    second = write_json(tmp_path / "2.json", records((0, A, 0.9), (1, C, 0.9)))
    steps = """
        const state = () => [texts("#summary")[0], texts(".name")[0], all("path").length];
        seen.push(state(), hover(80, 80));
        await set("mode", texts("#mode option")[1]);
        seen.push(state(), hover(80, 80));
        await set("score", 0.5);
        await set("order", "listed");
        seen.push(state())"""
    assert played(owseg.view(data, tmp_path / "out", predictions=[first, second]).page, steps) == [
        ["2 only by the first, 1 only by the second in 2 images", HOSTILE, 3],
        [1, "0.90"],
        ["1 of 4 missed in 2 images", HOSTILE, 4],
        [1, "missed"],
        ["2 of 4 missed in 2 images", "easy.png", 4],
    ]


def test_of_5000_images_only_a_page_is_loaded(tmp_path):
    photo, objects = Image.new("RGB", (100, 100)), instances([A], scores=[0.9])
    files, image = draw_pictures(0, "a.jpg", photo, objects)
    save_files(tmp_path, files)
    images = [image | {"name": f"{i}.png", "number": i} for i in range(5000)]
    for i in [*range(1, 48), 4999]:
        (tmp_path / f"viewer/{i}.js").write_text(
            (tmp_path / "viewer/0.js").read_text().replace("(0,", f"({i},")
        )
    write_page(tmp_path, "many", ["predictions"], images, [])
    steps = """
        seen.push(all("path").length, texts("#summary")[0]);
        document.getElementById("next").click();
        await settled();
        seen.push(texts(".name")[0], texts("#place")[0]);
        await set("search", "4999");
        seen.push(all("path").length)"""
    assert played(tmp_path / "index.html", steps) == [
        24,
        "5000 masks in 5000 images",
        "24.png",
        "2 of 209",
        1,
    ]
