import numpy as np
import pytest
import torch
from transformers import Sam2Model

from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.encoders.frozen import MEAN, STD, FrozenEncoder

SIDE = 128


@pytest.mark.parametrize(
    ("labels", "has_box"), [([1], False), ([1, 0, 1], False), ([], True), ([0, 1], True)]
)
def test_masks_and_ious_are_those_of_transformers(tiny_sam, labels, has_box):
    rng = np.random.default_rng(0)
    image = torch.from_numpy(rng.integers(0, 256, (1, SIDE, SIDE, 3), np.uint8))
    all_labels = np.tile([*labels, 2, 3] if has_box else labels, (3, 1))
    points = rng.uniform(0, 1, (*all_labels.shape, 2))
    # transformers takes the indices of pixels, and moves them to the pixels' centres.
    indices = torch.from_numpy(points * SIDE - 0.5).float()[None]
    prompt = {"input_boxes": indices[:, :, -2:].flatten(2)} if has_box else {}
    if labels:
        prompt["input_points"] = indices[:, :, : len(labels)]
        prompt["input_labels"] = torch.tensor([[labels] * 3])
    pixels = ((image / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2)
    oracle, encoder = Sam2Model.from_pretrained(tiny_sam).eval(), FrozenEncoder([tiny_sam], SIDE)

    with torch.inference_mode():
        outputs = [oracle(pixels, **prompt, multimask_output=many) for many in (False, True)]
        logits, ious = PromptDecoder(encoder)(encoder(image), points, all_labels)

    expected = torch.cat([each.pred_masks[0] for each in outputs], dim=1)
    np.testing.assert_allclose(logits, expected, atol=1e-4 * float(expected.std()))
    expected_ious = torch.cat([each.iou_scores[0] for each in outputs], dim=1)
    np.testing.assert_allclose(ious, expected_ious, atol=1e-6)
