"""The ideas of GGN, worked by hand."""

import numpy as np
import pytest
import torch

from batches import make_batch, make_target
from owseg.core.regions import Candidates
from owseg.methods.ggn.affinity import affinity_loss, affinity_targets
from owseg.methods.ggn.interleaving import interleaved
from owseg.methods.ggn.regions import ranked_regions


def test_affinity_targets_and_their_loss():
    targets, is_known = affinity_targets(torch.tensor([[1, 1, 2, 0, 0]]).expand(3, 5))
    assert targets[1].tolist() == [1, 5 / 8, 2 / 8, 5 / 8, 1]
    assert is_known[1].tolist() == [True, True, True, True, False]

    # The second image only pads the first, whose objects reach its lower edge.
    batch = make_batch(
        {}, make_target([(0, 0, 4, 6), (4, 0, 6, 6)], (6, 10)), make_target([], (8, 10))
    )
    together = (1 + 5 / 8 + 2 / 8 + 5 / 8) / 4
    expected = np.log(2) * (0.05 * together + 1 - together)
    assert affinity_loss(torch.zeros(2, 4, 5), batch).value() == pytest.approx(expected)


def test_regions_rank_by_affinity_inside_less_that_on_their_outline():
    affinity = np.ones((60, 90), np.float32)
    for left, outline in ((5, 0.6), (50, 0.1)):
        affinity[15:45, left : left + 30] = outline
        affinity[16:44, left + 1 : left + 29] = 1
    found = ranked_regions(affinity, (60, 90), 10)
    boxes = found.masks((60, 90), (60, 90)).boxes()
    (clear,), (faint,) = (np.flatnonzero(np.abs(boxes[:, 0] - x) <= 1) for x in (50, 5))
    assert np.abs(boxes[[clear, faint]] - [[50, 15, 80, 45], [5, 15, 35, 45]]).max() <= 1
    assert clear < faint
    assert found.scores[[clear, faint]] == pytest.approx([0.95, 0.7], abs=0.06)
    # The third is all around the clear one. The whole image is on the frame.
    assert len(boxes) == 3


def test_regions_follow_the_masks_of_their_rank_and_take_their_scores():
    def numbered(first, scores):
        regions = np.arange(first, first + len(scores))[:, None].repeat(4, axis=1)
        return Candidates([np.ones((1, 1))] * len(scores), regions, np.array(scores))

    both = interleaved(numbered(0, [0.9, 0.4]), numbered(10, [0.7, 0.6, 0.5]))
    assert both.regions[:, 0].tolist() == [0, 10, 1, 11, 12]
    assert both.scores.tolist() == [0.9, 0.9, 0.4, 0.4, 0]
