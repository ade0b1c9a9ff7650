"""The idea of each of OLN, LDET, GGN and SSN, worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from builders import rectangles
from owseg import Masks
from owseg.methods.ggn.affinity import AffinityObjective, affinity_targets
from owseg.methods.ggn.regions import ranked_regions
from owseg.methods.mask_rcnn.anchors import AnchorGrid
from owseg.methods.mask_rcnn.config import RcnnConfig
from owseg.methods.mask_rcnn.model import Rcnn
from owseg.methods.mask_rcnn.objective import RcnnObjective
from owseg.methods.mask_rcnn.oln import RatedBoxes, centerness
from owseg.methods.ssn import Slic
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.example import Example
from owseg.training.data.transforms import without_background


def example_of(boxes, size=(64, 96), features=None):
    masks = Masks.from_dense(rectangles(boxes, size))
    return Example(
        features, size, torch.tensor(boxes).float().view(-1, 4), masks, torch.zeros(0, 4)
    )


@pytest.fixture
def rcnn(tiny_rcnn_settings, random_resnet):
    def build(**changes):
        torch.manual_seed(0)
        own = {k: v for k, v in tiny_rcnn_settings.items() if k in RcnnConfig.model_fields}
        encoder = FrozenEncoder([random_resnet], 128)
        images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
        config = RcnnConfig(**own, grouping=False, refinement=False, **changes)
        return Rcnn(config, encoder), *map(encoder, images)

    return build


def test_centerness():
    points = torch.tensor([[5.0, 10], [2, 10], [2, 4], [0, 10], [12, 30]])
    values = centerness(points, torch.tensor([[0.0, 0, 10, 20]]).expand(5, 4))
    assert values.tolist() == pytest.approx([1, 0.5, 0.25, 0, 0])


def test_olns_losses_on_three_anchors():
    # The anchors' IoUs with the target are 2/3, 1/9 and 0: the best, neither, and far.
    grid = AnchorGrid(torch.tensor([[0.0, 10], [10, 20], [40, 50]]), torch.tensor([[0.0, 10]]))
    boxes, ratings = torch.tensor([[2.0, 0, 7, 10]]).expand(3, 4), torch.tensor([0.9, 0.8, 0.1])
    rated = RatedBoxes([grid], grid.boxes(), boxes, ratings, [3])
    losses = rated.losses(example_of([(2, 0, 12, 10)]))
    assert losses["box"] == pytest.approx(10 * 0.5 / 3)
    assert losses["centerness"] == pytest.approx((0.9 - (3 / 7) ** 0.5 + 0.1) / 3)
    assert rated.proposals((64, 96), 2)[1].tolist() == pytest.approx([0.9, 0.8])


def test_oln_classifies_nothing_and_scores_by_its_three_qualities(rcnn):
    network, features, _ = rcnn(class_score="centerness")
    losses = RcnnObjective(network)(example_of([(10, 10, 50, 40)], features=features))
    assert not [
        name
        for name in (*losses, *network.trained_weights())
        if "object" in name or "classifier" in name
    ]
    heads = network.part_heads
    with torch.no_grad():
        for layer, value in (
            (network.rpn.outputs, 0.1),
            (heads.box_iou[1], 0.3),
            (heads.mask_iou[1], 0.9),
        ):
            layer.weight.zero_()
            layer.bias.fill_(torch.tensor(value).logit())
        assert network.propose(features, (64, 96), 5).scores == pytest.approx([0.3] * 5)


def test_erasing_keeps_the_labelled_object_and_hides_the_other():
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[..., 2] = 200
    pixels[8:72, 8:72], pixels[96:120, 96:120] = (250, 0, 0), (0, 250, 0)
    foreground = rectangles([(8, 8, 72, 72)], (128, 128))[0].astype(np.float32)

    class ScrapAt:
        def uniform(self, low, high):
            assert high.tolist() == [112, 112]
            return np.array([100.0, 20])

    erased = without_background(pixels, foreground, ScrapAt())
    assert (erased[24:56, 24:56] == (250, 0, 0)).all()
    assert (erased[84:] == (0, 0, 200)).all()


def test_ldets_masks_learn_from_the_real_image_and_all_else_from_the_erased(rcnn):
    network, erased, real = rcnn(intact_masks=True, box_iou=False, mask_iou=False)
    for maps in (*erased.values(), *real.values()):
        maps.requires_grad_()
    example = replace(example_of([(10, 10, 50, 40)], features=erased), unerased=lambda: real)
    for name, loss in RcnnObjective(network)(example).items():
        inputs = [each["resnet.stage32"] for each in (erased, real)]
        reached = torch.autograd.grad(loss, inputs, retain_graph=True, allow_unused=True)
        assert [each is not None for each in reached] == [name != "part_mask", name == "part_mask"]


def test_affinity_targets_and_their_loss():
    owners = torch.tensor([[1, 1, 2, 0, 0]]).expand(3, 5)
    wanted, is_known = affinity_targets(owners)
    assert wanted[1].tolist() == [1, 5 / 8, 2 / 8, 5 / 8, 1]
    assert is_known[1].tolist() == [True, True, True, True, False]

    class Undecided(torch.nn.Module):
        config = RcnnConfig()

        def forward(self, features, size):
            return torch.zeros(3, 5)

    example = example_of([(0, 0, 4, 6), (4, 0, 6, 6)], (6, 10))
    together = (1 + 5 / 8 + 2 / 8 + 5 / 8) / 4
    expected = np.log(2) * (0.05 * together + 1 - together)
    assert AffinityObjective(Undecided())(example)["affinity"] == pytest.approx(expected)


def test_regions_rank_by_affinity_inside_less_that_on_their_outline():
    affinity = np.ones((60, 90), np.float32)
    for left, outline in ((5, 0.6), (50, 0.1)):
        affinity[15:45, left : left + 30] = outline
        affinity[16:44, left + 1 : left + 29] = 1
    found = ranked_regions(affinity, (60, 90), 10)
    boxes = found.masks((60, 90), (60, 90)).boxes()
    (clear,), (faint,) = (np.flatnonzero(np.abs(boxes[:, 0] - x) <= 1) for x in (50, 5))
    assert np.abs(boxes[[clear, faint]] - [[50, 15, 80, 45], [5, 15, 35, 45]]).max() <= 1
    assert clear < faint
    assert found.scores[[clear, faint]] == pytest.approx([0.95, 0.7], abs=0.06)
    assert (
        len(boxes) == 3
    )  # The third is all around the clear one. The whole image is on the frame.


def test_slic_by_hand():
    # Two cells of three pixels. Their centres start at 1 and 3.
    features = torch.tensor([[0.0, 0, 3], [3, 3, 3]]).view(1, 2, 3, 1)
    slic = Slic(features, rounds=1)
    low, high = torch.tensor([9.0 - 1, 0 - 4]).sigmoid().tolist()
    assert slic.weights[0, 0, :, 4].tolist() == pytest.approx([low, low, high])
    assert slic.labels().flatten().tolist() == [0, 0, 1, 1, 1, 1]
    first, second = 12 * high / (2 * low + 4 * high), 12 * (1 - high) / (6 - 2 * low - 4 * high)
    assert slic.means(features).flatten().tolist() == pytest.approx([first, second])
    rebuilt = slic.rebuilt(features, hard=True).flatten()
    assert rebuilt.tolist() == pytest.approx([first] * 2 + [second] * 4)
