import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import owseg
from builders import coco_rle, rectangles, write_json
from client import Client
from fake_model import FakeModel, centres, draw_photos
from owseg.datasets.loading import read_dataset

HERE = Path(__file__).parent
SIZE = (240, 320)
BOXES = [(10, 20, 50, 40), (100, 100, 160, 130)]


def write_coco(path, names, score=None):
    """Each photo gets a cat, whose id is 7, and a crowd of dogs, whose id is 3."""
    first = 10 * int(names[0][:3]) + 10
    images = [
        {"id": first + i, "file_name": f"photos/{name}", "height": SIZE[0], "width": SIZE[1]}
        for i, name in enumerate(names)
    ]
    annotations = [
        {"image_id": image["id"], "category_id": kind, "segmentation": coco_rle(mask)}
        | ({"score": score} if score else {"iscrowd": int(kind == 3)})
        for image in images
        for kind, mask in zip((7, 3), rectangles(BOXES, SIZE), strict=True)
    ]
    categories = [{"id": 3, "name": "dog"}, {"id": 7, "name": "cat"}, {"id": 9, "name": "owl"}]
    return write_json(
        path, {"images": images, "annotations": annotations, "categories": categories}
    )


def finish_with_square(api, photo, name="square"):
    api.open(photo)
    api.edit("delete", ids=api.ids())
    api.edit("add", point=centres(photo - 1)["blue"], class_=api.classes()[name])
    api.edit("finish")


@contextmanager
def server_process(*arguments):
    command = [sys.executable, HERE / "fake_server.py", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process.stdout.readline().strip())
            client.process = process
            yield client
        finally:
            process.kill()


def test_only_accepted_objects_of_finished_photos_are_labels(api, tmp_path):
    with pytest.raises(owseg.InputError, match="no finished photo"):
        read_dataset(tmp_path / "project")
    square = max(api.photo["objects"], key=lambda each: each["area"])["id"]
    api.edit("name", ids=[square], class_=api.classes()["square"])
    api.edit("finish")
    api.open(2)
    api.edit("accept", ids=api.ids())
    dataset = read_dataset(tmp_path / "project", photos=True)
    (sample,) = dataset.samples
    assert (sample.path.name, sample.objects.categories.tolist()) == ("000.png", ["square"])
    assert np.array_equal(sample.objects.masks.dense(), rectangles([(194, 42, 254, 102)], SIZE))
    assert (sample.objects.scores, dataset.class_ids) == (None, {"disc": 1, "square": 2, "dot": 3})


def test_each_export_goes_to_a_new_folder(api):
    assert "No photo is finished" in api.call("POST", "/export", {"format": "yolo"}, 400)["error"]
    finish_with_square(api, 1)
    finish_with_square(api, 2)
    assert "no format" in api.call("POST", "/export", {"format": "../x"}, 400)["error"]
    done = api.call("POST", "/export", {"format": "yolo"})
    folder = Path(done["path"])
    assert (done["photos"], done["objects"]) == (2, 2)
    assert done["warnings"] == []
    (warning,) = api.call("POST", "/export", {"format": "yolo", "val_share": 0.01})["warnings"]
    assert "one of YOLO's splits empty" in warning
    names = yaml.safe_load((folder / "data.yaml").read_text())["names"]
    assert names == {0: "disc", 1: "square", 2: "dot"}
    assert (folder / "labels" / "000.txt").read_text().startswith("1 ")
    assert api.call("POST", "/export", {"format": "yolo"})["path"] != done["path"]
    for name in api.get("/project")["formats"]:
        assert api.call("POST", "/export", {"format": name})["objects"] == 2


def test_a_dataset_keeps_its_ids_splits_and_crowds(serve, shapes, tmp_path):
    train = write_coco(tmp_path / "train.json", ["000.png", "001.png"])
    val = write_coco(tmp_path / "val.json", ["002.png"])
    with serve([shapes, train, val], classes="square") as api:
        assert (api.get("/project")["photos"], api.get("/project")["finished"]) == (4, 3)
        api.open(1)
        api.edit("name", ids=api.ids()[:1], class_=api.classes()["owl"])
        finish_with_square(api, 4)
    with serve([train, val]):
        dataset = read_dataset(tmp_path / "project", photos=True)
    assert dataset.class_ids == {"dog": 3, "cat": 7, "owl": 9, "square": 10}
    assert [(each.id, each.split, *each.objects.categories) for each in dataset.samples] == [
        ("10", "train", "owl", "dog"),
        ("11", "train", "cat", "dog"),
        ("30", "val", "cat", "dog"),
        ("31", "train", "square"),
    ]
    assert dataset.samples[0].objects.crowd.tolist() == [False, True]
    assert np.array_equal(dataset.samples[0].objects.masks.dense(), rectangles(BOXES, SIZE))


