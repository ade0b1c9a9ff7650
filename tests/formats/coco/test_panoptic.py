import numpy as np
import pytest

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, coco, found, painted


def test_panoptic(tmp_path):
    save(tmp_path / "val2017/a.jpg", PHOTO)
    save(
        tmp_path / "annotations/panoptic_val2017/a.png",
        np.dstack([painted(1, 0, 9), painted(0, 2, 0), painted(1, 0, 0)]),
    )
    segments = [(65537, 1, 0), (512, 1, 1), (9, 2, 0)]
    info = [{"id": i, "category_id": kind, "iscrowd": crowd} for i, kind, crowd in segments]
    content = {
        "images": [{"id": 5, "file_name": "a.jpg", "height": 20, "width": 40}],
        "annotations": [{"image_id": 5, "file_name": "a.png", "segments_info": info}],
        "categories": [
            {"id": 1, "name": "cow", "isthing": 1},
            {"id": 2, "name": "sky", "isthing": 0},
        ],
    }
    path = write_json(tmp_path / "annotations/panoptic_val2017.json", content)
    assert found(tmp_path) == [[("cow", A, False), ("cow", B, True)]]
    info[0]["id"] = 77
    with pytest.raises(InputError, match=r"annotations\[0\]: its segment 77 is not in"):
        read_dataset(write_json(path, content))


@pytest.mark.parametrize(
    "maps",
    [
        "annotations/panoptic_val",
        "annotations/panoptic_val/panoptic_val",
        "panoptic_val",
        "panoptic/val",
        "annotations/masks",
    ],
)
def test_the_maps_are_found_where_downloads_put_them(tmp_path, maps):
    save(tmp_path / "images/a.png", PHOTO)
    save(tmp_path / maps / "a.png", np.dstack([painted(5, 6), painted(0), painted(0)]))
    record = {"image_id": 0, "file_name": "a.png", "segments_info": [{"id": 5, "category_id": 18}]}
    content = coco("a.png", classes=[(18, "dog")]) | {"annotations": [record]}
    path = write_json(tmp_path / "annotations/panoptic_val.json", content)
    assert found(tmp_path) == found(path) == [[("dog", A, False)]]
    assert read_dataset(path).class_ids == {"dog": 18}
    assert "not in segments_info, and is left out" in owseg.check(path).problems[0].cause
    if maps == "annotations/panoptic_val":
        assert found(tmp_path / maps) == [[("dog", A, False)]]


@pytest.mark.parametrize("home", ["", "{split}/"])
def test_two_splits_are_not_taken_for_id_maps(tmp_path, home):
    for split in ("train", "val"):
        root, name = tmp_path / home.format(split=split), f"{split}.png"
        save(root / "images" / name, PHOTO)
        colours = np.dstack([painted(5), painted(0), painted(0)])
        save(root / f"annotations/panoptic_{split}" / name, colours)
        record = {"image_id": 0, "file_name": name, "segments_info": [{"id": 5, "category_id": 1}]}
        content = coco(name) | {"annotations": [record]}
        write_json(root / f"annotations/panoptic_{split}.json", content)
    assert found(tmp_path) == [[("nut", A, False)]] * 2
    assert [each.split for each in read_dataset(tmp_path).samples] == ["train", "val"]
