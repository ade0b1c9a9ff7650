"""Each format, on a file that is written here by its documentation, and on any real sample."""

import base64
import json

import numpy as np
import pytest

import owseg
from builders import SHARED, coco_rle, needs_shared, rectangles, save, write_json
from owseg import InputError, UsageError
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import read_dataset

SIZE = (20, 40)
A, B, C = (2, 4, 10, 12), (20, 0, 30, 10), (32, 12, 40, 20)
PHOTO = np.zeros((*SIZE, 3))


def painted(*values):
    """A map with these values on A, B and C."""
    return np.tensordot(values, rectangles([A, B, C][: len(values)], SIZE), 1)


def corners(box):
    return [[box[0], box[1]], [box[2], box[1]], [box[2], box[3]], [box[0], box[3]]]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def found(data, *arguments, **reading):
    """List each image's (label, box, is a crowd), having checked that each mask fills its box."""
    listed = []
    for objects in (
        sample.objects for sample in read_dataset(data, True, *arguments, **reading).samples
    ):
        boxes, drawn = objects.boxes.astype(int).tolist(), objects.masks.areas() > 0
        assert np.array_equal(objects.masks.dense()[drawn], rectangles(boxes, SIZE)[drawn])
        listed.append(
            list(
                zip(
                    objects.categories.tolist(),
                    map(tuple, boxes),
                    objects.crowd.tolist(),
                    strict=True,
                )
            )
        )
    return listed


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


def test_uvo_videos(tmp_path):
    names = [f"clip/{i}.png" for i in range(3)]
    for name in names:
        save(tmp_path / "frames" / name, PHOTO)
    a, b = map(coco_rle, rectangles([A, B], SIZE))
    content = {
        "videos": [{"id": 1, "height": 20, "width": 40, "file_names": names}],
        "annotations": [
            {"video_id": 1, "category_id": 1, "segmentations": [a, None, b]},
            {"video_id": 1, "category_id": 1, "segmentations": [None, None, a]},
        ],
        "categories": [{"id": 1, "name": "object"}],
    }
    expected = [[("object", A, False)], [("object", B, False), ("object", A, False)]]
    assert found(write_json(tmp_path / "v.json", content), images=tmp_path / "frames") == expected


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


def test_open_images(tmp_path):
    save(tmp_path / "validation/0a1.jpg", PHOTO)
    save(tmp_path / "masks/0/0a1_m01_x.png", painted(1).repeat(2, 0).repeat(2, 1), bool)
    write(tmp_path / "class-descriptions-boxable.csv", '/m/01,"Hat, red"\n')
    header = (
        "MaskPath,ImageID,LabelName,BoxID,BoxXMin,BoxXMax,BoxYMin,BoxYMax,PredictedIoU,Clicks\n"
    )
    table = write(
        tmp_path / "validation-annotations-object-segmentation.csv",
        header + "0a1_m01_x.png,0a1,/m/01,x,0,1,0,1,0,\n",
    )
    assert found(tmp_path) == found(table) == [[("Hat, red", A, False)]]
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r") + b" \r")
    assert found(table) == [[("Hat, red", A, False)]]
    save(tmp_path / "masks/0/0a1_m01_x.png", painted(1).T, bool)
    with pytest.raises(InputError, match="line 2: its mask is 20x40"):
        read_dataset(table)


def test_cityscapes(tmp_path):
    for split in ("train", "val"):
        save(tmp_path / f"leftImg8bit/{split}/ulm/{split}_1_leftImg8bit.png", PHOTO)
        values = painted(26001, 24, 29000)
        save(
            tmp_path / f"gtFine/{split}/ulm/{split}_1_gtFine_instanceIds.png",
            np.where(values, values, 7),
            np.uint16,
        )
    expected = [[("person", B, True), ("car", A, False), ("caravan", C, True)]]
    assert found(tmp_path / "gtFine/val") == found(tmp_path, "train") == expected
    assert len(seen_classes("cityscapes", read_dataset(tmp_path))) == 8
    with pytest.raises(UsageError, match="has no test split"):
        read_dataset(tmp_path, split="test")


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


