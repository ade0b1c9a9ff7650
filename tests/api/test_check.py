import json

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import awkward_masks, coco_rle, write_awkward, write_json
from owseg import InputError, UsageError
from owseg.core.sample import Dataset
from owseg.datasets.classes import VOC, seen_classes
from owseg.datasets.loading import read_dataset


@pytest.fixture
def data(tmp_path):
    return write_awkward(tmp_path / "in")


@pytest.fixture
def content(data):
    return json.loads(data.read_bytes())


def test_every_problem_is_listed_with_its_file_and_record(data, content):
    first, second, third, fourth, _ = content["annotations"]
    first["segmentation"]["counts"] = [1, 2]
    second |= {"id": 0, "segmentation": [[0, 0, 4, 4], [1, 1, 3, 1, 3, 3]]}
    third |= {"id": 0, "segmentation": [], "bbox": [1, 1, 2, 2]}
    fourth["image_id"] = 9
    content["images"] += [
        content["images"][0],
        {"id": 7, "file_name": "gone.jpg", "height": 1, "width": 1},
    ]
    content["images"][1]["width"] = 64
    photo = data.parent / "images/a.jpg"
    photo.write_bytes(photo.read_bytes()[:900])
    report = owseg.check(write_json(data, content))
    assert (report.images, report.instances, report.crowds) == (4, 2, 1)
    assert {problem.file for problem in report.problems} == {str(data)}
    expected = [
        ("error", "annotations[3]", "image 9 is not among"),
        ("warning", "annotations", "1 repeat an id"),
        ("error", "annotations[0]", "covers 3 pixels"),
        ("warning", "annotations[1]", "under three points"),
        ("warning", "annotations[2]", "has no mask"),
        ("error", "image b/a.png", "is 63x41, but its annotations are for 64x41"),
        ("error", "image a.jpg", "truncated"),
        ("error", "image gone.jpg", "is not in"),
    ]
    for problem, (severity, record, cause) in zip(report.problems, expected, strict=True):
        assert (problem.severity, problem.record, cause in problem.cause) == (
            severity,
            record,
            True,
        )
    with pytest.raises(InputError, match=r"annotations\[3\].*\nThere are 4 more errors"):
        owseg.evaluate(data, model="default")


@pytest.mark.parametrize("ids", [[0, 1, 2, 3, 4], [7] * 5, list("abcde")])
def test_odd_annotation_ids_score_as_clean_ones(data, content, tmp_path, ids):
    results = write_json(tmp_path / "results.json", content["annotations"])
    content["annotations"] = [
        each | {"id": i} for each, i in zip(content["annotations"], ids, strict=True)
    ]
    scores = owseg.evaluate(write_json(data, content), predictions=results)
    assert (scores.objects, scores.mask["AR@10"]) == (5, 100)
    # One budget for the image, though the objects are of three classes.
    assert scores.mask["AR@1"] == 20


@pytest.mark.parametrize(
    ("file_mark", "record_mark"),
    [
        ({"licenses": [{"name": "", "id": 0, "url": ""}]}, {}),
        ({}, {"attributes": {"occluded": False}}),
        (
            {
                "categories": [
                    {"id": i, "name": "a", "supercategory": "common-objects"} for i in range(3)
                ]
            },
            {},
        ),
    ],
)
def test_masks_that_a_tool_flagged_as_crowds_are_objects(
    data, content, caplog, file_mark, record_mark
):
    content["annotations"] = [
        each | record_mark | {"iscrowd": 1} for each in content["annotations"]
    ]
    write_json(data, content | file_mark)
    assert not read_dataset(data).samples[0].objects.crowd.any()
    assert "5 are read as objects" in caplog.text
    assert owseg.check(data, crowds="ignore").instances == 0


