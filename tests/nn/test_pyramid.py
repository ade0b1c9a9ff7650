import torch
from torchvision import ops

from owseg.nn.features import FeatureInfo
from owseg.nn.fpn import Fpn
from owseg.nn.pyramid import STRIDES, FeaturePyramid, Pyramid

INFO = {str(stride): FeatureInfo(stride, stride) for stride in (4, 8, 16, 32)}


def random_features():
    torch.manual_seed(0)
    return {
        name: torch.randn(2, i.channels, 64 // i.stride, 96 // i.stride) for name, i in INFO.items()
    }


def test_boxes_are_pooled_from_their_own_image_and_level_and_keep_their_order():
    signs = torch.tensor([1.0, -1]).view(2, 1, 1, 1)
    levels = [signs * torch.full((256 // stride, 256 // stride), stride) for stride in STRIDES]
    boxes = torch.tensor([[0.0, 0, side, side] for side in (250, 20, 150, 100)])
    pyramid = FeaturePyramid({}, levels, (256, 256))
    assert pyramid.pool(boxes, torch.tensor([1, 1, 0, 0]), 1).flatten().tolist() == [-32, -8, 16, 8]
    assert pyramid.pool(boxes[:0], torch.zeros(0, dtype=torch.long), 3).shape == (0, 1, 3, 3)


def test_a_bin_reads_the_position_of_its_centre():
    columns = (torch.arange(8) + 0.5).expand(1, 1, 8, 8) * 8
    pyramid = FeaturePyramid({}, [columns], (64, 64), strides=(8,))
    pooled = pyramid.pool(torch.tensor([[10.0, 10, 30, 30]]), torch.tensor([0]), 2)
    assert pooled[0, 0].tolist() == [[15, 25]] * 2


def test_the_fpn_equals_torchvisions():
    features, ours = random_features(), Fpn(INFO, torch.nn.Identity(), 5, 4, 2)
    theirs = ops.FeaturePyramidNetwork([4, 8, 16, 32], 5)
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        own.data = other.data
    torch.testing.assert_close(ours(features, (64, 96)).levels, list(theirs(features).values()))


def test_an_image_gets_the_same_pyramid_in_a_batch_as_alone():
    features, pyramid = random_features(), Pyramid(INFO, torch.nn.Identity(), 8, dropout=0)
    alone = pyramid({name: maps[1:] for name, maps in features.items()}, (64, 96)).levels
    together = [maps[1:] for maps in pyramid(features, (64, 96)).levels]
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
