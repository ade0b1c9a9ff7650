import pytest
import torch

from batches import make_batch, make_target
from owseg.methods.ssn import Slic, Ssn, SsnConfig, SsnObjective


def test_slic_by_hand():
    # Two cells of three pixels. Their centres start at 1 and 3.
    features = torch.tensor([[0.0, 0, 3], [3, 3, 3]]).view(1, 2, 3, 1)
    slic = Slic(features, rounds=1)
    low, high = torch.tensor([9.0 - 1, 0 - 4]).sigmoid().tolist()
    assert slic.weights[0, 0, :, 4].tolist() == pytest.approx([low, low, high])
    assert slic.labels().flatten().tolist() == [0, 0, 1, 1, 1, 1]
    first, second = 12 * high / (2 * low + 4 * high), 12 * (1 - high) / (6 - 2 * low - 4 * high)
    assert slic.means(features).flatten().tolist() == pytest.approx([first, second])
    rebuilt = slic.rebuilt(features, hard=True).flatten()
    assert rebuilt.tolist() == pytest.approx([first] * 2 + [second] * 4)


def test_the_loss_counts_the_pixels_of_the_images_and_not_the_padding():
    objective = SsnObjective(Ssn(SsnConfig(ssn_width=4, superpixel=16), None))
    targets = make_target([(3, 3, 20, 20)], (32, 64)), make_target([], (64, 32))
    loss = objective(make_batch({"pixels": torch.rand(2, 3, 64, 64)}, *targets))["reconstruction"]
    assert loss.count == 2 * 32 * 64
    assert loss.total > 0
