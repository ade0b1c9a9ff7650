"""Our encoders, against transformers' own models."""

import pytest
import torch
from transformers import Dinov2Model, Sam2Model

from owseg.nn.encoders import hiera
from owseg.nn.encoders.frozen import FrozenEncoder


@pytest.mark.parametrize("strip", [1, 10**6])
@pytest.mark.parametrize("size", [(32, 32), (96, 256), (224, 448)])
@torch.no_grad()
def test_hiera_is_transformers_with_and_without_padded_windows(tiny_sam, size, strip, monkeypatch):
    monkeypatch.setattr(hiera, "CPU_CELLS_PER_STRIP", strip)
    pixels = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    expected = Sam2Model.from_pretrained(tiny_sam).vision_encoder.backbone(pixels)
    stages = FrozenEncoder([tiny_sam], 128).members[0].trunk(pixels)
    torch.testing.assert_close(tuple(stages), expected.intermediate_hidden_states)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-5), (True, 0.05)])
@torch.no_grad()
def test_dinov2_is_transformers(tiny_dino, bfloat16, tolerance):
    pixels = torch.randn(2, 3, 56, 84, generator=torch.Generator().manual_seed(0))
    theirs, ours = Dinov2Model.from_pretrained(tiny_dino), FrozenEncoder([tiny_dino], 128)
    # At their initial scale, the weights would make all attention uniform.
    for weight in [*theirs.parameters(), *ours.parameters()]:
        weight *= 10 if weight.ndim == 2 else 1
    with torch.autocast("cpu", enabled=bfloat16):
        found = ours.members[0].trunk(pixels)
    assert torch.allclose(found.float(), theirs(pixels).last_hidden_state, atol=tolerance)
