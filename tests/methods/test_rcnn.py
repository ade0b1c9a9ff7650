"""Mask R-CNN, OLN, LDET and the published UDOS, as the method `rcnn` builds them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from batches import make_batch, make_target
from owseg.methods.ggn.interleaving import build_udos, udos_objective
from owseg.methods.mask_rcnn.heads import ScoredRois
from owseg.methods.mask_rcnn.model import by_image
from owseg.methods.udos.config import UdosConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.target_masks import TargetMasks

SIZE = (64, 96)
OBJECT = (10, 10, 50, 40)
SLIM = {"width": 8, "box_width": 8, "iou_width": 8, "mask_width": 8, "mask_layers": 1}
SLIM |= {"roi_samples": 32, "detections": 20, "affinity_width": 8}
ONE_STAGE = {"grouping": False, "refinement": False}
MASK_RCNN = ONE_STAGE | {"box_iou": False, "mask_iou": False}
COARSE = {"finest_stride": 8, "anchor_sizes": [32, 64, 128, 256]}
VARIANTS = {
    "udos": {},
    "first class score": {"class_score": "first"},
    "no class score": {"class_score": "none"},
    "the authors' rules": {"box_iou_samples": "positive", "grouping_affinity": "cosine"},
    "shared weights": {"shared_weights": True},
    "unions": {"refinement": False, "class_score": "none"},
    "mask r-cnn": MASK_RCNN,
    "oln": ONE_STAGE | {"class_score": "centerness"},
    "udos with oln and regions": {"class_score": "centerness", "regions": True},
}


@pytest.fixture(scope="module")
def encoder(random_resnet):
    return FrozenEncoder([random_resnet], 96)


@pytest.fixture(scope="module")
def three_images(encoder):
    torch.manual_seed(0)
    return encoder(torch.randint(256, (3, *SIZE, 3), dtype=torch.uint8))


@pytest.fixture
def features(three_images):
    return image(three_images, 0)


@pytest.fixture
def build(encoder):
    def network(**settings):
        torch.manual_seed(0)
        return build_udos(UdosConfig(**SLIM | settings), encoder)

    return network


def image(features, i):
    return {name: maps[i : i + 1].clone() for name, maps in features.items()}


def losses_of(network, features, *targets, **fields):
    losses = udos_objective(network)(make_batch(features, *targets, **fields))
    return {name: loss.value() for name, loss in losses.items()}


def set_output(head, logit):
    """Make a head's last layer ignore its input."""
    weight, bias = list(head.parameters())[-2:]
    weight.data[:], bias.data[:] = 0, logit


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_a_batch_gives_each_image_the_masks_that_it_gets_alone(build, three_images, variant):
    # NMS leaves fewer boxes than `detections`, and a different number in each image.
    network = build(**VARIANTS[variant], detections=999, test_proposals=60, grouping_distance=0.05)
    together = network.propose(three_images, SIZE, 999)
    assert len({len(found.scores) for found in together}) > 1
    for i, found in enumerate(together):
        (alone,) = network.propose(image(three_images, i), SIZE, 999)
        assert found.scores == pytest.approx(alone.scores, abs=1e-5)
        # Scores that all but tie may change places.
        same = np.abs(found.regions[:, None] - alone.regions).max(axis=2) < 1e-2
        for logits, own in zip(found.logits, same, strict=True):
            assert any(np.allclose(logits, alone.logits[j], atol=1e-3) for j in np.flatnonzero(own))


@torch.no_grad()
def test_many_detections_are_predicted_a_few_images_at_a_time(build, three_images):
    network, batches = build(**MASK_RCNN, detections=1000, test_proposals=9), []
    network.register_forward_hook(lambda _, inputs, outputs: batches.append(len(by_image(outputs))))
    assert len(network.propose(three_images, SIZE, 5)) == 3
    assert batches == [2, 1]


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_a_batchs_losses_add_up_those_of_its_images(build, three_images, variant):
    objective = udos_objective(build(**VARIANTS[variant], masks_per_image=3, train_proposals=200))
    targets = [
        make_target([OBJECT], parts=[(60, 20, 90, 60), (5, 40, 25, 60)], seed=1),
        make_target([], seed=2),
        make_target([(30, 4, 90, 60), (2, 2, 20, 30), (4, 36, 26, 62)], crowd=[0, 0, 1], seed=3),
    ]
    alone = [objective(make_batch(image(three_images, i), t)) for i, t in enumerate(targets)]
    for name, loss in objective(make_batch(three_images, *targets)).items():
        assert loss.count == sum(each[name].count for each in alone) > 0, name
        total = sum(each[name].total.item() for each in alone)
        assert loss.total.item() == pytest.approx(total, rel=1e-4), name


