import math

import numpy as np
import pytest
import torch

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.deformable import DeformableAttention, Layout, deformable_attention
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.pixel_decoder import PixelDecoder
from owseg.methods.mask2former.queries import LearnedQueries
from owseg.methods.mask2former.query_decoder import QueryDecoder, attention_mask
from owseg.methods.mask2former.query_masks import QueryMasks
from owseg.methods.mask2former.transformer import grid_centres
from owseg.nn.boxes import boxes_around
from owseg.nn.pyramid import STRIDES, FeaturePyramid

CPU = torch.device("cpu")
SHAPES = [(3, 5), (2, 2)]


def layout_of(shapes, is_padding):
    points = torch.cat([grid_centres(torch.zeros(1, 1, *shape)) for shape in shapes])
    return Layout(shapes, 1 / torch.tensor(shapes).flip(1), points, is_padding)


def masks_of(logits, image_size=None, boxes=None):
    """Make one image's queries, with these (N, h, w) logits at stride 4."""
    count, size = len(logits), (4 * logits.shape[1], 4 * logits.shape[2])
    padding, ones = Padding(size, CPU, [image_size or size]), torch.ones(1, count)
    embeddings, starts = torch.eye(count)[None], None if boxes is None else 0 * boxes
    return QueryMasks({4: logits[None]}, padding, embeddings, 0 * ones, ones > 0, starts, boxes)


def bilinear(grid, x, y):
    """Read (h, w, C) at a point in cells, from its four neighbours. Beyond the edge is zero."""
    total = np.zeros(grid.shape[2])
    for row in (int(np.floor(y - 0.5)), int(np.floor(y + 0.5))):
        for column in (int(np.floor(x - 0.5)), int(np.floor(x + 0.5))):
            if 0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]:
                total += grid[row, column] * (1 - abs(y - row - 0.5)) * (1 - abs(x - column - 0.5))
    return total


@pytest.mark.parametrize("seed", range(3))
def test_deformable_attention_equals_a_loop_over_its_points(seed):
    random = np.random.default_rng(seed)
    values, weights = random.normal(size=(2, 19, 2, 3)), random.random((2, 4, 2, 2, 3))
    locations = random.uniform(-0.3, 1.3, (*weights.shape, 2))
    levels = [values[:, :15].reshape(2, 3, 5, 2, 3), values[:, 15:].reshape(2, 2, 2, 2, 3)]
    expected = np.zeros((2, 4, 2, 3))
    for at in np.ndindex(weights.shape):
        image, _, head, level, _ = at
        point = locations[at] * SHAPES[level][::-1]
        expected[at[:3]] += weights[at] * bilinear(levels[level][image, :, :, head], *point)
    values, locations, weights = map(torch.from_numpy, (values, locations, weights))
    found = deformable_attention(values, SHAPES, locations, weights)
    assert found.numpy() == pytest.approx(expected.reshape(2, 4, 6))


@torch.no_grad()
def test_an_offset_of_one_reads_the_next_cell_unless_that_is_padding():
    attention = DeformableAttention(width=1, heads=1, levels=1)
    for layer in (attention.values, attention.output):
        layer.weight.fill_(1), layer.bias.zero_()
    attention.offsets.bias.copy_(torch.tensor([1.0, 0]).repeat(4))
    tokens = torch.arange(1.0, 7)[None, :, None]
    read = attention(tokens, tokens, layout_of([(2, 3)], tokens[..., 0] == 6))
    assert read.flatten().tolist() == pytest.approx([2, 3, 0, 5, 0, 0], abs=1e-5)


def test_a_query_attends_to_its_mask_or_else_the_whole_image_but_never_to_padding():
    masks = masks_of(torch.tensor([[[1.0, -1, 1]], [[-1, -1, 1]]]), image_size=(4, 8))
    assert attention_mask(masks, 4).tolist() == [[[1, 0, 0], [1, 1, 0]]]
    boxed = masks_of(torch.full((1, 1, 3), -1.0), boxes=torch.tensor([[[4.0, 0, 8, 4]]]))
    assert attention_mask(boxed, 4).tolist() == [[[0, 1, 0]]]


def test_a_box_confines_a_mask():
    box = torch.tensor([[[24.0, 8, 48, 24]]])
    masks = masks_of(torch.full((1, 8, 16), 0.5), boxes=box)
    assert torch.equal(boxes_around(masks.logits()[0] > 0) * 4, box[0])
    first = torch.tensor([0])
    assert torch.equal(masks.logits_of(first, first, [1]), masks.logits()[0])


def test_a_query_with_no_likely_cell_proposes_its_likeliest_and_ranks_last():
    ln3 = math.log(3)
    masks = masks_of(torch.tensor([[[-5.0, -4, -4.5, -9]], [[ln3, -1, -1, 0]]]))
    logits, scores = masks.scored()
    assert (logits > 0).flatten(1).tolist() == [[0, 1, 1, 0, 1, 0, 0, 0]]
    assert torch.equal(logits[0, 1], masks.logits()[0, 1])
    assert masks.candidates(5)[0].scores == pytest.approx([0.5 * 0.75, 0])
    assert scores[0, 0] == 0


@pytest.mark.parametrize(("layers", "cells"), [(1, [6]), (5, [6, 24, 96, 6, 24])])
@torch.no_grad()
def test_the_decoder_layers_go_round_the_levels_and_each_predicts(layers, cells):
    config = Mask2FormerConfig(
        width=8, mask_width=4, heads=2, pixel_layers=1, decoder_layers=layers
    )
    pyramid = FeaturePyramid({}, [torch.randn(2, 8, 64 // s, 96 // s) for s in STRIDES], (64, 96))
    padding, decoder, attended = Padding(pyramid.size, CPU), QueryDecoder(config), []
    for layer in decoder.layers:
        layer.register_forward_pre_hook(lambda _, inputs: attended.append(inputs[2].shape[1]))
    pyramid, features = PixelDecoder(config)(pyramid, torch.randn(2, 4, 16, 24), padding)
    predictions = decoder(pyramid, features, LearnedQueries(8, 3)(pyramid, padding, 3), padding)
    assert (attended, len(predictions)) == (cells, layers + 1)


def test_the_initial_weights_have_mask2formers_spread():
    torch.manual_seed(0)
    config = Mask2FormerConfig(pixel_layers=1, decoder_layers=1)
    pixels, queries = PixelDecoder(config), QueryDecoder(config)
    # Xavier's variance is 2 / (inputs + outputs), and that at stride 4 is 1 / inputs.
    for weight, variance in (
        (pixels.layers[0].attention.values.weight, 2 / (256 + 256)),
        (pixels.layers[0].feed_forward[2].weight, 2 / (1024 + 256)),
        (pixels.conv.weight, 1 / (9 * 256)),
        (pixels.mask_features.weight, 1 / 256),
        (queries.layers[0].cross_attention.out_proj.weight, 2 / (256 + 256)),
        (queries.layers[0].feed_forward[2].weight, 2 / (2048 + 256)),
        (queries.level_embeddings, 1),
    ):
        assert weight.var().item() == pytest.approx(variance, rel=0.15)
