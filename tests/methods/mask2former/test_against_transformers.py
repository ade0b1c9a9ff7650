"""With copied weights, everything after the FPN equals transformers' Mask2Former."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch import nn
from transformers import Mask2FormerConfig as TheirConfig
from transformers.models.mask2former import modeling_mask2former as theirs

from batches import make_batch, make_target
from builders import rectangles
from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.losses import instance_losses
from owseg.methods.mask2former.matcher import GridTargets, match
from owseg.methods.mask2former.model import Mask2Former
from owseg.nn.features import FeatureInfo

# Their group norms always have 32 groups, as ours have from this width on.
WIDTH, HEADS, HIDDEN, QUERIES, POINTS, SIZE = 128, 4, 24, 6, 200, (64, 96)
CONFIG = Mask2FormerConfig(
    width=WIDTH,
    mask_width=WIDTH,
    heads=HEADS,
    pixel_layers=2,
    pixel_hidden=HIDDEN,
    decoder_hidden=HIDDEN,
    queries=QUERIES,
    mask_points=POINTS,
)
# What is not stated here, such as the depth of the decoder and the losses' weights, is theirs.
THEIR_CONFIG = TheirConfig(
    feature_size=WIDTH,
    hidden_dim=WIDTH,
    mask_feature_size=WIDTH,
    num_attention_heads=HEADS,
    encoder_layers=2,
    encoder_feedforward_dim=HIDDEN,
    dim_feedforward=HIDDEN,
    num_queries=QUERIES,
    train_num_points=POINTS,
    num_labels=1,
)
BOXES = [[(3, 5, 41, 30), (30, 21, 96, 64), (70, 2, 77, 13)], [], [(0, 0, 50, 61), (55, 9, 90, 38)]]
FEED_FORWARD = {"feed_forward.0": "fc1", "feed_forward.2": "fc2"}


def renamed(module, names, prefix=""):
    return {
        f"{prefix}{their_name}.{key}": weight
        for our_name, their_name in names.items()
        for key, weight in module.get_submodule(our_name).state_dict().items()
    }


def their_pixel_decoder(network):
    """It lists the levels from coarse to fine. The FPN takes the place of its projections."""
    ours = network.pixel_decoder
    names = {"lateral_norm": "adapter_1.1", "conv": "layer_1.0", "norm": "layer_1.1"}
    names |= {f"norms.{2 - i}": f"input_projections.{i}.1" for i in range(3)}
    weights = renamed(ours, names | {"mask_features": "mask_projection"})
    weights["level_embed"] = ours.level_embeddings.flip(0)
    weights["adapter_1.0.weight"] = network.lateral.weight[..., None, None]
    for i, layer in enumerate(ours.layers):
        prefix = f"encoder.layers.{i}."
        names = {"norms.0": "self_attn_layer_norm", "norms.1": "final_layer_norm"} | FEED_FORWARD
        weights |= renamed(layer, names, prefix)
        names = {"values": "value_proj", "output": "output_proj"}
        weights |= renamed(layer.attention, names, f"{prefix}self_attn.")
        names = {"offsets": "sampling_offsets", "weights": "attention_weights"}
        for key, weight in renamed(layer.attention, names, f"{prefix}self_attn.").items():
            weights[key] = weight.unflatten(0, (HEADS, 3, -1)).flip(1).flatten(0, 2)
    other = theirs.Mask2FormerPixelDecoder(
        THEIR_CONFIG, [network.lateral.in_features, *[WIDTH] * 3]
    )
    for projection in other.input_projections:
        projection[0] = nn.Identity()
    other.load_state_dict(weights)
    return other


def their_query_decoder(network):
    ours = network.decoder
    names = {
        f"mask_embedding.{name}": f"mask_predictor.mask_embedder.{i}.0"
        for i, name in enumerate(("0.0", "0.2", "2"))
    }
    weights = renamed(ours, names | {"norm": "layernorm"}, "decoder.")
    weights["level_embed.weight"] = ours.level_embeddings.flip(0)
    weights["queries_features.weight"] = network.start.contents
    weights["queries_embedder.weight"] = network.start.positions
    names = FEED_FORWARD | {
        "cross_attention": "cross_attn",
        "norms.0": "cross_attn_layer_norm",
        "self_attention.out_proj": "self_attn.out_proj",
        "norms.1": "self_attn_layer_norm",
        "norms.2": "final_layer_norm",
    }
    for i, layer in enumerate(ours.layers):
        weights |= renamed(layer, names, f"decoder.layers.{i}.")
        for kind in ("weight", "bias"):
            thirds = getattr(layer.self_attention, f"in_proj_{kind}").chunk(3)
            for name, third in zip("qkv", thirds, strict=True):
                weights[f"decoder.layers.{i}.self_attn.{name}_proj.{kind}"] = third
    other = theirs.Mask2FormerTransformerModule(WIDTH, THEIR_CONFIG)
    other.load_state_dict(weights)
    return other


@pytest.fixture(scope="module")
def both():
    """Run both networks on three images."""
    torch.manual_seed(0)
    taps = {f"stride {stride}": FeatureInfo(5, stride) for stride in (4, 8, 16, 32)}
    network = Mask2Former(CONFIG, SimpleNamespace(taps=taps, trained=nn.Identity))
    # Many weights start at zero or one, which would hide a missing term.
    for weight in network.parameters():
        weight.data += 0.03 * torch.randn_like(weight)
    features = {
        name: torch.randn(3, 5, SIZE[0] // tap.stride, SIZE[1] // tap.stride, requires_grad=True)
        for name, tap in taps.items()
    }
    prediction = network(features, SIZE)
    pixels = their_pixel_decoder(network)([features["stride 4"], *prediction.backbone[1:]])
    queries = their_query_decoder(network)(pixels.multi_scale_features, pixels.mask_features)
    # Our one logit is the difference of their two, for an object and for none.
    states = torch.stack(queries.intermediate_hidden_states).transpose(1, 2)
    classes = nn.functional.pad(network.decoder.class_head(states)[..., :1], (0, 1))
    layers = [
        {"masks_queries_logits": masks, "class_queries_logits": own}
        for masks, own in zip(queries.masks_queries_logits, classes, strict=True)
    ]
    return SimpleNamespace(features=features, ours=prediction, pixels=pixels, layers=layers)


@pytest.fixture(scope="module")
def targets():
    images = [make_target(own, is_complete=True, seed=i) for i, own in enumerate(BOXES)]
    return GridTargets(make_batch({}, *images), POINTS)


@pytest.fixture(scope="module")
def labels():
    masks = [rectangles(np.array(own, int).reshape(-1, 4), SIZE) for own in BOXES]
    return {
        "mask_labels": [torch.from_numpy(own).float() for own in masks],
        "class_labels": [torch.zeros(len(own), dtype=torch.long) for own in BOXES],
    }


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_the_pixel_decoder(both):
    assert_close(both.ours.pyramid.levels[::-1], list(both.pixels.multi_scale_features))
    assert_close(both.ours.layers[0].features[4], both.pixels.mask_features)


def test_the_query_decoder_after_each_of_its_nine_layers(both):
    assert len(both.ours.layers) == 1 + 9
    for ours, other in zip(both.ours.layers, both.layers, strict=True):
        assert_close(ours.logits(), other["masks_queries_logits"])
        assert_close(ours.object_logits, other["class_queries_logits"][..., 0])
    # The attention was really masked.
    assert 0.1 < torch.stack([each.logits() > 0 for each in both.ours.layers]).float().mean() < 0.9


def test_the_matcher_at_the_same_points(both, targets, labels):
    matcher = theirs.Mask2FormerLoss(THEIR_CONFIG, {}).matcher
    for ours, layer in zip(match(both.ours.layers, targets, CONFIG), both.layers, strict=True):
        with patch("torch.rand", side_effect=targets.points.points[:, None, :POINTS].unbind()):
            first, _, last = matcher(**layer, **labels)
        assert ours.queries.tolist() == [*first[0], *last[0]]
        assert ours.objects.tolist() == [*first[1], *(len(BOXES[0]) + last[1])]


def test_the_loss_and_its_gradient_at_the_same_points(both, targets, labels):
    points = targets.points.points
    for_masks = points[[0, 0, 0, 2, 2]].tensor_split([3 * POINTS], dim=1)
    draws = [*points[:, None, :POINTS], *(each.contiguous() for each in for_masks)]
    with patch("torch.rand", side_effect=draws * len(both.layers)):
        terms = theirs.Mask2FormerLoss(THEIR_CONFIG, {})(
            **both.layers[-1], **labels, auxiliary_predictions=both.layers[:-1]
        )

    def total(kind):
        return sum(value for name, value in terms.items() if name.startswith(f"loss_{kind}"))

    expected = {
        "mask": THEIR_CONFIG.mask_weight * total("mask") + THEIR_CONFIG.dice_weight * total("dice"),
        "object": THEIR_CONFIG.class_weight * total("cross_entropy"),
    }
    found = {
        name: each.value() for name, each in instance_losses(both.ours, targets, CONFIG).items()
    }
    assert_close(found, expected)
    gradients = (
        torch.autograd.grad(sum(each.values()), list(both.features.values()), retain_graph=True)
        for each in (found, expected)
    )
    assert_close(*gradients)
