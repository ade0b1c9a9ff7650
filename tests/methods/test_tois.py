import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from builders import instances, rectangles
from owseg import OwsegError
from owseg.core.regions import Candidates
from owseg.methods.mask2former.query_decoder import MaskFeatures, QueryMasks
from owseg.methods.tois import losses
from owseg.methods.tois.collapse import ANNOTATED, PREDICTED, CollapseWatch
from owseg.methods.tois.config import ToisConfig
from owseg.methods.tois.foreground import DilatedBlock, OctaveConv
from owseg.methods.tois.model import Tois, merged
from owseg.methods.tois.objective import ToisObjective
from owseg.nn.teacher import novel, pseudo_labels
from owseg.training.data.examples import make_example

SIZE = (64, 64)
NO_BOXES = np.zeros((0, 4))
LN2, LN3 = math.log(2), math.log(3)


def example_of(boxes, features=None, **fields):
    features = features or {"any": torch.zeros(1)}
    return make_example(instances(boxes, SIZE, **fields), NO_BOXES, features, SIZE)


def queries_of(boxes, object_logits, with_boxes=False):
    """Queries whose masks are these rectangles."""
    cells = rectangles(np.array(boxes) // 4, (16, 16))
    features = MaskFeatures(torch.from_numpy(np.where(cells, 20.0, -20))[None])
    own = torch.tensor(boxes).float() if with_boxes else None
    return QueryMasks(features, torch.eye(len(boxes)), torch.tensor(object_logits), own)


@pytest.fixture
def build(tiny_tois_settings):
    def objective_and_features(**changes):
        known = {k: v for k, v in tiny_tois_settings.items() if k in ToisConfig.model_fields}
        config = ToisConfig(**known | changes)
        encoder = config.frozen_encoder()
        torch.manual_seed(0)
        features = encoder(torch.randint(256, (*SIZE, 3), dtype=torch.uint8))
        return ToisObjective(Tois(config, encoder)), features

    return objective_and_features


def test_the_mask_loss_by_hand():
    # Probabilities of 3/4 and 1/2, against 1 and 0.
    logits, target = torch.tensor([[[LN3, 0]]]), torch.tensor([[[1.0, 0]]])
    entropy, dice = (math.log(4 / 3) + LN2) / 2, 1 - (2 * 0.75 + 1) / (1.25 + 1 + 1)
    assert losses.overlap_loss(logits, target, torch.ones(1, 2)) == pytest.approx([entropy + dice])
    only_first = math.log(4 / 3) / 2 + 1 - 2.5 / 2.75
    assert losses.overlap_loss(logits, target, target[0]) == pytest.approx([only_first])


def test_a_pairs_cost_is_the_loss_that_it_would_have():
    torch.manual_seed(0)
    logits, targets = 3 * torch.randn(4, 5, 6), torch.rand(3, 5, 6)
    pairs = torch.broadcast_tensors(logits[:, None], targets[None])
    expected = losses.overlap_loss(*pairs, torch.ones(5, 6))
    costs = losses.mask_costs(logits.flatten(1), targets.flatten(1))
    assert torch.allclose(costs, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4)])
def test_matching_finds_the_cheapest_of_all_pairings(shape):
    torch.manual_seed(0)
    costs = torch.rand(shape)
    wide = costs if shape[0] <= shape[1] else costs.T
    pairings = itertools.permutations(range(max(shape)), min(shape))
    least = min(wide[range(min(shape)), list(each)].sum() for each in pairings)
    assert costs[losses.hungarian(costs)].sum() == pytest.approx(least)


def test_an_object_takes_the_surer_of_two_like_masks_and_never_a_far_box():
    left, right, small = (0, 0, 24, 24), (32, 32, 64, 64), (0, 48, 8, 56)
    example = example_of([left, right, small])

    def pairs(with_boxes):
        queries = queries_of([right, left, left], [0.0, -1, 1], with_boxes)
        found = losses.match(queries, losses.Targets.of(example), example, ToisConfig())
        return dict(zip(found.queries.tolist(), found.owners.tolist(), strict=True))

    assert pairs(with_boxes=False) == {0: 1, 1: 2, 2: 0}
    assert pairs(with_boxes=True) == {0: 1, 2: 0}


