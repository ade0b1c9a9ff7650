import json

import pytest
from PIL import Image

from builders import coco_rle, rectangles, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset

SQUARE = rectangles([(1, 1, 3, 3)], (4, 5))[0]
POLYGON = [1, 1, 3, 1, 3, 3, 1, 3]


def dataset(image=(), **annotation):
    return {
        "images": [{"id": 0, "file_name": "a.png", "height": 4, "width": 5, **dict(image)}],
        "annotations": [{"image_id": 0, "category_id": 7, "segmentation": [POLYGON], **annotation}],
        "categories": [{"id": 7, "name": "tile"}],
    }


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"segmentation": coco_rle(SQUARE)},
        {"segmentation": {"size": [4, 5], "counts": [5, 2, 2, 2, 9]}},
        {"segmentation": {"size": [4, 5], "counts": [5, 1, 0, 1, 2, 2, 9, 0]}},
        {"segmentation": [[0, 0, 4, 4], POLYGON]},
        {"segmentation": POLYGON},
        {"id": "x", "image_id": "0", "category_id": 7.0},
        {"bbox": [], "area": 0, "iscrowd": None},
        {"bbox": [1, 1, 2, 2], "area": 4, "iscrowd": "0"},
    ],
)
def test_every_spelling_of_a_square_reads_the_same(tmp_path, change):
    objects = read_dataset(write_json(tmp_path / "a.json", dataset(**change))).samples[0].objects
    assert objects.masks.to_coco() == [coco_rle(SQUARE)]
    assert objects.boxes.tolist() == [[1, 1, 3, 3]]
    assert objects.stated_areas.tolist() == [4]
    assert objects.categories.tolist() == ["tile"]
    assert objects.crowd.tolist() == [False]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    content = dataset(image={"file_name": "été\\a.png"})
    (tmp_path / "a.json").write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    assert read_dataset(tmp_path).samples[0].names == ("été/a.png",)


def test_a_split_and_a_name_are_read_however_they_are_spelled(tmp_path):
    content = dataset(image={"id": 0.0, "split": "Valid"})
    content["categories"] = [{"id": 7.0, "name": "ne\u0301e"}, {"id": 8, "name": None}]
    found = read_dataset(write_json(tmp_path / "a.json", content))
    assert (found.class_ids, found.samples[0].split) == ({"n\u00e9e": 7, "8": 8}, "val")
    assert found.samples[0].objects.categories.tolist() == ["n\u00e9e"]


def test_an_annotation_without_a_mask_is_a_region_to_ignore(tmp_path, caplog):
    path = write_json(tmp_path / "a.json", dataset(segmentation=[], bbox=[1, 1, 2, 2]))
    objects = read_dataset(path).samples[0].objects
    assert (objects.crowd.tolist(), objects.masks.areas().tolist()) == ([True], [0])
    assert "annotations[0]: it has no mask" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"segmentation": {"size": [5, 4], "counts": [20]}}, "mask is 4x5, but the image is 5x4"),
        ({"segmentation": {"size": [4, 5], "counts": [5, 99]}}, "covers 104 pixels"),
        ({"segmentation": {"size": [4, 5], "counts": "not rle!"}}, "not a COCO RLE string"),
        ({"segmentation": [[0, 0, 1e9, 0, 1, 1]]}, "far outside"),
        ({"segmentation": {"size": [4, 5], "counts": [2**63 - 1] * 2 + [22]}}, "not a list of run"),
        ({"segmentation": {"size": [4, 5], "counts": [10.5, 9.5]}}, "not a list of run"),
        ({"segmentation": [[0, 0, 50, 50] * 51000]}, "over 5,000,000 pixels long"),
        ({"segmentation": [[0, 0] * 1000001]}, "over 1,000,000 points"),
        ({"segmentation": [POLYGON[:-1]]}, "odd number"),
        ({"segmentation": None}, "neither a segmentation nor a bbox"),
        ({"image_id": 3}, "image 3 is not among"),
        ({"category_id": 3}, "category 3 is not among"),
        ({"bbox": [0, 0, "wide", 1]}, "bbox is 'wide'"),
    ],
)
def test_a_fault_names_its_file_and_record(tmp_path, change, cause):
    with pytest.raises(InputError, match=rf"a\.json, annotations\[0\]: .*{cause}"):
        read_dataset(write_json(tmp_path / "a.json", dataset(**change)))


@pytest.mark.parametrize(
    ("text", "cause"), [('{"images": [', "not valid JSON"), ("[]", "not a COCO dataset")]
)
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / "a.json")


def test_a_folder_with_several_files_is_ambiguous(tmp_path):
    for name in ("train.json", "val.json"):
        write_json(tmp_path / name, dataset())
    with pytest.raises(InputError, match=r"train\.json, val\.json"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("annotations", "photo", "image"),
    [
        ("val.json", "val/a.png", {}),
        ("val.json", "images/a.png", {}),
        ("val.json", "a.png", {}),
        ("val.json", "images/A.PNG", {}),
        ("val.json", "images/a.png", {"file_name": "C:\\Users\\me\\images\\a.png"}),
        ("val.json", "images/a.png", {"height": 0, "width": None}),
        ("annotations/instances_val2017.json", "val2017/a.png", {}),
        ("lvis.json", "train2017/9.png", {"coco_url": "http://example.com/train2017/9.png"}),
    ],
)
def test_images_are_found_in_the_usual_places(tmp_path, annotations, photo, image):
    path = write_json(tmp_path / annotations, dataset(image))
    (tmp_path / photo).parent.mkdir(exist_ok=True)
    Image.new("RGB", (5, 4)).save(tmp_path / photo)
    assert read_dataset(path, photos=True).samples[0].path == tmp_path / photo


def test_a_missing_image_and_one_of_the_wrong_size_are_named(tmp_path):
    data = write_json(tmp_path / "data" / "a.json", dataset())
    with pytest.raises(InputError, match=r"a\.json, image a\.png: its photo is not in"):
        read_dataset(data, photos=True)
    (tmp_path / "elsewhere").mkdir()
    Image.new("RGB", (4, 5)).save(tmp_path / "elsewhere" / "a.png")
    with pytest.raises(InputError, match=r"a\.png is 4x5, .* for 5x4"):
        read_dataset(data, photos=True, images=tmp_path / "elsewhere")


def test_records_that_are_no_outlines_are_counted_and_block_nothing(tmp_path, caplog):
    content = dataset(keypoints=[2, 2, 2], bbox=[1, 1, 2, 2])
    others = [{"keypoints": [1, 1, 2]}, {"caption": "a tile"}, {"bbox": [2, 2, 2, 2, 30]}]
    others.append({"segmentation": [POLYGON], "bbox": [2, 2, 2, 2, 30]})
    content["annotations"] += [{"image_id": 0, "category_id": 7} | each for each in others]
    (sample,) = read_dataset(write_json(tmp_path / "a.json", content)).samples
    assert sample.objects.boxes.tolist() == [[1, 1, 3, 3]] * 2
    assert caplog.text.count("is left out (2 in all)") == 2
    assert "a caption is no outline" in caplog.text


def test_cvats_turned_box_is_ignored_where_it_lies(tmp_path):
    content = dataset(segmentation=[], bbox=[0, 1, 4, 2], attributes={"rotation": 90.0})
    (sample,) = read_dataset(write_json(tmp_path / "a.json", content)).samples
    assert sample.objects.boxes.tolist() == [[1, 0, 3, 4]]
