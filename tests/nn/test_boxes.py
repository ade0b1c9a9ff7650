"""Box arithmetic against torchvision's."""

import pytest
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from owseg.nn.boxes import apply_deltas, best_match, clip, deltas_between, generalized_iou


@pytest.fixture
def two_sets():
    start, sides = torch.rand(2, 2, 20, 2, generator=torch.Generator().manual_seed(0)) * 40
    return torch.cat([start, start + 1 + sides], dim=2)


def test_deltas(two_sets):
    boxes, targets = two_sets
    deltas = deltas_between(boxes, targets)
    torch.testing.assert_close(deltas, BoxCoder((1, 1, 1, 1)).encode_single(targets, boxes))
    torch.testing.assert_close(apply_deltas(boxes, deltas), targets, atol=1e-4, rtol=0)


def test_overlaps(two_sets):
    torch.testing.assert_close(best_match(*two_sets), tuple(ops.box_iou(*two_sets).max(dim=1)))
    expected = ops.generalized_box_iou(*two_sets).diagonal()
    torch.testing.assert_close(generalized_iou(*two_sets), expected)


def test_clipped_boxes_keep_a_pixel_inside_the_image():
    boxes = torch.tensor([[[-5, 3, 99, 4.5], [70, 40, 80, 50], [torch.nan] * 4]])
    assert clip(boxes, (32, 64)).tolist() == [[[0, 3, 64, 4.5], [63, 31, 64, 32], [0, 0, 1, 1]]]
