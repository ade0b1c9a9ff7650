from dataclasses import replace

import numpy as np
import pytest
import torch

from owseg.core.regions import Candidates
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.udos.grouping import (
    Grouping,
    cluster,
    group_parts,
    local_affinity,
    part_affinity,
)
from owseg.nn.pyramid import FeaturePyramid

PARTS = torch.tensor([[8.0, 8, 24, 24], [8, 40, 40, 56], [88, 8, 120, 56]])


@pytest.fixture
def pyramid():
    """The first image's left and right halves have different features. The second is uniform."""
    is_right = torch.stack([torch.arange(16) >= 8, torch.ones(16).bool()])[:, None].expand(2, 8, 16)
    finest = torch.stack([~is_right, is_right], dim=1).float()
    return FeaturePyramid({}, [finest, finest[..., ::2, ::2], finest[..., ::4, ::4]], (64, 128))


def grouped(pyramid, boxes, is_valid=None, bins=5, **settings):
    is_valid = torch.ones(boxes.shape[:2]) if is_valid is None else torch.tensor(is_valid)
    config = OwsegNetConfig(**settings)
    distance = config.grouping_distance if config.grouping else None
    return group_parts(pyramid, boxes, is_valid.bool(), config.grouping_growth, distance, bins)


def test_affinity_is_the_cosine():
    affinity = part_affinity(torch.tensor([[3.0, 4], [8, 6], [-4, 3]]))
    assert affinity[0].tolist() == pytest.approx([1, 0.96, 0], abs=1e-6)


def test_the_local_affinity_is_centred_on_the_real_parts_and_needs_touching_boxes():
    # Less their mean of (10, 10), the three parts are (3, 4), (4, 3) and (-7, -7).
    descriptors = torch.tensor([[[13.0, 14], [14, 13], [3, 3], [99, -99]]])
    # The first two share an edge. The third overlaps the second, and lies below the first.
    boxes = torch.tensor([[[0.0, 0, 10, 10], [10, 0, 20, 20], [0, 12, 15, 30], [0, 0, 0, 0]]])
    affinity = local_affinity(descriptors, boxes, torch.tensor([[True, True, True, False]]))
    opposite = -0.7 * 2**0.5
    expected = torch.tensor([[1, 0.96, 0], [0.96, 1, opposite], [0, opposite, 1]])
    torch.testing.assert_close(affinity[0, :3, :3], expected)


def test_only_the_local_affinity_separates_objects_whose_features_share_an_offset(pyramid):
    pyramid = replace(pyramid, levels=[maps[:1] + 3 for maps in pyramid.levels])
    # Two pairs of parts look alike in the left half, and one pair lies in the right half.
    corners = torch.tensor([[[4.0, 4], [16, 4], [4, 44], [16, 44], [90, 20], [102, 20]]])
    boxes, is_valid = torch.cat([corners, corners + 12], dim=2), torch.ones(1, 6).bool()
    groups = [
        group_parts(pyramid, boxes, is_valid, 0.1, 0.5, 5, is_local).groups()
        for is_local in (False, True)
    ]
    assert groups == [[[[0, 1, 2, 3, 4, 5]]], [[[0, 1], [2, 3], [4, 5]]]]


def test_clustering_uses_average_linkage():
    # Part 2 is at 0.3 from part 1 and 0.9 from part 0, so at 0.6 from the pair.
    affinity = torch.tensor([[1, 0.9, 0.1], [0.9, 1, 0.7], [0.1, 0.7, 1]])
    both = torch.stack([affinity, affinity.flip(0, 1)])
    assert cluster(both, 0.05).tolist() == [[0, 1, 2], [0, 1, 2]]
    assert cluster(both, 0.5).tolist() == [[0, 0, 2], [0, 1, 1]]
    assert cluster(both, 0.65).tolist() == [[0, 0, 0], [0, 0, 0]]


def test_parts_that_look_alike_in_their_image_get_one_box_and_their_mean_values(pyramid):
    boxes, values = PARTS.expand(2, 3, 4), torch.tensor([1.0, 3, 11]).expand(2, 3)
    grouping = grouped(pyramid, boxes)
    assert grouping.is_valid.int().tolist() == [[1, 1, 1, 1, 0, 0]] * 2
    assert grouping.with_boxes(boxes)[:, 3].tolist() == [[8, 8, 40, 56], [8, 8, 120, 56]]
    assert grouping.with_means(values)[:, :4].tolist() == [[1, 3, 11, 2], [1, 3, 11, 5]]
    for count in (0, 1):
        assert grouped(pyramid, boxes[:, :count]).groups() == [[], []]
    assert grouped(pyramid, boxes, grouping=False).groups() == [[], []]


def test_padding_joins_no_group_at_any_distance(pyramid):
    boxes = PARTS.expand(2, 3, 4)
    grouping = grouped(pyramid, boxes, [[0, 1, 1], [1, 0, 0]], grouping_distance=2)
    assert grouping.is_valid.int().tolist() == [[0, 1, 1, 0, 1, 0], [1, 0, 0, 0, 0, 0]]
    assert grouping.groups() == [[[0, 1]], []]


def test_growth_lets_a_part_see_its_surroundings(pyramid):
    # The second box's 6 columns of bins are at 46, 50, ..., 66, and doubled at 36, 44, ..., 76.
    # The feature turns from left to right between 60 and 68.
    boxes = torch.tensor([[[8.0, 8, 24, 24], [44, 16, 68, 32]]])
    cosines = [
        grouped(pyramid, boxes, bins=6, grouping_growth=growth).affinity()[0, 0, 1]
        for growth in (0, 1)
    ]
    assert cosines == pytest.approx([5 / np.hypot(5, 1), 4 / np.hypot(4, 2)])


def test_stages_show_unions_and_the_best_parts_neighbours():
    regions = np.array([[0, 0, 4, 4], [4, 0, 8, 2], [0, 6, 2, 8]], np.float32)
    parts = Candidates([np.ones((2, 2), np.float32)] * 3, regions, np.array([0.2, 0.6, 0.3]))
    affinity = torch.tensor([[[1, 0.9, 0], [0.9, 1, 0.1], [0, 0.1, 1]]])
    grouping = Grouping(lambda: affinity, torch.tensor([[0, 0, 2]]), torch.ones(1, 3).bool())
    (stages,) = grouping.stages([parts], [parts])
    shown = {title: found.masks((8, 8), (8, 8)) for title, found in stages.items()}
    assert (shown["Groups"].areas().tolist(), stages["Groups"].scores) == ([24], pytest.approx(0.4))
    assert shown["The best part"].boxes().tolist() == [[4, 0, 8, 2]]
    assert shown["Its nearest neighbours"].boxes().tolist() == [[0, 0, 4, 4], [0, 6, 2, 8]]
