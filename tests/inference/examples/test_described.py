import numpy as np
import pytest

from owseg import Instances, Masks
from owseg.inference.examples.described import DescribedMasks


@pytest.mark.parametrize("count", [0, 3])
def test_described_masks_survive_packing(count):
    random = np.random.default_rng(0)
    dense, names = random.random((count, 9, 7)) > 0.5, np.array(["né", "a b", "c"])[:count]
    objects = Instances.from_masks(Masks.from_dense(dense), categories=names)
    described = DescribedMasks(objects, random.random((count, 5), np.float32))
    back = DescribedMasks.from_bytes(described.to_bytes())
    assert np.array_equal(back.instances.masks.dense(), dense)
    assert back.instances.categories.tolist() == names.tolist()
    assert back.instances.scores is None
    np.testing.assert_allclose(back.descriptors, described.descriptors, atol=1e-3)
