"""YOLO datasets as trainers, exporters and trackers leave them."""

import numpy as np
import pytest

import owseg
from builders import save
from owseg import InputError
from owseg.datasets.loading import read_dataset

SQUARE = "0 0.1 0.2 0.3 0.2 0.3 0.6 0.1 0.6"
"""On a photo of 100x50 it is the box (10, 10, 30, 30), of 400 pixels."""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def add(root, *names, rows=SQUARE, images="images", labels="labels"):
    for name in names:
        save(root / images / f"{name}.jpg", np.zeros((50, 100, 3)))
        write(root / labels / f"{name}.txt", rows)
    return root


def splits(data):
    return {sample.path.stem: sample.split for sample in read_dataset(data, True).samples}


def objects(data):
    return read_dataset(data).samples[0].objects


@pytest.mark.parametrize(
    "line",
    [
        "./../images/{}.jpg",
        "images/{}.jpg",
        "/content/set/images/{}.jpg",
        "D:\\Data\\IMAGES\\{}.JPG",
        "data/set/images/{}.png",
        "{}.jpg",
        "{}",
        "ROOT/images/../images/{}.jpg",
    ],
)
def test_lists_match_however_their_paths_are_spelled(tmp_path, line):
    root = add(tmp_path / "set", "a", "b.1", "c")
    line = line.replace("ROOT", str(root))
    write(root / "lists/train.txt", f"{line.format('a')}\r\n\r\n{line.format('b.1')} \r\n")
    write(root / "lists/val.txt", "\ufeff" + line.format("c"))
    config = "path: ../set\ntrain: lists/train.txt\nval: /old/lists/val.txt\nnames: [nut]"
    expected = {"a": "train", "b.1": "train", "c": "val"}
    assert splits(write(tmp_path / "configs/nuts.yaml", config)) == expected


def test_a_list_takes_only_its_own_photos(tmp_path):
    add(tmp_path, "train/a", "train/b", "val/c")
    write(tmp_path / "few.txt", "./images/train/a.jpg\n/gone/images/train/c.jpg")
    write(tmp_path / "data.yaml", "train: few.txt\nval: images/val\nnames: [nut]")
    assert splits(tmp_path) == {"a": "train", "c": "val"}
    report = owseg.check(tmp_path)
    assert "1 labelled images are in none of its splits" in report.notes[0]
    assert "1 of its photos are not there" in report.problems[0].cause


@pytest.mark.parametrize("place", ["val.txt", "gone.txt", "images/gone", "/old/val/images"])
def test_a_split_that_matches_nothing_is_an_error(tmp_path, place):
    add(tmp_path, "a")
    write(tmp_path / "val.txt", "/old/images/z.jpg")
    write(tmp_path / "data.yaml", f"train: images\nval: {place}\nnames: [nut]")
    with pytest.raises(InputError, match=r"Correct (its|their) path"):
        read_dataset(tmp_path)


def test_a_line_that_fits_two_photos_is_an_error(tmp_path):
    add(tmp_path, "x/a", "y/a")
    write(tmp_path / "train.txt", "a.jpg")
    with pytest.raises(InputError, match=r"train\.txt, line 1: it may mean"):
        read_dataset(write(tmp_path / "data.yaml", "train: train.txt\nnames: [nut]"))


def test_no_photo_is_in_two_splits(tmp_path):
    add(tmp_path, "a", "b", "held/c")
    write(tmp_path / "data.yaml", "train: images\nval: images/held\nnames: [nut]")
    assert splits(tmp_path) == {"a": "train", "b": "train", "c": "val"}
    write(tmp_path / "data.yaml", "train: images\nval: images\nnames: [nut]")
    assert set(splits(tmp_path).values()) == {""}


def test_a_roboflow_download_may_lack_its_test_split(tmp_path):
    add(tmp_path / "train", "a")
    add(tmp_path / "valid", "b")
    write(tmp_path / "README.roboflow.txt", "Nuts - v1")
    places = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(tmp_path / "data.yaml", places + "nc: 1\nnames: ['nut']\nroboflow:\n  version: 1")
    assert splits(tmp_path) == {"a": "train", "b": "val"}
    assert splits(tmp_path / "valid") == splits(tmp_path / "valid/images") == {"b": "val"}
    assert owseg.check(tmp_path / "valid").classes == {"nut": 1}


