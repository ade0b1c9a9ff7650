"""Finding a folder's own dataset among its splits, strays and predictions."""

import numpy as np
import pytest

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from owseg.formats.readers import READERS
from sketches import PHOTO, A, B, C, coco, corners, found, painted, write

BOXES = {"train": A, "valid": B, "test": C}


@pytest.fixture
def roboflow(tmp_path):
    """Each split has a photo of the same name and id, and class 0 is the classes' parent."""
    for split, box in BOXES.items():
        save(tmp_path / split / "a.jpg", PHOTO)
        content = coco("a.jpg", box, [(0, "nuts"), (7, "nut")])
        write_json(tmp_path / split / "_annotations.coco.json", content)
    return tmp_path


def test_split_folders_are_one_dataset(roboflow):
    dataset = read_dataset(roboflow, True)
    assert [(each.split, each.path.parent.name) for each in dataset.samples] == [
        ("train", "train"),
        ("val", "valid"),
        ("test", "test"),
    ]
    assert len({each.id for each in dataset.samples}) == 3
    assert dataset.class_ids == {"nuts": 0, "nut": 7}
    assert (
        found(roboflow, "val") == found(roboflow, "val", images=roboflow) == [[("nut", B, False)]]
    )


def test_a_results_list_is_joined_by_the_ids_of_the_split(roboflow):
    results = write_json(roboflow / "results.json", coco("a.jpg", B, score=0.5)["annotations"])
    assert owseg.evaluate(roboflow, predictions=results).mask["AR@1"] == 100
    with pytest.raises(InputError, match="its image 0 is not in"):
        owseg.evaluate(roboflow, predictions=results, split="all")


def test_a_broken_split_is_an_error(roboflow):
    write(roboflow / "valid/_annotations.coco.json", "{")
    with pytest.raises(InputError, match=r"valid/_annotations\.coco\.json: it is not valid JSON"):
        read_dataset(roboflow)


def test_cocos_own_download_gives_its_instances(tmp_path):
    for split, box in (("train2017", A), ("val2017", B)):
        save(tmp_path / split / f"{split}.jpg", PHOTO)
        for task in ("instances", "captions", "person_keypoints"):
            content = coco(f"{split}.jpg", box if task == "instances" else C)
            write_json(tmp_path / f"annotations/{task}_{split}.json", content)
    assert found(tmp_path) == [[("nut", A, False)], [("nut", B, False)]]
    assert found(tmp_path, "train") == [[("nut", A, False)]]


@pytest.mark.parametrize("names", [("v1", "v2"), ("train", "all"), ("train", "val")])
def test_files_that_may_be_versions_of_one_another_are_not_joined(tmp_path, names):
    save(tmp_path / "a.jpg", PHOTO)
    for name in names:
        write_json(tmp_path / f"{name}.json", coco("a.jpg"))
    with pytest.raises(InputError, match="Name the one to read"):
        read_dataset(tmp_path)


def write_dataset(folder, kind):
    save(folder / "images/a.jpg", PHOTO)
    if kind == "coco":
        write_json(folder / "labels.json", coco("a.jpg"))
    elif kind == "labelme":
        shapes = [{"label": "nut", "points": corners(A)}]
        write_json(folder / "images/a.json", {"shapes": shapes, "imagePath": "a.jpg"})
    elif kind == "cvat":
        polygon = '<polygon label="nut" points="2,4;10,4;10,12;2,12"/>'
        write(
            folder / "annotations.xml",
            f'<annotations><image name="a.jpg">{polygon}</image></annotations>',
        )
    elif kind == "yolo":
        outline = " ".join(map(str, (np.array(corners(A)) / (40, 20)).ravel()))
        write(folder / "labels/a.txt", f"0 {outline}")
        write(folder / "data.yaml", "names: [nut]")
    else:
        save(folder / "masks/a.png", painted(1))


STRAYS = {
    "a table": lambda d: write(d / "segmentation_results.csv", "epoch,loss\n1,0.5\n"),
    "settings": lambda d: write_json(d / "args.json", {"images": 3}),
    "other XML": lambda d: write(d / "config.xml", "<View/>"),
    "other YAML": lambda d: write(d / "coco.yaml", "names: [person]"),
    "a results list": lambda d: write_json(d / "r.json", coco("a.jpg", B)["annotations"]),
    "predictions": lambda d: write_json(d / "instances.json", coco("a.jpg", B, score=0.9)),
    "predicted maps": lambda d: save(d / "predictions/masks/a.png", painted(0, 1)),
    "predicted shapes": lambda d: write_json(d / "predictions/a.json", {"shapes": []}),
    "a YOLO run": lambda d: write(d / "runs/segment/predict/labels/a.txt", "0 0 0 1 0 1 1"),
}


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("kind", ["coco", "labelme", "cvat", "yolo", "id-maps"])
def test_a_stray_file_changes_nothing(tmp_path, kind, stray):
    write_dataset(tmp_path, kind)
    STRAYS[stray](tmp_path)
    assert found(tmp_path) == [[("object" if kind == "id-maps" else "nut", A, False)]]


@pytest.mark.parametrize("kind", ["coco", "labelme", "cvat", "yolo", "id-maps"])
def test_an_archives_own_folder_is_entered(tmp_path, kind):
    write_dataset(tmp_path / "export", kind)
    write(tmp_path / "__MACOSX/._export", "")
    assert owseg.check(tmp_path).instances == 1


def test_predictions_are_read_where_there_is_nothing_else(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    write_json(tmp_path / "instances.json", coco("a.jpg", score=0.9))
    assert found(tmp_path) == [[("nut", A, False)]]


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", "{}"), ("a.xml", "<a/>"), ("a.csv", "x,y"), ("a.txt", "words")]
)
def test_an_unknown_format_gets_the_list_of_known_ones(tmp_path, name, text):
    for data in (write(tmp_path / name, text), tmp_path):
        with pytest.raises(InputError) as raised:
            read_dataset(data)
        assert all(known in str(raised.value) for known in READERS)


@pytest.mark.parametrize("checked", ["a later object has no score", "it is marked as finished"])
def test_corrected_predictions_are_not_passed_over(tmp_path, checked):
    write_json(tmp_path / "train.json", coco("a.jpg"))
    content = coco("b.jpg", score=0.9)
    content["images"].append(content["images"][0] | {"id": 1, "file_name": "c.jpg"})
    if checked == "it is marked as finished":
        content["images"][0]["finished"] = True
    else:
        content["annotations"] += coco("c.jpg", image_id=1)["annotations"]
    write_json(tmp_path / "val.json", content)
    assert [each.split for each in read_dataset(tmp_path).samples] == ["train", "val", "val"]
