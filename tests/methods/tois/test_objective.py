from dataclasses import replace

import numpy as np
import pytest
import torch

from batches import make_batch, make_target
from owseg.core.regions import Candidates
from owseg.methods.mask2former.matcher import GridTargets, match
from owseg.methods.mask2former.query_masks import QueryMasks
from owseg.methods.tois.config import ToisConfig
from owseg.methods.tois.model import Tois
from owseg.methods.tois.objective import ToisObjective
from owseg.nn.boxes import pairwise_iou, sides
from owseg.nn.pyramid import STRIDES, FeaturePyramid
from owseg.training.recipe import read_recipe, resolve
from owseg.training.state import make_optimizer

SIZE = (64, 96)
GRID = [(x, y, x + 16, y + 16) for x in range(0, 64, 16) for y in range(0, 64, 16)]


@pytest.fixture(scope="module")
def encoder(random_resnet):
    return ToisConfig(encoders=[random_resnet], image_size=128).frozen_encoder()


@pytest.fixture
def build(tiny_tois_settings, encoder):
    def objective_and_features(images=1, **changes):
        known = {k: v for k, v in tiny_tois_settings.items() if k in ToisConfig.model_fields}
        torch.manual_seed(0)
        features = encoder(torch.randint(256, (images, *SIZE, 3), dtype=torch.uint8))
        return ToisObjective(Tois(ToisConfig(**known | changes), encoder)), features

    return objective_and_features


def one_image(features, i, size=SIZE):
    return {
        name: maps[
            i : i + 1, :, : maps.shape[2] * size[0] // SIZE[0], : maps.shape[3] * size[1] // SIZE[1]
        ]
        for name, maps in features.items()
    }


def assert_adds_up(objective, features, targets, **fields):
    """Check that the sums and counts of a batch are those of its images, each taken alone."""
    together = objective(make_batch(features, *targets, **fields))
    alone = [
        objective(make_batch(one_image(features, i, target.size), target, **fields))
        for i, target in enumerate(targets)
    ]
    for name, loss in together.items():
        expected = np.sum([(float(own[name].total), float(own[name].count)) for own in alone], 0)
        assert [float(loss.total), float(loss.count)] == pytest.approx(expected, rel=1e-4), name


@pytest.mark.parametrize("start", ["learned", "dense"])
@torch.no_grad()
def test_a_batch_gives_each_image_the_masks_that_it_gets_alone(build, start):
    objective, features = build(images=3, query_start=start)
    network = objective.network.eval()
    if start == "dense":  # Boxes of many sizes, of which NMS keeps another number in each image.
        network.start.head.outputs.weight.normal_(std=0.1)
        assert not network(features, SIZE, 200).queries.is_valid.all()
    together = network.propose(features, SIZE, 200)
    for i, (found, stages) in enumerate(
        zip(together, network.stages(features, SIZE, 200), strict=True)
    ):
        (alone,) = network.propose(one_image(features, i), SIZE, 200)
        assert found.scores == pytest.approx(alone.scores, abs=1e-5)
        assert np.array_equal(found.regions, alone.regions)
        for ours, expected in zip(found.logits, alone.logits, strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-3)
        (own,) = network.stages(one_image(features, i), SIZE, 200)
        for title in ("Foreground map", "Instances, merged"):
            assert stages[title] == pytest.approx(own[title], abs=1e-4)


@pytest.mark.parametrize("start", ["learned", "dense"])
@torch.no_grad()
def test_the_losses_of_a_batch_add_up_those_of_its_images(build, start):
    queries = 200 if start == "dense" else 8
    objective, features = build(3, query_start=start, queries=queries)
    if start == "dense":
        objective.network.start.head.outputs.weight.normal_(std=0.1)
    crowded = make_target([(8, 8, 40, 40), (48, 0, 96, 32)], crowd=[False, True])
    assert_adds_up(objective, features, [crowded, make_target([]), make_target(GRID)])


@pytest.mark.parametrize("changes", [{}, {"architecture": "version-1", "mask_points": 0}])
@pytest.mark.parametrize("is_labelled", [True, False])
@torch.no_grad()
def test_padding_changes_no_loss(build, is_labelled, changes):
    objective, features = build(images=2, **changes)
    network, fpn = objective.network, objective.network.pyramid
    for weight in network.pixel_decoder.layers.parameters():
        weight.normal_(std=0.3)

    def laterals_only(features, size):
        """The pyramid's 3x3 convolutions do see the padding."""
        pairs = zip(fpn.sources, fpn.laterals, strict=True)
        levels = [layers[0](features[names[0]]) for names, layers in pairs]
        return FeaturePyramid(features, levels, size, STRIDES)

    fpn.forward = laterals_only
    targets = [make_target([(8, 8, 80, 32)], (32, 96)), make_target(GRID[:3], (64, 64))]
    assert_adds_up(objective, features, targets, is_labelled=is_labelled)


