import numpy as np
import pytest

from builders import save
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
