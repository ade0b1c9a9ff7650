import ntpath
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest

from owseg.core.storage.files import relative_path
from owseg.core.storage.output import OutputFolder
from owseg.datasets.sources import common_folder, list_sources


@pytest.fixture
def photos(tmp_path):
    names = ["a.JPG", "b/a.JPG", "b/c/[1].png", "._a.JPG", ".trash/x.jpg", "notes.txt"]
    earlier_run = ["out/viewer/.owseg-output", "out/viewer/0.jpg", "out/overlays/a.jpg"]
    for name in names + earlier_run:
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).touch()
    return tmp_path / "photos"


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        ([""], ["a.JPG", "b/a.JPG", "b/c/[1].png"]),
        (["", "a.JPG"], ["a.JPG", "b/a.JPG", "b/c/[1].png"]),
        (["b/c/[1].png"], ["[1].png"]),
        (["b/a.JPG", "a.JPG"], ["b/a.JPG", "a.JPG"]),
        (["**/a.*"], ["a.JPG", "b/a.JPG"]),
        (["b/*"], ["a.JPG", "c/[1].png"]),
    ],
)
def test_names_are_relative_and_distinct(photos, sources, names):
    listed = list_sources([photos / source for source in sources])
    assert (list(listed.images), listed.problems) == (names, [])
    assert all(listed.root / name == path for name, path in listed.images.items())


def test_links_are_followed_but_not_in_circles(photos, tmp_path):
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "link").symlink_to(photos / "b" / "c")
    (tmp_path / "view" / "loop").symlink_to(tmp_path / "view")
    assert list(list_sources([tmp_path / "view"]).images) == ["link/[1].png"]


def test_each_source_without_images_is_named(photos):
    (photos / "empty").mkdir()
    problems = list_sources([photos / "empty", photos / "*.gif", photos / "no/x.jpg"]).problems
    assert [problem.removeprefix(f"{photos}/") for problem in problems] == [
        "empty holds no images.",
        "*.gif was not found.",
        "no/x.jpg was not found.",
    ]


def test_overlays_are_passed_over_only_if_owseg_wrote_them(tmp_path):
    for name, file in (("predicted", "overlays/a.jpg"), ("viewed", "index.html")):
        with OutputFolder(tmp_path / name) as output, output.writing() as staging:
            (staging / file).parent.mkdir(exist_ok=True)
            (staging / file).touch()
    (tmp_path / "viewed/overlays").mkdir()
    for name in ("viewed/overlays/mine.jpg", "viewed/instances.json"):
        (tmp_path / name).touch()
    for source in (tmp_path, tmp_path / "**/*.jpg"):
        assert list(list_sources([source]).images) == ["viewed/overlays/mine.jpg"]


def test_videos_in_a_folder_are_counted_on_one_line(photos, caplog):
    for i in range(5):
        (photos / f"{i}.mp4").write_text("a film")
    listed = list_sources([photos, photos / "0.mp4"])
    assert ("0.mp4" in listed.images, "1.mp4" in listed.images) == (True, False)
    (message,) = caplog.messages
    assert "3.mp4 and 1 more" in message
    assert "0.mp4" not in message


def test_a_file_on_another_drive_keeps_its_absolute_path(monkeypatch):
    monkeypatch.setattr("owseg.datasets.sources.os", SimpleNamespace(path=ntpath))
    folders = [PureWindowsPath(each) for each in ("D:/a/b", "E:/a", "D:/a/c")]
    root = PureWindowsPath(common_folder(folders))
    assert root == PureWindowsPath("D:/a")
    assert relative_path(folders[1] / "x.jpg", root) == "E:/a/x.jpg"
