import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import Mask2FormerConfig as TheirConfig
from transformers.models.mask2former import modeling_mask2former as theirs

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.deformable import DeformableAttention, Layout, deformable_attention
from owseg.methods.mask2former.padding import Padding
from owseg.methods.mask2former.pixel_decoder import DeformableLayer, PixelDecoder
from owseg.methods.mask2former.queries import LearnedQueries, Queries
from owseg.methods.mask2former.query_decoder import MaskedLayer, QueryDecoder, attention_mask
from owseg.methods.mask2former.query_masks import QueryMasks
from owseg.methods.mask2former.transformer import grid_centres
from owseg.nn.boxes import boxes_around
from owseg.nn.pyramid import STRIDES, FeaturePyramid

CPU = torch.device("cpu")
SHAPES = [(3, 5), (2, 2)]
THEIR_CONFIG = TheirConfig(
    feature_size=16,
    hidden_dim=16,
    num_attention_heads=2,
    encoder_feedforward_dim=24,
    dim_feedforward=24,
    dropout=0.0,
)


def randomised(module):
    """Some weights start at zero, which would hide a missing term."""
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.data = 0.4 * torch.randn_like(weight)
    return module


def copy_weights(ours, other, names):
    for our_name, their_name in names.items():
        other.get_submodule(their_name).load_state_dict(ours.get_submodule(our_name).state_dict())


def layout_of(shapes, is_padding):
    points = torch.cat([grid_centres(torch.zeros(1, 1, *shape)) for shape in shapes])
    return Layout(shapes, 1 / torch.tensor(shapes).flip(1), points, is_padding)


def masks_of(logits, image_size=None, boxes=None):
    """Make one image's queries, with these (N, h, w) logits at stride 4."""
    count, size = len(logits), (4 * logits.shape[1], 4 * logits.shape[2])
    padding, ones = Padding(size, CPU, [image_size or size]), torch.ones(1, count)
    return QueryMasks({4: logits[None]}, padding, torch.eye(count)[None], 0 * ones, ones > 0, boxes)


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


@torch.no_grad()
def test_the_deformable_layer_equals_that_of_transformers():
    ours = randomised(DeformableLayer(16, heads=2, levels=3, hidden=24))
    other = theirs.Mask2FormerPixelDecoderEncoderLayer(THEIR_CONFIG).eval()
    names = {
        "attention.offsets": "self_attn.sampling_offsets",
        "attention.weights": "self_attn.attention_weights",
        "attention.values": "self_attn.value_proj",
        "attention.output": "self_attn.output_proj",
        "norms.0": "self_attn_layer_norm",
        "feed_forward.0": "fc1",
        "feed_forward.2": "fc2",
        "norms.1": "final_layer_norm",
    }
    copy_weights(ours, other, names)
    shapes, (tokens, positions) = [(8, 12), (4, 6), (2, 3)], torch.randn(2, 3, 126, 16)
    is_padding = torch.rand(3, 126) < 0.2
    points = theirs.Mask2FormerPixelDecoderEncoderOnly.get_reference_points(
        shapes, torch.ones(3, 3, 2), CPU
    )
    (expected,) = other(tokens, is_padding, positions, points, shapes)
    found = ours(tokens, positions, layout_of(shapes, is_padding))
    torch.testing.assert_close(found, expected)


@torch.no_grad()
def test_the_masked_layer_equals_that_of_transformers():
    ours = randomised(MaskedLayer(16, heads=2, hidden=24))
    other = theirs.Mask2FormerMaskedAttentionDecoderLayer(THEIR_CONFIG).eval()
    names = {
        "cross_attention": "cross_attn",
        "norms.0": "cross_attn_layer_norm",
        "self_attention.out_proj": "self_attn.out_proj",
        "norms.1": "self_attn_layer_norm",
        "feed_forward.0": "fc1",
        "feed_forward.2": "fc2",
        "norms.2": "final_layer_norm",
    }
    copy_weights(ours, other, names)
    weights, biases = ours.self_attention.in_proj_weight, ours.self_attention.in_proj_bias
    for name, weight, bias in zip("qkv", weights.chunk(3), biases.chunk(3), strict=True):
        getattr(other.self_attn, f"{name}_proj").load_state_dict({"weight": weight, "bias": bias})
    queries, query_positions = torch.randn(2, 3, 5, 16)
    (tokens, positions), mask = torch.randn(2, 3, 20, 16), torch.rand(3, 5, 20) < 0.5
    # Theirs has the batch second, and takes for each head the tokens that are hidden.
    (expected,) = other(
        queries.transpose(0, 1),
        level_index=0,
        position_embeddings=[positions.transpose(0, 1)],
        query_position_embeddings=query_positions.transpose(0, 1),
        encoder_hidden_states=[tokens.transpose(0, 1)],
        encoder_attention_mask=~mask.repeat_interleave(2, dim=0),
    )
    start = Queries(queries, query_positions, torch.ones(3, 5, dtype=torch.bool))
    found = ours(queries, start, tokens, positions, mask)
    torch.testing.assert_close(found, expected.transpose(0, 1))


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
    last = predictions[-1]
    torch.testing.assert_close(last.logits(16), F.avg_pool2d(last.logits(), 4))
