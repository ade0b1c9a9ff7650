import numpy as np
import pytest
import torch
import torch.nn.functional as F
from transformers import SwinConfig, SwinModel

from builders import rectangles
from owseg.core.regions import Candidates
from owseg.methods.mask2former.deformable import DeformableAttention, deformable_attention
from owseg.methods.mask2former.query_decoder import MaskedLayer, MaskFeatures, QueryMasks
from owseg.nn.boxes import boxes_around, cells_within
from owseg.nn.encoders.frozen import MEAN, STD, FrozenEncoder
from owseg.nn.transformer import grid_centres

SHAPES = [(3, 5), (2, 2)]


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
    values, weights = random.normal(size=(19, 2, 3)), random.random((4, 2, 2, 3))
    places = random.uniform(-0.3, 1.3, (4, 2, 2, 3, 2))
    levels = [values[:15].reshape(3, 5, 2, 3), values[15:].reshape(2, 2, 2, 3)]
    expected = np.zeros((4, 2, 3))
    for at in np.ndindex(weights.shape):
        query, head, level, _ = at
        point = places[at] * SHAPES[level][::-1]
        expected[query, head] += weights[at] * bilinear(levels[level][:, :, head], *point)
    values, places, weights = map(torch.from_numpy, (values, places, weights))
    found = deformable_attention(values, SHAPES, places, weights)
    assert found.numpy() == pytest.approx(expected.reshape(4, 6))


@torch.no_grad()
def test_an_offset_of_one_reads_the_next_cell():
    attention = DeformableAttention(width=1, heads=1, levels=1)
    for layer in (attention.values, attention.output):
        layer.weight.fill_(1), layer.bias.zero_()
    attention.offsets.bias.copy_(torch.tensor([1.0, 0]).repeat(4))
    cells = torch.arange(1.0, 7)[:, None]
    read = attention(cells, cells, grid_centres((2, 3), "cpu"), [(2, 3)])
    assert read[:, 0].tolist() == pytest.approx([2, 3, 0, 5, 6, 0], abs=1e-5)


@torch.no_grad()
def test_a_query_reads_only_its_mask_unless_that_is_empty():
    torch.manual_seed(0)
    layer, query, cells = MaskedLayer(8, 2, 8), torch.randn(1, 8), torch.randn(6, 8)
    changed = torch.cat([cells[:3], torch.randn(3, 8)])

    def differs(inside):
        outputs = (layer(query, query, each, each, inside[None]) for each in (cells, changed))
        return not torch.allclose(*outputs)

    assert not differs(torch.arange(6) < 3)
    assert differs(torch.arange(6) < 4)
    assert differs(torch.arange(6) < 0)


def test_a_coarse_mask_is_the_fine_ones_average_and_a_box_confines_it():
    torch.manual_seed(0)
    features = MaskFeatures(torch.randn(1, 3, 8, 16))
    free = QueryMasks(features, torch.randn(2, 3), torch.zeros(2), None)
    assert torch.allclose(free.logits(16), F.avg_pool2d(free.logits(), 4), atol=1e-6)
    box = torch.tensor([[24.0, 8, 48, 24]])
    half = MaskFeatures(torch.full((1, 1, 8, 16), 0.5))
    flat = QueryMasks(half, torch.ones(1, 1), torch.zeros(1), box)
    assert (boxes_around(flat.logits() > 0) * 4).tolist() == box.tolist()


def test_boxes_and_cells_convert_both_ways():
    boxes = [[1, 0, 4, 2], [0, 0, 0, 0], [4, 3, 6, 5]]
    masks = torch.from_numpy(rectangles(boxes, (5, 6)))
    assert boxes_around(masks).tolist() == boxes
    assert torch.equal(cells_within(torch.tensor(boxes), (5, 6)), masks.any(dim=0))


def test_cutting_grids_down_and_mirroring_them_keep_their_masks():
    blobs = rectangles([(0, 0, 3, 2), (5, 3, 9, 6), (0, 0, 0, 0), (9, 6, 12, 8)], (8, 12))
    logits = np.where(blobs, 3, -5).astype(np.float32)
    cut = Candidates.from_grids(logits, 4, np.ones(4, np.float32))
    whole = F.interpolate(torch.from_numpy(logits)[None], scale_factor=4, mode="bilinear")[0] > 0
    assert np.array_equal(cut.masks((32, 48), (32, 48)).dense(), whole)
    assert np.array_equal(cut.mirrored(48).masks((32, 48), (32, 48)).dense(), whole.flip(2))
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
    last = encoder.trained().eval()(encoder(image))["swin.stage32"]
    pixels = ((image / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)[None]
    expected = theirs(pixels).last_hidden_state
    assert torch.allclose(theirs.layernorm(last.flatten(2).mT), expected, atol=1e-4)
