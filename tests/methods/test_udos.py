from dataclasses import replace

import numpy as np
import pytest
import torch

from builders import rectangles
from owseg import Masks, UsageError
from owseg.core.regions import Candidates
from owseg.methods.udos.grouping import Grouping, cluster, group_parts, part_affinity
from owseg.methods.udos.sam.config import UdosConfig
from owseg.methods.udos.sam.mask_heads import MaskHead, RegionMasks
from owseg.methods.udos.sam.model import Udos, build_udos
from owseg.methods.udos.sam.objective import UdosObjective
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.example import Example
from owseg.nn.pyramid import FeaturePyramid
from owseg.postprocess.regrowing import cut_shares, masks_for_boxes

PARTS = torch.tensor([[8.0, 8, 24, 24], [8, 40, 40, 56], [88, 8, 120, 56]])


@pytest.fixture
def two_halves():
    """A scene whose left half has one feature and whose right half has another."""
    is_right = (torch.arange(16) >= 8).expand(8, 16)
    finest = torch.stack([~is_right, is_right]).float()[None]
    return FeaturePyramid({}, [finest, finest[..., ::2, ::2], finest[..., ::4, ::4]], (64, 128))


def test_affinity_is_the_cosine():
    affinity = part_affinity(torch.tensor([[3.0, 4], [8, 6], [-4, 3]]))
    assert affinity[0].tolist() == pytest.approx([1, 0.96, 0], abs=1e-6)


def test_clustering_uses_average_linkage():
    # Part 2 is at 0.3 from part 1 and 0.9 from part 0, so at 0.6 from the pair.
    affinity = torch.tensor([[1, 0.9, 0.1], [0.9, 1, 0.7], [0.1, 0.7, 1]])
    assert cluster(affinity, 0.05).tolist() == [0, 1, 2]
    assert cluster(affinity, 0.5).tolist() == [0, 0, 2]
    assert cluster(affinity, 0.65).tolist() == [0, 0, 0]


def test_parts_that_look_alike_get_one_box_and_their_mean_values(two_halves):
    grouping = group_parts(two_halves, PARTS, UdosConfig(), 5)
    assert grouping.with_boxes(PARTS).tolist() == [*PARTS.tolist(), [8, 8, 40, 56]]
    assert grouping.with_means(torch.tensor([1.0, 3, 9])).tolist() == [1, 3, 9, 2]
    for count in (0, 1):
        assert group_parts(two_halves, PARTS[:count], UdosConfig(), 5).groups == []


def test_growth_lets_a_part_see_its_surroundings(two_halves):
    # The second box's 6 columns of bins are at 46, 50, ..., 66, and doubled at 36, 44, ..., 76.
    # The feature turns from left to right between 60 and 68.
    boxes = torch.tensor([[8.0, 8, 24, 24], [44, 16, 68, 32]])
    configs = [UdosConfig(grouping_growth=growth) for growth in (0, 1)]
    cosines = [group_parts(two_halves, boxes, each, 6).affinity()[0, 1] for each in configs]
    assert cosines == pytest.approx([5 / np.hypot(5, 1), 4 / np.hypot(4, 2)])


def test_stages_show_unions_and_the_best_parts_neighbours():
    regions = np.array([[0, 0, 4, 4], [4, 0, 8, 2], [0, 6, 2, 8]], np.float32)
    parts = Candidates([np.ones((2, 2), np.float32)] * 3, regions, np.array([0.2, 0.6, 0.3]))
    affinity = torch.tensor([[1, 0.9, 0], [0.9, 1, 0.1], [0, 0.1, 1]])
    stages = Grouping(lambda: affinity, torch.tensor([0, 0, 2])).stages(parts, parts)
    shown = {title: found.masks((8, 8), (8, 8)) for title, found in stages.items()}
    assert (shown["Groups"].areas().tolist(), stages["Groups"].scores) == ([24], pytest.approx(0.4))
    assert shown["The best part"].boxes().tolist() == [[4, 0, 8, 2]]
    assert shown["Its nearest neighbours"].boxes().tolist() == [[0, 0, 4, 4], [0, 6, 2, 8]]


