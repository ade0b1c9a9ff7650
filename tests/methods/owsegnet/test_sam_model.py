import numpy as np
import pytest
import torch

from owseg import UsageError
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.owsegnet.mask_heads import MaskHead, RegionMasks
from owseg.methods.owsegnet.model import OwsegNet, build_owsegnet
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.pyramid import FeaturePyramid

PARTS = torch.tensor([[8.0, 8, 24, 24], [8, 40, 40, 56], [88, 8, 120, 56]])


class FilledBoxes(MaskHead):
    decode_padded = None

    def maps(self, pyramid, sizes):
        return []

    def decode(self, maps, sizes, boxes, images):
        grid = torch.nn.functional.pad(torch.ones(1, 1, 1), (1,) * 4, value=-1)
        layout = torch.tensor([[0, 1, 1]] * len(boxes))
        return RegionMasks(grid, torch.full((len(boxes),), 0.9).logit(), layout, boxes)


def propose(cells, box_head, **settings):
    """Run stand-in heads on an image whose left half has one feature and right half another."""
    is_right = (torch.arange(16) >= 8).expand(8, 16)
    finest = torch.stack([~is_right, is_right]).float()[None]
    levels = [finest, finest[..., ::2, ::2], finest[..., ::4, ::4]]
    pyramid, config = FeaturePyramid({}, levels, (64, 128)), OwsegNetConfig(**settings)
    network = OwsegNet(config, lambda *_: pyramid, lambda _: cells[None], box_head, FilledBoxes())
    network.anchor = torch.nn.Parameter(torch.zeros(1))
    return network.propose({}, pyramid.size, 10)[0]


def test_the_score_is_the_geometric_mean():
    # The stages' class scores average to 0.1, their box IoUs to 0.3, and the mask's IoU is 0.9.
    given = ScoredBoxes(PARTS[:1], *torch.tensor([[0.05], [0.1]]).logit())
    refined = ScoredBoxes(PARTS[:1], *torch.tensor([[0.2], [0.9]]).logit())
    assert propose(given, lambda *_: refined, objectness_power=0).scores.tolist() == pytest.approx(
        [0.3]
    )


@pytest.mark.parametrize(("grouping", "groups"), [(True, [[8, 8, 40, 56]]), (False, [])])
def test_parts_and_their_groups_reach_any_refiner(grouping, groups):
    def scored(pyramid=None, boxes=PARTS, images=None):
        falling = -torch.arange(len(boxes)).float()
        return ScoredBoxes(boxes, falling, falling)

    found = propose(scored(), scored, grouping=grouping)
    assert sorted(found.regions.tolist()) == sorted(PARTS.tolist() + groups)


@pytest.mark.parametrize("settings", [{}, {"mask_head": "roi", "similarity_boost": 0.75}])
@torch.no_grad()
def test_a_batch_gives_each_image_its_own_masks_and_stages(tiny_sam, tiny_dino, settings):
    torch.manual_seed(0)
    encoder = FrozenEncoder([tiny_sam, tiny_dino], 128)
    network = build_owsegnet(OwsegNetConfig(width=8, part_nms=0.2, **settings), encoder).eval()
    images = torch.randint(256, (3, 64, 96, 3), dtype=torch.uint8)

    def results(some):
        features = encoder(some)
        both = network.propose(features, (64, 96), 30), network.stages(features, (64, 96), 30)
        return [[found, *stages.values()] for found, stages in zip(*both, strict=True)]

    together = results(images)
    assert len({len(found.scores) for found, *_ in together}) > 1
    for image, batched in zip(images, together, strict=True):
        for ours, alone in zip(batched, results(image[None])[0], strict=True):
            np.testing.assert_allclose(ours.regions, alone.regions, atol=1e-3)
            np.testing.assert_allclose(ours.scores, alone.scores, atol=1e-5)


def test_sams_decoder_needs_sams_encoder(tiny_dino):
    with pytest.raises(UsageError, match="mask_head=roi"):
        build_owsegnet(OwsegNetConfig(), FrozenEncoder([tiny_dino], 128))