def test_the_objectness_loss_is_mask2formers_weighted_cross_entropy():
    logits = torch.tensor([2.0, -1, 0.5, 0])
    two_classes = torch.stack([torch.zeros(4), logits], dim=1)
    expected = F.cross_entropy(two_classes, torch.tensor([0, 1, 0, 0]), torch.tensor([0.1, 1]))
    assert losses.object_loss(logits, torch.tensor([1]), torch.ones(4)) == pytest.approx(expected)


def test_iou_objectness_learns_the_overlap_and_nothing_from_a_far_query():
    targets = losses.Targets.of(example_of([(0, 0, 32, 32)]))

    def loss(far_logit):
        # IoUs of 1, 1/4 and 0. The first two queries say 3/4.
        boxes = [(0, 0, 32, 32), (0, 0, 16, 16), (48, 48, 64, 64)]
        return losses.iou_loss(queries_of(boxes, [LN3, LN3, far_logit]), torch.tensor([0]), targets)

    by_hand = -(math.log(3 / 4) + math.log(3 / 4) / 4 + math.log(1 / 4) * 3 / 4) / 2
    assert [loss(-5.0), loss(5.0)] == pytest.approx([by_hand] * 2)


def test_the_foreground_is_the_union_and_a_crowd_is_neither():
    example = example_of(
        [(0, 0, 32, 32), (16, 0, 64, 32), (0, 32, 32, 64)], crowd=[False, False, True]
    )
    targets = losses.Targets.of(example)
    # Of 256 cells, the top 128 are foreground and 64 more count.
    by_hand = LN2 * 192 / 256 + 1 - (2 * 64 + 1) / (96 + 128 + 1)
    logits = torch.zeros(16, 16)
    assert losses.foreground_loss(logits, targets, example) == pytest.approx(by_hand)
    logits[8:, :8] = 9
    assert losses.foreground_loss(logits, targets, example) == pytest.approx(by_hand)


def test_a_query_in_a_crowd_is_no_negative():
    example = example_of([(0, 0, 24, 24), (32, 32, 64, 64)], crowd=[False, True])
    queries = queries_of([(0, 0, 24, 24), (40, 40, 56, 56), (32, 0, 64, 24)], [0.0, 0, 0])

    def weights(example):
        return losses.match(queries, losses.Targets.of(example), example, ToisConfig()).negative

    assert weights(example).tolist() == [1, 0, 0.25]
    assert weights(replace(example, is_complete=True)).tolist() == [1, 0, 1]


def test_both_merges_by_hand():
    # Two masks over two cells, of objects with the scores 1/2 and 3/4.
    masks, objects = torch.tensor([[[0.0, -40]], [[40.0, -40]]]), torch.tensor([0, LN3])
    assert merged(masks, objects, "noisy-or")[0] == pytest.approx([1 - 0.75 * 0.25, 0], abs=1e-5)
    by_hand = [1 / (1 + math.exp(-1.5)), 0.5]
    assert merged(masks, objects, "sigmoid-sum")[0] == pytest.approx(by_hand)


def test_the_consistency_loss_by_hand_and_its_gradient_reaches_both():
    estimate, foreground = (torch.tensor([[p]], requires_grad=True) for p in (0.25, 0.5))
    loss = losses.consistency_loss(estimate, foreground, torch.ones(1, 1))
    by_hand = (math.log(4) + math.log(4 / 3)) / 2 + 1 - (2 * 0.125 + 1) / (0.75 + 1)
    assert loss.item() == pytest.approx(by_hand, abs=1e-3)
    loss.backward()
    assert estimate.grad < 0 < foreground.grad


@torch.no_grad()
def test_every_octave_reads_every_other_and_the_block_reaches_16_cells():
    torch.manual_seed(0)
    conv, levels = (
        OctaveConv([2, 3, 4], 8, 3),
        [torch.randn(1, 2 + i, 16 >> i, 16 >> i) for i in range(3)],
    )
    for i in range(3):
        changed = conv([maps + (j == i) * torch.randn_like(maps) for j, maps in enumerate(levels)])
        assert [torch.allclose(*pair) for pair in zip(conv(levels), changed, strict=True)] == [
            0
        ] * 3
    block, spot = DilatedBlock(7), F.pad(torch.ones(1, 7, 1, 1), (20, 20, 20, 20))
    block.activation = torch.nn.Identity()
    reached = block(spot)[0, :, 20].nonzero()
    reach = [int((reached[reached[:, 0] == c, 1] - 20).max()) for c in range(7)]
    assert reach == [1, 2, 4, 8, 16, 16, 16]


