"""What survives a conversion: classes, splits, scores, crowds and masks."""

import json
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from scipy import ndimage

import owseg
from builders import coco_rle, rectangles, save, write_json
from owseg import UsageError
from owseg.datasets.loading import read_dataset

SIZE = (12, 16)
SQUARE = coco_rle(rectangles([(2, 2, 8, 8)], SIZE)[0])


def dataset(folder, names=("a.png",), classes=None, file="data.json", **fields):
    """Write a COCO file in which each photo has its own pixels, and a square of each class."""
    classes = classes or {1: "nut"}
    for name in names:
        random = np.random.default_rng(list(name.encode()))
        save(folder / "images" / name, random.integers(0, 256, (*SIZE, 3)))
    content = {
        "images": [
            {"id": i, "file_name": name, "height": 12, "width": 16} for i, name in enumerate(names)
        ],
        "annotations": [
            {"image_id": i, "category_id": class_id, "segmentation": SQUARE} | fields
            for i, class_id in product(range(len(names)), classes)
        ],
        "categories": [{"id": class_id, "name": name} for class_id, name in classes.items()],
    }
    return write_json(folder / file, content)


def batch(folder, *labels):
    """Write a Label Studio export, which has no class ids."""
    save(folder / f"{folder.name}.png", np.zeros((*SIZE, 3)))
    values = ({"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": [each]} for each in labels)
    results = [{"type": "polygonlabels", "value": value} for value in values]
    task = {"data": {"image": f"{folder.name}.png"}, "annotations": [{"result": results}]}
    return write_json(folder / "export.json", [task])


def load(path):
    return (
        yaml.safe_load(path.read_text()) if path.suffix == ".yaml" else json.loads(path.read_text())
    )


def yolo_lists(output):
    """Read the splits by ultralytics' rules, and check that each photo has its labels."""
    config, lists = load(output / "yolo/data.yaml"), {}
    assert list(config["names"]) == list(range(len(config["names"])))
    for split in {"train", "val", "test"} & config.keys():
        lines = (output / "yolo" / config[split]).read_text().splitlines()
        photos = [line.replace("./", f"{output / 'yolo'}/") for line in lines]
        for photo in photos:
            assert Path(photo).is_file()
            assert Path("/labels/".join(photo.rsplit("/images/", 1))).with_suffix(".txt").is_file()
        lists[split] = {Path(photo).name for photo in photos}
    return lists


def test_class_ids_stay_and_yolo_counts_them_from_0(tmp_path):
    data = dataset(tmp_path, classes={4: "crane", 1: "cat", 2: "crane"})
    owseg.convert(data, tmp_path / "out", formats=["coco", "coco-results", "yolo"])
    assert load(tmp_path / "out/instances.json")["categories"] == load(data)["categories"]
    results = load(tmp_path / "out/coco-results/results.json")
    assert [each["category_id"] for each in results] == [4, 1, 2]
    names = load(tmp_path / "out/yolo/data.yaml")["names"]
    assert names == {0: "cat", 1: "crane", 2: "unused-2", 3: "crane"}
    rows = (tmp_path / "out/yolo/labels/a.txt").read_text().splitlines()
    assert [row[0] for row in rows] == ["3", "0", "1"]


def test_huge_ids_are_closed_up_for_yolo(tmp_path):
    owseg.convert(dataset(tmp_path, classes={10**9: "b", 5: "a"}), tmp_path / "out", formats="yolo")
    assert load(tmp_path / "out/yolo/data.yaml")["names"] == {0: "a", 1: "b"}


def test_labelmes_label_for_crowds_is_no_class_of_yolo(tmp_path):
    save(tmp_path / "in/a.png", np.zeros((*SIZE, 3)))
    shapes = [{"label": each, "points": [[0, 0], [9, 0], [9, 9]]} for each in ("__ignore__", "nut")]
    write_json(tmp_path / "in/a.json", {"shapes": shapes, "imagePath": "a.png"})
    done = owseg.convert(tmp_path / "in", tmp_path / "out", formats=["coco", "yolo"])
    assert (done.classes, done.has_new_ids) == ({"nut": 1, "__ignore__": 2}, True)
    assert load(tmp_path / "out/yolo/data.yaml")["names"] == {0: "nut"}


