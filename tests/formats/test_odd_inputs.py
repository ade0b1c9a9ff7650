"""Faults that any format can have: fractions for pixels, broken links and deep nesting."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from owseg.datasets.sources import list_sources
from sketches import PHOTO, A, coco, corners, found, write

FRACTIONS = np.divide(A, (40, 20, 40, 20)).tolist()
FORMATS = ["coco-polygons", "yolo", "cvat", "label-studio", "labelme", "id-maps"]


def labelme(kind, points):
    return {
        "imagePath": "a.jpg",
        "shapes": [{"label": "nut", "shape_type": kind, "points": points}],
    }


@pytest.mark.parametrize(
    "content",
    [
        coco("a.jpg", FRACTIONS),
        coco("a.jpg", segmentation=[], bbox=[0.8, 0.7, 0.4, 0.5]),
        labelme("polygon", corners(FRACTIONS)),
        labelme("rectangle", [FRACTIONS[:2], FRACTIONS[2:]]),
    ],
)
def test_shapes_in_fractions_are_refused(tmp_path, content):
    save(tmp_path / "a.jpg", PHOTO)
    with pytest.raises(InputError, match="fractions, and not pixels"):
        read_dataset(write_json(tmp_path / "a.json", content))


def test_a_mask_overrules_its_box_in_fractions(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    data = write_json(tmp_path / "a.json", coco("a.jpg", bbox=[0.05, 0.2, 0.2, 0.4]))
    assert found(data) == [[("nut", A, False)]]


def test_fiftyones_folders(tmp_path):
    for split in ("train", "validation"):
        save(tmp_path / split / "data/a.jpg", PHOTO)
        write_json(tmp_path / split / "labels.json", coco("a.jpg"))
    write_json(tmp_path / "info.json", {"name": "nuts"})
    assert found(tmp_path) == found(tmp_path / "train") * 2 == [[("nut", A, False)]] * 2


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    save(folder / "a.jpg", PHOTO)
    owseg.convert(write_json(folder / "a.json", coco("a.jpg")), folder / "out", formats=FORMATS)
    return folder / "out"


def said_about(data):
    try:
        return " ".join(map(str, owseg.check(data).problems))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "link",
    [
        "cvat",
        "cvat/annotations.xml",
        "cvat/images",
        "cvat/images/a.jpg",
        "label-studio/tasks.json",
        "labelme/a.json",
        "labelme/a.jpg",
        "yolo/labels",
        "yolo/labels/a.txt",
        "yolo/images/a.jpg",
        "yolo/data.yaml",
        "id-maps/masks",
        "id-maps/masks/a.png",
        "id-maps/images/a.jpg",
    ],
)
@pytest.mark.parametrize("is_loop", [False, True])
def test_a_broken_link_is_called_one(exports, tmp_path, link, is_loop):
    name = link.partition("/")[0]
    shutil.copytree(exports / name, tmp_path / "set" / name)
    (path := tmp_path / "set" / link).rename(tmp_path / "moved")
    path.symlink_to(path if is_loop else tmp_path / "unplugged")
    assert f"is a link to {path.readlink()}" in said_about(tmp_path / "set" / name)


@pytest.mark.parametrize("link", ["valid", "val.json"])
def test_a_split_behind_a_broken_link_is_not_dropped(tmp_path, link):
    save(tmp_path / "a.jpg", PHOTO)
    write_json(tmp_path / "train.json", coco("a.jpg"))
    (tmp_path / link).symlink_to(tmp_path / "unplugged")
    with pytest.raises(InputError, match="is a link to"):
        read_dataset(tmp_path)


def test_a_broken_link_to_a_folder_of_photos_is_reported(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    (tmp_path / "card").symlink_to(tmp_path / "unplugged")
    listed = list_sources([tmp_path])
    assert list(listed.images) == ["a.jpg"]
    assert ["card cannot be read: it is a link" in each for each in listed.problems] == [True]


def with_each_value_replaced(content):
    yield "HERE"
    if isinstance(content, dict):
        for key, value in content.items():
            yield from (content | {key: each} for each in with_each_value_replaced(value))
    elif isinstance(content, list) and content:
        yield from ([each, *content[1:]] for each in with_each_value_replaced(content[0]))


@pytest.mark.parametrize("depth", [900, 5000])
@pytest.mark.parametrize(
    "name", ["coco-polygons/instances.json", "label-studio/tasks.json", "labelme/a.json"]
)
def test_deep_nesting_anywhere_has_no_traceback(exports, tmp_path, name, depth):
    refusals, contents = 0, list(with_each_value_replaced(json.loads((exports / name).read_text())))
    for content in contents:
        text = json.dumps(content).replace('"HERE"', "[" * depth + "]" * depth)
        refusals += 1
        with suppress(InputError):
            read_dataset(write(tmp_path / "a.json", text))
            refusals -= 1
    assert refusals > len(contents) / 4
