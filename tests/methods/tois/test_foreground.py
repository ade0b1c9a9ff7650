import math

import pytest
import torch
import torch.nn.functional as F

from batches import make_batch, make_target
from owseg.methods.mask2former.matcher import GridTargets
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.query_masks import QueryMasks
from owseg.methods.tois.foreground import DilatedBlock, OctaveConv
from owseg.methods.tois.losses import (
    consistency_loss,
    consistency_weights,
    foreground_loss,
    merge_instances,
)

NO_PADDING = Padding((64, 64), "cpu")


@torch.no_grad()
def test_every_octave_reads_every_other():
    torch.manual_seed(0)
    conv = OctaveConv([2, 3, 4], 8, 3)
    levels = [torch.randn(1, 2 + i, 16 >> i, 16 >> i) for i in range(3)]
    for i in range(3):
        changed = [*levels[:i], torch.randn_like(levels[i]), *levels[i + 1 :]]
        pairs = zip(conv(levels, NO_PADDING), conv(changed, NO_PADDING), strict=True)
        assert not any(torch.allclose(*pair) for pair in pairs)


@torch.no_grad()
def test_the_dilated_block_reaches_16_cells():
    block, spot = DilatedBlock(7), F.pad(torch.ones(1, 7, 1, 1), (20, 20, 20, 20))
    block.activation = torch.nn.Identity()
    reach = [int(row.nonzero().max()) - 20 for row in block(spot, NO_PADDING)[0, :, 20]]
    assert reach == [1, 2, 4, 8, 16, 16, 16]


@pytest.mark.parametrize("kind", ["crowd", "ignore"])
def test_the_foreground_is_the_union_and_a_crowd_or_an_ignore_box_does_not_count(kind):
    boxes, unknown = [(0, 0, 32, 32), (16, 0, 64, 32)], (0, 32, 32, 64)
    if kind == "crowd":
        target = make_target([*boxes, unknown], (64, 64), crowd=[False, False, True])
    else:
        target = make_target(boxes, (64, 64), ignore=[unknown])
    targets, logits = GridTargets(make_batch({}, target)), torch.zeros(1, 16, 16)
    # Of 256 cells, the top 128 are foreground and 64 more count.
    by_hand = math.log(2) + 1 - (2 * 64 + 1) / (96 + 128 + 1)
    assert foreground_loss(logits, targets).value() == pytest.approx(by_hand)
    logits[0, 8:, :8] = 9
    assert foreground_loss(logits, targets).value() == pytest.approx(by_hand)


def test_merging_by_hand():
    # Two masks over two cells, of objects with the scores 1/2 and 3/4.
    masks = torch.tensor([[[[0.0, -40]], [[40.0, -40]]]])
    objects = torch.tensor([[0, math.log(3)]])
    assert merge_instances(masks, objects)[0, 0] == pytest.approx([1 - 0.75 * 0.25, 0], abs=1e-5)


@pytest.mark.parametrize(("wanted", "sign"), [(1.0, -1), (0.0, 1)])
def test_the_consistency_loss_by_hand_and_it_moves_only_the_objectness(wanted, sign):
    # One mask fills the image. Its odds of 10 to 3 are 1 to 3 once they are calibrated.
    maps, embeddings = torch.ones(1, 1, 8, 8), torch.full((1, 1, 1), 9.0)
    objectness, foreground = torch.tensor([[math.log(10 / 3)]]), torch.full((1, 8, 8), wanted)
    for each in (maps, embeddings, objectness, foreground):
        each.requires_grad_()
    queries = QueryMasks({8: maps}, NO_PADDING, embeddings, objectness, torch.ones(1, 1).bool())
    loss = consistency_loss(queries, foreground, torch.ones(1, 16, 16)).value()
    assert loss.item() == pytest.approx(-math.log(0.25 if wanted else 0.75), abs=1e-3)
    loss.backward()
    assert objectness.grad.sign() == sign
    assert maps.grad is embeddings.grad is foreground.grad is None


@pytest.mark.parametrize(("is_complete", "elsewhere"), [(True, 1), (False, 0.25)])
def test_consistency_spares_what_may_be_an_unlabelled_object(is_complete, elsewhere):
    ignore = [(0, 32, 32, 64)]
    target = make_target([(0, 0, 64, 32)], (64, 64), ignore=ignore, is_complete=is_complete)
    weights = consistency_weights(GridTargets(make_batch({}, target)), 0.25)
    assert weights[0, 4::8, 4::8].tolist() == [[1, 1], [0, elsewhere]]


def test_the_dilated_blocks_gradients_are_right_under_mixed_precision():
    torch.manual_seed(0)
    block, gradients = DilatedBlock(20), []
    maps = torch.randn(2, 20, 60, 80).contiguous(memory_format=torch.channels_last)
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            loss = (block(maps, NO_PADDING).float() * maps).sum()
        gradients.append(torch.cat(torch.autograd.grad(loss, [c.weight for c in block.convs])))
    assert (gradients[1] - gradients[0]).norm() < 0.1 * gradients[0].norm()