@torch.no_grad()
def test_no_dense_query_starts_on_padding(build):
    objective, features = build(images=2, query_start="dense")
    queries = objective.network(features, SIZE, 200, [(32, 32), SIZE]).queries
    small, whole = queries.is_valid.sum(dim=1)
    assert 0 < small <= 16 + 4 + 1 < whole
    assert queries.proposals.boxes[0].max() == 32


@torch.no_grad()
def test_a_dense_query_that_shrinks_its_prior_is_still_matched_by_its_box(build):
    objective, features = build(query_start="dense")
    network = objective.network
    # Each prior keeps a fifth of its box's width and height.
    network.decoder.class_head.bias[1:] = torch.tensor([9.0, 9, -9, -9])
    prediction = network(features, SIZE)
    boxes = prediction.queries.proposals.boxes[0]
    largest = int(sides(boxes).prod(dim=1).argmax())
    target = make_target([boxes[largest].round().int().tolist()], SIZE)
    assert pairwise_iou(target.boxes, prediction.layers[-1].prior_boxes[0]).max() < 0.1
    targets = GridTargets(make_batch(features, target))
    assert match(prediction.layers, targets, network.config)[-1].queries.tolist() == [largest]


@torch.no_grad()
def test_the_likeliest_queries_hold_every_mask_that_scores_enough(build):
    objective, features = build(images=2, query_start="dense", queries=40)
    objective.network.decoder.class_head.weight.normal_()
    every = objective.network(features, SIZE).layers[-1]
    least = float(np.median([each.scores[2] for each in every.candidates(100)]))
    fewer = every.likeliest(least)
    assert fewer.is_valid.numel() < every.is_valid.numel()
    for pair in zip(fewer.candidates(100), every.candidates(100), strict=True):
        ours, expected = (each.where(each.scores >= 1.001 * least) for each in pair)
        assert ours.scores == pytest.approx(expected.scores, rel=1e-4)
        assert np.array_equal(ours.regions, expected.regions)


@torch.no_grad()
def test_the_total_weighs_the_four_losses(build):
    weights = {"mask": 5, "foreground": 2, "consistency": 2, "object": 2}

    def losses(**weights):
        objective, features = build(queries=1, **weights)
        return objective(make_batch(features, make_target([(8, 8, 40, 40)])))

    plain, paper = losses(**{f"{name}_weight": 1 for name in weights}), losses()
    ratios = {name: (paper[name].value() / plain[name].value()).item() for name in plain}
    assert ratios == pytest.approx(weights)


@torch.no_grad()
def test_the_mask_loss_is_divided_by_the_objects_of_the_batch(build):
    objective, features = build(images=2)
    assert (
        objective(make_batch(features, make_target(GRID[:2]), make_target(GRID)))["mask"].count
        == 18
    )


@pytest.mark.parametrize("start", ["learned", "dense"])
@torch.no_grad()
def test_unlabelled_weight_scales_the_negatives_unless_the_labels_are_complete(build, start):
    def totals(weight, is_complete=False):
        objective, features = build(query_start=start, unlabelled_weight=weight)
        losses = objective(make_batch(features, make_target([], is_complete=is_complete)))
        return np.array([loss.total for name, loss in losses.items() if name.endswith("object")])

    assert (totals(1) > 0).all()
    assert totals(0.4) == pytest.approx(0.4 * totals(1))
    assert totals(0.4, is_complete=True) == pytest.approx(totals(1))


@pytest.mark.parametrize("start", ["learned", "dense"])
@pytest.mark.parametrize("count", [0, 16])
def test_no_objects_or_more_than_queries_give_finite_losses(build, start, count):
    objective, features = build(query_start=start, queries=5, teacher=True, teacher_after=0)
    losses = objective(make_batch(features, make_target(GRID[:count])))
    total = sum(loss.value() for loss in losses.values())
    total.backward()
    assert total.isfinite()
    assert all(w.grad.isfinite().all() for w in objective.parameters() if w.grad is not None)


def test_an_unlabelled_image_trains_the_instances_by_consistency_alone(build):
    objective, features = build()
    losses = objective(make_batch(features, make_target([]), is_labelled=False))
    assert list(losses) == ["consistency"]
    losses["consistency"].value().backward()
    assert objective.network.foreground.head.weight.grad is None
    assert objective.network.decoder.class_head.weight.grad.any()


