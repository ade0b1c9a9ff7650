import numpy as np
import pytest

from builders import instances
from owseg.core.regions import Candidates
from owseg.model import Model
from owseg.postprocess.selection import (
    confident,
    prefer_stable_duplicates,
    rank_proposals,
    whole_objects,
)
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner

PERSON, ARM, TIE = (0, 0, 40, 100), (0, 20, 10, 60), (18, 20, 22, 50)
SURE_SCORE = 0.55
SURE, UNSURE = SURE_SCORE + 0.05, SURE_SCORE - 0.05


def kept(*scored_boxes):
    boxes, scores = zip(*scored_boxes, strict=True)
    return [tuple(box) for box in whole_objects(instances(boxes, scores=scores), SURE_SCORE).boxes]


def test_a_tie_stays_and_an_arm_goes():
    assert kept((PERSON, 0.9), (ARM, UNSURE), (TIE, SURE)) == [PERSON, TIE]


def test_a_part_goes_though_it_outscores_its_whole():
    assert kept((ARM, UNSURE), (PERSON, UNSURE - 0.01)) == [PERSON]


def test_a_clump_of_objects_goes():
    three = [(left, 0, left + 30, 30) for left in (0, 32, 64)]
    assert kept(*((box, 0.9) for box in three), ((0, 0, 94, 30), UNSURE)) == three


def test_a_table_does_not_swallow_what_lies_on_it():
    three = [(left, 10, left + 10, 20) for left in (10, 40, 70)]
    assert kept(*((box, UNSURE) for box in three), ((0, 0, 100, 50), UNSURE - 0.01)) == three


def test_a_backdrop_goes_but_a_close_up_stays():
    frame = (0, 0, 100, 95)
    assert kept((TIE, 0.9), (frame, 0.8), (ARM, UNSURE)) == [TIE, ARM]
    assert kept((frame, 0.9), (TIE, 0.8), (ARM, UNSURE)) == [frame, TIE]


@pytest.mark.parametrize("seed", range(20))
def test_no_two_objects_overlap_by_over_a_half(seed):
    random = np.random.default_rng(seed)
    boxes = np.hstack([random.integers(0, 40, (30, 2)), random.integers(41, 100, (30, 2))])
    dense = whole_objects(instances(boxes, scores=random.random(30)), SURE_SCORE).masks.dense()
    iou = (dense[:, None] & dense).sum(axis=(2, 3)) / (dense[:, None] | dense).sum(axis=(2, 3))
    assert len(dense) > 1
    assert np.triu(iou, 1).max() <= 0.5


def test_doubtful_and_blurred_masks_are_not_confident():
    sharp, blurred = np.float32([[5, 5, -5]]), np.float32([[5, 0.5, -0.5]])
    candidates = Candidates([sharp, blurred, sharp], np.zeros((3, 4)), np.array([0.8, 0.7, 0.2]))
    assert confident(candidates, 0.5).scores.tolist() == [0.8]


def test_the_more_stable_of_two_duplicates_takes_the_better_score():
    candidates = instances([(0, 20, 40, 100), PERSON, TIE], scores=[0.7, 0.6, 0.5])
    assert prefer_stable_duplicates(candidates, np.array([0.7, 0.95, 1])).scores.tolist() == [
        0.6,
        0.7,
        0.5,
    ]


def test_a_repeated_proposal_sinks_and_an_empty_one_goes():
    # The second has an IoU of 0.8 with the first, halfway from 0.6 to 1, and so loses 25%.
    boxes = [PERSON, (0, 0, 40, 80), TIE, (0, 0, 0, 0)]
    ranked = rank_proposals(instances(boxes, scores=[0.9, 0.8, 0.7, 1]))
    assert ranked.scores.tolist() == pytest.approx([0.9, 0.7, 0.6])
    assert len(whole_objects(instances([], scores=[]), SURE_SCORE)) == 0


def test_proposals_that_are_blurred_or_at_one_scale_only_sink():
    def find(pixels, count):
        """Both scales find the top left quarter, and the larger a blurred bottom right one too."""
        assert count == 250
        side, blurred = len(pixels), np.array([[2, 0.5], [0.5, 0.5]], np.float32)
        regions = np.array([[0, 0, 1, 1], [1, 1, 2, 2]], np.float32) * side / 2
        found = Candidates([np.full((2, 2), 2, np.float32), blurred], regions, np.full(2, 0.8))
        return found if side > 64 else found[[0]]

    settings = ImageSettings(image_size=64, second_zoom=2, candidates=2.5)
    model = Model("scales", settings, FakeRunner(find))
    found = model.predict(np.zeros((100, 100, 3), np.uint8), proposals=100)
    assert found.boxes.tolist() == [[0, 0, 50, 50], [0, 0, 50, 50], [50, 50, 100, 100]]
    # The best; its repeat; and one with a stability of a quarter that only one scale has.
    assert found.scores.tolist() == pytest.approx([0.8, 0.4, 0.2])
