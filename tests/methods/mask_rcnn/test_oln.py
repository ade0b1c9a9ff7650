import pytest
import torch

from batches import make_batch, make_target
from owseg.methods.mask_rcnn.anchors import AnchorGrid
from owseg.methods.mask_rcnn.oln import CenternessRpn, centerness
from owseg.methods.mask_rcnn.rpn import AnchorOutputs


def test_centerness():
    points = torch.tensor([[5.0, 10], [2, 10], [2, 4], [0, 10], [12, 30]])
    values = centerness(points, torch.tensor([[0.0, 0, 10, 20]]).expand(5, 4))
    assert values.tolist() == pytest.approx([1, 0.5, 0.25, 0, 0])


def test_the_losses_on_three_anchors():
    # The anchors' IoUs with the target are 2/3, 1/9 and 0: the best, neither, and far.
    columns, rows = torch.tensor([[0.0, 10], [10, 20], [40, 50]]), torch.tensor([[0.0, 10]])
    grid, rpn = AnchorGrid(columns, rows, (1, 1)), CenternessRpn(4, [10], [1])
    # The first anchor predicts (2, 0, 7, 10), which is half of the target.
    deltas = torch.tensor([0.6, 1, 0.4, 1]).log().expand(1, 3, 4)
    logits = torch.tensor([[0.9, 0.8, 0.1]]).logit()
    outputs = AnchorOutputs([grid], grid.boxes(), torch.ones(1, 3).bool(), logits, deltas, [3])
    losses = rpn.losses(outputs, make_batch({}, make_target([(2, 0, 12, 10)])))
    assert losses["box"].value() == pytest.approx(10 * 0.5 / 3)
    assert losses["centerness"].value() == pytest.approx((0.9 - (3 / 7) ** 0.5 + 0.1) / 3)
    (proposals,) = rpn.proposals(outputs, [(64, 96)], 2)
    assert proposals.scores["objectness"].tolist() == pytest.approx([0.9, 0.8])
