import numpy as np
import pytest
from scipy import ndimage

from owseg import Masks
from owseg.core.drawing import SPECK_SHARE, draw_masks

SIZE = (90, 120)


def pixel_by_pixel(grid, region):
    pieces, _ = ndimage.label(grid > 0, np.ones((3, 3)))
    areas = np.bincount(pieces.ravel()) * (np.arange(pieces.max() + 1) > 0)
    grid = np.where((pieces > 0) & (areas[pieces] < SPECK_SHARE * areas.max()), -grid, grid)
    (y, x), (x0, y0, x1, y1) = np.indices(SIZE), region
    rows, columns = (y + 0.5 - y0) / (y1 - y0), (x + 0.5 - x0) / (x1 - x0)
    places = [rows * grid.shape[0] - 0.5, columns * grid.shape[1] - 0.5]
    logits = ndimage.map_coordinates(grid.astype(float), places, order=1, mode="nearest")
    return (logits > 0) & (x >= x0) & (x + 1 <= x1) & (y >= y0) & (y + 1 <= y1)


@pytest.mark.parametrize("seed", range(3))
def test_many_masks_at_once_are_those_of_bilinear_enlarging(seed):
    random = np.random.default_rng(seed)
    shapes = random.integers(1, 14, (70, 2))
    grids = [random.normal(random.uniform(-2, 2), 1, shape).astype(np.float32) for shape in shapes]
    corners = random.uniform(-40, 125, (70, 2))
    regions = np.hstack([corners, corners + shapes[:, ::-1] * random.uniform(1, 15, (70, 2))])
    found = Masks(tuple(draw_masks(grids, regions, SIZE)), SIZE)
    assert found == Masks.from_dense(list(map(pixel_by_pixel, grids, regions)))
    assert 20 < np.count_nonzero(found.areas()) < 70
