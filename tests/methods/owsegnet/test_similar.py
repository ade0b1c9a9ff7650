import pytest
import torch

from owseg.methods.owsegnet.similar import boost_similar


def test_only_a_like_box_of_like_size_elsewhere_gains():
    boxes = {
        "best": (0, 0, 10, 10),
        "twin": (20, 0, 30, 10),
        "duplicate": (1, 0, 11, 10),
        "far larger": (0, 100, 200, 300),
        "unlike": (40, 0, 50, 10),
    }
    looks = torch.tensor([[1.0, 0]] * 4 + [[0, 1]])
    scores = torch.tensor([0.8, 0.2, 0.2, 0.2, 0.2])
    boosted = boost_similar(scores, torch.tensor([*boxes.values()]).float(), looks, 0.5)
    assert boosted.tolist() == pytest.approx([0.8, 0.5, 0.2, 0.2, 0.2], abs=1e-4)
