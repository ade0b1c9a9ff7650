"""Frozen encoders side by side."""

import pytest
import torch

from owseg.nn.config import NetworkConfig


@pytest.mark.parametrize(("zoom", "grid"), [(1, (6, 8)), (1.5, (9, 12)), (3, (12, 16))])
def test_dinov2_follows_a_larger_input_up_to_its_zoom(tiny_dino, zoom, grid):
    # A patch covers 20 pixels of a long side of 160, of 240, and of the input's own 320.
    config = NetworkConfig(encoders=[tiny_dino], image_size=160, dinov2_zoom=zoom)
    features = config.frozen_encoder()(torch.zeros(1, 240, 320, 3, dtype=torch.uint8))
    assert features["dino.patches"].shape[2:] == grid
