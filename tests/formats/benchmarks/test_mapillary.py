import numpy as np
import pytest

from builders import save, write_json
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, found, painted


@pytest.mark.parametrize(("version", "config"), [("", "config.json"), ("v1.2", "config_v1.2.json")])
def test_mapillary(tmp_path, version, config):
    vehicles = [
        f"object--vehicle--{name}"
        for name in ("car", "truck", "bus", "on-rails", "motorcycle", "bicycle")
    ]
    names = ["animal--bird", "nature--sky", "human--person", "human--rider--bicyclist", *vehicles]
    write_json(
        tmp_path / config, {"labels": [{"name": n, "instances": "sky" not in n} for n in names]}
    )
    save(tmp_path / "validation/images/x.jpg", PHOTO)
    values = painted(1, 4 * 256 + 1, 4 * 256 + 2) - 1
    save(
        tmp_path / "validation" / version / "instances/x.png",
        np.where(values < 0, 256, values),
        np.uint16,
    )
    expected = [[("animal--bird", A, False), (vehicles[0], B, False), (vehicles[0], C, False)]]
    assert found(tmp_path) == found(tmp_path / "validation") == expected
    assert set(seen_classes("cityscapes", read_dataset(tmp_path))) == set(names[2:])


def test_groups_are_crowds(tmp_path):
    kinds = [
        ("nature--sky", False),
        ("human--person--person-group", False),
        ("object--bench", True),
    ]
    labels = [{"name": name, "instances": has_instances} for name, has_instances in kinds]
    write_json(tmp_path / "config_v2.0.json", {"labels": labels})
    save(tmp_path / "training/images/x.jpg", PHOTO)
    for folder in ("training", "predictions"):
        save(tmp_path / folder / "v2.0/instances/x.png", painted(256, 512), np.uint16)
    assert found(tmp_path) == [[(kinds[1][0], A, True), ("object--bench", B, False)]]
