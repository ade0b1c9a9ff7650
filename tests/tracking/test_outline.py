import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import awkward_masks, mask_stacks
from owseg import Masks
from owseg.tracking.motion import STILL, fit_motion
from owseg.tracking.outline import filled, outline_of, points_in


@settings(derandomize=True, max_examples=40, deadline=None)
@given(mask_stacks, st.integers(0, 2**16))
def test_a_moved_outline_holds_the_pixels_that_map_back_into_its_mask(masks, seed):
    mask, size = masks[0], (20, 26)
    angle, zoom, x, y = np.random.default_rng(seed).uniform((0, 0.5, -3, -3), (7, 3, 26, 20))
    factor, shift = zoom * np.exp(1j * angle), complex(x, y)
    rows, columns = np.indices(size) + 0.5
    back = (columns + 1j * rows - shift) / factor - (2 + 1j)
    inside = {complex(x, y) for y, x in np.argwhere(mask)}
    expected = np.isin(np.floor(back.real) + 1j * np.floor(back.imag), list(inside))
    counts = filled(factor * outline_of(1, 2, mask) + shift, size)
    assert np.array_equal(Masks((counts,), size).dense()[0], expected)


def test_points_lie_in_their_mask_and_are_spread_over_it():
    for mask in awkward_masks():
        points = points_in(Masks.from_dense([mask]).counts[0], mask.shape)
        assert mask[points.imag.astype(int), points.real.astype(int)].all()
        row, column = np.argwhere(mask).mean(axis=0) + 0.5
        assert abs(points.mean() - complex(column, row)) < 1.5


def test_a_fit_disregards_the_points_that_move_otherwise():
    starts = np.random.default_rng(0).uniform(0, 300, (200, 2)) @ [1, 1j]
    ends = (1.02 + 0.03j) * starts + (4 - 2j)
    strays = ends + 15 * (np.arange(200) < 50)
    assert np.abs(fit_motion(starts, strays, np.ones(200), STILL, 1)(starts) - ends).max() < 0.1