def test_classes_without_ids_are_sorted_or_fixed(tmp_path, caplog):
    data = batch(tmp_path / "monday", "hazelnut", "date")
    assert owseg.convert(data, tmp_path / "a", formats="coco").classes == {"date": 1, "hazelnut": 2}
    assert "2 classes have no id of their own" in caplog.text
    formats = ["yolo", "label-studio"]
    owseg.convert(data, tmp_path / "b", formats=formats, classes="hazelnut, fig,date")
    assert load(tmp_path / "b/yolo/data.yaml")["names"] == {0: "hazelnut", 1: "fig", 2: "date"}
    labels = ElementTree.parse(tmp_path / "b/label-studio/config.xml").iter("Label")
    assert [label.get("value") for label in labels] == ["hazelnut", "fig", "date"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": ["date"]}, "`classes` lacks 'nut'"),
        ({"classes": "nut,nut"}, "each class once"),
        ({"val_share": 1}, "`val_share` must"),
        ({"tolerance": float("nan")}, "`tolerance` must"),
    ],
)
def test_a_wrong_option_leaves_no_output(tmp_path, options, cause):
    with pytest.raises(UsageError, match=cause):
        owseg.convert(dataset(tmp_path), tmp_path / "out", formats="yolo", **options)
    assert not (tmp_path / "out").exists()


def test_datasets_are_joined_by_class_name(tmp_path):
    first = dataset(tmp_path / "x", ["a.png"], {1: "cat", 3: "dog"})
    second = dataset(tmp_path / "y", ["a.png"], {1: "dog", 3: "bird", 4: "fox"})
    done = owseg.convert(
        [first, second, batch(tmp_path / "z", "cat")], tmp_path / "out", formats="coco"
    )
    assert done.classes == {"cat": 1, "dog": 3, "fox": 4, "bird": 5}
    samples = read_dataset(tmp_path / "out", photos=True).samples
    assert [
        (s.path.resolve().relative_to(tmp_path).parts[0], *s.objects.categories) for s in samples
    ] == [
        ("x", "cat", "dog"),
        ("y", "dog", "bird", "fox"),
        ("z", "cat"),
    ]


def test_the_hash_split_agrees_between_batches(tmp_path):
    names = [f"{i}.png" for i in range(100)]
    for output, own in (("all", names), ("later", [f"day/images/{name}" for name in names[60:]])):
        owseg.convert(dataset(tmp_path / output, own), tmp_path / output, formats="yolo")
    whole, later = yolo_lists(tmp_path / "all"), yolo_lists(tmp_path / "later")
    assert sorted([*whole["train"], *whole["val"]]) == sorted(names)
    assert 10 <= len(whole["val"]) <= 30
    assert later == {split: photos & set(names[60:]) for split, photos in whole.items()}
    owseg.convert(tmp_path / "all/data.json", tmp_path / "half", formats="yolo", val_share=0.5)
    assert whole["val"] < yolo_lists(tmp_path / "half")["val"]


@pytest.mark.parametrize(
    ("count", "share", "sizes"),
    [(1, 0.99, (1, 0)), (2, 0.01, (1, 1)), (2, 0.99, (1, 1)), (2, 0, (2, 0))],
)
def test_few_photos_fill_both_splits_if_they_can(tmp_path, count, share, sizes):
    data = dataset(tmp_path, ["a.png", "b.png"][:count])
    owseg.convert(data, tmp_path / "out", formats="yolo", val_share=share)
    lists = yolo_lists(tmp_path / "out")
    assert (len(lists["train"]), len(lists["val"])) == sizes
    assert owseg.check(tmp_path / "out").problems == []


def test_copies_of_a_photo_share_a_split(tmp_path):
    names = [f"{i}.png" for i in range(20)]
    data = dataset(tmp_path, [*names, *(f"copy of {name}" for name in names)])
    for name in names:
        (tmp_path / f"images/copy of {name}").write_bytes((tmp_path / "images" / name).read_bytes())
    owseg.convert(data, tmp_path / "out", formats="yolo")
    held_out = yolo_lists(tmp_path / "out")["val"]
    assert len(held_out) == 2 * len({name.removeprefix("copy of ") for name in held_out}) > 0


