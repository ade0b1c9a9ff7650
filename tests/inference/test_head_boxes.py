"""An R-CNN's boxes reach the evaluator, while `Instances.boxes` stays tight around the masks."""

import numpy as np
import pytest

import owseg
from builders import instances
from owseg.core.regions import Candidates
from owseg.evaluation.metrics import score
from owseg.evaluation.protocols import PROTOCOLS
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner


def left_halves(*boxes):
    """Masks of 4 x 4 cells, with the border of two, that fill the left half of their box."""
    logits = np.full((len(boxes), 8, 8), -9, np.float32)
    logits[:, 2:6, 2:4] = 9
    boxes = np.array(boxes, np.float32)
    border = (boxes[:, 2:] - boxes[:, :2]) / 2
    scores = np.linspace(0.5, 0.4, len(boxes), dtype=np.float32)
    return Candidates.from_rois(logits, boxes + np.hstack([-border, border]), scores)


def proposals(found):
    """Predict on a photo of twice the input's size."""
    settings = ImageSettings(image_size=64, demote_repeats=False)
    model = owseg.Model("fake", settings, FakeRunner(lambda *_: found))
    return model.predict(np.zeros((128, 128, 3), np.uint8), proposals=9)


def test_box_recall_takes_the_heads_box():
    found = proposals(left_halves((16, 16, 48, 48)))
    assert found.boxes.tolist() == [[32, 32, 64, 96]]
    assert found.head_boxes.tolist() == [[32, 32, 96, 96]]
    scores = score([(instances([(32, 32, 96, 96)], (128, 128)), found)], PROTOCOLS["oln"])
    assert scores.box["AR@1"] == 100
    assert scores.mask["AR@1"] <= 10


def test_a_group_has_the_box_around_its_members_and_any_other_mask_its_tight_one():
    parts = left_halves((8, 8, 24, 24), (32, 40, 48, 56)).with_unions([[0, 1]])
    region = Candidates([np.ones((2, 2), np.float32)], np.array([[1, 2, 9, 6]]), np.array([0.9]))
    expected = [[2, 4, 18, 12], [16, 16, 48, 48], [16, 16, 96, 112], [64, 80, 96, 112]]
    assert proposals(Candidates.joined([parts, region])).head_boxes == pytest.approx(
        np.array(expected)
    )
    assert proposals(region).head_boxes is None
