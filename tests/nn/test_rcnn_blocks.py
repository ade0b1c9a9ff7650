"""Each block against torchvision's."""

import pytest
import torch
from safetensors.torch import load_file
from torchvision import ops
from torchvision.models import resnet18
from torchvision.models.detection._utils import BoxCoder, Matcher

from owseg import UsageError
from owseg.methods.mask_rcnn.anchors import anchor_grids, label_anchors
from owseg.nn.boxes import apply_deltas, best_match, deltas_between
from owseg.nn.encoders.frozen import MEAN, STD, FrozenEncoder
from owseg.nn.features import FeatureInfo
from owseg.nn.fpn import Fpn
from owseg.nn.pyramid import roi_align


def random_boxes(count, extent, side):
    start = torch.rand(count, 2) * extent
    return torch.cat([start, start + 1 + torch.rand(count, 2) * side], dim=1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("count", "samples"), [(50, 1), (50, 2), (0, 2)])
def test_roi_align_inside_and_outside_the_map(count, samples):
    levels = [torch.randn(1, 3, 6, 9), torch.randn(1, 3, 3, 5)]
    boxes, level = random_boxes(count, 12, 6) - 3, torch.randint(2, (count,))
    fine, coarse = (ops.roi_align(maps, [boxes], 4, 1, samples, aligned=True) for maps in levels)
    expected = torch.where(level[:, None, None, None] == 0, fine, coarse)
    pooled = roi_align(levels, boxes, level, 4, samples)
    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=0)


def test_deltas_and_matches():
    boxes, targets = random_boxes(20, 50, 40), random_boxes(20, 50, 40)
    deltas = deltas_between(boxes, targets)
    torch.testing.assert_close(deltas, BoxCoder((1, 1, 1, 1)).encode_single(targets, boxes))
    torch.testing.assert_close(apply_deltas(boxes, deltas), targets, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        best_match(boxes, targets), tuple(ops.box_iou(boxes, targets).max(dim=1))
    )


@pytest.mark.parametrize("count", [1, 5, 60])
def test_anchor_labels(count):
    grids = anchor_grids(
        [(12, 16), (6, 8), (3, 4)], [16, 32, 64], (0.5, 1, 2), (96, 128), torch.device("cpu")
    )
    anchors, targets = torch.cat([grid.boxes() for grid in grids]), random_boxes(count, 80, 50)
    # Rounded, since anchors that tie differ in their last bits.
    iou = ops.box_iou(targets.double(), anchors.double()).round(decimals=5)
    expected = Matcher(0.7, 0.3, allow_low_quality_matches=True)(iou)
    positive, negative = label_anchors(grids, targets)
    assert torch.equal(positive, expected >= 0)
    assert torch.equal(negative, expected == Matcher.BELOW_LOW_THRESHOLD)
    assert label_anchors(grids, targets[:0])[1].all()


def test_anchors_sit_on_their_cells_row_by_row():
    square = anchor_grids([(2, 3)], [10], (0.5, 1), (16, 24), torch.device("cpu"))[1]
    assert square.boxes()[[0, 1, 3]].tolist() == [[-1, -1, 9, 9], [7, -1, 17, 9], [-1, 7, 9, 17]]


def test_the_pyramid():
    taps = {str(stride): FeatureInfo(stride, stride) for stride in (4, 8, 16, 32)}
    features = {
        name: torch.randn(1, t.channels, 64 // t.stride, 96 // t.stride) for name, t in taps.items()
    }
    ours, theirs = (
        Fpn(taps, torch.nn.Identity(), 5, 4, 2),
        ops.FeaturePyramidNetwork([4, 8, 16, 32], 5),
    )
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        own.data = other.data
    torch.testing.assert_close(ours(features, (64, 96)).levels, list(theirs(features).values()))


@pytest.mark.parametrize("trained_stages", [0, 3, 4])
def test_a_resnet_cut_anywhere_gives_the_same_maps(random_resnet, trained_stages):
    whole = resnet18().eval()
    whole.load_state_dict(load_file(f"{random_resnet}/model.safetensors"))
    image = torch.randint(256, (64, 96, 3), dtype=torch.uint8)
    pixels = ((image / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)[None]
    expected = torch.nn.Sequential(*list(whole.children())[:-2])(pixels)
    encoder = FrozenEncoder([random_resnet], 96, trained_stages)
    trained = encoder.trained()
    maps = trained(encoder(image))
    torch.testing.assert_close(maps["resnet.stage32"], expected, atol=1e-3, rtol=1e-4)
    assert [maps[name].shape[1] for name in encoder.taps] == [
        t.channels for t in encoder.taps.values()
    ]
    assert maps["resnet.stage8"].requires_grad == (trained_stages >= 3)
    assert maps["resnet.stage4"].requires_grad == (trained_stages == 4)


def test_only_a_resnet_has_stages_that_train(tiny_dino):
    with pytest.raises(UsageError, match="ResNet"):
        FrozenEncoder([tiny_dino], 96, trained_stages=1)