def test_a_split_may_lie_outside_the_dataset(tmp_path):
    add(tmp_path / "set", "a")
    add(tmp_path / "other", "b")
    write(tmp_path / "set/data.yaml", "train: images\nval: ../other/images\nnames: [nut]")
    assert splits(tmp_path / "set") == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "names: [nut]"),
        ("data.yaml", "train: images\nnames: [nut]"),
        ("nuts.yml", "train: images\nnames: [nut]"),
        ("classes.txt", "nut\n"),
    ],
)
def test_stray_files_change_nothing(tmp_path, name, text):
    root = add(tmp_path / "set", "a")
    write(root / name, text)
    clean = owseg.check(root)
    write(root / "coco.yaml", "train: train2017.txt\nnames: [person]")
    write(root / "broken.yaml", "a: [")
    write(root / "args.yaml", "val: true\ntask: detect")
    write(root / "network.yaml", "nc: 80\nbackbone: []")
    write(tmp_path / "other.yaml", "names: [cat]")
    add(root / "runs/segment/val", "a", images=".")
    add(root / "predictions", "a", "b")
    assert owseg.check(root) == clean
    assert clean.classes == {"nut": 1}


def test_a_copied_folder_is_read_and_not_the_original_that_its_path_names(tmp_path):
    add(tmp_path / "original", "a", "b", rows="")
    copy = add(tmp_path / "copy", "a", "b")
    write(copy / "train.txt", "./images/a.jpg")
    write(copy / "val.txt", "./images/b.jpg")
    write(copy / "data.yaml", "path: ../original\ntrain: train.txt\nval: val.txt\nnames: [nut]")
    assert splits(copy) == {"a": "train", "b": "val"}
    assert len(objects(copy)) == 1


def test_two_configs_that_disagree_are_an_error(tmp_path):
    add(tmp_path, "a")
    for name in ("cats", "dogs"):
        write(tmp_path / f"{name}.yaml", f"train: images\nnames: [{name}]")
    with pytest.raises(InputError, match=r"cats\.yaml, dogs\.yaml\)\. Name the one"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("config", "ids"),
    [
        ("names: [no, off, 010]", {"no": 1, "off": 2, "010": 3}),
        ("names: {2: b, '0': a}", {"a": 1, "b": 3}),
        ("names: [a, b, a]", {"a": 1, "b": 2, "a #3": 3}),
        ("nc: 3", {"0": 1, "1": 2, "2": 3}),
        (None, {"2": 3}),
    ],
)
def test_classes_keep_their_names_and_places(tmp_path, config, ids):
    add(tmp_path, "a", rows="2" + SQUARE[1:])
    if config:
        write(tmp_path / "data.yaml", config)
    assert read_dataset(tmp_path).class_ids == ids


def test_labels_may_lie_beside_the_photos_but_captions_are_none(tmp_path):
    add(tmp_path, "train/a", "val/b", images=".", labels=".")
    assert splits(tmp_path) == {"a": "train", "b": "val"}
    write(tmp_path / "data.yaml", "train: val\nval: train\nnc: 1")
    assert splits(tmp_path) == {"a": "val", "b": "train"}
    add(tmp_path / "captioned", "a", rows="a photo of two nuts", images=".", labels=".")
    with pytest.raises(InputError, match="no annotations"):
        read_dataset(tmp_path / "captioned")


@pytest.mark.parametrize(
    ("ends", "scores"),
    [
        (["0.9"], [0.9]),
        (["0.9", "1"], [0.9, 1]),
        (["7"], None),
        (["1"], None),
        (["0.9 7"], [0.9]),
        (["0.9 1", "0.8 2"], [0.9, 0.8]),
        (["0.9 0", "1 2.000000"], [0.9, 1]),
    ],
)
def test_scores_and_track_ids_are_no_corners(tmp_path, ends, scores):
    found = objects(add(tmp_path, "a", rows="\n".join(f"{SQUARE} {end}" for end in ends)))
    assert found.masks.areas().tolist() == [400] * len(ends)
    assert (None if found.scores is None else found.scores.tolist()) == scores


def test_other_files_tell_whether_a_last_1_is_a_track_id(tmp_path):
    add(tmp_path, "a", rows=f"{SQUARE} 0.9 1")
    with pytest.raises(InputError, match="a point or a score and a track id"):
        objects(tmp_path)
    assert objects(add(tmp_path, "b", rows=f"{SQUARE} 0.9 2")).boxes.tolist() == [[10, 10, 30, 30]]
    assert objects(add(tmp_path, "b")).boxes[0, 3] > 45
    frames = add(tmp_path / "frames", *"abcde", rows=f"{SQUARE} 0.9 1")
    assert objects(frames).scores.tolist() == [0.9]
    whole = add(tmp_path / "whole", "a", rows="0 0 0 1 0 1 1 0 1")
    assert objects(whole).masks.areas().tolist() == [5000]