class FilledBoxes(MaskHead):
    def maps(self, scene):
        return []

    def decode(self, maps, boxes):
        grid = torch.nn.functional.pad(torch.ones(1, 1), (1,) * 4, value=-1)
        return RegionMasks([grid] * len(boxes), boxes, torch.full((len(boxes),), 0.9).logit())


def propose(scene, part_head, box_head, **settings):
    network = Udos(UdosConfig(**settings), lambda *_: scene, part_head, box_head, FilledBoxes())
    network.anchor = torch.nn.Parameter(torch.zeros(1))
    return network.propose({}, scene.size, 10)


def test_the_score_is_the_geometric_mean(two_halves):
    # The stages' class scores average to 0.1, their box IoUs to 0.3, and the mask's IoU is 0.9.
    given = ScoredBoxes(PARTS[:1], *torch.tensor([[0.05], [0.1]]).logit())
    refined = ScoredBoxes(PARTS[:1], *torch.tensor([[0.2], [0.9]]).logit())
    found = propose(two_halves, lambda _: given, lambda *_: refined)
    assert found.scores.tolist() == pytest.approx([0.3])


@pytest.mark.parametrize(("grouping", "groups"), [(True, [[8, 8, 40, 56]]), (False, [])])
def test_parts_and_their_groups_reach_any_refiner(two_halves, grouping, groups):
    def scored(scene, boxes=PARTS):
        falling = -torch.arange(len(boxes)).float()
        return ScoredBoxes(boxes, falling, falling)

    found = propose(two_halves, scored, scored, grouping=grouping)
    assert sorted(found.regions.tolist()) == sorted(PARTS.tolist() + groups)


def test_a_mask_that_its_region_cuts_off_is_made_again():
    truth = rectangles([(10, 0, 70, 30), (100, 40, 110, 50)], (64, 128)).any(axis=0)

    def decode(boxes):
        logits = [truth[y0:y1, x0:x1] * 2.0 - 1 for x0, y0, x1, y1 in boxes.round().astype(int)]
        return Candidates(logits, boxes.round(), np.ones(len(boxes)))

    boxes = np.array([[5.0, 0, 65, 40], [95, 35, 115, 55]])
    masks = masks_for_boxes(decode, boxes, np.ones(2), (64, 128), rounds=2)
    # Only the first box's right side moves, by a tenth of its width.
    assert masks.regions.tolist() == [[5, 0, 71, 40], [95, 35, 115, 55]]
    assert [(grid > 0).sum() for grid in masks.logits] == [60 * 30, 10 * 10]
    assert cut_shares(decode(boxes[:1]), (64, 128)).tolist() == [[0, 0, 0.75, 0]]
    cut_off = masks_for_boxes(decode, boxes, np.ones(2), (64, 128), rounds=0)
    assert cut_off.scores.tolist() == pytest.approx([1 - 0.6 * 0.75, 1])


@pytest.mark.parametrize("mask_head", ["sam", "roi"])
def test_every_weight_learns_and_an_empty_image_gives_finite_losses(tiny_sam, tiny_dino, mask_head):
    torch.manual_seed(0)
    encoder = FrozenEncoder([tiny_sam, tiny_dino], 128)
    network = build_udos(UdosConfig(width=8, mask_head=mask_head), encoder)
    box = (10, 10, 50, 40)
    features = encoder(torch.randint(256, (64, 96, 3), dtype=torch.uint8))
    masks = Masks.from_dense(rectangles([box], (64, 96)))
    example = Example(features, (64, 96), torch.tensor([box]).float(), masks, torch.zeros(0, 4))

    sum(UdosObjective(network)(example).values()).backward()
    assert [name for name, each in network.trained_weights().items() if each.grad is None] == []

    losses = UdosObjective(network)(replace(example, boxes=torch.zeros(0, 4), masks=masks[[]]))
    assert np.isfinite([loss.item() for loss in losses.values()]).all()
    assert losses["part_object"] > 0


def test_sams_decoder_needs_sams_encoder(tiny_dino):
    with pytest.raises(UsageError, match="mask_head=roi"):
        build_udos(UdosConfig(), FrozenEncoder([tiny_dino], 128))
