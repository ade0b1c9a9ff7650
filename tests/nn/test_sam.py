"""Our use of SAM's weights, against transformers' own model."""

import numpy as np
import pytest
import torch
from transformers import Sam2Model

from owseg.methods.udos.sam import windowed_head
from owseg.methods.udos.sam.windowed_head import SamMaskHead
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.pyramid import Pyramid

IMAGE = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
BOXES = torch.tensor([[10.0, 20, 60, 90], [70, 5, 128, 30], [40, 40, 44, 43]])


@pytest.fixture(scope="module")
def scene(tiny_sam):
    encoder = FrozenEncoder([tiny_sam], 128)
    return Pyramid(encoder.taps, encoder.trained(), 8, 0)(
        encoder(torch.from_numpy(IMAGE)), (128, 128)
    )


@pytest.mark.parametrize("size", [(32, 32), (96, 256), (224, 448)])
@torch.no_grad()
def test_the_trunk_is_transformers_trunk_with_padded_windows_and_without(tiny_sam, size):
    pixels = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0))
    expected = Sam2Model.from_pretrained(tiny_sam).vision_encoder.backbone(pixels)
    stages = FrozenEncoder([tiny_sam], 128).members[0].trunk(pixels)
    torch.testing.assert_close(tuple(stages), expected.intermediate_hidden_states)


@torch.no_grad()
def test_with_the_whole_image_as_its_window_it_is_sam(tiny_sam, scene):
    pixels = (IMAGE / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    # transformers takes boxes as pixel indices, and adds the half pixel itself.
    expected = Sam2Model.from_pretrained(tiny_sam)(
        torch.tensor(pixels).float().permute(2, 0, 1)[None],
        input_boxes=BOXES[None] - 0.5,
        multimask_output=False,
    )
    masks = SamMaskHead(*Pretrained.named(tiny_sam), 8, margin=128)(scene, BOXES)
    assert torch.allclose(torch.stack(masks.logits), expected.pred_masks[0, :, 0], atol=1e-5)
    assert torch.allclose(masks.iou_logits.sigmoid(), expected.iou_scores[0, :, 0], atol=1e-5)


@torch.no_grad()
def test_windows_follow_their_boxes_and_do_not_affect_each_other(tiny_sam, scene, monkeypatch):
    head = SamMaskHead(*Pretrained.named(tiny_sam), 8, margin=8)
    together = head(scene, BOXES)
    assert together.regions.tolist() == [[0, 0, 80, 112], [48, 0, 128, 48], [32, 32, 64, 64]]
    assert [grid.shape for grid in together.logits] == [(28, 20), (12, 20), (8, 8)]
    monkeypatch.setattr(windowed_head, "CELLS_PER_PASS", 1)
    for alone, packed in zip(head(scene, BOXES).logits, together.logits, strict=True):
        assert torch.allclose(alone, packed, atol=1e-5)