@torch.no_grad()
def test_the_padding_of_a_smaller_image_gives_no_samples_and_no_proposals(build, features):
    network, size = build(**MASK_RCNN, anchor_aspects=[1]), (32, 64)
    batch = replace(make_batch(features, make_target([], size)), size=SIZE)
    # The cells on the image at strides 4 to 32, and the top level's one at (24, 32) is not.
    assert udos_objective(network)(batch)["rpn_object"].count == 128 + 32 + 8 + 2
    outputs = network.rpn(network.pyramid(features, SIZE), [size])
    outputs = replace(outputs, logits=(~outputs.is_inside).float())
    (found,) = network.rpn.proposals(outputs, [size], 2)
    assert (found.boxes[:, 2:] - found.boxes[:, :2]).min() > 4


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (0.1 * 0.3 * 0.9) ** (1 / 3)),
        ({"class_score": "first"}, (0.8 * 0.3 * 0.9) ** (1 / 3)),
        ({"class_score": "none"}, (0.3 * 0.9) ** 0.5),
        ({"box_iou": False}, (0.1 * 0.9) ** 0.5),
        ({"mask_iou": False}, (0.1 * 0.3) ** 0.5),
        ({"refinement": False}, (0.8 * 0.5 * 0.2) ** (1 / 3)),
        ({"shared_weights": True}, (0.8 * 0.5 * 0.2) ** (1 / 3)),
        ({"refinement": False, "class_score": "none"}, (0.5 * 0.2) ** 0.5),
        (MASK_RCNN, 0.8),
        (VARIANTS["oln"], (0.7 * 0.5 * 0.2) ** (1 / 3)),
        ({"class_score": "centerness"}, (0.7 * 0.3 * 0.9) ** (1 / 3)),
    ],
)
@torch.no_grad()
def test_the_score_is_the_geometric_mean_of_the_heads_that_are_on(
    build, features, settings, expected
):
    network = build(**settings)
    set_output(network.rpn.outputs, torch.tensor(0.7).logit())
    for stage, values in (("roi_heads", (0.8, 0.5, 0.2)), ("refiner", (0.1, 0.3, 0.9))):
        for name, value in zip(("classifier", "box_iou", "mask_iou"), values, strict=True):
            if head := getattr(getattr(network, stage, None), name, None):
                set_output(head, torch.tensor(value).logit())
    assert network.propose(features, SIZE, 5)[0].scores == pytest.approx([expected] * 5, abs=1e-5)


@pytest.mark.parametrize("refinement", [True, False])
@torch.no_grad()
def test_parts_and_their_group_both_go_on(build, features, refinement):
    networks = [
        build(grouping=on, grouping_distance=2, refinement=refinement) for on in (False, True)
    ]
    assert [len(each.propose(features, SIZE, 99)[0].scores) for each in networks] == [20, 21]


@pytest.mark.parametrize(("refine_masks", "logit"), [(True, 2), (False, 5)])
@torch.no_grad()
def test_either_stage_can_draw_the_masks_of_the_refined_boxes(build, features, refine_masks, logit):
    network = build(refine_masks=refine_masks)
    set_output(network.refiner.mask, 2)
    set_output(network.roi_heads.mask, 5)
    set_output(network.refiner.mask_iou, 2)
    set_output(network.roi_heads.mask_iou, 5)
    found, without = network(features, SIZE)[0], build()
    set_output(without.refiner.mask_iou, 99)
    others = without(features, SIZE)[0]
    assert found.logits.amax(dim=(1, 2)).unique().tolist() == [logit]
    assert torch.equal(found.regions, build()(features, SIZE)[0].regions)
    assert torch.equal(found.regions, others.regions)
    # The score is the cube root of three factors, of which only the mask IoU differs.
    torch.testing.assert_close(
        found.scores, others.scores * torch.tensor(logit).sigmoid() ** (1 / 3)
    )


@torch.no_grad()
def test_a_mask_that_fills_its_box_has_the_pixels_whose_centres_are_inside(build, features):
    network = build()
    set_output(network.roi_heads.mask, 3)
    boxes = ScoredRois.of(torch.tensor([[10.3, 5.7, 30.7, 20.3], [0, 0, 96, 64]]), 0)
    (found,) = by_image(network.segment(network.roi_heads, network.pyramid(features, SIZE), boxes))
    assert found.masks(SIZE, SIZE).boxes().tolist() == [[10, 6, 31, 20], [0, 0, 96, 64]]


