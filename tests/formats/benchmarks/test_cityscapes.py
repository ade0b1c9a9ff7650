import numpy as np
import pytest

import owseg
from builders import coco_rle, save, write_json
from owseg import UsageError
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, found, painted


def test_cityscapes(tmp_path):
    for split in ("train", "val"):
        save(tmp_path / f"leftImg8bit/{split}/ulm/{split}_1_leftImg8bit.png", PHOTO)
        values = painted(26001, 24, 29000)
        save(
            tmp_path / f"gtFine/{split}/ulm/{split}_1_gtFine_instanceIds.png",
            np.where(values, values, 7),
            np.uint16,
        )
    save(tmp_path / "results/train/ulm/train_1_gtFine_instanceIds.png", painted(1))
    assert read_dataset(tmp_path).class_ids["car"] == 26
    expected = [[("person", B, True), ("car", A, False), ("caravan", C, True)]]
    assert found(tmp_path / "gtFine/val") == found(tmp_path, "train") == expected
    assert len(seen_classes("cityscapes", read_dataset(tmp_path))) == 8
    with pytest.raises(UsageError, match="has no test split"):
        read_dataset(tmp_path, split="test")


def test_a_mask_on_void_is_no_false_positive_but_one_on_the_road_is(tmp_path):
    values = painted(26001, 1, 7)
    save(tmp_path / "leftImg8bit/val/ulm/a_leftImg8bit.png", PHOTO)
    save(tmp_path / "gtFine/val/ulm/a_gtFine_instanceIds.png", values, np.uint16)
    (sample,) = read_dataset(tmp_path).samples
    assert len(sample.objects) == 1

    def precision(first):
        records = [
            {"image_id": sample.id, "segmentation": coco_rle(values == value), "score": score}
            for value, score in ((first, 0.9), (26001, 0.8))
        ]
        scores = owseg.evaluate(tmp_path, predictions=write_json(tmp_path / "a.txt", records))
        return scores.mask["AP"], scores.box["AP"]

    assert precision(1) == pytest.approx((100, 50))
    assert precision(7) == pytest.approx((50, 50))
