import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from batches import make_batch, make_target
from builders import rectangles
from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.losses import object_loss, overlap_loss
from owseg.methods.mask2former.matcher import GridTargets, hungarian, mask_costs, match
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.query_masks import QueryMasks

SIZE = (64, 64)
LN2, LN3 = math.log(2), math.log(3)


def targets_of(boxes, **options):
    return GridTargets(make_batch({}, make_target(boxes, SIZE, **options)))


def queries_of(boxes, object_logits, with_boxes=False):
    """Make one image's queries, whose masks are these rectangles."""
    fine = torch.from_numpy(rectangles(np.array(boxes) // 4, (16, 16)))[None] * 40.0 - 20
    features, logits = {4: fine, 8: F.avg_pool2d(fine, 2)}, torch.tensor([object_logits])
    own = torch.tensor([boxes]).float() if with_boxes else None
    embeddings = torch.eye(len(boxes))[None]
    return QueryMasks(features, Padding(SIZE, "cpu"), embeddings, logits, logits.isfinite(), own)


def test_the_mask_loss_by_hand():
    # Probabilities of 3/4 and 1/2, against 1 and 0.
    logits, target = torch.tensor([[[LN3, 0]]]), torch.tensor([[[1.0, 0]]])
    entropy, dice = (math.log(4 / 3) + LN2) / 2, 1 - (2 * 0.75 + 1) / (1.25 + 1 + 1)
    assert overlap_loss(logits, target, torch.ones(1, 1, 2)) == pytest.approx([entropy + dice])
    only_first = math.log(4 / 3) + 1 - 2.5 / 2.75
    assert overlap_loss(logits, target, target) == pytest.approx([only_first])


def test_a_pairs_cost_is_the_loss_that_it_would_have():
    torch.manual_seed(0)
    logits, weights = 3 * torch.randn(2, 4, 5, 6), (torch.rand(2, 1, 5, 6) > 0.2).float()
    targets = torch.rand(2, 3, 5, 6) * weights
    pairs = torch.broadcast_tensors(logits[:, :, None], targets[:, None], weights[:, None])
    expected = overlap_loss(*(each.flatten(0, 2) for each in pairs))
    costs = mask_costs(logits.flatten(2), targets.flatten(2), weights.flatten(2).mT)
    torch.testing.assert_close(costs.flatten(), expected)


def test_matching_finds_the_cheapest_of_all_pairings_in_each_layer_and_image():
    torch.manual_seed(0)
    costs, counts = torch.rand(2, 4, 4, 5), [3, 0, 5, 4]
    matches = hungarian(torch.stack([costs, torch.ones_like(costs)], dim=1), counts)
    for layer, (images, queries, objects, pairs) in zip(costs, matches, strict=True):
        assert pairs == [3, 0, 4, 4]
        for image, count in enumerate(counts):
            own, is_own = layer[image, :, :count], images == image
            wide = own if count >= 4 else own.T
            pairings = itertools.permutations(range(wide.shape[1]), len(wide))
            least = min(wide[range(len(wide)), list(each)].sum() for each in pairings)
            found = own[queries[is_own], objects[is_own] - sum(counts[:image])]
            assert found.sum() == pytest.approx(least.item())


@pytest.mark.parametrize(
    ("with_boxes", "pairs"), [(False, {0: 1, 1: 2, 2: 0}), (True, {0: 1, 2: 0})]
)
def test_an_object_takes_the_more_confident_of_two_masks_and_never_a_far_box(with_boxes, pairs):
    left, right, small = (0, 0, 24, 24), (32, 32, 64, 64), (0, 48, 8, 56)
    queries = queries_of([right, left, left], [0.0, -1, 1], with_boxes)
    (found,) = match([queries], targets_of([left, right, small]), Mask2FormerConfig())
    assert dict(zip(found.queries.tolist(), found.objects.tolist(), strict=True)) == pairs


def test_the_objectness_loss_is_mask2formers_weighted_cross_entropy():
    logits, is_matched = [2.0, -1, 0.5, 0], torch.tensor([0, 1, 0, 0])
    two_classes = torch.tensor([[0, logit] for logit in logits])
    expected = F.cross_entropy(two_classes, is_matched, torch.tensor([0.1, 1]))
    queries, targets = queries_of([(0, 0, 8, 8)] * 4, logits), targets_of([(0, 0, 8, 8)])
    loss = object_loss([queries], is_matched.float()[None, None], targets, 0.25)
    assert loss.value() == pytest.approx(expected.item())


@pytest.mark.parametrize(("is_complete", "elsewhere"), [(False, 0.25), (True, 1)])
def test_a_query_in_a_crowd_is_no_negative(is_complete, elsewhere):
    boxes = [(0, 0, 24, 24), (32, 32, 64, 64)]
    targets = targets_of(boxes, crowd=[False, True], is_complete=is_complete)
    queries = queries_of([(0, 0, 24, 24), (40, 40, 56, 56), (32, 0, 64, 24)], [0.0, 0, 0])
    logits = queries.object_logits.requires_grad_()
    object_loss([queries], torch.zeros(1, 1, 3), targets, 0.25).total.backward()
    # The slope at a logit of 0 is a half, and an unmatched query weighs 0.1.
    assert (logits.grad[0] / 0.05).tolist() == pytest.approx([1, 0, elsewhere])


def test_a_dense_query_is_in_a_crowd_by_its_box_and_not_by_its_prior():
    outside, inside = (32, 0, 64, 24), (40, 40, 56, 56)
    targets = targets_of([(32, 32, 64, 64)], crowd=[True], is_complete=True)
    queries = queries_of([outside, inside], [0.0, 0], with_boxes=True)
    logits = queries.object_logits.requires_grad_()
    swapped = replace(queries, prior_boxes=queries.boxes.flip(1))
    object_loss([swapped], torch.zeros(1, 1, 2), targets, 0.25).total.backward()
    assert (logits.grad[0] / 0.05).tolist() == pytest.approx([1, 0])
