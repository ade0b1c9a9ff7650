"""Embedding masks and words in one space, with the graphs of nn/encoders/siglip.py."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open

from owseg.core.masks import Masks
from owseg.core.progress import track
from owseg.core.storage.hub import fetch
from owseg.inference.descriptors import describe_masks
from owseg.inference.graphs.session import Graph, find_device
from owseg.naming.regression import Floats

SIGLIP = "google/siglip-base-patch16-224"
FILES = ("tokenizer.json", "model.safetensors")

SHIPPED = Path(__file__).parent / "shipped"
IMAGE_GRAPH, TEXT_GRAPH = SHIPPED / "image.onnx", SHIPPED / "text.onnx"
IMAGE_TOWER, TEXT_TOWER = "vision_model", "text_model"
"""The prefixes of the towers' weights in the checkpoint."""

SOURCE = "siglip"
"""The name by which the graphs refer to the checkpoint."""

PHRASING = "a close-up photo of the {}."
TEXT_LENGTH, END_TOKEN = 64, 1
PATCH = 16


def checkpoint() -> tuple[Path, Path]:
    """Return the tokenizer's file and the weights, which are downloaded the first time."""
    (folder,) = fetch([SIGLIP], FILES)
    return folder / FILES[0], folder / FILES[1]


def embed_words(words: Sequence[str], threads: int) -> Floats:
    """Return (N, D) embeddings of unit length. The text tower is freed afterwards."""
    from tokenizers import Tokenizer

    tokens, weights = checkpoint()
    tokenizer = Tokenizer.from_file(str(tokens))
    tokenizer.enable_truncation(TEXT_LENGTH)
    tokenizer.enable_padding(length=TEXT_LENGTH, pad_id=END_TOKEN)
    graph = Graph(TEXT_GRAPH, "cpu", {SOURCE: weights})
    encoded = (tokenizer.encode(PHRASING.format(each)) for each in track(words, "Embedding words"))
    rows = np.array([graph.run({"tokens": each.ids}, threads)["embeddings"] for each in encoded])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def embed_patches(photo: Image.Image, weights: Path, patches: int, threads: int) -> Floats:
    """Return an (h, w, D) map of the photo, with about so many `patches`."""
    # The graph takes sides that are multiples of two patches.
    pairs = patches / 4
    across = min(max(round(math.sqrt(pairs * photo.width / photo.height)), 1), round(pairs))
    size = (2 * PATCH * across, 2 * PATCH * round(pairs / across))
    pixels = np.asarray(photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=3))
    return _image_graph(weights).run({"pixels": pixels}, threads)["embeddings"]


def embed_masks(patches: Floats, masks: Masks) -> Floats:
    """Average an (h, w, D) map under N masks, to (N, D) embeddings of unit length."""
    return describe_masks([SOURCE], lambda _: patches, masks)


def image_tower(weights: Path) -> dict[str, Floats]:
    """Read the tensors that the image tower needs, under the checkpoint's names."""
    with safe_open(weights, "numpy") as file:
        return {key: file.get_tensor(key) for key in _image_graph(weights).shapes[SOURCE]}


@cache
def _image_graph(weights: Path) -> Graph:
    """All models with words share one session. ONNX Runtime's int8 pays only on a CPU."""
    is_on_cpu = find_device(None)[0] == "cpu"
    path = IMAGE_GRAPH.with_suffix(".int8.onnx") if is_on_cpu else IMAGE_GRAPH
    return Graph(path, None, {SOURCE: weights})
