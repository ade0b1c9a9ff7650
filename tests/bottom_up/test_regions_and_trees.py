import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage import color, data, feature, metrics, segmentation

from owseg import Masks
from owseg.bottom_up.combinations import Combiner, diverse_order
from owseg.bottom_up.contours import to_lab, watershed
from owseg.bottom_up.graph_segmentation import segment
from owseg.bottom_up.hierarchy import merge_regions
from owseg.bottom_up.partition import Partition
from owseg.bottom_up.selective_search import local_patterns
from owseg.bottom_up.settings import PartSettings

PHOTO = data.astronaut()[:160, 100:300]


def numbered(values):
    return Partition(np.unique(values, return_inverse=True)[1].reshape(values.shape).astype("i4"))


partitions = arrays(
    int, st.tuples(st.integers(1, 7), st.integers(1, 7)), elements=st.integers(0, 7)
).map(numbered)


@pytest.mark.parametrize("scale", [50, 300])
def test_graph_segmentation_agrees_with_scikit_image(scale):
    (ours,) = segment(PHOTO, [scale])
    theirs = segmentation.felzenszwalb(PHOTO, scale=scale, sigma=0.8, min_size=10)
    # Rounded distances split a few large flat regions, but leave almost no boundary out.
    assert ours.count == pytest.approx(theirs.max() + 1, rel=0.08)
    assert metrics.variation_of_information(theirs, ours.labels)[1] < 0.1
    assert ours.areas.min() >= 10


def test_lab_and_local_patterns_agree_with_scikit_image():
    assert np.allclose(to_lab(PHOTO).transpose(1, 2, 0), color.rgb2lab(PHOTO), atol=0.1)
    # scikit-image interpolates its diagonals. Around a pixel of 0 or 255 that changes nothing.
    plane = np.random.default_rng(0).choice([10, 200], (30, 30)).astype(np.uint8)
    plane[1::3, 1::3] = 150
    plane[0::3, 0::3] = plane[0::3, 2::3] = plane[2::3, 0::3] = plane[2::3, 2::3] = 0
    plane[:3, :3] = [[255, 255, 255], [255, 150, 10], [255, 10, 0]]
    theirs = feature.local_binary_pattern(plane, 8, 1, "uniform")[1::3, 1::3]
    assert np.array_equal(local_patterns(plane[..., None])[1::3, 1::3, 0], theirs)
    assert set(theirs.ravel()) == {0, 1, 5, 9}


def test_a_watershed_follows_the_ridge():
    contours = np.tile(np.float32([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.9, 0.2, 0.1]), (4, 1))
    assert watershed(contours).labels.tolist() == [[0] * 7 + [1] * 3] * 4


@given(partitions, st.integers(1, 3), st.integers(1, 3), st.randoms())
def test_unions_are_encoded_at_any_size(partition, down, across, random):
    members = np.array([[random.random() < 0.5 for _ in range(partition.count)] for _ in range(3)])
    members = members[members.any(axis=1)]
    dense = members[:, partition.labels].repeat(down, axis=1).repeat(across, axis=2)
    counts = partition.encode(members, dense.shape[1:])
    assert Masks(tuple(counts), dense.shape[1:]) == Masks.from_dense(dense)


def test_an_uneven_enlargement_takes_the_label_under_each_pixels_centre():
    (counts,) = numbered(np.eye(2)).encode(np.array([[False, True]]), (5, 3))
    assert Masks((counts,), (5, 3)).dense()[0].tolist() == [[1, 0, 0]] * 2 + [[0, 1, 1]] * 3


def sides_between(a, b, contours):
    across = (a[:, 1:] & b[:, :-1]) | (b[:, 1:] & a[:, :-1])
    down = (a[1:] & b[:-1]) | (b[1:] & a[:-1])
    pairs = (contours[:, 1:], contours[:, :-1], across), (contours[1:], contours[:-1], down)
    return np.concatenate([np.maximum(one, other)[where] for one, other, where in pairs])


@given(partitions, st.integers(0, 1000))
def test_every_merge_is_the_cheapest_by_the_pixels(partition, seed):
    random, shape = np.random.default_rng(seed), partition.labels.shape
    contours, bins = random.random(shape, np.float32), random.integers(0, 3, shape, np.uint8)

    def cost(a, b):
        strengths = sides_between(a, b, contours)
        ours, theirs = (np.bincount(bins[each], minlength=3) / each.sum() for each in (a, b))
        box = (a | b)[ndimage.find_objects((a | b).astype(int))[0]]
        size, fill = (a | b).mean(), (~box).sum() / a.size
        alike = np.minimum(ours, theirs).sum()
        return strengths.mean() - alike + 2 * (size + fill) if len(strengths) else np.inf

    histograms = partition.histograms(bins[..., None], 3)
    tree = merge_regions(partition, partition.borders(contours), histograms, 2)
    masks = tree.members(np.arange(len(tree.areas)))[:, partition.labels]
    free = set(range(partition.count))
    for node, (a, b) in enumerate(tree.children, start=partition.count):
        assert np.array_equal(numbered(tree.cut(len(free))[partition.labels]).count, len(free))
        cheapest = min(cost(masks[i], masks[j]) for i in free for j in free if i < j)
        assert cost(masks[a], masks[b]) == pytest.approx(cheapest, abs=1e-5)
        assert np.array_equal(masks[node], masks[a] | masks[b])
        free = free - {a, b} | {node}
    assert np.array_equal(tree.boxes, Masks.from_dense(masks).boxes())
    assert np.array_equal(tree.areas, masks.sum(axis=(1, 2)))


def test_combinations_have_the_score_that_their_pixels_give():
    random = np.random.default_rng(0)
    partition = watershed(random.random((20, 24), np.float32))
    contours = random.integers(1, 256, (20, 24)).astype(np.float32) / 256
    borders = partition.borders(contours)
    tree = merge_regions(partition, borders, np.zeros((partition.count, 0), np.float32), 3)
    rounds = list(Combiner(partition, borders, PartSettings(part_max_area=0.9)).combine(tree))
    assert [len(sets) > 10 for sets, _ in rounds] == [True] * 4
    for extra, (sets, scores) in enumerate(rounds):
        assert len(np.unique(sets, axis=0)) == len(sets)
        for mask, score in zip(sets[:, partition.labels], scores, strict=True):
            strengths = sides_between(mask, ~mask, contours)
            frame = mask[[0, -1]].sum() + mask[:, [0, -1]].sum()
            outline = len(strengths) + frame
            shape = 0.9 * np.log(mask.sum() / outline**2) - 1.4 * frame / outline
            expected = 4.4 * np.log(strengths.mean() + 0.01) + shape - 0.5 * extra
            assert score == pytest.approx(expected, abs=1e-4)
            assert ndimage.label(mask)[1] == 1


def test_a_set_that_overlaps_a_better_one_moves_down_and_a_copy_goes():
    sets = np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [1, 1, 0, 1]], bool)
    # Their IoUs with the first are 0.5, 0 and 20 / 21. An IoU of 0.5 costs a score of 1.
    areas = np.array([10, 10, 10, 1])
    assert diverse_order(sets, np.array([5, 4.5, 3.6, 4.9]), areas, 10) == [0, 2, 1]
    assert diverse_order(sets, np.array([5, 4.5, 3.4, 4.9]), areas, 10) == [0, 1, 2]
