import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from builders import mask_stacks, rectangles
from owseg import Masks
from owseg.core.rle import encode_crop
from owseg.nn.target_masks import TargetMasks


def of(dense, size=None, is_flipped=False):
    return TargetMasks.of(Masks.from_dense(dense), size or dense.shape[1:], is_flipped)


@given(mask_stacks, st.booleans())
def test_a_grid_of_pixels_gives_the_masks_back(dense, is_flipped):
    masks = of(dense, (64, 96), is_flipped)
    expected = dense[:, :, ::-1] if is_flipped else dense
    assert np.array_equal(masks.on_grid((64, 96), dense.shape[1:]), expected)
    assert masks.areas.tolist() == pytest.approx(dense.mean(axis=(1, 2)) * 64 * 96)


@given(mask_stacks, st.integers(-6, 12), st.integers(-6, 12), st.integers(1, 5))
def test_any_region_equals_average_pooling_of_the_padded_masks(dense, left, top, cell_height):
    """A cell is two pixels wide, so that its two samples are all there is across it."""
    region = torch.tensor([[left, top, left + 2 * 4, top + cell_height * 3]]).expand(len(dense), 4)
    padded = F.pad(torch.from_numpy(dense).float(), (6, 30, 6, 30))[:, top + 6 :, left + 6 :]
    expected = F.avg_pool2d(padded[:, None], (cell_height, 2))[:, 0, :3, :4]
    coverage = of(dense).coverage(region, (3, 4))
    torch.testing.assert_close(coverage, expected, atol=1e-3, rtol=0)
    assert torch.equal(coverage == 0, expected == 0)


def test_a_very_ragged_mask_takes_several_passes():
    dense = np.random.default_rng(0).random((2, 400, 6)) < 0.5
    assert np.array_equal(of(dense).on_grid((400, 6), (400, 6)), dense)


def test_the_last_of_340_masks_on_12_megapixels_keeps_its_edges():
    """The pixels of all masks together are more than 32 bits can number."""
    photo, speck = (3000, 4000), np.ones((15, 25), bool)
    counts = [encode_crop(speck, 2905, 3900 - 10 * i, photo) for i in reversed(range(340))]
    last = TargetMasks.of(Masks(tuple(counts), photo), (300, 400))[torch.tensor([339])]
    coverage = last.coverage(torch.tensor([[390.0, 290, 394, 293]]), (3, 4))[0]
    expected = torch.tensor([0.5, 1, 0])[:, None] * torch.tensor([1, 1, 0.5, 0])
    torch.testing.assert_close(coverage, expected, atol=1e-3, rtol=0)


@given(mask_stacks, mask_stacks)
def test_masks_of_other_sizes_and_flips_join_and_select(one, other):
    each = [of(one, (32, 64)), of(one[:0], (32, 64)), of(other, (32, 64), is_flipped=True)]
    expected = torch.cat([masks.on_grid((32, 64), (7, 5)) for masks in each])
    index = torch.arange(len(expected)).flip(0).repeat(2)
    assert torch.equal(TargetMasks.joined(each)[index].on_grid((32, 64), (7, 5)), expected[index])


def test_iou_is_near_pycocotools_at_any_scale():
    boxes = [(0, 0, 3, 3), (1, 0, 4, 3), (10, 10, 200, 150), (60, 40, 260, 190), (200, 10, 220, 40)]
    dense = rectangles(boxes, (200, 300))
    exact = Masks.from_dense(dense).iou(Masks.from_dense(dense))
    assert (
        np.abs(of(dense).iou(torch.tensor(boxes).float(), of(dense)).numpy() - exact).max() < 0.01
    )


def test_the_regions_of_a_network_that_overflowed_give_finite_targets():
    regions = torch.tensor([[torch.nan] * 4, [0, 0, torch.inf, torch.inf], [2, 2, 2, 2]])
    assert of(np.ones((3, 8, 8), bool)).coverage(regions, (4, 4)).isfinite().all()
