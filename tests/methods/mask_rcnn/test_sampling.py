import torch

from batches import make_batch, make_target
from owseg.methods.mask_rcnn.sampling import BoxSample

SLOTS = torch.arange(40)


def sample_of(positives, negatives):
    batch = make_batch({}, *(make_target([], seed=seed) for seed in range(len(positives))))
    return BoxSample(batch, "test", positives, negatives, 8, 0.25)


def test_positives_fill_their_share_and_negatives_the_rest():
    positives = torch.tensor([[10], [1], [10], [0]]) > SLOTS
    negatives = torch.tensor([[20], [20], [37], [40]]) <= SLOTS
    sample = sample_of(positives, negatives)
    assert sample.is_positive.sum(dim=1).tolist() == [2, 1, 2, 0]
    assert sample.is_negative.sum(dim=1).tolist() == [6, 7, 3, 0]
    assert sample.count == 21
    assert sample.of(positives)[sample.is_positive].all()
    assert sample.of(negatives)[sample.is_negative].all()


def test_every_eligible_box_has_the_same_chance():
    slots = SLOTS.expand(400, -1)
    sample = sample_of(slots < 10, slots >= 20)
    shares = sample.of(slots).flatten().bincount() / 400
    expected = torch.tensor([2 / 10] * 10 + [0] * 10 + [6 / 20] * 20)
    torch.testing.assert_close(shares, expected, atol=0.08, rtol=0)
