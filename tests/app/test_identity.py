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


@pytest.mark.parametrize("calls", [["card"], ["old", "card"]])
def test_a_dataset_does_not_label_the_photos_that_took_its_photos_places(
    serve, card, tmp_path, calls, caplog
):
    """Two photos swap their names, and the third makes room for a new one."""
    (tmp_path / "old").mkdir()
    moves = ("A/1.bmp", "x"), ("A/2.bmp", "A/1.bmp"), ("x", "A/2.bmp"), ("B/1.bmp", "../old/1.bmp")
    for old, new in moves:
        (card / old).rename(card / new)
    for name in calls[:-1]:
        with serve(tmp_path / name):
            pass
    photo(card / "B/1.bmp", "white")
    shutil.copy(tmp_path / "labels.json", card)
    with serve([card, tmp_path / "old"]):
        assert rightly_labelled(tmp_path / "project") == ["1.bmp", "A/2.bmp", "A/1.bmp"]
    assert "the labels of 3 files" in caplog.text


def test_a_labelled_photo_is_found_under_the_name_of_one_that_was_never_opened(serve, tmp_path):
    data = labelled(tmp_path / "card", {"0.bmp": "blue"})
    for i in range(1, 20):
        photo(data.parent / f"{i}.bmp", (i, i, i))
    with serve(data.parent):
        data.unlink()
    for old, new in (("0.bmp", "x.bmp"), ("9.bmp", "0.bmp"), ("x.bmp", "9.bmp")):
        (data.parent / old).rename(data.parent / new)
    with serve(data.parent) as api:
        assert rightly_labelled(tmp_path / "project") == ["9.bmp"]
        assert api.get("/project")["photos"] == 20


def test_photos_may_be_added_from_their_copy_before_the_originals_go(serve, card, tmp_path):
    for i in range(12):
        photo(card / f"C/{i}.bmp", (i, i, i))
    with serve([card, copy := shutil.copytree(card, tmp_path / "copy")]):
        pass
    shutil.rmtree(card)
    with serve(copy) as api:
        assert rightly_labelled(tmp_path / "project") == ["B/1.bmp", "A/1.bmp", "A/2.bmp"]
        assert api.get("/project")["photos"] == 15


def test_deleting_a_removed_duplicate_leaves_the_other_in_the_project(serve, tmp_path):
    for name in ("a.png", "b.png"):
        photo(tmp_path / "card" / name, "blue")
    with serve(tmp_path / "card") as api:
        api.open(1)
        api.edit("set", state="removed")
    (tmp_path / "card/a.png").unlink()
    with serve(tmp_path / "card") as api:
        assert [each["name"] for each in api.get("/photos")["photos"]] == ["b.png"]


def test_a_jpeg_is_found_after_a_photo_manager_has_renamed_and_tagged_it(serve, tmp_path):
    with serve(labelled(tmp_path / "card", {"1.jpg": "blue"})):
        pass
    shutil.rmtree(tmp_path / "card")
    photo(tmp_path / "library/holiday.jpg", "blue", comment="Five stars")
    with serve(tmp_path / "library"):
        assert rightly_labelled(tmp_path / "project") == ["holiday.jpg"]


def test_a_broken_link_is_named_and_does_not_block_the_other_photos(serve, shapes, caplog):
    (link := shapes / "link.png").symlink_to("gone.png")
    with serve(shapes) as api:
        assert api.get("/project")["photos"] == 4
    assert "link.png is a link to gone.png" in caplog.text
    with pytest.raises(owseg.InputError, match="is a link to"), serve(link):
        pass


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
