import json

from builders import save
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, found, painted


def test_ade20k(tmp_path):
    for split, stem in (("training", "ADE_train_1"), ("validation", "ADE_val_1")):
        here = tmp_path / "images/ADE" / split / "urban/street"
        save(here / f"{stem}.jpg", PHOTO)
        save(here / stem / "instance_000.png", painted(255, 128))
        objects = [
            {"name": "car, auto", "instance_mask": f"{stem}/instance_000.png", "attributes": "é"}
        ]
        content = {
            "annotation": {"filename": f"{stem}.jpg", "imsize": [20, 40, 3], "object": objects}
        }
        (here / f"{stem}.json").write_bytes(
            json.dumps(content, ensure_ascii=False).encode("latin-1")
        )
    assert found(tmp_path) == [[("car, auto", A, False)]] * 2
    dataset = read_dataset(tmp_path, True, "val")
    assert [sample.path.name for sample in dataset.samples] == ["ADE_val_1.jpg"]
    assert seen_classes("car, auto", dataset) == ("car, auto",)