def test_predictions_come_in_as_suggestions(serve, shapes, tmp_path):
    with serve(write_coco(tmp_path / "found.json", ["000.png"], score=0.75)) as api:
        objects = api.open(1)["objects"]
        assert [(each["state"], each["score"]) for each in objects] == [("suggested", 0.75)] * 2
        assert api.photo["state"] == "todo"


def test_a_photo_that_lacks_masks_is_not_taken_for_finished(serve, shapes, tmp_path):
    path = write_coco(tmp_path / "a.json", [f"00{i}.png" for i in range(4)])
    content = json.loads(path.read_text())
    boxed = {"image_id": 11, "category_id": 7, "bbox": [5, 5, 20, 20]}
    for name, annotations, finished in (
        ("boxed", [*content["annotations"][:6], boxed], [True, False, True, True]),
        ("begun", content["annotations"][:2], [True, False, False, False]),
    ):
        write_json(path, content | {"annotations": annotations})
        with serve(path, tmp_path / name) as api:
            assert [
                each["status"] == "finished" for each in api.get("/photos")["photos"]
            ] == finished


def test_a_partly_labelled_folder_brings_its_other_photos(serve, shapes):
    path = write_coco(shapes / "labels.json", ["001.png"])
    path.write_text(path.read_text().replace("photos/", ""))
    with serve(shapes) as api:
        listed = [(each["name"], each["status"]) for each in api.get("/photos")["photos"]]
    assert listed == [("001.png", "finished"), *((f"00{i}.png", "new") for i in (0, 2, 3))]


def test_masks_drawn_on_an_unturned_photo_are_turned_with_it(serve, tmp_path):
    (tmp_path / "photos").mkdir()
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", SIZE[::-1], "white").save(tmp_path / "photos" / "000.jpg", exif=exif)
    with serve(write_coco(tmp_path / "a.json", ["000.jpg"]), exif="ignore"):
        (sample,) = read_dataset(tmp_path / "project", photos=True).samples
    expected = np.rot90(rectangles(BOXES, SIZE), -1, axes=(1, 2))
    assert np.array_equal(sample.objects.masks.dense(), expected)


def test_reopening_adds_only_new_photos_and_encodes_no_example_again(serve, shapes, tmp_path):
    with serve(shapes, classes="square,dot") as api:
        finish_with_square(api, 1)
        before, origin = api.open(2)["objects"], api.origin
    draw_photos(tmp_path / "more", 1)
    model = FakeModel()
    with serve([shapes, tmp_path / "more"], model=model) as api:
        project = api.get("/project")
        assert (project["photos"], project["current"], api.origin) == (5, 2, origin)
        assert api.open(2)["objects"] == before
        api.open(5)
    assert len(model.encoded) <= 4


def test_photos_are_found_after_moving_with_the_project_or_without_it(serve, shapes, tmp_path):
    with serve(shapes, classes="square") as api:
        finish_with_square(api, 1)
    (moved := tmp_path / "moved").mkdir()
    project = shutil.move(tmp_path / "project", moved)
    shutil.move(shapes, moved)
    assert read_dataset(project, photos=True).samples[0].path == moved / "photos" / "000.png"
    (moved / "photos").rename(tmp_path / "elsewhere")
    with serve((), project) as api:
        assert "is missing" in api.open(1)["problem"]
    with serve(tmp_path / "elsewhere", project) as api:
        assert api.get("/project")["photos"] == 4
        assert api.open(1)["ready"]


