import pytest

from owseg.datasets.sources import list_sources


@pytest.fixture
def photos(tmp_path):
    names = ["a.JPG", "b/a.JPG", "b/c/[1].png", "._a.JPG", ".trash/x.jpg", "notes.txt"]
    earlier_run = ["out/instances.json", "out/index.html", "out/overlays/a.jpg"]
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
