"""Box arithmetic against torchvision's."""

import pytest
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from builders import rectangles
from owseg.nn.boxes import (
    apply_deltas,
    best_match,
    boxes_around,
    cells_within,
    clip,
    deltas_between,
    generalized_iou,
    nms_top_k,
)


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


def test_boxes_and_cells_convert_both_ways():
    boxes = [[1, 0, 4, 2], [0, 0, 0, 0], [4, 3, 6, 5]]
    masks = torch.from_numpy(rectangles(boxes, (5, 6)))
    assert boxes_around(masks).tolist() == boxes
    assert torch.equal(cells_within(torch.tensor(boxes), (5, 6)), masks.any(dim=0))


@pytest.mark.parametrize("iou", [0.02, 0.9])
def test_the_best_survivors_are_those_of_a_full_suppression(iou):
    # At the lower threshold, the better half of the boxes has too few survivors.
    start, scores = torch.rand(100, 3, generator=torch.Generator().manual_seed(0)).split(2, dim=1)
    start, scores = start * 40 + 1000 * (scores < 0.3), scores[:, 0]
    boxes = torch.cat([start, start + 30], dim=1)
    assert nms_top_k(boxes, scores, iou, 10).tolist() == ops.nms(boxes, scores, iou)[:10].tolist()
