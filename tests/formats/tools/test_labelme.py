import base64
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings

import owseg
from builders import mask_stacks, rectangles, save, write_json
from owseg import Masks
from owseg.core import rle
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, SIZE, A, B, C, coco, corners, found, write


def shape(label, box, kind="polygon", **more):
    return {"label": label, "points": corners(box), "shape_type": kind} | more


def labelled(folder, *shapes):
    save(folder / "a.jpg", PHOTO)
    return write_json(folder / "a.json", {"shapes": shapes, "imagePath": "..\\old\\a.jpg"})


def encoded(path, values, dtype=np.uint8):
    return base64.b64encode(save(path, values, dtype).read_bytes()).decode()


def test_groups_masks_and_regions_to_ignore(tmp_path):
    png = encoded(tmp_path / "mask.png", np.ones((10, 10)), bool)
    path = labelled(
        tmp_path,
        shape("tile", (2, 4, 5, 12), group_id=0),
        # It was dragged, so its corner is no whole number.
        shape("brush", B, "mask", points=[[19.6, 0.3], [28.6, 9.3]], mask=png, group_id=0),
        shape("tile", (5, 4, 10, 12), group_id=0),
        shape("__ignore__", C, group_id=None),
    )
    expected = [[("tile", A, False), ("brush", B, False), ("__ignore__", C, True)]]
    assert found(tmp_path) == found(path) == expected


def test_a_circle(tmp_path):
    path = labelled(tmp_path, shape("disc", A, "circle", points=[[10, 10], [10, 18]]))
    areas = read_dataset(path).samples[0].objects.masks.areas()
    assert areas == pytest.approx([np.pi * 64], rel=0.04)


@pytest.mark.parametrize(
    "hole",
    [
        shape("_background_", (4, 6, 8, 10)),
        shape("_background_", A, "rectangle", points=[[8, 10], [4, 6]]),
    ],
)
def test_the_background_cuts_holes_in_earlier_shapes_only(tmp_path, hole):
    path = labelled(tmp_path, shape("ring", A), hole, shape("pin", (5, 7, 7, 9)))
    outer, inner, pin = rectangles([A, (4, 6, 8, 10), (5, 7, 7, 9)], SIZE)
    assert np.array_equal(
        read_dataset(path).samples[0].objects.masks.dense(), [outer & ~inner, pin]
    )


@settings(derandomize=True)
@given(mask_stacks)
def test_subtracting_run_lengths_is_subtracting_pixels(dense):
    masks = Masks.from_dense(dense)
    left = rle.subtract(masks.counts[0], masks.counts[-1], masks.size)
    assert np.array_equal(Masks((left,), masks.size).dense()[0], dense[0] & ~dense[-1])


def test_shapes_that_are_no_outline_do_not_block_the_rest(tmp_path):
    turned = shape("box", B, "oriented_rectangle", points=[[25, 0], [30, 5], [25, 10], [20, 5]])
    others = [shape("x", C, kind) for kind in ("point", "blob", "point")]
    path = labelled(tmp_path, shape("nut", A), turned, *others)
    assert found(path) == [[("nut", A, False), ("box", B, True)]]
    assert [problem.cause for problem in owseg.check(path).problems[:2]] == [
        "a point has no area, and is left out (2 in all)",
        "a shape has the unknown type 'blob', and is left out",
    ]


def test_embedded_photos_stand_in_for_missing_files(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = labelled(tmp_path / "in", shape("nut", A)).parent
    for name, grey in (("b", 50), ("c", 90)):
        photo = encoded(tmp_path / "photo.png", PHOTO + grey)
        content = {"shapes": [shape("nut", B)], "imagePath": "image.png", "imageData": photo}
        write_json(data / f"{name}.json", content)
    before = sorted(data.iterdir())
    owseg.convert(data, tmp_path / "out", formats="labelme")
    samples = read_dataset(tmp_path / "out", True).samples
    assert [(each.names[0], each.photo().getpixel((0, 0))[0]) for each in samples] == [
        ("a.jpg", 0),
        ("b.png", 50),
        ("c.png", 90),
    ]
    assert sorted(data.iterdir()) == before


def test_split_crowd_and_score_come_back(tmp_path):
    save(tmp_path / "in/valid/a.jpg", PHOTO)
    write_json(tmp_path / "in/valid/a.json", coco("a.jpg", iscrowd=1, score=1))
    owseg.convert(tmp_path / "in", tmp_path / "out", formats="labelme")
    (sample,) = read_dataset(tmp_path / "out", True).samples
    assert (sample.split, sample.objects.scores.tolist()) == ("val", [1])
    assert found(tmp_path / "out") == [[("nut", A, True)]]
    assert (
        json.loads(sample.path.with_suffix(".json").read_bytes())["shapes"][0]["label"]
        == "__ignore__"
    )


def test_a_coco_file_does_not_depend_on_the_cache_of_embedded_photos(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = labelled(tmp_path / "in", shape("nut", A)).parent
    photo = encoded(tmp_path / "photo.png", PHOTO + 50)
    write_json(data / "b.json", {"shapes": [shape("nut", B)], "imageData": photo})
    owseg.convert(data, tmp_path / "out", formats="coco")
    assert (tmp_path / "cache/owseg/photos").stat().st_mode & 0o077 == 0
    shutil.rmtree(tmp_path / "cache")
    assert found(tmp_path / "out") == [[("nut", A, False)], [("nut", B, False)]]


def test_a_class_named_like_the_background_is_not_written_as_a_hole(tmp_path, caplog):
    save(tmp_path / "a.jpg", PHOTO)
    data = write_json(tmp_path / "a.json", coco("a.jpg", classes=[(1, "_background_")]))
    owseg.convert(data, tmp_path / "out", formats="labelme")
    assert found(tmp_path / "out") == [[("background", A, False)]]
    assert "1 objects of that class are named background" in caplog.text


def test_a_converters_copy_in_a_subfolder_does_not_stand_for_the_folder(tmp_path):
    labelled(tmp_path, shape("nut", A))
    save(tmp_path / "YOLODataset/images/train/a.jpg", PHOTO)
    write(tmp_path / "YOLODataset/labels/train/a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.5")
    assert found(tmp_path) == [[("nut", A, False)]]
    assert owseg.check(tmp_path / "YOLODataset").format == "yolo"
