import math

import pytest
import torch

from builders import rectangles
from owseg import Masks
from owseg.methods.udos.sam.mask_heads import RegionMasks
from owseg.methods.udos.sam.objective import mask_losses
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.example import Example
from owseg.nn.losses import assign_cells, negative_weights
from owseg.nn.pyramid import FeaturePyramid

# The photo is twice the size of the input.
EXAMPLE = Example(
    features={},
    size=(64, 64),
    boxes=torch.tensor([[0.0, 0, 16, 32]]),
    masks=Masks.from_dense(rectangles([(0, 0, 32, 64)], (128, 128))),
    crowd_boxes=torch.tensor([[40.0, 40, 64, 64]]),
)


def test_a_part_counts_fully_an_unlabelled_thing_less_and_a_crowd_not():
    boxes = torch.tensor([[2.0, 2, 8, 8], [30, 0, 40, 10], [50, 50, 60, 60]])
    assert negative_weights(boxes, EXAMPLE, 0.25).tolist() == [1, 0.25, 0]


def test_cells_inside_a_target_are_graded_against_its_best():
    boxes = torch.tensor([[0.0, 0, 16, 16], [0, 0, 16, 8], [0, 0, 16, 32]])
    centres = torch.tensor([[4.0, 4], [12, 4], [28, 4]])
    _, fit = assign_cells(
        ScoredBoxes(boxes, torch.zeros(3), torch.zeros(3)), centres, EXAMPLE.boxes
    )
    # The IoUs are 1/2, 1/4 and 1, but the last cell lies outside.
    assert fit.tolist() == pytest.approx([0.5, 0.5 / 2**4, 0])


def test_mask_iou_counts_what_lies_outside_the_window():
    # The window is the top half of the object, and is predicted as full.
    masks = RegionMasks([torch.full((4, 4), 30.0)], torch.tensor([[0.0, 0, 16, 16]]), torch.ones(1))
    losses = mask_losses(masks, [0], EXAMPLE)
    estimate = 1 / (1 + math.exp(-1))
    assert losses["mask"].item() == pytest.approx(0, abs=1e-6)
    assert losses["mask_iou"].item() == pytest.approx(-math.log(estimate * (1 - estimate)) / 2)


def test_boxes_are_pooled_from_their_own_level_and_keep_their_order():
    levels = [
        torch.full((1, 1, 256 // stride, 256 // stride), 1.0 * stride) for stride in (8, 16, 32)
    ]
    boxes = torch.tensor([[0.0, 0, side, side] for side in (250, 20, 150, 100)])
    assert FeaturePyramid({}, levels, (256, 256)).pool(boxes, 1).flatten().tolist() == [
        32,
        8,
        16,
        8,
    ]
