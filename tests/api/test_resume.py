"""`predict` and `parts` after a crash, and `parts` under a launcher."""

import json
import shutil
import signal
from urllib.parse import unquote

import pytest

import owseg
from owseg import UsageError
from owseg.model import Model
from processes import Call, launch, lines_in


@pytest.fixture
def photos(shapes, tmp_path):
    folder = tmp_path / "photos"
    for i in range(3):
        shutil.copytree(shapes.parent / "train", folder / str(i))
    return folder


@pytest.fixture
def calls(monkeypatch):
    """Counts the photos that any model is asked for, and stops at the number `stop`."""
    predict, counted = Model.predict, {"count": 0, "stop": None}

    def counting(*arguments, **options):
        if counted["count"] == counted["stop"]:
            raise KeyboardInterrupt
        counted["count"] += 1
        return predict(*arguments, **options)

    monkeypatch.setattr(Model, "predict", counting)
    return counted


def test_a_killed_predict_goes_on_to_the_same_files(tiny_run, photos, tmp_path, calls):
    out, asked = photos / "out", {"model": tiny_run.model, "formats": "yolo"}
    journal = out / ".owseg-progress/0.jsonl"
    call = Call("predict", photos, out, **asked)
    call.signal_when(lambda: lines_in(journal) >= 3, signal.SIGKILL)
    call.process.join()
    done = lines_in(journal)
    with journal.open("a") as file:
        file.write('{"name": "2/3.png", "sta')
    with pytest.raises(UsageError, match="Pass `resume=True`"):
        owseg.predict(photos, out, **asked)
    with pytest.raises(UsageError, match="`proposals=5`, since it was begun without that option"):
        owseg.predict(photos, out, resume=True, proposals=5, **asked)
    with pytest.raises(UsageError, match="`model` was"):
        owseg.predict(photos, out, resume=True, settings={"grouping": False}, **asked)

    resumed = owseg.predict(photos, out, resume=True, **asked)
    assert (resumed.images, calls["count"]) == (12, 12 - done)
    whole = owseg.predict(photos, photos / "whole", **asked)
    assert resumed.instances.read_bytes() == whole.instances.read_bytes()
    assert resumed.page.read_bytes() == whole.page.read_bytes()


def test_each_image_has_an_overlay_of_its_own(tiny_model, shapes, tmp_path):
    names = ["a.jpg", "a.png", "A.jpg", "b/a.jpg", '<script>"$x #1?.jpg']
    (tmp_path / "photos/b").mkdir(parents=True)
    for name in names:
        shutil.copy(shapes.parent / "train/0.png", tmp_path / "photos" / name)
    owseg.predict(tmp_path / "photos", tmp_path / "out", model=tiny_model)
    lines = (tmp_path / "out/.owseg-progress/0.jsonl").read_text().splitlines()
    files = [unquote(json.loads(line)["page"]["links"]["overlay"]) for line in lines]
    assert len({file.lower() for file in files}) == len(names)
    assert all((tmp_path / "out" / file).is_file() for file in files)


def test_two_processes_make_the_parts_of_one_and_resuming_makes_none(photos, tmp_path, monkeypatch):
    (photos / "broken.png").write_text("no picture")
    calls = launch("parts", photos, tmp_path / "two", source="grid")
    one = owseg.parts(photos, tmp_path / "one", source="grid")
    for two in (call.result() for call in calls):
        assert (two.images, two.parts, two.failures) == (12, one.parts, one.failures)
        assert two.instances.read_bytes() == one.instances.read_bytes()
    monkeypatch.delattr("owseg.bottom_up.sources.PartSource.compute")
    assert owseg.parts(photos, tmp_path / "two", source="grid", resume=True).parts == one.parts
