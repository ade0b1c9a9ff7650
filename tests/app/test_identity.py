"""A project knows its photos by their content."""

import shutil

import pytest
from PIL import Image

import owseg
from builders import write_json
from owseg.datasets.loading import read_dataset

SQUARE = [[4, 4, 20, 4, 20, 20, 4, 20]]


def photo(path, colour, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (40, 30), colour).save(path, **options)


def labelled(folder, colours):
    """Write flat photos, and a dataset in which each has one object named after its colour."""
    for name, colour in colours.items():
        photo(folder / name, colour)
    numbered = list(enumerate(colours, start=1))
    content = {
        "images": [{"id": i, "file_name": name, "width": 40, "height": 30} for i, name in numbered],
        "categories": [{"id": i, "name": colours[name]} for i, name in numbered],
        "annotations": [
            {"image_id": i, "category_id": i, "segmentation": SQUARE} for i, _ in numbered
        ],
    }
    return write_json(folder / "labels.json", content)


def rightly_labelled(project, **options):
    """Return the names of the project's photos, after checking that each has its own label."""
    samples = read_dataset(project, True, **options).samples
    for sample in samples:
        (name,) = sample.objects.categories
        expected = Image.new("RGB", (1, 1), name).getpixel((0, 0))
        assert sample.photo().getpixel((0, 0)) == pytest.approx(expected, abs=4)
    return [sample.names[0] for sample in samples]


@pytest.fixture
def card(serve, tmp_path):
    """The photos of tmp_path/project. Being uncompressed, they have one file size."""
    data = labelled(tmp_path / "card", {"B/1.bmp": "blue", "A/1.bmp": "red", "A/2.bmp": "green"})
    with serve(data):
        data.rename(tmp_path / "labels.json")
    return data.parent


def test_moved_renamed_and_swapped_photos_keep_their_labels(serve, card, tmp_path):
    moved = card.rename(tmp_path / "moved")
    with serve(moved):
        assert rightly_labelled(tmp_path / "project") == ["B/1.bmp", "A/1.bmp", "A/2.bmp"]
    for old, new in (("A/1.bmp", "x.bmp"), ("A/2.bmp", "A/1.bmp")):
        (moved / old).rename(moved / new)
    assert rightly_labelled(tmp_path / "project") == ["B/1.bmp"]
    with serve(moved) as api:
        assert rightly_labelled(tmp_path / "project") == ["B/1.bmp", "x.bmp", "A/1.bmp"]
        assert api.get("/project")["photos"] == 3


def test_a_replaced_or_missing_photo_is_reported_and_left_out(serve, card, tmp_path):
    photo(card / "B/1.bmp", "white")
    assert len(read_dataset(tmp_path / "project").samples) == 2
    (card / "A/2.bmp").unlink()
    causes = " ".join(map(str, owseg.check(tmp_path / "project").problems))
    assert "B/1.bmp: its photo has changed" in causes
    assert "A/2.bmp: its photo is missing" in causes
    with serve(card) as api:
        assert api.open(1)["changed"]
        api.get("/objects/1/cutout", 422)
        assert (api.open(4)["name"], api.photo["state"]) == ("B/1.bmp", "todo")
        done = api.call("POST", "/export", {"format": "coco"})
        assert (done["photos"], len(done["warnings"])) == (1, 2)
    photo(card / "B/1.bmp", "blue")
    assert rightly_labelled(tmp_path / "project") == ["B/1.bmp", "A/1.bmp"]


def test_importing_a_dataset_again_does_not_label_a_replaced_photo(serve, card, tmp_path):
    photo(card / "B/1.bmp", "white")
    with serve(tmp_path / "labels.json", images=card) as api:
        assert api.get("/photos")["photos"][3] == {"lost": False,
            "id": 4, "name": "B/1.bmp", "status": "new", "objects": 0
        }  # fmt: skip


def test_a_retouched_photo_can_keep_its_labels(serve, card, tmp_path):
    photo(card / "B/1.bmp", (0, 0, 252))
    with serve(card) as api:
        assert not api.call("POST", "/photos/1/keep-labels")["problem"]
        assert api.get("/project")["photos"] == 3
    assert len(rightly_labelled(tmp_path / "project")) == 3


def test_a_copy_of_a_project_and_another_folder_of_photos_are_checked_too(card, tmp_path):
    for name in ("card", "project"):
        shutil.copytree(tmp_path / name, tmp_path / "copy" / name)
    photo(card / "B/1.bmp", "white")
    assert len(rightly_labelled(tmp_path / "copy/project")) == 3
    assert len(rightly_labelled(tmp_path / "copy/project", images=card)) == 2


@pytest.mark.parametrize(("tag", "value", "kept"), [(0x4746, 5, 2), (0x0112, 3, 1)])
def test_a_rating_keeps_a_jpeg_and_a_rotation_changes_it(serve, tmp_path, tag, value, kept):
    with serve(labelled(tmp_path / "card", {"1.jpg": "blue", "2.jpg": "red"})):
        (exif := Image.Exif())[tag] = value
        photo(tmp_path / "card/1.jpg", "blue", exif=exif)
    assert len(rightly_labelled(tmp_path / "project")) == kept


def test_a_photo_without_work_simply_follows_its_file(api, shapes):
    assert api.photo["objects"]
    photo(shapes / "000.png", "white")
    assert (api.open(1)["problem"], api.photo["width"], api.photo["objects"]) == (None, 40, [])
