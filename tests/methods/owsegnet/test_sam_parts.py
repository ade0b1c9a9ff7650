import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

import owseg
from builders import coco_rle, instances, rectangles, save, write_json
from owseg.bottom_up.blobs import blob_centres
from owseg.core.masks import Masks
from owseg.datasets.loading import read_dataset
from owseg.methods.owsegnet.sam_masks import object_quality, outermost, solidity


def test_blobs_of_any_size_get_a_point_and_a_blank_image_none():
    image = Image.new("RGB", (320, 256), "grey")
    assert len(blob_centres(image)) == 0
    ImageDraw.Draw(image).circle((100, 128), 50, "red")
    ImageDraw.Draw(image).circle((261, 41), 4, "blue")
    for centre, radius in (((100, 128), 25), ((261, 41), 4)):
        assert np.linalg.norm(blob_centres(image)[:5] - centre, axis=1).min() < radius


def test_a_floor_a_blurred_mask_and_a_doubtful_one_are_no_objects():
    boxes = [(10, 10, 20, 20), (0, 30, 40, 40), (10, 10, 20, 20), (10, 10, 20, 20)]
    logits = np.where(rectangles(boxes, (40, 40)), 5, -5).astype(np.float32)
    logits[2, 10:15, 10:20] = 0.5
    quality = object_quality(logits, np.float32([0.9, 0.9, 0.9, 0.6]))
    assert quality.tolist() == pytest.approx([0.9, 0, 0, 0])


def test_only_whole_masks_outside_the_annotations_stay():
    whole, piece, repeat, labelled = (
        (0, 0, 40, 40),
        (5, 5, 15, 15),
        (0, 0, 40, 42),
        (60, 60, 90, 90),
    )
    found = instances([piece, whole, repeat, labelled], scores=[0.95, 0.9, 0.8, 0.99])
    assert outermost(found, instances([labelled]).masks).boxes.tolist() == [list(whole)]


def test_solidity_of_a_pixel_and_of_an_l():
    dense = rectangles([(3, 3, 4, 4), (0, 0, 20, 20)])
    dense[1, :10, 10:] = False
    assert solidity(Masks.from_dense(dense)).tolist() == pytest.approx([1, 300 / 350])


def test_sam_finds_the_coins_that_nobody_labelled(tmp_path):
    save(tmp_path / "coins.png", data.coins())
    top_row = rectangles([(0, 0, 384, 92)], data.coins().shape)[0]
    content = {
        "images": [{"id": 1, "file_name": "coins.png", "height": 303, "width": 384}],
        "categories": [{"id": 1, "name": "row"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "segmentation": coco_rle(top_row)}
        ],
    }
    run = owseg.parts(write_json(tmp_path / "coins.json", content), tmp_path / "out", source="sam")
    boxes = read_dataset(run.instances).samples[0].objects.boxes
    sides = boxes[:, 2:] - boxes[:, :2]
    assert 12 <= ((sides > 30) & (sides < 75)).all(axis=1).sum() <= 18
    assert (boxes[:, 1] > 80).all()
    assert json.loads(run.instances.read_text())["info"]["source"] == "sam"
