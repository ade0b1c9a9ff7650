import json

import numpy as np
import pytest

import owseg
from builders import coco_rle, rectangles, save, write_json
from owseg.datasets.loading import read_dataset


def dataset(folder, *fields):
    save(folder / "a.png", np.zeros((100, 100, 3)))
    masks = rectangles([(10 * i, 0, 10 * i + 8, 8) for i in range(len(fields))])
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [
            {"image_id": 1, "segmentation": coco_rle(mask)} | own
            for mask, own in zip(masks, fields, strict=True)
        ],
    }
    return write_json(folder / "data.json", content)


def track_ids(data):
    return read_dataset(data, False).samples[0].objects.track_ids


@pytest.mark.parametrize("name", ["coco", "coco-polygons", "cvat", "labelme"])
def test_track_ids_come_back(tmp_path, caplog, name):
    data = dataset(tmp_path, {"track_id": 0}, {}, {"attributes": {"track_id": "7"}})
    done = owseg.convert(data, tmp_path / "out", formats=name)
    assert track_ids(done.outputs[name]).tolist() == [0, -1, 7]
    assert "track" not in caplog.text.replace(str(tmp_path), "")


def test_formats_without_track_ids_say_so(tmp_path, caplog):
    data = dataset(tmp_path, {"track_id": 3}, {"track_id": -1})
    owseg.convert(data, tmp_path / "out", formats=["coco-results", "yolo", "label-studio"])
    assert "1 track ids are left out of yolo, label-studio," in caplog.text
    records = json.loads((tmp_path / "out/coco-results/results.json").read_text())
    assert [each.get("track_id") for each in records] == [3, None]


@pytest.mark.parametrize("value", ["car-3", 1.5, 10**30, [1]])
def test_a_track_id_that_is_no_whole_number_is_reported(tmp_path, caplog, value):
    assert track_ids(dataset(tmp_path, {"track_id": value})) is None
    assert "a track id is no whole number" in caplog.text
