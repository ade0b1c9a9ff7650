import numpy as np
import pytest
import torch
from scipy import ndimage

from builders import rectangles
from owseg.core.regions import Candidates


def paste(logits, region, input_size, size):
    candidates = Candidates([np.float32(logits)], np.float32([region]), np.ones(1, np.float32))
    return candidates.masks(input_size, size).dense()[0]


def test_a_region_lands_in_the_frame_of_the_photo():
    # The photo is twice as high and three times as wide as the input.
    mask = paste(np.ones((2, 2)), (8, 4, 16, 32), (32, 64), (64, 192))
    assert np.array_equal(mask, rectangles([(24, 8, 48, 64)], (64, 192))[0])


def test_logits_are_enlarged_before_the_threshold():
    rows, columns = np.indices((8, 16))
    logits = 3.3 - np.hypot(rows - 3.7, columns - 9.2)
    enlarged = torch.nn.functional.interpolate(
        torch.tensor(logits)[None, None], (101, 203), mode="bilinear"
    )
    assert np.array_equal(paste(logits, (0, 0, 64, 32), (32, 64), (101, 203)), enlarged[0, 0] > 0)


def test_specks_go_but_a_second_piece_stays():
    pieces = rectangles([(0, 0, 10, 10), (20, 0, 25, 10), (30, 30, 31, 31)], (32, 32))
    mask = paste(pieces.any(axis=0) * 2 - 1, (0, 0, 32, 32), (32, 32), (32, 32))
    assert np.array_equal(mask, pieces[:2].any(axis=0))


def test_a_region_between_pixels_is_empty():
    assert not paste(np.ones((2, 2)), (1, 1, 9, 9), (32, 32), (2, 2)).any()


def test_cutting_grids_down_keeps_their_masks():
    blobs = rectangles([(0, 0, 3, 2), (5, 3, 9, 6), (0, 0, 0, 0), (9, 6, 12, 8)], (8, 12))
    logits = np.where(blobs, 3, -5).astype(np.float32)
    cut = Candidates.from_grids(logits, 4, np.ones(4, np.float32))
    whole = (
        torch.nn.functional.interpolate(
            torch.from_numpy(logits)[None], scale_factor=4, mode="bilinear"
        )[0]
        > 0
    )
    assert np.array_equal(cut.masks((32, 48), (32, 48)).dense(), whole)
    assert cut.logits[1].shape == (5, 6)


@pytest.mark.parametrize("seed", range(12))
def test_a_much_enlarged_mask_is_the_thresholded_interpolation_of_its_logits(seed):
    rng, size = np.random.default_rng(seed), (150, 110)
    logits = rng.normal(1, 2, rng.integers(1, 5, 2)).astype(np.float32)
    # Regions end between pixels, and some reach beyond the image.
    region = np.concatenate([rng.uniform(-20, 30, 2), rng.uniform(100, 170, 2)])
    y, x = np.indices(size) + 0.5
    cells = [
        (y - region[1]) / (region[3] - region[1]) * logits.shape[0] - 0.5,
        (x - region[0]) / (region[2] - region[0]) * logits.shape[1] - 0.5,
    ]
    expected = ndimage.map_coordinates(logits, cells, order=1, mode="nearest") > 0
    expected &= (x - 0.5 >= region[0]) & (x + 0.5 <= region[2])
    expected &= (y - 0.5 >= region[1]) & (y + 0.5 <= region[3])
    found = Candidates([logits], region[None], np.ones(1, np.float32)).masks(size, size)
    np.testing.assert_array_equal(found.dense()[0], expected)