def test_voc_keeps_a_palettes_indices_and_drops_void(tmp_path):
    from PIL import Image

    save(tmp_path / "JPEGImages/a.JPG", PHOTO)
    for folder, values in (
        ("SegmentationObject", (1, 2, 255)),
        ("SegmentationClass", (18, 12, 255)),
    ):
        path = save(tmp_path / folder / "a.png", painted(*values))
        image = Image.open(path)
        image.putpalette([0] * 768)
        image.save(path)
    assert found(tmp_path) == [[("sofa", A, False), ("dog", B, False)]]
    assert "sofa" in seen_classes("voc", read_dataset(tmp_path))


def test_id_maps(tmp_path):
    save(tmp_path / "images/a.jpg", PHOTO)
    save(tmp_path / "masks/a_mask.png", painted(300, 65535), np.uint16)
    expected = [[("object", A, False), ("object", B, False)]]
    assert found(tmp_path) == found(tmp_path / "masks") == expected
    (tmp_path / "masks").rename(tmp_path / "ids")
    assert found(tmp_path / "ids", images=tmp_path / "images") == expected
    with pytest.raises(InputError, match="holds no annotations"):
        read_dataset(tmp_path / "ids")
    save(tmp_path / "ids/a_mask.png", painted(255, 255))
    assert (
        "2 pieces are one object"
        in owseg.check(tmp_path / "ids", images=tmp_path / "images").problems[0].cause
    )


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


def test_labelme(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    png = base64.b64encode(
        save(tmp_path / "mask.png", np.ones((10, 10)), bool).read_bytes()
    ).decode()
    shapes = [
        {"label": "tile", "points": corners((2, 4, 5, 12)), "group_id": 0},
        {
            "label": "brush",
            "points": [[20, 0], [29, 9]],
            "shape_type": "mask",
            "mask": png,
            "group_id": 0,
        },
        {"label": "tile", "points": corners((5, 4, 10, 12)), "group_id": 0},
        {"label": "__ignore__", "points": corners(C), "group_id": None},
        {"label": "dot", "points": [[1, 1]], "shape_type": "point"},
    ]
    path = write_json(tmp_path / "a.json", {"shapes": shapes, "imagePath": "..\\old\\a.jpg"})
    assert (
        found(tmp_path)
        == found(path)
        == [[("tile", A, False), ("brush", B, False), ("__ignore__", C, True)]]
    )
    circle = {"label": "disc", "points": [[10, 10], [10, 18]], "shape_type": "circle"}
    write_json(path, {"shapes": [circle], "imagePath": "a.jpg"})
    assert read_dataset(path).samples[0].objects.masks.areas() == pytest.approx(
        [np.pi * 64], rel=0.04
    )


def cvat(tmp_path, shapes):
    save(tmp_path / "images/a.jpg", PHOTO)
    image = f'<image id="0" name="a.jpg" width="40" height="20">{shapes}</image>'
    return write(
        tmp_path / "annotations.xml", f"<annotations><version>1.1</version>{image}</annotations>"
    )


def test_cvat(tmp_path):
    # The mask's box has a blank column on its left, and a blank row below.
    shapes = f"""
        <polygon label="tile" points="2.00,4.00;10.00,4.00;10.00,12.00;2.00,12.00" group_id="3"/>
        <box label="tile" xtl="2" ytl="4" xbr="10" ybr="12" group_id="3"/>
        <mask label="brush" rle="{"1, 10, " * 10}11" left="19" top="0" width="11" height="11"/>
        <box label="lone" xtl="32" ytl="12" xbr="40" ybr="20"/><tag label="day"/>"""
    cvat(tmp_path, shapes)
    assert found(tmp_path) == [[("tile", A, False), ("brush", B, False), ("lone", C, True)]]
    ellipse = cvat(tmp_path, '<ellipse label="egg" cx="20" cy="10" rx="4" ry="8" rotation="90"/>')
    assert read_dataset(ellipse).samples[0].objects.boxes.tolist() == [[12, 6, 28, 14]]


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (
            '<mask label="a" rle="1, 9" left="0" top="0" width="2" height="2"/>',
            "a.jpg, shape 1: its RLE covers 10 pixels",
        ),
        (
            '<mask label="a" rle="0, 400000000" left="0" top="0" width="20000" height="20000"/>',
            "megapixels",
        ),
        ("<polygon", "not valid XML"),
    ],
)
def test_a_faulty_cvat_file_is_named(tmp_path, shapes, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(cvat(tmp_path, shapes))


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
