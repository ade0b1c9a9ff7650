"""Datasets come into a project as they come into `convert`, in one call or in several."""

import base64
import io
import shutil

import pytest
from PIL import Image

import owseg
from builders import coco_rle, rectangles, write_json
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import WRITERS

LEFT, RIGHT = (10, 20, 50, 40), (100, 100, 160, 130)


def coco(path, objects, **fields):
    """Write a dataset of (photo's number, class, box) triples."""
    numbers, classes, boxes = zip(*objects, strict=True)
    names = sorted(set(classes))
    content = {
        "images": [
            {"id": i, "file_name": f"photos/00{i}.png", "height": 240, "width": 320}
            for i in sorted(set(numbers))
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names, start=1)],
        "annotations": [
            {"image_id": i, "category_id": names.index(name) + 1, "segmentation": coco_rle(mask)}
            | fields
            for i, name, mask in zip(numbers, classes, rectangles(boxes, (240, 320)), strict=True)
        ],
    }
    return write_json(path, content)


def labelme(folder, colour, *labels):
    Image.new("RGB", (40, 30), colour).save(png := io.BytesIO(), "PNG")
    shapes = [
        {"label": label, "shape_type": "polygon", "points": [[4, 4], [20, 4], [20, 20]]}
        for label in labels
    ]
    content = {"imagePath": "a.png", "imageHeight": 30, "imageWidth": 40, "shapes": shapes}
    write_json(
        folder / "a.json", content | {"imageData": base64.b64encode(png.getvalue()).decode()}
    )
    return folder


@pytest.fixture
def imported(serve, shapes, tmp_path, monkeypatch):
    """Return a function that runs `label` on each list of sources, and reads the project."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run(*calls, **options):
        for sources in calls:
            with serve(sources, **options):
                shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        return read_dataset(tmp_path / "project", photos=True)

    return run


def names(dataset):
    return [sample.objects.categories.tolist() for sample in dataset.samples]


@pytest.mark.parametrize("is_one_call", [True, False])
def test_a_second_dataset_adds_its_objects_to_the_same_photo(imported, tmp_path, is_one_call):
    cats = coco(tmp_path / "cats.json", [(0, "cat", LEFT)], track_id=4)
    both = coco(tmp_path / "both.json", [(0, "cat", (11, 20, 50, 40)), (0, "ape", RIGHT)])
    dataset = imported(*([[cats, both]] * 2 if is_one_call else [cats, both, both]))
    assert (names(dataset), dataset.class_ids) == ([["cat", "ape"]], {"cat": 1, "ape": 2})
    assert dataset.samples[0].objects.track_ids.tolist() == [4, -1]
    assert dataset.class_ids == owseg.convert([cats, both], tmp_path / "o", formats="coco").classes


def test_the_same_command_again_undoes_no_work(serve, imported, tmp_path):
    data = coco(tmp_path / "a.json", [(0, "cat", LEFT), (0, "dog", RIGHT)])
    with serve(data, classes="owl") as api:
        api.open(1)
        api.edit("delete", ids=api.ids()[1:])
        api.call("PATCH", f"/classes/{api.classes()['cat']}", {"name": "feline"})
        api.call("DELETE", f"/classes/{api.classes()['owl']}")
    later = coco(tmp_path / "b.json", [(1, "cat", LEFT)])
    dataset = imported([data, later], classes="owl")
    assert (names(dataset), dataset.class_ids) == ([["feline"]] * 2, {"feline": 1, "dog": 2})


def test_predictions_are_not_added_to_a_finished_photo(imported, tmp_path, caplog):
    found = coco(tmp_path / "found.json", [(0, "cat", RIGHT)], score=0.5)
    assert names(imported([found, coco(tmp_path / "a.json", [(0, "cat", LEFT)])])) == [["cat"]]
    assert "1 objects are left out" in caplog.text


def test_splits_are_told_by_names_that_come_in_later_calls(imported, tmp_path):
    val = coco(tmp_path / "val.json", [(0, "cat", LEFT)])
    assert [each.split for each in imported(val).samples] == [""]
    train = coco(tmp_path / "train.json", [(0, "cat", LEFT), (1, "cat", LEFT)])
    assert [each.split for each in imported(train).samples] == ["val", "train"]


def test_embedded_photos_outlive_the_cache(imported, tmp_path):
    red, blue = labelme(tmp_path / "r", "red", "x"), labelme(tmp_path / "b", "blue", "x")
    corners = [each.photo().getpixel((0, 0)) for each in imported(red, [red, blue]).samples]
    assert corners == [(255, 0, 0), (0, 0, 255)]


@pytest.mark.parametrize("classes", [None, "pear,fig"])
def test_classes_are_numbered_as_by_convert(imported, tmp_path, classes):
    data = labelme(tmp_path / "a", "red", "pear", "__ignore__", "object", "fig")
    direct = owseg.convert(data, tmp_path / "out", formats="coco", classes=classes)
    assert imported(data, classes=classes).class_ids == direct.classes


def test_frames_keep_their_place_in_a_video(imported, tmp_path):
    data = coco(tmp_path / "a.json", [(0, "cat", LEFT), (1, "cat", LEFT)], track_id=7)
    frames = [each.frame for each in read_dataset(data, photos=True).samples]
    assert [each.number for each in frames] == [0, 1]
    assert [each.frame for each in imported(data).samples] == frames


def test_half_a_surrogate_pair_in_a_name_breaks_nothing(serve, imported, tmp_path):
    data = coco(tmp_path / "a.json", [(0, "nut \ud83e", LEFT)])
    assert names(imported(data)) == [["nut \\ud83e"]]
    with serve() as api:
        for method, path, field in (
            ("POST", "classes", "name"),
            ("PATCH", "classes/1", "name"),
            ("POST", "export", "format"),
        ):
            body, headers = f'{{"{field}": "\\ud83e"}}', {"Content-Type": "application/json"}
            answer = api.http.request(method, f"/api/{path}", content=body, headers=headers)
            assert answer.status_code == 400
    formats = [name for name, kind in WRITERS.items() if not kind.is_per_video]
    assert owseg.convert(data, tmp_path / "out", formats=formats).objects == 1