def test_files_named_for_splits_keep_them_and_a_shared_photo_is_held_out(tmp_path):
    train = dataset(tmp_path / "x", ["a.png", "b.png"], file="instances_train2017.json")
    val = dataset(tmp_path / "y", ["b.png", "c.png"], file="val.json")
    owseg.convert([train, val], tmp_path / "out", formats="yolo")
    assert yolo_lists(tmp_path / "out") == {"train": {"a.png"}, "val": {"b.png", "c.png"}}


def test_annotations_stay_annotations_and_predictions_predictions(tmp_path):
    sources = [dataset(tmp_path / "x"), dataset(tmp_path / "y", ["b.png"], score=0.5)]
    owseg.convert(sources, tmp_path / "joined", formats="coco")
    for i, data in enumerate([sources, tmp_path / "joined"]):
        owseg.convert(data, tmp_path / str(i), formats="label-studio")
        tasks = load(tmp_path / str(i) / "label-studio/tasks.json")
        assert [task.keys() - {"data"} for task in tasks] == [{"annotations"}, {"predictions"}]


def test_label_studios_addresses_name_the_photos_as_they_are(tmp_path):
    data = dataset(tmp_path, ["a.jpg", "a.png", "A.png"])
    owseg.convert(data, tmp_path / "out", formats="label-studio", photos=False, url_prefix="/p/")
    tasks = load(tmp_path / "out/label-studio/tasks.json")
    assert [task["data"]["image"] for task in tasks] == ["/p/a.jpg", "/p/a.png", "/p/A.png"]


def test_polygons_are_exact_unless_a_tolerance_is_given(tmp_path):
    triangle = coco_rle(np.tri(*SIZE, dtype=bool))
    data, points = dataset(tmp_path, segmentation=triangle), {}
    for tolerance in (0, 1.5):
        out = tmp_path / str(tolerance)
        owseg.convert(data, out, formats=["yolo", "coco-polygons", "labelme"], tolerance=tolerance)
        points[tolerance] = {
            len((out / "yolo/labels/a.txt").read_text().split()) // 2,
            len(load(out / "coco-polygons/instances.json")["annotations"][0]["segmentation"][0])
            // 2,
            len(load(out / "labelme/a.json")["shapes"][0]["points"]),
        }
    assert points == {0: {26}, 1.5: {4}}


HOLDS = {
    "coco": {"names", "ids", "splits", "scores", "crowds"},
    "coco-polygons": {"names", "ids", "splits", "scores", "crowds"},
    "cvat": {"names", "splits", "scores", "crowds"},
    "label-studio": {"names", "ids", "splits", "scores"},
    "labelme": {"names", "splits", "scores", "crowds"},
    "yolo": {"names", "ids", "splits"},
    "id-maps": set(),
}
NAMES = ["no", "010", 'a <b>&"c"', "née: 1", "two words"]


