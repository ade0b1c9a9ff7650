"""Pages are passed on, so they tell nothing of the machine or the camera."""

import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import owseg
from owseg import Instances
from owseg.core.images import read_image
from owseg.viewer.page import draw_pictures, write_page


def index_of(page):
    return json.loads(re.search(r'"application/json">(.*?)</script>', page.read_text())[1])


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("/home/Doe, J/shots/sub/a.jpg cannot be read.", "sub/a.jpg cannot be read."),
        ("/home/Doe, J/b was not found.", "b was not found."),
        ("not in /home/Doe, J/shots, /home/Doe, J: no", "not in ., ..: no"),
        ("/x/a b/c.json, image d/e.jpg: not in /y/z.", "c.json, image d/e.jpg: not in z."),
        (r"'C:\Users\J Doe\a.jpg' and \\server\share\b.jpg", "'a.jpg' and b.jpg"),
        ("a/b.jpg is 3 / 4 of c/d.jpg", "a/b.jpg is 3 / 4 of c/d.jpg"),
    ],
)
def test_messages_lose_their_absolute_paths(tmp_path, message, shown):
    write_page(tmp_path, "", [], [], [message], Path("/home/Doe, J/shots"))
    assert index_of(tmp_path / "index.html")["failures"] == [shown]


def test_a_view_names_no_folder_above_its_files(shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "secret project") / shapes.name
    (data.parent / "train/0.png").unlink()
    files = [data.parent / run / "results.json" for run in ("first", "second")]
    for file in files:
        file.parent.mkdir()
        shutil.copy(data, file)
    page = owseg.view(data, tmp_path / "page", predictions=files).page
    index = index_of(page)
    assert index["results"] == ["first/results.json", "second/results.json"]
    assert "0.png" in index["failures"][0]
    assert index["skipped"] == 1
    assert tmp_path.name not in page.read_text()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_pictures_hold_no_metadata(tmp_path, suffix):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[315] = "SECRET artist"
    text.add_text("comment", "SECRET")
    path = tmp_path / f"a{suffix}"
    hidden = {"comment": "SECRET", "xmp": b"SECRET", "icc_profile": b"SECRET", "pnginfo": text}
    Image.new("RGB", (30, 20)).save(path, exif=exif, **hidden)
    nothing = Instances.empty((20, 30))
    files, _ = draw_pictures(0, "a.jpg", read_image(path), nothing, {"Parts": nothing})
    assert sum(name.endswith(".jpg") for name in files) == 3
    assert not any(b"SECRET" in content for content in files.values())
