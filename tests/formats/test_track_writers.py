from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import coco_rle, instances, save, write_json
from owseg import UsageError
from owseg.core.sample import FramePosition
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import Exporter
from owseg.formats.writing import Export, Picture


def dataset(folder, frames):
    """Write frames of 8 x 12 pixels, in which each id covers two columns of rows 2 to 4."""
    images, records = [], []
    for i, (name, ids) in enumerate(frames.items()):
        save(folder / name, np.zeros((8, 12, 3), np.uint8))
        images.append({"id": i, "file_name": name, "height": 8, "width": 12})
        for place, track_id in enumerate(ids):
            mask = np.zeros((8, 12), bool)
            mask[2:5, 3 * place : 3 * place + 2] = True
            records.append({"image_id": i, "segmentation": coco_rle(mask), "track_id": track_id})
    return write_json(folder / "a.json", {"images": images, "annotations": records})


@pytest.mark.parametrize("later", [(1, 3), (4, 6)])
def test_davis_maps_hold_each_videos_own_ids(tmp_path, later):
    frames = {"a/0.jpg": [2], "a/1.jpg": [3, 2], "a/2.jpg": [], "b.mp4/000007.jpg": later}
    owseg.convert(dataset(tmp_path / "in", frames), tmp_path / "out", formats=["coco", "davis"])
    maps = sorted((tmp_path / "out/davis/Annotations").rglob("*.png"))
    assert [Path(*each.parts[-2:]).as_posix() for each in maps][2:] == ["a/2.png", "b/000007.png"]
    rows = [np.array(Image.open(each))[3, [0, 3]].tolist() for each in maps]
    assert rows == [[2, 0], [3, 2], [0, 0], [1, 3]]
    assert Image.open(maps[0]).getpalette()[3:12] == [128, 0, 0, 0, 128, 0, 128, 128, 0]
    samples = read_dataset(tmp_path / "out/davis", True).samples
    assert [len(each.objects) for each in samples] == [1, 2, 0, 2]


def test_mot_counts_frames_and_pixels_from_one(tmp_path, caplog):
    frames = {"x/a/10.jpg": [7, None], "x/a/9.jpg": [5, 7], "y/a/1.jpg": [5]}
    owseg.convert(dataset(tmp_path / "in", frames), tmp_path / "out", formats="mot")
    assert (tmp_path / "out/mot/a.txt").read_text().splitlines() == [
        "1,5,1,3,2,3,1.0000,-1,-1,-1",
        "1,7,4,3,2,3,1.0000,-1,-1,-1",
        "2,7,1,3,2,3,1.0000,-1,-1,-1",
    ]
    assert (tmp_path / "out/mot/a-2.txt").read_text().startswith("1,5,")
    assert "1 objects are in no track" in caplog.text


def test_tracks_beyond_a_palette_are_counted(tmp_path, caplog):
    objects = instances([(i % 20, i // 20, i % 20 + 1, i // 20 + 1) for i in range(260)])
    objects = replace(objects, track_ids=np.arange(260) * 9, categories=np.full(260, "a"))
    exporter = Exporter(tmp_path, ["davis"], Export({"a": 1}, is_tracked=True))
    exporter.add(Picture(1, "1", "0.jpg", objects, None, frame=FramePosition("", 0)))
    exporter.finish()
    assert len(np.unique(Image.open(tmp_path / "davis/Annotations/video/0.png"))) == 255
    assert "so 6 are left out" in caplog.text


@pytest.mark.parametrize("name", ["davis", "mot"])
def test_data_without_tracks_is_refused(shapes, tmp_path, name):
    with pytest.raises(UsageError, match="holds tracks"):
        owseg.convert(shapes, tmp_path / "out", formats=name)
    with pytest.raises(UsageError, match="needs `track=True`"):
        owseg.predict(shapes.parent, tmp_path / "out", formats=name)
