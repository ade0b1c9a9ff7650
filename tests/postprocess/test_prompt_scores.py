import numpy as np
import pytest

from builders import rectangles
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.postprocess.prompt_scores import prompt_scores

PART, WHOLE, BACKDROP = (20, 20, 30, 25), (20, 20, 60, 30), (0, 18, 100, 50)


def scores(points, labels, ious=(1, 1, 1), stability=(1, 1, 1)):
    masks = Masks.from_dense(rectangles([PART, WHOLE, BACKDROP], (50, 100)))
    offered = Instances.from_masks(masks, scores=ious)
    return prompt_scores(offered, np.array(stability), np.float64(points), np.array(labels))


def test_one_click_means_the_whole_object_and_neither_its_part_nor_the_backdrop():
    # The areas are as 1 : 8 : 64, and the backdrop reaches three sides.
    found = scores([(25, 22)], [1], ious=(1, 0.2, 1), stability=(1, 0.9, 1))
    assert found == pytest.approx([1 / 4, 0.9 * 0.6 / 2, 1 / 8])


def test_each_click_that_a_mask_contradicts_lowers_its_score():
    # The second click is on the part's last pixel, and the third on the first one beyond it.
    found = scores([(20, 20), (29.9, 24.9), (30, 24), (100, 50)], [1, 1, 0, 0], ious=(0.5, 1, 1))
    assert found == pytest.approx([0.5, 1 / 4, 1 / 16])


def test_a_box_means_the_mask_that_fills_it():
    found = scores([(20, 20), (60, 30)], [2, 3], ious=(1, 0.5, 1))
    assert found == pytest.approx([1 / 64, 0.5, 1 / 64])