@pytest.mark.parametrize(
    ("config", "row"),
    [
        ("kpt_shape: [3, 2]", "0 0.2 0.4 0.2 0.4 0.1 0.2 0.3 0.2 0.2 0.6"),
        ("", "0 0.2 0.4 0.2 0.4 0.1 0.2 2 0.3 0.2 1 0 0 0"),
        ("task: obb", "0 0.2 0.2 0.3 0.4 0.2 0.6 0.1 0.4"),
        ("", "0 0.2 0.2 0.3 0.4 0.2 0.6 0.1 0.4\n" * 10),
        ("", "0 0.2 0.4 0.2 0.4 0.9 3"),
    ],
)
def test_poses_and_boxes_are_regions_to_ignore(tmp_path, config, row):
    write(add(tmp_path, "a", rows=row) / "data.yaml", f"names: [nut]\n{config}")
    found = objects(tmp_path)
    assert found.is_crowd.all()
    assert not found.masks.areas().any()
    assert found.boxes[0] == pytest.approx([10, 10, 30, 30])


def test_rows_that_are_no_shape_are_counted_and_block_nothing(tmp_path):
    report = owseg.check(add(tmp_path, "a", rows=f"0 0.9\n0\n0 0.5 0.5 0.2 0.2 -0.7\n{SQUARE}"))
    assert (report.instances, report.errors) == (1, 0)
    assert [problem.cause for problem in report.problems] == [
        "a row has too few numbers for a box or a polygon, and is left out (2 in all)",
        "a box with an angle is no outline, and is left out",
    ]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("a: &a [x]\nnames: [" + "*a, " * 101 + "]", "over 100 aliases"),
        ("names: " + "[" * 5000, "20 levels of nesting"),
        ("a: &a [x]\nnames: [*a]", "write its names as"),
        ("names: [a]\ntrain: {a: b}", "neither a path nor"),
        ("nc: 999999999", "its nc is not"),
        ("names: [a", "not valid YAML"),
    ],
    ids=range(6),
)
def test_a_faulty_config_is_refused(tmp_path, config, cause):
    write(add(tmp_path, "a") / "data.yaml", config)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "keypoints",
    [
        "0.4 0.4 1 0.6 0.4 1 0 0 0 0.5 0.6 1",
        " ".join(f"{0.4 + i % 2 / 20} {0.3 + i / 50} {0.99 - i / 100}" for i in range(17)),
    ],
    ids=["flags of 0 and 1", "confidences"],
)
def test_poses_are_known_without_a_config(tmp_path, keypoints):
    report = owseg.check(add(tmp_path, "a", rows=f"0 0.5 0.5 0.4 0.4 {keypoints}"))
    assert (report.instances, report.crowds, report.errors) == (0, 1, 0)


def test_long_outlines_are_not_taken_for_poses(tmp_path):
    random = np.random.default_rng(0)
    for i in range(30):
        angles = np.linspace(0, 2 * np.pi, 28, endpoint=False) + random.random()
        radii = random.uniform(0.05, 0.2) * random.uniform(0.5, 1, 28)
        points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii[:, None]
        row = " ".join(map(str, (points + random.uniform(0.3, 0.7, 2)).ravel()))
        assert owseg.check(add(tmp_path / str(i), "a", rows=f"0 {row}")).instances == 1


def test_an_object_in_no_track_keeps_its_outline(tmp_path):
    (sample,) = read_dataset(add(tmp_path, "a", rows=f"{SQUARE} 0.9 -1"), True).samples
    assert (sample.objects.masks.areas().tolist(), sample.objects.scores.tolist()) == ([400], [0.9])


def test_lists_may_quote_their_paths_or_name_label_files(tmp_path):
    add(tmp_path, "a b", "c")
    write(tmp_path / "train.txt", '"C:\\set\\images\\a b.jpg"\n')
    write(tmp_path / "val.txt", "/content/labels/c.txt\n")
    write(tmp_path / "data.yaml", "train: train.txt\nval: val.txt\nnames: [nut]")
    assert splits(tmp_path) == {"a b": "train", "c": "val"}


def test_with_only_a_test_split_the_rest_is_trained_on(tmp_path):
    add(tmp_path, "all/a", "test/b")
    write(tmp_path / "data.yaml", "train: images/all\nval: images/all\ntest: images/test\nnc: 1")
    assert [each.path.stem for each in read_dataset(tmp_path, True, "train").samples] == ["a"]


def test_other_yaml_gets_the_list_of_formats(tmp_path):
    with pytest.raises(InputError, match=r"owseg reads .*LabelMe"):
        owseg.check(write(tmp_path / "notes.yaml", "epochs: 3"))
