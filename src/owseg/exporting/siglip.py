"""Makes the files in naming/shipped: `python -m owseg.exporting.siglip [PHOTO...]`.

It traces SigLIP's towers and embeds the vocabulary. Given photos, it also measures the mean
embedding of their objects anew. The shipped one is of 100 photos from COCO, without their labels.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import nn

from owseg.exporting.tracing import EXAMPLE_SIZE, Piece, Tensors, write_graph
from owseg.loading import load
from owseg.naming import siglip
from owseg.naming.regression import Floats
from owseg.naming.vocabulary import EMBEDDED, MEAN_MASK, Vocabulary
from owseg.naming.words import PATCHES
from owseg.nn.encoders.siglip import ImageTower, TextTower


def main(photos: Sequence[str]) -> None:
    pixels = torch.zeros(*EXAMPLE_SIZE, 3, dtype=torch.uint8)
    tokens = torch.zeros(siglip.TEXT_LENGTH, dtype=torch.long)
    _trace(ImageTower(), {"pixels": pixels}, siglip.IMAGE_TOWER, siglip.IMAGE_GRAPH, int8=True)
    _trace(TextTower(), {"tokens": tokens}, siglip.TEXT_TOWER, siglip.TEXT_GRAPH, int8=False)
    vocabulary = Vocabulary.shipped()
    words = [*vocabulary.broad, *vocabulary.things]
    rows = dict(zip(words, siglip.embed_words(words, torch.get_num_threads()), strict=True))
    rows[MEAN_MASK] = _mean_mask(photos) if photos else load_file(EMBEDDED)[MEAN_MASK]
    save_file({word: row.astype(np.float16) for word, row in rows.items()}, EMBEDDED)


def _trace(tower: nn.Module, inputs: Tensors, prefix: str, path: Path, int8: bool) -> None:
    stored = {name: (siglip.SOURCE, f"{prefix}.{name}") for name, _ in tower.named_parameters()}
    piece = Piece(tower, lambda given: {"embeddings": tower(**given)}, inputs)
    write_graph(piece, path, stored, int8)


def _mean_mask(photos: Sequence[str]) -> Floats:
    model, weights, embeddings = load(), siglip.checkpoint()[1], []
    for image in map(model.encode, photos):
        patches = siglip.embed_patches(image.photo, weights, PATCHES, model.threads)
        embeddings.append(siglip.embed_masks(patches, image.objects().masks))
    return np.concatenate(embeddings).mean(axis=0)


if __name__ == "__main__":
    main(sys.argv[1:])
