"""YOLO and Label Studio in their usual form, and every real sample that is at hand."""

import numpy as np
import pytest

import owseg
from builders import SHARED, needs_shared, save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, corners, found, write


@pytest.fixture
def yolo(tmp_path):
    polygon = " ".join(str(v) for v in (np.array(corners(A)) / (40, 20)).ravel())
    for split in ("train", "valid"):
        save(tmp_path / split / "images/a.b.PNG", PHOTO)
        write(tmp_path / split / "labels/a.b.txt", f"1 {polygon}\r\n\r\n0 0.625 0.25 0.25 0.5\r\n")
    save(tmp_path / "train/images/unlabelled.jpg", PHOTO)
    return write(
        tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [box, tile]"
    )


def test_yolo(yolo):
    expected = [[("tile", A, False), ("box", B, True)]]
    assert (
        found(yolo, "train")
        == found(yolo.parent, "val")
        == found(yolo.parent / "valid/images")
        == expected
    )
    report = owseg.check(yolo)
    assert (report.images, report.instances) == (2, 2)
    assert "1 images have no label file" in report.notes[0]


def test_yolo_splits_by_lists(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/{name}.jpg", PHOTO)
        write(tmp_path / f"labels/{name}.txt", "")
        write(tmp_path / f"{name}-list.txt", f"./images/{name}.jpg\n")
    write(tmp_path / "data.yaml", "train: b-list.txt\nval: a-list.txt\nnames: {0: tile}")
    assert [sample.names[0] for sample in read_dataset(tmp_path, True, "train").samples] == [
        "b.jpg"
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("7 0 0 1 0 1 1", "class 7 is not"),
        ("0 2 4 10 4 10 12", "not shares"),
        ("0 0,1 0 1 0 1 1", "'0,1', not a number"),
    ],
)
def test_a_faulty_yolo_line_is_named(yolo, line, cause):
    write(yolo.parent / "train/labels/a.b.txt", f"\n{line}")
    with pytest.raises(InputError, match=rf"a\.b\.txt, line 2: .*{cause}"):
        read_dataset(yolo)


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/3/0f3a9c1e-a%20b.jpg",
        "/data/local-files/?d=set/images/a%20b.jpg",
        "s3://bucket/a b.jpg",
    ],
)
def test_label_studio_reads_what_people_submitted(tmp_path, address):
    save(tmp_path / "images/a b.jpg", PHOTO)

    def regions(box):
        value = {
            "points": (np.array(corners(box)) / (0.4, 0.2)).tolist(),
            "polygonlabels": ["tile"],
        }
        return {
            "result": [
                {
                    "type": "polygonlabels",
                    "value": value,
                    "original_width": 40,
                    "original_height": 20,
                }
            ]
        }

    tasks = [
        {"data": {"img": address}, "annotations": [regions(A)], "predictions": [regions(B)]},
        {"data": {"img": "skipped.jpg"}, "annotations": [regions(C) | {"was_cancelled": True}]},
        {"data": {"img": "waiting.jpg"}, "annotations": [], "predictions": [regions(C)]},
    ]
    assert found(write_json(tmp_path / "export.json", tasks)) == [[("tile", A, False)]]


@needs_shared
@pytest.mark.parametrize(
    ("name", "kind", "images", "objects"),
    [
        ("coco/train.json", "coco", 1275, 12611),
        ("coco/val.json", "coco", 250, 2013),
        ("lvis", "coco", 66, 679),
        ("nuts", "coco", 18, 165),
        ("formats/yolo", "yolo", 10, 49),
        ("formats/coco_panoptic", "coco-panoptic", 8, 80),
        ("formats/voc", "voc", 1, 2),
        # Of its 18 shapes, six make two objects, and two are regions to ignore.
        ("formats/labelme", "labelme", 3, 12),
    ],
)
def test_real_samples(name, kind, images, objects):
    report = owseg.check(SHARED / "data" / name)
    assert (report.format, report.images, report.instances, report.errors) == (
        kind,
        images,
        objects,
        0,
    )