def test_other_crowds_are_ignored_aloud_unless_asked_for(data, content, caplog):
    content["annotations"][0]["iscrowd"] = 1
    assert read_dataset(write_json(data, content)).samples[0].objects.crowd.sum() == 1
    assert "1 of 5 annotations are crowds" in caplog.text
    assert owseg.check(data, crowds="objects").instances == 5
    with pytest.raises(UsageError, match="crowds"):
        owseg.check(data, crowds="yes")


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_photo_that_was_annotated_unrotated_never_passes_unremarked(data, tmp_path, orientation):
    path, exif = data.parent / "images/a.png", Image.Exif()
    pixels, exif[0x0112] = np.asarray(Image.open(path)), orientation
    Image.fromarray(pixels).save(path, exif=exif)
    (problem,) = owseg.check(data).problems
    assert (problem.severity, '`exif="ignore"`' in problem.cause) == (
        "error" if orientation > 4 else "warning",
        True,
    )
    sample = read_dataset(data, photos=True, exif="ignore").samples[0]
    assert np.array_equal(sample.photo(), pixels)
    assert (
        sample.photo_key() != read_dataset(data, photos=True, exif="ignore").samples[1].photo_key()
    )
    owseg.convert(data, tmp_path / "out", formats="cvat", exif="ignore")
    assert np.array_equal(read_dataset(tmp_path / "out", photos=True).samples[0].photo(), pixels)


def test_limits_are_refused_before_anything_is_read(data, content):
    content["images"][0] |= {"height": 10**5, "width": 10**5}
    assert "to 2,000 megapixels" in owseg.check(write_json(data, content)).problems[0].cause
    with data.open("r+b") as file:
        file.truncate(9 * 10**9)  # Sparse: it takes no room.
    with pytest.raises(InputError, match="is over 8 GB"):
        owseg.check(data)
    data.unlink()


def test_two_paths_from_another_machine_cannot_share_a_photo(data, content):
    content["images"][0]["file_name"], content["images"][1]["file_name"] = (
        "C:\\x\\a.png",
        "C:\\y\\a.png",
    )
    assert (
        "is also taken for C:/x/a.png" in owseg.check(write_json(data, content)).problems[0].cause
    )


def test_without_drops_what_overlaps_the_other_dataset_by_over_half(data, content, tmp_path):
    half, most = np.zeros((2, 41, 63), bool)
    half[5:10, 3:13], most[:] = True, awkward_masks()[1] & (np.arange(63) > 24)
    content["annotations"] = [
        {"image_id": 0, "segmentation": coco_rle(mask)} for mask in (half, most)
    ]
    kept = (
        read_dataset(data, without=write_json(tmp_path / "coco.json", content)).samples[0].objects
    )
    assert np.array_equal(kept.masks.dense(), awkward_masks()[[0, 2, 3, 4]])


def test_splits_by_name(tmp_path):
    dataset = Dataset(tmp_path, [], ("truck", *VOC, "hat"))
    assert seen_classes("voc", dataset) == VOC
    assert seen_classes("non-voc", dataset) == ("truck", "hat")
    with pytest.raises(UsageError, match="no class named 'rider'"):
        seen_classes("cityscapes", dataset)


def test_a_plot_clears_up_after_a_killed_one(data, tmp_path):
    ours, other = (tmp_path / f".{name}.svg.0a1b2c3d.partial" for name in ("recall[1]", "recall1"))
    ours.touch()
    other.touch()
    owseg.evaluate(data, predictions=data, plot=tmp_path / "recall[1].svg")
    assert (ours.exists(), other.exists()) == (False, True)


def test_recall_against_budget_is_plotted(data, tmp_path):
    owseg.evaluate(data, predictions=data, plot=tmp_path / "recall.svg")
    assert "Protocol oln, all classes, 5 objects" in (tmp_path / "recall.svg").read_text()
    with pytest.raises(UsageError, match="exists"):
        owseg.evaluate(data, predictions=data, plot=tmp_path / "recall.svg")
    owseg.evaluate(data, predictions=data, plot=tmp_path / "recall.png")
    assert Image.open(tmp_path / "recall.png").size == (900, 600)