def random_dataset(folder, random):
    """Write ragged masks that do not overlap, and return the class ids and each photo's truth."""
    ids = dict(zip(NAMES, (random.permutation(30)[:5] + 1).tolist(), strict=True))
    images, annotations, truth = [], [], {}
    for i, split in enumerate(["train", "val", *random.choice(["train", "val", "test"], 2)]):
        size = random.integers(6, 20, 2).tolist()
        save(folder / f"images/{i}.png", random.integers(0, 256, (*size, 3)))
        image = {"id": i, "file_name": f"{i}.png", "height": size[0], "width": size[1]}
        images.append(image | {"split": str(split)})
        values = ndimage.median_filter(random.integers(0, 5 if i < 3 else 1, size), 2)
        truth[str(i)] = str(split), []
        for value in np.unique(values[values > 0]):
            name, is_crowd = NAMES[random.integers(5)], bool(random.random() < 0.2)
            score = float(random.random() ** 9) if random.random() < 0.7 else None
            mask = coco_rle(values == value)
            truth[str(i)][1].append((mask["counts"], name, score, is_crowd))
            fields = {"category_id": ids[name], "score": score, "iscrowd": int(is_crowd)}
            annotations.append({"image_id": i, "segmentation": mask} | fields)
    categories = [{"id": class_id, "name": name} for name, class_id in ids.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return write_json(folder / "data.json", content), ids, truth


@pytest.mark.parametrize(("seed", "first"), list(enumerate([*HOLDS, *HOLDS])))
def test_every_pair_of_formats_keeps_what_both_can_hold(tmp_path, seed, first):
    data, ids, truth = random_dataset(tmp_path / "in", np.random.default_rng(seed))
    owseg.convert(data, tmp_path / "first", formats=first)
    outputs = owseg.convert(tmp_path / "first", tmp_path / "second", formats=list(HOLDS)).outputs
    for second, path in outputs.items():
        held, result = HOLDS[first] & HOLDS[second], read_dataset(path, photos=True)
        assert sorted(sample.path.stem for sample in result.samples) == list(truth), second
        assert "ids" not in held or result.class_ids == ids, second
        for sample in result.samples:
            split, expected = truth[sample.path.stem]
            assert "splits" not in held or sample.split == split, second
            expected = [each for each in expected if "crowds" in held or not each[3]]
            counts, names, scores, crowds = ([each[i] for each in expected] for i in range(4))
            objects = sample.objects
            assert [each["counts"] for each in objects.masks.to_coco()] == counts, second
            assert objects.is_crowd.tolist() == crowds, second
            assert "names" not in held or objects.categories.tolist() == names, second
            if "scores" in held:
                read = [np.nan] * len(objects) if objects.scores is None else objects.scores
                assert np.array_equal(read, np.array(scores, float), equal_nan=True), second


def test_copies_share_a_split_even_if_they_are_most_of_the_photos(tmp_path):
    copies = [f"{i}.png" for i in range(12)]
    data = dataset(tmp_path, [*copies, "other.png"])
    for name in copies[1:]:
        (tmp_path / "images" / name).write_bytes((tmp_path / "images/0.png").read_bytes())
    owseg.convert(data, tmp_path / "out", formats="yolo", val_share=0.5)
    assert sorted(yolo_lists(tmp_path / "out").values(), key=len) == [{"other.png"}, set(copies)]


def test_a_file_that_is_listed_in_two_splits_is_held_out(tmp_path):
    content = load(data := dataset(tmp_path, ["a.png", "b.png", "a.png"]))
    for image, split in zip(content["images"], ["train", "train", "val"], strict=True):
        image["split"] = split
    owseg.convert(write_json(data, content), tmp_path / "out", formats="yolo")
    assert yolo_lists(tmp_path / "out") == {"train": {"b.png"}, "val": {"a.png", "a-2.png"}}


def test_a_batch_without_splits_is_trained_on_once_it_is_joined(tmp_path):
    sources = [
        dataset(tmp_path, [f"{name}.png"], file=f"{name}.json") for name in ("train", "val", "new")
    ]
    owseg.convert(sources, tmp_path / "out", formats="coco")
    for purpose, names in (("train", ["train.png", "new.png"]), ("val", ["val.png"])):
        assert [s.names[0] for s in read_dataset(tmp_path / "out", True, purpose).samples] == names


def test_the_labelling_interface_numbers_every_batch_alike(tmp_path):
    labels = "".join(f'<Label value="{name}"/>' for name in ("hazelnut", "date", "fig"))
    for name in ("hazelnut", "fig"):
        data = batch(tmp_path / name, name)
        data.with_name("config.xml").write_text(f"<View><Labels>{labels}</Labels></View>")
        done = owseg.convert(data, tmp_path / name / "out", formats="coco")
        assert done.classes == {"date": 1, "fig": 2, "hazelnut": 3}


def test_masks_that_come_back_from_cvat_with_scores_are_finished(tmp_path):
    data = dataset(tmp_path, attributes={"score": "0.5"})
    write_json(data, load(data) | {"licenses": [{"name": "", "id": 0, "url": ""}]})
    owseg.convert(data, tmp_path / "out", formats="label-studio")
    assert "annotations" in load(tmp_path / "out/label-studio/tasks.json")[0]
