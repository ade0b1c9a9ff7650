import numpy as np
import pytest

from builders import coco_rle, save
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, found, painted, write

IDS = (1001, 2001, 10000)
EXPECTED = [[("car", A, False), ("pedestrian", B, False), ("__ignore__", C, True)]]


def rows(frame):
    masks = {value: coco_rle(painted(*IDS) == value)["counts"] for value in IDS}
    return "".join(f"{frame} {i} {i // 1000} 20 40 {counts}\n" for i, counts in masks.items())


def test_kitti_as_maps_and_as_text(tmp_path):
    save(tmp_path / "training/image_02/0007/000003.png", PHOTO)
    table = write(tmp_path / "instances_txt/0007.txt", rows(3))
    assert found(tmp_path) == found(table) == EXPECTED
    save(tmp_path / "instances/0007/000003.png", painted(*IDS), np.uint16)
    for data in (tmp_path, tmp_path / "instances", tmp_path / "instances/0007", table):
        assert found(data) == EXPECTED
        (sample,) = read_dataset(data).samples
        assert (sample.frame.video, sample.frame.number) == ("0007", 3)
        assert sample.objects.track_ids.tolist() == [1001, 2001, -1]


def test_the_challenges_download(tmp_path):
    save(tmp_path / "train/MOTS20-02/img1/000001.jpg", PHOTO)
    table = write(tmp_path / "train/MOTS20-02/gt/gt.txt", rows(1))
    assert found(tmp_path) == found(table.parents[1]) == EXPECTED
    (sample,) = read_dataset(tmp_path).samples
    assert (sample.split, sample.frame.video, sample.frame.number) == ("train", "MOTS20-02", 0)
    write(table, rows(1) + "2 1001\n")
    with pytest.raises(InputError, match="line 4: it is not a frame"):
        read_dataset(tmp_path)


def test_cvats_export_names_its_own_classes(tmp_path):
    save(tmp_path / "val/images/a.jpg", PHOTO)
    save(tmp_path / "val/instances/a.png", painted(1000, 3004), np.uint16)
    write(tmp_path / "val/instances/labels.txt", "fig\ndate\nnut")
    assert found(tmp_path) == [[("fig", A, False), ("nut", B, False)]]
    assert read_dataset(tmp_path).samples[0].split == "val"
    write(tmp_path / "val/instances/labels.txt", "fig")
    with pytest.raises(InputError, match="id 3004 is of class 3"):
        read_dataset(tmp_path)


def test_plain_id_maps_in_a_folder_of_that_name_stay_so(tmp_path):
    save(tmp_path / "images/a.jpg", PHOTO)
    save(tmp_path / "instances/a.png", painted(1, 1001, 10000), np.uint16)
    assert found(tmp_path) == [[("object", box, False) for box in (A, B, C)]]
