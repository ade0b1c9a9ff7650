import numpy as np
import pytest

from builders import instances
from owseg import Instances, Masks
from owseg.naming.described import DescribedMasks, objects_then_proposals


@pytest.mark.parametrize("count", [0, 3])
def test_described_masks_survive_packing(count):
    random = np.random.default_rng(0)
    dense, names = random.random((count, 9, 7)) > 0.5, np.array(["né", "a b", "c"])[:count]
    objects = Instances.from_masks(Masks.from_dense(dense), categories=names)
    described = DescribedMasks(objects, random.random((count, 5), np.float32), names != "c")
    back = DescribedMasks.from_bytes(described.to_bytes())
    assert np.array_equal(back.instances.masks.dense(), dense)
    assert back.instances.categories.tolist() == names.tolist()
    assert back.instances.scores is None
    assert back.is_object.tolist() == [True, True, False][:count]
    np.testing.assert_allclose(back.descriptors, described.descriptors, atol=1e-3)


def test_a_proposal_that_repeats_an_object_is_left_out():
    objects = instances([(0, 0, 10, 10)], scores=[0.5])
    proposals = instances([(0, 0, 10, 9), (0, 0, 10, 6), (20, 0, 30, 9)], scores=[0.9, 0.8, 0.7])
    joined, is_object = objects_then_proposals(objects, proposals)
    assert (joined.scores.tolist(), is_object.tolist()) == ([0.5, 0.8, 0.7], [True, False, False])