def test_the_total_weighs_the_four_losses(build):
    ones = {f"{name}_weight": 1 for name in ("mask", "foreground", "consistency", "object")}

    def named(**weights):
        objective, features = build(query_start="learned", queries=1, **weights)
        return objective(example_of([(8, 8, 40, 40)], features))

    plain, paper = named(**ones), named()
    ratios = {name: (paper[name] / plain[name]).item() for name in plain}
    assert ratios == pytest.approx({"mask": 5, "foreground": 2, "consistency": 2, "object": 2})


@pytest.mark.parametrize("start", ["learned", "dense"])
@pytest.mark.parametrize("count", [0, 16])
def test_no_objects_or_more_than_queries_give_finite_losses(build, start, count):
    objective, features = build(query_start=start, queries=5, teacher=True, teacher_after=0)
    boxes = [(x, y, x + 16, y + 16) for x in range(0, 64, 16) for y in range(0, 64, 16)]
    total = sum(objective(example_of(boxes[:count], features)).values())
    total.backward()
    assert total.isfinite()
    assert all(w.grad.isfinite().all() for w in objective.parameters() if w.grad is not None)


def test_an_unlabelled_image_trains_both_branches_by_consistency_alone(build):
    objective, features = build()
    named = objective(replace(example_of([], features), is_labelled=False))
    assert list(named) == ["unlabelled_consistency"]
    named["unlabelled_consistency"].backward()
    network = objective.network
    assert network.foreground.head.weight.grad.any()
    assert network.decoder.judge.weight.grad.any()


@torch.no_grad()
def test_the_teacher_copies_the_student_and_then_trails_it(build):
    objective, _ = build(teacher=True, teacher_after=0.5, teacher_decay=0.9)
    student, teacher = (each.fine.bias for each in (objective.network, objective.teacher.network))
    seen = []
    for objective.progress, value in ((0.4, 10), (0.5, 20), (0.6, 1)):
        student.fill_(value)
        objective.finish_step({})
        seen.append(teacher[0].item())
    assert seen == pytest.approx([10, 11, 10])
    assert not any(weight is teacher for weight in objective.parameters())


def test_pseudo_labels_overlap_neither_an_annotation_nor_a_better_one():
    annotated = instances([(0, 0, 10, 10)]).masks
    # The first two have the IoUs 0.25 and 0.2 with it.
    boxes = [(0, 0, 5, 5), (0, 0, 10, 2), (50, 50, 60, 60), (52, 50, 62, 60), (0, 0, 0, 0)]
    kept = novel(instances(boxes, scores=[0.99, 0.85, 0.9, 0.95, 1]), annotated, 0.2)
    assert kept.boxes.tolist() == [[52, 50, 62, 60], [0, 0, 10, 2]]


def test_the_teacher_sees_the_intact_image_and_its_sure_masks_join_the_targets():
    class Teacher:
        def propose(self, features, size, count):
            assert list(features) == ["intact"]
            regions = np.array([(4, 4, 20, 20), (30, 30, 40, 40)], np.float32)
            return Candidates([np.ones((2, 2), np.float32)] * 2, regions, np.array([0.8, 0.79]))

    example = replace(example_of([]), is_flipped=True, unerased=lambda: {"intact": None})
    joined = example.with_objects(pseudo_labels(Teacher(), example, 0.8, 0.2))
    assert joined.boxes.tolist() == [[4, 4, 20, 20]]
    assert torch.equal(
        losses.Targets.of(joined).masks > 0.5, torch.tensor(rectangles([(1, 1, 5, 5)], (16, 16)))
    )


@pytest.mark.parametrize(
    ("annotated", "predicted", "verdict"),
    [(0.3, 0.01, "no"), (0.3, 0.97, "all"), (0.002, 0.001, None), (0.99, 0.995, None)],
)
def test_a_collapse_is_judged_against_the_annotations(annotated, predicted, verdict):
    watch, gauges = CollapseWatch(), {ANNOTATED: annotated, PREDICTED: predicted}
    for _ in range(19):
        watch.note(gauges)
    if verdict:
        with pytest.raises(OwsegError, match=f"collapsed to {verdict} foreground"):
            watch.note(gauges)
    else:
        watch.note(gauges)
        assert watch.state[3] == 20
