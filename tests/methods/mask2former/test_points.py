import numpy as np
import pytest
import torch

from batches import make_batch, make_target
from owseg.methods.mask2former.matcher import GridTargets

SIZE, COUNT, FIRST = (64, 96), 400, torch.tensor([0])


def points_of(*targets):
    return GridTargets(make_batch({}, *targets), COUNT).points


def test_an_images_points_follow_its_seed_and_not_its_batch():
    small = make_target([(8, 8, 40, 24)], (32, 64), seed=1)
    torch.manual_seed(0)
    alone, together = points_of(small), points_of(make_target([], seed=2), small)
    in_pixels = together.points[1] * torch.tensor([96, 64])
    torch.testing.assert_close(in_pixels, alone.points[0] * torch.tensor([64, 32]))
    assert torch.equal(alone.labels, together.labels)
    assert not torch.equal(together.points[0], points_of(make_target([], seed=3)).points[0])


def test_labels_are_read_where_a_flipped_and_scaled_mask_lies():
    # More masks than one pass takes. In the input, each spans x from 56 to 96 and y from 0 to 20.
    found = points_of(make_target([(0, 0, 80, 40)] * 20, photo=(128, 192), is_flipped=True))
    x, y = (found.points[0] * torch.tensor([96, 64])).numpy().T
    across = np.interp(x, [55.5, 56.5, 95.5, 96.5], [0, 1, 1, 0])
    down = np.interp(y, [-0.5, 0.5, 19.5, 20.5], [0, 1, 1, 0])
    assert found.labels.numpy() == pytest.approx(np.tile(across * down, (20, 1)), abs=1e-4)


def test_the_uncertain_points_lie_along_the_predicted_edge_and_none_in_a_crowd():
    found = points_of(make_target([(0, 0, 48, 32), (0, 32, 96, 64)], crowd=[False, True]))
    # Each logit is the count of cells to the left of x = 48.
    ramp = (11.5 - torch.arange(24.0)).expand(1, 16, 24)
    logits, _, weights = (each.flatten() for each in found.most_uncertain(ramp, FIRST, FIRST))
    # The crowd leaves about 600 candidates, whose nearer half lies within about 6 cells.
    assert logits[:300].abs().max() < 7 < logits[300:].abs().max()
    assert weights[:300].all()
    assert weights[300:].mean() == pytest.approx(0.5, abs=0.15)
