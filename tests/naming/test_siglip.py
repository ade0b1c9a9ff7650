"""The shipped graphs against the SigLIP of transformers. These download its 815 MB."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.numpy import load_file

import owseg
from owseg.core.masks import Masks
from owseg.core.storage.hub import PINS
from owseg.inference.graphs.session import Graph
from owseg.naming import siglip
from owseg.naming.vocabulary import EMBEDDED

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reference():
    from transformers import SiglipModel

    return SiglipModel.from_pretrained(siglip.SIGLIP, revision=PINS[siglip.SIGLIP].revision)


@pytest.fixture(scope="module")
def photo():
    photo = Image.new("RGB", (224, 224), "white")
    ImageDraw.Draw(photo).ellipse((20, 70, 100, 150), "red")
    ImageDraw.Draw(photo).rectangle((130, 70, 205, 145), "blue")
    return photo


@torch.no_grad()
def test_words_and_the_vocabulary_are_embedded_as_transformers_does(reference):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(siglip.checkpoint()[0]))
    ids = tokenizer.encode("a close-up photo of the mug.").ids
    expected = reference.text_model(torch.tensor([ids + [1] * (64 - len(ids))])).pooler_output[0]
    for ours in (siglip.embed_words(["mug"], 1)[0], load_file(EMBEDDED)["mug"]):
        assert ours @ (expected / expected.norm()).numpy() > 0.9995


@torch.no_grad()
def test_each_patch_is_embedded_as_if_the_head_saw_it_alone(reference, photo):
    tower = reference.vision_model
    tokens = tower.embeddings(torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 127.5 - 1)
    for layer in tower.encoder.layers[:11]:
        tokens = layer(tokens, None)
    expected = tower.head(tower.post_layernorm(tokens).transpose(0, 1))
    weights = siglip.checkpoint()[1]
    graph = Graph(siglip.IMAGE_GRAPH, "cpu", {siglip.SOURCE: weights})
    exact = graph.run({"pixels": np.array(photo)}, 1)["embeddings"]
    assert torch.cosine_similarity(torch.tensor(exact).flatten(0, 1), expected).mean() > 0.999
    # In int8, single patches of a flat colour are noisy. What is used is their mean under a mask.
    masks = Masks.from_dense([np.all(np.array(photo) == c, 2) for c in ((255, 0, 0), (0, 0, 255))])
    rounded = siglip.embed_patches(photo, weights, 196, 1)
    cosines = (siglip.embed_masks(exact, masks) * siglip.embed_masks(rounded, masks)).sum(axis=1)
    assert cosines.min() > 0.95


def test_a_shipped_model_tells_two_shapes_apart_by_phrases(photo):
    found = owseg.load("fast").with_words(["blue square", "red circle", "giraffe"]).predict(photo)
    assert found.categories[np.argsort(found.boxes[:, 0])].tolist() == ["red circle", "blue square"]
