"""Writing, and reading back. tests_with_peers/ reads with each tool's own library."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from PIL import Image
from pycocotools.coco import COCO

import owseg
from builders import (
    AWKWARD_LABELS,
    awkward_masks,
    coco_rle,
    mask_stacks,
    rectangles,
    write_awkward,
    write_json,
)
from owseg import Masks, UsageError
from owseg.datasets.loading import read_dataset
from owseg.formats.tools import label_studio_rle
from owseg.formats.writers import WRITERS

OF_PHOTOS = [name for name in WRITERS if not WRITERS[name].is_per_video]
READABLE = [name for name in OF_PHOTOS if name not in ("coco-results", "cutouts", "csv", "geojson")]


@pytest.fixture
def data(tmp_path):
    return write_awkward(tmp_path / "in")


def changed(data, **first):
    content = json.loads(data.read_bytes())
    content["annotations"][0] |= first
    return write_json(data, content)


@pytest.mark.parametrize("name", READABLE)
def test_every_pixel_and_label_comes_back(data, tmp_path, name):
    owseg.convert(data, tmp_path / "out", formats=name)
    report = owseg.check(tmp_path / "out")
    assert (report.images, report.instances, report.problems) == (3, 5, [])
    samples = read_dataset(tmp_path / "out", photos=True).samples
    (sample,) = (sample for sample in samples if len(sample.objects))
    assert np.array_equal(sample.objects.masks.dense(), awkward_masks())
    assert sample.objects.categories.tolist() == (
        ["object"] * 5 if name == "id-maps" else AWKWARD_LABELS
    )
    assert sample.path.read_bytes() == (data.parent / "images/a.png").read_bytes()
    assert len({sample.path for sample in samples}) == 3
    if name not in ("yolo", "id-maps"):
        assert sample.objects.scores == pytest.approx(0.9 - np.arange(5) / 8)


@pytest.mark.parametrize("name", ["coco", "coco-polygons"])
def test_pycocotools_reads_dataset_files_and_results(data, tmp_path, name):
    outputs = owseg.convert(data, tmp_path, formats=[name, "coco-results"]).outputs
    truth = COCO(outputs[name] if name == "coco" else outputs[name] / "instances.json")
    results = outputs["coco-results"] / "results.json"
    for coco in (truth, truth.loadRes(str(results))):
        assert np.array_equal(
            [coco.annToMask(each) for each in coco.anns.values()], awkward_masks()
        )
    assert (min(truth.cats), min(truth.anns), "info" in truth.dataset) == (0, 1, True)
    assert owseg.evaluate(data, predictions=results).mask["AP"] == pytest.approx(100)


def test_text_ids_are_numbered_in_a_dataset_file_and_restored_in_results(data, tmp_path):
    content = json.loads(data.read_bytes())
    content["images"][0]["id"] = "007"
    content["annotations"] = [
        each | {"image_id": "007", "id": "x"} for each in content["annotations"]
    ]
    owseg.convert(write_json(data, content), tmp_path, formats=["coco", "coco-results"])
    image = COCO(tmp_path / "instances.json").imgs[1]
    assert (image["source_id"], image["file_name"]) == ("007", "a.png")
    assert json.loads((tmp_path / "coco-results/results.json").read_bytes())[0]["image_id"] == "007"


def test_empty_masks_go_and_boxes_are_tight(data, tmp_path, caplog):
    owseg.convert(changed(data, bbox=[-3, -3, 90, 90]), tmp_path / "a", formats="coco")
    assert COCO(tmp_path / "a/instances.json").anns[1]["bbox"] == [3, 5, 10, 10]
    nothing = coco_rle(awkward_masks()[0] * False)
    assert (
        owseg.convert(
            changed(data, segmentation=nothing), tmp_path / "b", formats=OF_PHOTOS
        ).objects
        == 4
    )
    assert "1 annotations have no pixels" in caplog.text


@pytest.mark.parametrize(
    ("name", "crowds"), [("coco", 1), ("coco-polygons", 1), ("labelme", 1), ("yolo", 0)]
)
def test_a_crowd_never_becomes_an_object(data, tmp_path, name, crowds, caplog):
    owseg.convert(changed(data, iscrowd=1), tmp_path / "out", formats=name)
    report = owseg.check(tmp_path / "out")
    assert (report.instances, report.crowds) == (4, crowds)
    assert ("1 crowd regions are left out" in caplog.text) == (not crowds)


def test_in_an_id_map_the_smaller_mask_gets_the_pixel(data, tmp_path):
    everything = coco_rle(rectangles([(0, 0, 63, 41)], (41, 63))[0])
    owseg.convert(changed(data, segmentation=everything), tmp_path, formats="id-maps")
    ids = np.asarray(Image.open(tmp_path / "id-maps/masks/a.png"))
    assert (ids.dtype, ids[0, :2].tolist(), ids.min()) == (np.uint16, [4, 1], 1)


def test_a_cutout_has_the_photos_pixels_and_nothing_around_them(data, tmp_path):
    owseg.convert(data, tmp_path, formats="cutouts")
    photo, ring = np.asarray(Image.open(data.parent / "images/a.png")), awkward_masks()[1]
    expected = (np.dstack([photo, np.full(ring.shape, 255)]) * ring[..., None])[4:25, 20:41]
    assert np.array_equal(Image.open(tmp_path / "cutouts/a/2.png"), expected)


def test_label_studios_config_matches_its_tasks(data, tmp_path):
    owseg.convert(data, tmp_path, formats="label-studio", url_prefix="https://example.com/")
    brush = ElementTree.parse(tmp_path / "label-studio/config.xml").find("BrushLabels")
    task = json.loads((tmp_path / "label-studio/tasks.json").read_bytes())[0]
    regions = task["predictions"][0]["result"]
    assert task["data"]["image"] == "https://example.com/a.png"
    assert {(each["from_name"], each["to_name"]) for each in regions} == {
        (brush.get("name"), brush.get("toName"))
    }
    assert {each["value"]["brushlabels"][0] for each in regions} == {
        label.get("value") for label in brush
    }
    assert len({each["id"] for each in regions}) == 5


@given(mask_stacks)
def test_the_brush_code_round_trips(dense):
    masks = Masks.from_dense(dense)
    decoded = [
        label_studio_rle.decode(label_studio_rle.encode(*crop, masks.size), masks.size)
        for crop in masks.crops()
    ]
    assert np.array_equal(Masks(tuple(decoded), masks.size).dense(), dense)


def test_the_brush_code_splits_runs_that_are_too_long():
    # Before the one pixel lie exactly two of the longest runs, and after it one and a part.
    packed = label_studio_rle.encode(128, 0, np.ones((1, 1), bool), (200, 256))
    longest = f"111{2**16 - 1:016b}00000000"
    last = f"111{(72 * 256 - 1) * 4 - 2**16 - 1:016b}00000000"
    bits = "".join(f"{byte:08b}" for byte in packed)[53:]
    assert bits.startswith(2 * longest + "10001111111111" + longest + last)
    decoded = Masks((label_studio_rle.decode(packed, (200, 256)),), (200, 256))
    assert np.argwhere(decoded.dense()[0]).tolist() == [[128, 0]]


def test_the_brush_code_by_hand():
    # Two pixels: a run of four zeros, then the four literal values 9, 9, 9 and 200.
    head = f"{8:032b}00111" + "0010" + "0011" + "0111" + "1111"
    bits = head + "1 00 011 00000000  0 00 011 00001001 00001001 00001001 11001000".replace(" ", "")
    packed = np.packbits([int(bit) for bit in bits]).tolist()
    assert label_studio_rle.decode(packed, (1, 2)) == Masks.from_dense([[[0, 1]]]).counts[0]
    with pytest.raises(ValueError, match="covers 2 pixels, but the image has 3"):
        label_studio_rle.decode(packed, (1, 3))
    with pytest.raises(ValueError, match="ends before"):
        label_studio_rle.decode(packed[:-2], (1, 2))


def test_hostile_names_stay_inside_the_output_and_valid_xml(data, tmp_path):
    content = json.loads(data.read_bytes())
    content["images"][0]["file_name"] = "../../escape.png"
    content["categories"][0]["name"] = "bell\x07</label>"
    formats = [name for name in OF_PHOTOS if name != "cutouts"]
    owseg.convert(write_json(data, content), tmp_path / "x/out", formats=formats, photos=False)
    assert all(path.is_relative_to(tmp_path / "x/out") for path in tmp_path.rglob("escape*"))
    assert (
        ElementTree.parse(tmp_path / "x/out/cvat/annotations.xml").find("image/mask").get("label")
        == "bell\ufffd</label>"
    )


def test_earlier_output_is_refused(data, tmp_path):
    owseg.convert(data, tmp_path, formats="yolo")
    with pytest.raises(UsageError, match="already holds yolo"):
        owseg.convert(data, tmp_path, formats=["cvat", "yolo"])
    assert not (tmp_path / "cvat").exists()