def test_a_broken_or_replaced_photo_is_reported_and_blocks_no_other(serve, shapes):
    (shapes / "001.png").write_bytes(b"not a photo")
    with serve(shapes, classes="square") as api:
        finish_with_square(api, 1)
        assert "001.png is not an image" in api.open(2)["problem"]
    Image.new("RGB", (50, 50)).save(shapes / "000.png")
    with serve() as api:
        assert "has changed since it was labelled" in api.open(1)["problem"]
        assert api.open(3)["objects"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_no_text_is_kept(serve, shapes, tmp_path):
    name = os.fsdecode(b"0\xff.png")
    (shapes / "003.png").rename(shapes / name)
    with serve(shapes, classes="square") as api:
        finish_with_square(api, 4)
        assert api.photo["name"] == name
    assert read_dataset(tmp_path / "project", photos=True).samples[0].path == shapes / name


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_command_as_done(shapes, tmp_path):
    with server_process(shapes, "-o", tmp_path / "project") as api:
        api.open(1)
        api.process.send_signal(signal.SIGINT)
        assert api.process.wait(120) == 0


def test_a_killed_server_loses_no_edit_and_a_second_one_is_refused(serve, shapes, tmp_path):
    with server_process(shapes, "-o", tmp_path / "project", "--classes", "dot") as first:
        with pytest.raises(owseg.UsageError, match="Another owseg"), serve():
            pass
        before = first.open(1)["objects"]
        saved = first.edit("add", point=centres(0)["green"], key="last")
    with serve() as api:
        assert (api.origin, api.token != first.token) == (first.origin, True)
        first.get("/ping", status=401)
        assert api.open(1)["objects"] == saved["objects"]
        assert api.edit("add", point=centres(0)["green"], key="last", revision=0) == saved
        assert api.travel("undo")["objects"] == before


@pytest.mark.parametrize(
    ("source", "output", "options", "words"),
    [
        ("absent", "project", {}, "was not found"),
        ("project", "project", {}, "is no project yet"),
        ("photos", "photos", {}, "holds files"),
        ("photos", "project", {"classes": "a,a"}, "each class once"),
        ("photos", "project", {"port": 70000}, "`port` must be"),
        ("photos", "project", {"model": "absent"}, "absent"),
        ("two", "project", {}, "Name the one to read"),
    ],
)
def test_a_mistake_leaves_nothing_behind(serve, shapes, tmp_path, source, output, options, words):
    for name in ("a.json", "b.json"):
        write_coco(tmp_path / "two" / name, ["000.png"])
    before = sorted(tmp_path.rglob("*"))
    with (
        pytest.raises(owseg.OwsegError, match=words),
        serve(tmp_path / source, tmp_path / output, **options),
    ):
        pass
    assert sorted(tmp_path.rglob("*")) == before


def write_version_1(folder, dump):
    paths = draw_photos(folder / "photos", 3)
    (folder / "project").mkdir()
    with closing(sqlite3.connect(folder / "project" / "project.sqlite")) as database, database:
        database.executescript((HERE / dump).read_text())
        for photo, path in enumerate(paths, start=1):  # A PNG's size depends on the zlib.
            query = "UPDATE photos SET file_size = ? WHERE id = ?"
            database.execute(query, (path.stat().st_size, photo))
    return folder / "project"


@pytest.fixture
def version_1(tmp_path):
    """A project as the first release wrote it. It must open in every later one, as it is."""
    return write_version_1(tmp_path, "version-1.sql")


def test_a_project_of_version_1_opens_with_its_labels_and_history(serve, version_1, tmp_path):
    owseg.convert(version_1, tmp_path / "out", formats="coco")
    written = json.loads((tmp_path / "out" / "instances.json").read_text())
    assert [(each["id"], each["name"]) for each in written["categories"]] == [
        (1, "square"),
        (2, "dot"),
    ]
    assert [(each["category_id"], each["bbox"]) for each in written["annotations"]] == [
        (1, [194, 42, 60, 60])
    ]
    with serve() as api:
        assert [each["state"] for each in api.open(2)["objects"]] == ["suggested", "accepted"]
        dot = api.travel("redo")["objects"][1]
        assert (dot["class"], dot["alternative"]) == (api.classes()["dot"], 1)
        api.open(1)
        assert api.travel("undo")["state"] == "todo"


def test_a_newer_or_damaged_project_is_refused_and_left_alone(serve, version_1):
    path = version_1 / "project.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 3")
    for content, words in ((path.read_bytes(), "Upgrade owseg"), (b"x" * 999, "cannot be used")):
        path.write_bytes(content)
        with pytest.raises(owseg.InputError, match=words), serve():
            pass
        with pytest.raises(owseg.InputError, match=words):
            read_dataset(version_1)
        assert path.read_bytes() == content
