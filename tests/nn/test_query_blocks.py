import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import SwinConfig, SwinModel

from builders import rectangles
from owseg.core.regions import Candidates
from owseg.nn.boxes import boxes_around, cells_within
from owseg.nn.encoders.frozen import MEAN, STD, FrozenEncoder


def test_boxes_and_cells_convert_both_ways():
    boxes = [[1, 0, 4, 2], [0, 0, 0, 0], [4, 3, 6, 5]]
    masks = torch.from_numpy(rectangles(boxes, (5, 6)))
    assert boxes_around(masks).tolist() == boxes
    assert torch.equal(cells_within(torch.tensor(boxes), (5, 6)), masks.any(dim=0))


def test_cutting_grids_down_keeps_their_masks():
    blobs = rectangles([(0, 0, 3, 2), (5, 3, 9, 6), (0, 0, 0, 0), (9, 6, 12, 8)], (8, 12))
    logits = np.where(blobs, 3, -5).astype(np.float32)
    cut = Candidates.from_grids(logits, 4, np.ones(4, np.float32))
    whole = F.interpolate(torch.from_numpy(logits)[None], scale_factor=4, mode="bilinear")[0] > 0
    assert np.array_equal(cut.masks((32, 48), (32, 48)).dense(), whole)
    assert cut.logits[1].shape == (5, 6)


@pytest.mark.parametrize("trained_stages", [0, 2, 4])
@torch.no_grad()
def test_swin_equals_transformers(tmp_path, trained_stages):
    torch.manual_seed(0)
    config = SwinConfig(embed_dim=4, depths=[2, 2, 2, 1], num_heads=[1, 1, 2, 2], window_size=2)
    theirs = SwinModel(config).eval()
    for weight in theirs.parameters():
        weight.copy_(0.3 * torch.randn_like(weight))
    theirs.save_pretrained(tmp_path)
    image = torch.randint(256, (96, 128, 3), dtype=torch.uint8)
    encoder = FrozenEncoder([str(tmp_path)], 128, trained_stages)
    last = encoder.trained().eval()(encoder(image[None]))["swin.stage32"]
    pixels = ((image / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)[None]
    expected = theirs(pixels).last_hidden_state
    assert torch.allclose(theirs.layernorm(last.flatten(2).mT), expected, atol=1e-4)
