"""The windowed mask head, against transformers' own SAM."""

import numpy as np
import pytest
import torch
from transformers import Sam2Model

from owseg.methods.owsegnet import windowed_head
from owseg.methods.owsegnet.windowed_head import SamMaskHead
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.pyramid import Pyramid

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 128, 128, 3), np.uint8)
SIZES = [(128, 128)] * 2
BOXES = torch.tensor([[10.0, 20, 60, 90], [70, 5, 128, 30], [40, 40, 44, 43], [8, 72, 12, 75]])
IMAGES = torch.tensor([1, 0, 1, 0])


@pytest.fixture(scope="module")
def pyramid(tiny_sam):
    encoder = FrozenEncoder([tiny_sam], 128)
    return Pyramid(encoder.taps, encoder.trained(), 8, 0)(
        encoder(torch.from_numpy(PIXELS)), SIZES[0]
    )


@pytest.fixture
def head(tiny_sam):
    return SamMaskHead(*Pretrained.named(tiny_sam), 8, margin=8)


@torch.no_grad()
def decoded(head, pyramid, sizes=SIZES):
    return head.decode(head.maps(pyramid, sizes), sizes, BOXES, IMAGES).candidates()


def assert_same(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found.logits, expected.logits, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
    np.testing.assert_allclose(found.scores, expected.scores, atol=tolerance)


@torch.no_grad()
def test_with_the_whole_image_as_its_window_it_is_sam(tiny_sam, head, pyramid):
    pixels = (PIXELS / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    # transformers takes boxes as pixel indices, and adds the half pixel itself.
    expected = Sam2Model.from_pretrained(tiny_sam)(
        torch.tensor(pixels).float().permute(0, 3, 1, 2)[IMAGES],
        input_boxes=BOXES[:, None] - 0.5,
        multimask_output=False,
    )
    head.margin = 128
    masks = decoded(head, pyramid)
    assert np.allclose(masks.logits, expected.pred_masks[:, 0, 0], atol=1e-5)
    assert np.allclose(masks.scores, expected.iou_scores[:, 0, 0], atol=1e-5)


def test_windows_follow_their_boxes_and_do_not_affect_each_other(head, pyramid):
    together = decoded(head, pyramid)
    assert together.regions.tolist() == [
        [0, 0, 80, 112],
        [48, 0, 128, 48],
        [32, 32, 64, 64],
        [0, 64, 32, 96],
    ]
    assert [grid.shape for grid in together.logits] == [(28, 20), (12, 20), (8, 8), (8, 8)]
    maps = head.maps(pyramid, SIZES)
    for i in range(len(BOXES)):
        with torch.no_grad():
            alone = head.decode(maps, SIZES, BOXES[i, None], IMAGES[i, None]).candidates()
        assert_same(alone, together[[i]])


@pytest.mark.parametrize("chunk", [1, 64])
def test_the_size_of_a_chunk_changes_no_mask(head, pyramid, monkeypatch, chunk):
    expected = decoded(head, pyramid)
    monkeypatch.setattr(windowed_head, "CHUNK", chunk)
    assert_same(decoded(head, pyramid), expected)


def test_bfloat16_gives_like_masks(head, pyramid):
    with torch.autocast("cpu"):
        rough = decoded(head, pyramid)
    exact = decoded(head, pyramid)
    assert_same(rough, exact, tolerance=0.05 * max(abs(grid).max() for grid in exact.logits))


@torch.no_grad()
def test_an_image_that_is_padded_in_a_batch_gives_its_own_masks(head, pyramid):
    sizes, box, image = [(64, 96), (128, 128)], torch.tensor([[50.0, 30, 96, 64]]), IMAGES[1:2]
    padded = head.decode(head.maps(pyramid, sizes), sizes, box, image).candidates()

    def cropped(maps):
        return maps[:1, :, : maps.shape[2] // 2, : maps.shape[3] * 3 // 4]

    features = {name: cropped(maps) for name, maps in pyramid.features.items()}
    maps = head.maps(type(pyramid)(features, [*map(cropped, pyramid.levels)], sizes[0]), sizes[:1])
    alone = head.decode(maps, sizes[:1], box, image).candidates()
    assert padded.regions.tolist() == alone.regions.tolist() == [[32, 16, 96, 64]]
    assert_same(padded, alone)
