import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage, sparse

from builders import mask_stacks
from owseg.core.components import connected_groups, label_pieces


def assert_labelled_as_scipy_does(mask):
    labels, count = label_pieces(mask)
    expected_labels, expected_count = ndimage.label(mask, np.ones((3, 3)))
    assert count == expected_count
    assert np.array_equal(labels, expected_labels)


@given(mask_stacks)
def test_small_masks_have_the_pieces_that_scipy_finds(dense):
    for mask in dense:
        assert_labelled_as_scipy_does(mask)


@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.6, 1])
def test_noise_has_the_pieces_that_scipy_finds(density):
    mask = np.random.default_rng(0).random((150, 200)) < density
    assert_labelled_as_scipy_does(mask)
    assert_labelled_as_scipy_does(mask.T)


@pytest.mark.parametrize("edges", [0, 100, 300, 2000])
def test_each_node_gets_the_lowest_of_its_component(edges):
    pairs = np.random.default_rng(edges).integers(0, 500, (edges, 2))
    graph = sparse.coo_array((np.ones(edges), tuple(pairs.T)), (500, 500))
    components = sparse.csgraph.connected_components(graph, directed=False)[1]
    lowest = np.unique(components, return_index=True)[1]
    assert np.array_equal(connected_groups(500, pairs), lowest[components])
