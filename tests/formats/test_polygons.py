import numpy as np
import pytest
from hypothesis import given
from pycocotools import mask as coco_mask
from scipy import ndimage
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from builders import mask_stacks
from owseg.core.storage.layout import FreeNames
from owseg.formats.polygons import bridged, one_polygon, pieces, trace


def drawn(rings, size):
    records = coco_mask.frPyObjects([ring.ravel().astype(float).tolist() for ring in rings], *size)
    return coco_mask.decode(coco_mask.merge(records)).astype(bool)


def signed_area(ring):
    x, y = ring.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def perimeter(ring):
    return np.hypot(*(ring - np.roll(ring, 1, axis=0)).T).sum()


def test_a_frame_has_an_outline_and_a_hole():
    frame = np.ones((3, 4), bool)
    frame[1, 1:3] = False
    outer, hole = (ring.tolist() for ring in trace(frame))
    assert (outer, hole) == ([[0, 0], [4, 0], [4, 3], [0, 3]], [[1, 2], [3, 2], [3, 1], [1, 1]])


@given(mask_stacks)
def test_polygons_give_back_every_pixel(dense):
    for mask in dense[dense.any(axis=(1, 2))]:
        whole, separate = bridged(trace(mask)), pieces(0, 0, mask)
        assert np.array_equal(drawn([whole], mask.shape), mask)
        assert np.array_equal(drawn(separate, mask.shape), mask)
        assert len(separate) == ndimage.label(mask, np.ones((3, 3)))[1]


def test_holes_wind_the_other_way():
    ring = np.hypot(*(np.indices((30, 30)) - 15))
    mask = (ring > 5) & (ring < 12)
    assert signed_area(bridged(trace(mask))) == mask.sum()


def test_names_stay_inside_their_folder_and_apart():
    names = FreeNames()
    given_names = ["../../a.jpg", "/a.png", "C:/x/A.jpg", "x/a.jpg", ".."]
    taken = [str(names.take(name)) for name in given_names]
    assert taken == ["a.jpg", "a-2.png", "x/A.jpg", "x/a-2.jpg", "image"]


def test_bridges_are_the_shortest_that_join_all_rings():
    mask = np.zeros((2, 30), bool)
    mask[:, [0, 1, 5, 6, 20, 21, 28, 29]] = True
    assert perimeter(bridged(trace(mask))) == 4 * 8 + 2 * (3 + 13 + 6)


@pytest.mark.parametrize(("count", "slack"), [(3, 1), (40, 1), (700, 1.1)])
def test_bridges_are_as_short_as_a_minimum_spanning_tree(count, slack):
    random = np.random.default_rng(count)
    rings = list(random.uniform(0, 1000, (count, 1, 2)) + random.uniform(0, 9, (count, 3, 2)))
    points = np.concatenate(rings)
    gaps = cdist(points, points).reshape(count, 3, count, 3).min(axis=(1, 3))
    added = perimeter(bridged(rings)) - sum(map(perimeter, rings))
    assert 1 - 1e-9 < added / (2 * minimum_spanning_tree(gaps).sum()) < slack + 1e-9


def test_a_sieve_comes_back_whole():
    mask = np.ones((121, 121), bool)
    mask[1::3, 1::3] = False
    assert np.array_equal(drawn([one_polygon(0, 0, mask)], mask.shape), mask)


def blob(seed, side):
    """A smooth shape, which may have holes and several pieces."""
    field = ndimage.zoom(np.random.default_rng(seed).normal(size=(4, 4)), side / 4)
    return field > np.median(field)


@pytest.mark.parametrize("side", [12, 40, 200, 800])
def test_the_default_simplification_suits_any_size(side):
    masks = [blob(seed, side) for seed in range(7)]
    rings = [one_polygon(0, 0, mask, None) for mask in masks]
    pairs = [(drawn([ring], mask.shape), mask) for ring, mask in zip(rings, masks, strict=True)]
    ious = [(a & b).sum() / (a | b).sum() for a, b in pairs]
    assert np.median([len(ring) for ring in rings]) <= 40
    assert np.mean(ious) >= 0.96
    assert min(ious) >= 0.95


@given(mask_stacks)
def test_the_default_simplification_keeps_even_noise(dense):
    for mask in dense[dense.any(axis=(1, 2))]:
        wrong = drawn([one_polygon(0, 0, mask, None)], mask.shape) ^ mask
        assert wrong.sum() <= 0.05 * mask.sum()


@pytest.mark.parametrize("tolerance", [1, 4, 1000])
def test_a_polygon_strays_no_further_than_its_tolerance_and_keeps_specks(tolerance):
    mask = np.pad(blob(1, 100), 10)
    mask[0, 0] = True
    rings = pieces(0, 0, mask, tolerance)
    assert len(rings) == ndimage.label(mask, np.ones((3, 3)))[1]
    assert min(map(len, rings)) >= 3
    depth = ndimage.distance_transform_edt(mask) + ndimage.distance_transform_edt(~mask)
    assert depth[drawn(rings, mask.shape) ^ mask].max() <= tolerance + 1


def test_a_rectangle_keeps_its_corners_and_loses_a_pinhole():
    mask = np.ones((30, 50), bool)
    mask[9, 9] = False
    corners = one_polygon(5, 7, mask, None).tolist()
    assert sorted(corners) == [[7, 5], [7, 35], [57, 5], [57, 35]]
