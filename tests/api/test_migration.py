"""Folders from before owseg recorded hashes, after users have worked in them."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import owseg
from owseg import UsageError

ARCHIVE = Path(__file__).parents[1] / "stored/version-1.tar.xz"
NEEDED = ("data", "predicted", "parts", "models/udos-sam", "encoders")


@pytest.fixture(autouse=True)
def _in_the_archive(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        members = [each for each in archive if each.name.startswith(NEEDED)]
        archive.extractall(tmp_path, members, filter="data")
    monkeypatch.chdir(tmp_path)


def resume(source="data/train"):
    model = owseg.load("models/udos-sam", device="cpu", precision="float32")
    return owseg.predict(source, "predicted", model=model, resume=True)


def names_by_id():
    images = json.loads(Path("predicted/instances.json").read_bytes())["images"]
    return {image["id"]: image["file_name"] for image in images}


def test_another_folder_is_added_with_the_earlier_options():
    Path("data/more").mkdir()
    shutil.copy("data/train/3.png", "data/more/0.png")
    Path("predicted/yolo/labels/mine.txt").touch()
    os.utime("predicted/yolo/labels/mine.txt", (0, 0))
    run = resume("data/more")
    assert names_by_id() == {1: "0.png", 2: "1.png", 3: "../more/0.png"}
    assert (run.objects, list(run.outputs)) == (3 * 5, ["yolo"])
    assert Path("predicted/yolo/labels/mine.txt").exists()


def test_a_call_that_was_killed_before_any_export_needs_its_own_sources():
    shutil.rmtree("predicted/yolo")
    for name in ("instances.json", "index.html"):
        Path("predicted", name).unlink()
    with pytest.raises(UsageError, match="had other sources"):
        resume("data/train/3.png")
    assert (resume().images, names_by_id()[1]) == (4, "0.png")


@pytest.mark.parametrize("name", ["instances.json", "yolo/labels/0.txt"])
def test_corrected_predictions_are_not_taken_over(name):
    path = Path("predicted", name)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(corrected := "".join(lines[:1] + lines[2:]))
    with pytest.raises(UsageError, match=f"{path.name} .* would be overwritten"):
        resume()
    assert path.read_text() == corrected


def test_corrected_parts_are_not_taken_over():
    path = Path("parts/instances.json")
    path.write_text(corrected := path.read_text().replace('"name": "part"', '"name": "leaf"'))
    with pytest.raises(UsageError, match="would be overwritten"):
        owseg.parts("data/train.json", "parts", source="mcg", workers=1)
    assert path.read_text() == corrected


def test_an_older_run_cannot_turn_into_a_tracked_one():
    with pytest.raises(UsageError, match="`track=True`, since it was begun without"):
        owseg.predict("data/train", "predicted", resume=True, track=True)