@pytest.mark.parametrize(
    ("settings", "strides"),
    [
        ({}, [4, 8, 16, 32]),
        (COARSE, [8, 8, 16, 32]),
        (COARSE | {"finest_level_below": 112}, [8, 16, 32, 32]),
    ],
)
@torch.no_grad()
def test_a_box_is_pooled_from_the_level_of_fpns_rule(build, features, settings, strides):
    pyramid = build(**settings).pyramid(features, SIZE)
    levels = [
        torch.full((1, 1, 512 // stride, 512 // stride), stride) for stride in pyramid.strides
    ]
    boxes = torch.tensor([[0.0, 0, side, side] for side in (100, 200, 400, 500)])
    pooled = replace(pyramid, levels=levels).pool(boxes, torch.zeros(4).long(), 1)
    assert pooled.flatten().tolist() == strides


def test_the_mask_losses_of_a_batch_by_hand(build, three_images):
    # The one proposal of each image is too small to be positive, which leaves the objects' boxes.
    network = build(**ONE_STAGE, train_proposals=1, anchor_sizes=[2] * 5)
    set_output(network.roi_heads.mask, 3)
    set_output(network.roi_heads.mask_iou, 0)
    whole, quarter = make_target([OBJECT, (60, 20, 90, 60)]), make_target([(0, 0, 14, 56)])
    objects = replace(quarter.objects, boxes=torch.tensor([[0.0, 0, 56, 56]]))
    losses = losses_of(
        network, three_images, whole, make_target([]), replace(quarter, objects=objects)
    )
    filled = (1 + 1 + 0.25) / 3
    assert losses["part_mask"].item() == pytest.approx(F.softplus(torch.tensor(3.0)) - 3 * filled)
    assert losses["part_mask_iou"].item() == pytest.approx((0.5 + 0.5 + 0.25) / 3)


@pytest.mark.parametrize("class_score", ["last", "none"])
def test_parts_never_reach_the_refiners_loss(build, features, class_score):
    network = build(class_score=class_score)
    losses = losses_of(network, features, make_target([], parts=[OBJECT, (60, 20, 90, 60)]))
    assert min(losses["part_mask"], losses["part_box"], losses["part_box_iou"]) > 0
    # With no annotation the refiner has no positive: all that it may learn is "not an object".
    refiner = {name for name, loss in losses.items() if name.startswith("refiner") and loss}
    assert refiner == ({"refiner_object"} if class_score == "last" else set())
    sum(losses.values()).backward()
    assert not any(weight.grad.any() for weight in network.refiner.mask.parameters())
    if class_score == "last":
        assert network.refiner.classifier.bias.grad == pytest.approx(3 * 0.5, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [{1200, 1230, 936}, {1200}]),
        (ONE_STAGE | {"learn_annotations": False}, [{1230, 936}]),
    ],
)
def test_each_stage_learns_masks_from_its_own_targets(
    build, features, monkeypatch, settings, expected
):
    areas, coverage = [], TargetMasks.coverage

    def noted(masks, *grid):
        areas.append(set(masks.areas.tolist()))
        return coverage(masks, *grid)

    monkeypatch.setattr(TargetMasks, "coverage", noted)
    # The second part fits many of the boxes better than the annotation does.
    target = make_target([OBJECT], parts=[(60, 20, 90, 61), (12, 12, 48, 38)])
    losses_of(build(**settings, roi_samples=512), features, target)
    assert areas == expected


@torch.no_grad()
def test_refinement_weight_scales_the_refiners_losses_alone(build, features):
    one, five = (
        losses_of(build(refinement_weight=weight), features, make_target([OBJECT]))
        for weight in (1, 5)
    )
    factors = {name: (five[name] / one[name]).item() for name in one}
    assert factors == pytest.approx({name: 5 if "refiner" in name else 1 for name in one})
    assert sum("refiner" in name for name in one) == 5


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_layer_learns_and_an_empty_image_gives_finite_losses(build, features, variant):
    network = build(**VARIANTS[variant])
    losses = losses_of(network, features, make_target([OBJECT], parts=[(60, 20, 90, 60)]))
    sum(losses.values()).backward()
    assert [name for name, each in network.trained_weights().items() if each.grad is None] == []
    for parts in (None, []):
        empty = losses_of(network, features, make_target([], parts=parts))
        assert empty.keys() == losses.keys()
        assert 0 < sum(empty.values()) < torch.inf


@pytest.mark.parametrize("variant", ["udos", "oln"])
def test_a_crowd_is_no_negative(build, features, variant):
    crowded = replace(make_target([]), crowd_boxes=torch.tensor([[-999.0, -999, 999, 999]]))
    assert sum(losses_of(build(**VARIANTS[variant]), features, crowded).values()) == 0


def test_oln_classifies_nothing(build, features):
    network = build(**VARIANTS["oln"])
    names = [*losses_of(network, features, make_target([OBJECT])), *network.trained_weights()]
    assert [name for name in names if "object" in name or "classifier" in name] == []


def test_ldets_masks_learn_from_the_real_image_and_all_else_from_the_erased(build, three_images):
    network = build(**MASK_RCNN, intact_masks=True)
    erased, real = image(three_images, 0), image(three_images, 1)
    inputs = [each["resnet.stage32"].requires_grad_() for each in (erased, real)]
    losses = losses_of(network, erased, make_target([OBJECT]), encode_intact=lambda: real)
    for name, loss in losses.items():
        reached = torch.autograd.grad(loss, inputs, retain_graph=True, allow_unused=True)
        assert [each is not None for each in reached] == [name != "part_mask", name == "part_mask"]
