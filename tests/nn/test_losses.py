import math

import pytest
import torch

from batches import make_target
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.losses import assign_cells, dense_box_losses, negative_weights


def test_a_box_counts_as_a_negative_by_where_it_lies():
    objects = {"boxes": [(0, 0, 20, 20), (60, 60, 100, 100)], "crowd": [False, True]}
    partial = make_target(size=(100, 100), ignore=[(40, 0, 60, 20)], **objects)
    complete = make_target(size=(100, 100), is_complete=True, **objects)
    # In the annotation, in the crowd, on the ignore box, a speck of it, and elsewhere.
    boxes = torch.tensor(
        [(0, 0, 9, 9), (70, 70, 80, 80), (42, 0, 60, 22), (40, 0, 44, 4), (0, 50, 20, 70.0)]
    )
    assert negative_weights(boxes, partial, 0.25).tolist() == [1, 0, 0, 0.25, 0.25]
    assert negative_weights(boxes, complete, 0.25).tolist() == [1, 0, 1, 1, 1]


def test_cells_inside_an_object_are_graded_against_its_best():
    boxes = torch.tensor([[0.0, 0, 16, 16], [0, 0, 16, 8], [0, 0, 16, 32]])
    centres = torch.tensor([[4.0, 4], [12, 4], [28, 4]])
    cells = ScoredBoxes(boxes, torch.zeros(3), torch.zeros(3))
    _, fit = assign_cells(cells, centres, make_target([(0, 0, 16, 32)]))
    # The IoUs are 1/2, 1/4 and 1, but the last cell lies outside.
    assert fit.tolist() == pytest.approx([0.5, 0.5 / 2**4, 0])


def test_dense_losses_by_hand_where_the_padding_teaches_nothing():
    centres = torch.tensor([[16.0, 16], [48, 16]])
    boxes = torch.tensor([[0.0, 0, 32, 24], [0, 0, 32, 32]]).repeat(2, 1, 1).requires_grad_()
    logits = torch.zeros(2, 2, requires_grad=True)
    # The first image ends before the second cell, and the second has no object.
    targets = [make_target([(0, 0, 32, 32)], (32, 32)), make_target([], (32, 64))]
    losses = dense_box_losses(ScoredBoxes(boxes, logits, logits), centres, targets, 0.25)
    totals = {name: (loss.total.item(), float(loss.count)) for name, loss in losses.items()}
    focal = math.log(2) * ((0.75 - 0.5) ** 2 + 2 * 0.25 * 0.5**2)
    assert totals["object"] == pytest.approx((2 * focal, 0.75))
    assert totals["box"] == pytest.approx((2 * 0.25 * 0.75, 0.75))
    assert totals["box_iou"] == pytest.approx((2 * 0.25, 1))
    sum(loss.total for loss in losses.values()).backward()
    assert logits.grad.bool().tolist() == [[True, False], [True, True]]
    assert boxes.grad.any(dim=2).tolist() == [[True, False], [False, False]]


def test_a_part_is_learned_at_its_objectness_and_a_crowded_image_weighs_less():
    box, centres = (0, 0, 32, 32), torch.tensor([[16.0, 16]])
    cells = ScoredBoxes(torch.tensor([[box]]).float(), torch.zeros(1, 1), torch.zeros(1, 1))
    # The cell's objectness is a half, and so is already right for this part.
    part = dense_box_losses(cells, centres, [make_target([box])], 0.25, [torch.tensor([0.5])])
    assert (part["object"].total, part["object"].count) == (0, 1)
    crowded = make_target([box] + [(60, 40, 70, 50)] * 39)
    assert dense_box_losses(cells, centres, [crowded], 0.25)["object"].count == 20 / 40