def test_the_foreground_loss_trains_the_branch_alone(build):
    objective, features = build()
    objective(make_batch(features, make_target(GRID[:2])))["foreground"].value().backward()
    weights = objective.network.named_parameters()
    assert {name.split(".")[0] for name, each in weights if each.grad is not None} == {"foreground"}


def test_the_papers_optimiser_decays_no_embedding(build):
    network = build()[0].network
    optimizer = make_optimizer(network, resolve(read_recipe("tois-paper")).loop)
    decays = {w: group["weight_decay"] for group in optimizer.param_groups for w in group["params"]}
    embeddings = network.start.contents, network.start.positions, network.decoder.level_embeddings
    assert [decays[w] for w in (*embeddings, network.lateral.weight)] == [0, 0, 0, 0.05]
    assert optimizer.defaults["betas"] == (0.9, 0.999)


@torch.no_grad()
def test_the_teacher_copies_the_student_and_then_trails_it(build):
    objective, _ = build(teacher=True, teacher_after=0.5, teacher_decay=0.9)
    student, teacher = (
        each.decoder.norm.bias for each in (objective.network, objective.teacher.network)
    )
    seen = []
    for progress, value in ((0.4, 10), (0.5, 20), (0.6, 1)):
        student.fill_(value)
        objective.finish_step(progress, {})
        seen.append(teacher[0].item())
    assert seen == pytest.approx([10, 11, 10])
    assert not any(weight is teacher for weight in objective.parameters())


@torch.no_grad()
def test_the_teacher_sees_the_intact_image_and_the_student_the_erased_one(build):
    objective, intact = build(teacher=True, teacher_after=0.5)
    erased, seen = {name: 0 * maps for name, maps in intact.items()}, []
    for network in (objective.teacher.network, objective.network):
        network.register_forward_pre_hook(lambda own, inputs: seen.append((own, id(inputs[0]))))
    batch = make_batch(erased, make_target([]), encode_intact=lambda: intact)
    for progress in (0.4, 0.5):
        objective(replace(batch, progress=progress))
    student = (objective.network, id(erased))
    assert seen == [student, (objective.teacher.network, id(intact)), student]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [1, 3]),
        ({"pseudo_iou": 0.05}, [3]),
        ({"pseudo_iou": 0.3}, [0, 1, 3]),
        ({"pseudo_iou": 0.7}, [0, 1, 2, 3]),
        ({"pseudo_score": 0.7}, [1, 3, 4]),
    ],
)
@torch.no_grad()
def test_pseudo_labels_are_confident_and_new_and_train_masks_but_no_objectness(
    build, monkeypatch, settings, kept
):
    # The first two have IoUs of 1/4 and 1/11 with the annotation, and the next two 13/27 together.
    # The last is a part of the annotation.
    boxes = [(12, 0, 32, 20), (0, 18, 20, 22), (50, 40, 70, 60), (57, 40, 77, 60), (80, 0, 90, 10)]
    regions = np.array([*boxes, (0, 0, 4, 4)], np.float32)
    scores = np.array([0.99, 0.8, 0.9, 0.95, 0.79, 1])
    guesses = Candidates([np.ones((2, 2), np.float32)] * 6, regions, scores)
    monkeypatch.setattr(QueryMasks, "candidates", lambda *_: [guesses])
    objective, features = build(teacher=True, teacher_after=0, **settings)
    taught = objective(make_batch(features, make_target([(0, 0, 20, 20)])))
    assert taught["pseudo_labels"].value() == len(kept)

    objective.teacher = None
    annotated = make_target([(0, 0, 20, 20), *(boxes[i] for i in kept)])
    losses = objective(make_batch(features, annotated))
    torch.testing.assert_close(taught["mask"].value(), losses["mask"].value())
    plain = objective(make_batch(features, make_target([(0, 0, 20, 20)])))
    for name in ("foreground", "consistency"):
        torch.testing.assert_close(taught[name].value(), plain[name].value())
    predictions = objective.network.config.decoder_layers + 1
    left_out = losses["object"].count - taught["object"].count
    assert left_out == pytest.approx(predictions * len(kept))


@torch.no_grad()
def test_the_teachers_score_allows_for_the_light_negatives(build):
    # Negatives weigh 0.1, so a query that is right half of the time learns the odds 10 to 1.
    objective, features = build(query_start="learned")
    head = objective.network.decoder.class_head
    head.weight.zero_(), head.bias.fill_(np.log(10))
    last = objective.network(features, SIZE).layers[-1]
    assert last.calibrated().object_logits.sigmoid().numpy() == pytest.approx(0.5)
    (labels,) = objective.network.pseudo_labels(features, SIZE, 0.4)
    assert labels.scores.max() <= 0.5
