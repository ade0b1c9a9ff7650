from dataclasses import replace

import numpy as np
import pytest
import torch

from builders import instances
from owseg.methods.mask_rcnn.config import RcnnConfig
from owseg.methods.mask_rcnn.model import Rcnn, geometric_mean
from owseg.methods.mask_rcnn.objective import RcnnObjective
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.example import Example, input_boxes
from owseg.nn.network import candidates_of

SIZE = (64, 96)
SLIM = {"width": 8, "box_width": 8, "iou_width": 8, "mask_width": 8, "mask_layers": 1}


def example_of(boxes, parts=None, features=None, is_flipped=False):
    objects = instances(boxes, SIZE)
    moved = input_boxes(objects.boxes, SIZE, SIZE, is_flipped)
    parts = None if parts is None else instances(parts, SIZE)
    return Example(features, SIZE, moved, objects.masks, torch.zeros(0, 4), parts, is_flipped)


@pytest.fixture(scope="module")
def encoder(random_resnet):
    return FrozenEncoder([random_resnet], 96)


@pytest.fixture(scope="module")
def features(encoder):
    torch.manual_seed(0)
    return encoder(torch.randint(256, (*SIZE, 3), dtype=torch.uint8))


@pytest.fixture
def build(encoder):
    def network(**settings):
        torch.manual_seed(0)
        return Rcnn(RcnnConfig(**SLIM, roi_samples=32, detections=20, **settings), encoder)

    return network


def test_a_part_goes_only_if_its_iou_with_an_annotation_is_over_nine_tenths():
    parts = [(0, 0, 46, 20), (0, 0, 45, 20), (60, 30, 70, 40)]  # IoU 0.92, 0.9 and 0.
    example = example_of([(0, 0, 50, 20)], parts)
    augmented = example.with_parts()
    assert augmented.boxes.tolist() == [[0, 0, 50, 20], [0, 0, 45, 20], [60, 30, 70, 40]]
    assert augmented.masks.areas().tolist() == [1000, 900, 100]
    assert example.unannotated().with_parts().masks == example.parts.masks


def test_a_mirrored_example_has_mirrored_boxes_and_masks():
    augmented = example_of([(0, 0, 10, 20)], [(20, 0, 30, 10)], is_flipped=True).with_parts()
    assert augmented.boxes.tolist() == [[86, 0, 96, 20], [66, 0, 76, 10]]
    target, area = augmented.mask_target(1, [56, 0, 76, 20], (2, 2))
    assert (target.tolist(), area) == ([[0, 1], [0, 0]], 1)


def test_the_score_is_the_geometric_mean_of_what_is_switched_on():
    c, b, m = torch.tensor([[0.1], [0.3], [0.9]])
    assert geometric_mean([c, b, m]).item() == pytest.approx(0.3)
    assert geometric_mean([None, b, m]).item() == pytest.approx(0.27**0.5)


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
        ({"refinement": False, "box_iou": False, "mask_iou": False}, 0.8),
    ],
)
def test_each_switch_ranks_by_the_right_heads(build, features, settings, expected):
    network = build(**settings)
    for heads, values in (
        (network.part_heads, (0.8, 0.5, 0.2)),
        (network.own_refiner, (0.1, 0.3, 0.9)),
    ):
        for name, value in zip(("classifier", "box_iou", "mask_iou"), values, strict=True):
            if head := getattr(heads, name, None):
                weight, bias = list(head.parameters())[-2:]
                weight.data[:], bias.data[:] = 0, torch.tensor(value).logit()
    with torch.no_grad():
        assert network.propose(features, SIZE, 100).scores == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("refinement", [True, False])
def test_parts_and_their_group_both_go_on(build, features, refinement):
    with torch.no_grad():
        parts, both = (
            build(grouping=grouping, grouping_distance=2, refinement=refinement).propose(
                features, SIZE, 99
            )
            for grouping in (False, True)
        )
    assert (len(parts.scores), len(both.scores)) == (20, 21)


def test_a_mask_that_fills_its_box_has_the_pixels_whose_centres_are_inside(build, features):
    network = build()
    network.part_heads.mask[-1].weight.data[:], network.part_heads.mask[-1].bias.data[:] = 0, 3
    boxes = torch.tensor([[10.3, 5.7, 30.7, 20.3], [0, 0, 96, 64]])
    with torch.no_grad():
        found = network._masks(
            network.part_heads, network.pyramid(features, SIZE), boxes, None, None
        )
    assert candidates_of(found, SIZE).masks(SIZE, SIZE).boxes().tolist() == [
        [10, 6, 31, 20],
        [0, 0, 96, 64],
    ]


@pytest.mark.parametrize("class_score", ["last", "none"])
def test_parts_never_reach_the_refiners_loss(build, features, class_score):
    network = build(class_score=class_score)
    example = example_of([], [(10, 10, 50, 40), (60, 20, 90, 60)], features)
    losses = RcnnObjective(network)(example)
    assert min(losses["part_mask"], losses["part_box"], losses["part_box_iou"]) > 0
    # With no annotation the refiner has no positive: all that it may learn is "not an object".
    refiner = {name: loss for name, loss in losses.items() if name.startswith("refiner") and loss}
    assert set(refiner) == ({"refiner_object"} if class_score == "last" else set())
    sum(losses.values()).backward()
    assert all(weight.grad is None for weight in network.refiner.mask.parameters())
    if class_score == "last":
        assert network.refiner.classifier.bias.grad == pytest.approx(3 * 0.5, abs=0.05)


def test_the_refiners_mask_targets_are_annotations(build, features, monkeypatch):
    network, asked = build(), []
    network.refiner.mask.register_forward_hook(lambda *_: asked.clear())
    target = Example.mask_target
    monkeypatch.setattr(
        Example,
        "mask_target",
        lambda e, i, *a: asked.append(e.masks[i].areas()[0]) or target(e, i, *a),
    )
    # The second part fits many of the boxes better than the annotation does.
    RcnnObjective(network)(
        example_of([(10, 10, 50, 40)], [(60, 20, 90, 61), (12, 12, 48, 38)], features)
    )
    assert set(asked) == {1200}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"class_score": "first"},
        {"class_score": "none"},
        {"shared_weights": True},
        {"refinement": False, "class_score": "none"},
        {"refinement": False, "box_iou": False, "mask_iou": False},
    ],
)
def test_no_layer_is_left_untrained_and_an_empty_image_gives_finite_losses(
    build, features, settings
):
    network = build(**settings)
    objective = RcnnObjective(network)
    sum(objective(example_of([(10, 10, 50, 40)], [(60, 20, 90, 60)], features)).values()).backward()
    assert [name for name, each in network.trained_weights().items() if each.grad is None] == []
    for parts in (None, []):
        losses = objective(example_of([], parts, features))
        assert np.isfinite([loss.item() for loss in losses.values()]).all()
        assert losses["rpn_object"] > 0


def test_a_crowd_is_no_negative(build, features):
    crowded = replace(
        example_of([], None, features), crowd_boxes=torch.tensor([[-999.0, -999, 999, 999]])
    )
    assert [loss.item() for loss in RcnnObjective(build())(crowded).values()] == [0] * 6
