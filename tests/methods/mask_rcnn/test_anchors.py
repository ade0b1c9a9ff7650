import pytest
import torch
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from owseg.methods.mask_rcnn.anchors import AnchorGrid, Overlaps, label_anchors
from owseg.methods.mask_rcnn.sampling import padded

# On the finest level, a target's window of anchors is much smaller than the grid.
GRIDS = [
    AnchorGrid.of(torch.empty(1, 1, 192 // stride, 256 // stride), (192, 256), side, aspect)
    for stride, side in ((4, 16), (16, 40), (32, 64))
    for aspect in (0.5, 1, 2)
]
ANCHORS = torch.cat([grid.boxes() for grid in GRIDS])


@pytest.fixture
def targets():
    """Boxes of 1 to 200 px for four images, one of which has none."""
    torch.manual_seed(0)
    starts = [torch.rand(count, 2) * 160 for count in (1, 60, 0, 5)]
    return [torch.cat([xy, xy + 200 ** torch.rand_like(xy)], dim=1) for xy in starts]


def overlaps_of(targets):
    return [Overlaps(grid, padded(targets)[0]) for grid in GRIDS]


def test_labels_are_those_of_torchvisions_matcher(targets):
    for own, positive, negative in zip(targets, *label_anchors(overlaps_of(targets)), strict=True):
        expected = torch.full((len(ANCHORS),), Matcher.BELOW_LOW_THRESHOLD)
        if len(own):
            # Anchors that tie differ in their last bits.
            iou = box_iou(own.double(), ANCHORS.double())
            best = iou.amax(dim=1, keepdim=True)
            iou = torch.where(iou > best * (1 - 1e-5), best, iou)
            expected = Matcher(0.7, 0.3, allow_low_quality_matches=True)(iou)
        assert torch.equal(positive, expected >= 0)
        assert torch.equal(negative, expected == Matcher.BELOW_LOW_THRESHOLD)


@pytest.mark.parametrize("least", [0.1, 0.3])
def test_the_windows_miss_no_iou_that_counts(targets, least):
    # A box that is as high as an anchor, and this wide, has the longest row of such anchors.
    boxes = torch.cat([targets[1], torch.tensor([[41, 2, 41 + 15.9 / least, 18]])])
    found = torch.cat([grid.by_anchor(least)[0] for grid in overlaps_of([boxes])])
    expected = box_iou(boxes, ANCHORS).amax(dim=0)
    torch.testing.assert_close(found.clamp(min=least), expected.clamp(min=least))


def test_anchors_sit_on_their_cells_row_by_row():
    square = AnchorGrid.of(torch.empty(1, 1, 2, 3), (16, 24), 10, 1)
    assert square.boxes()[[0, 1, 3]].tolist() == [[-1, -1, 9, 9], [7, -1, 17, 9], [-1, 7, 9, 17]]
