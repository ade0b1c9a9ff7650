"""Choosing and naming a network's objects by words.

A mask matches a word if it is about as similar to it as to its most similar common things. So a
word for something that a photo lacks loses to the words for what is there, and gives nothing.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from owseg.core.images import cropped
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.tiling import KnownDescriptors, Tile, describe_in_tiles
from owseg.naming import siglip
from owseg.naming.chooser import MIN_SCORE, Chooser
from owseg.naming.described import PROPOSALS, DescribedMasks, objects_then_proposals
from owseg.naming.regression import Floats
from owseg.naming.vocabulary import EMBEDDED, MEAN_MASK, Vocabulary, plain
from owseg.postprocess.answers import answer_for
from owseg.postprocess.tiles import Window

NEAREST_THINGS = 3
"""A word is held against the mean of this many common things, since one may be its synonym."""

LEAST_MARGIN = -0.0025
MARGIN_SCALE = 0.01

MEAN_SHARE = 0.5
"""This share of the mean mask is subtracted, or vague words such as "ball" would beat rare ones."""

PATCHES, PATCHES_OF_SMALL_MODELS, LARGE_IMAGE_SIZE = 576, 256, 768
"""A network with a smaller `image_size` is chosen for speed, so SigLIP gets fewer patches too."""

_patch_maps: WeakKeyDictionary[EncodedImage, Floats] = WeakKeyDictionary()
_tile_embeddings: WeakKeyDictionary[EncodedImage, KnownDescriptors] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Words(Chooser):
    """Embedded words. It holds all that it needs of the text tower and the vocabulary.

    Attributes:
        phrases: (P, D) embeddings of the words, and of the things that broad ones stand for.
        owners: (P,) the index of each phrase's word in `class_ids`.
        things: (T, D) embeddings of the common things.
        mean_mask: (D,) the mean embedding of the objects in everyday photos.
        own_tower: a file of the model's that holds the image tower, which saves the download.
    """

    phrases: Floats
    owners: NDArray[np.int64]
    things: Floats
    mean_mask: Floats
    class_ids: dict[str, int]
    digest: str
    own_tower: Path | None = None

    @classmethod
    def embed(cls, names: Sequence[str], threads: int) -> "Words":
        """Embed distinct names. The text tower runs only for those that the vocabulary lacks."""
        siglip.checkpoint()  # Any download comes now, and not with the first photo.
        vocabulary, texts = Vocabulary.shipped(), list(map(plain, names))
        known = {word: row.astype(np.float32) for word, row in load_file(EMBEDDED).items()}
        mean_mask = known.pop(MEAN_MASK)
        if new := [text for text in texts if text not in known]:
            known |= zip(new, siglip.embed_words(new, threads), strict=True)
        phrases = [vocabulary.phrases(text, texts) for text in texts]
        return cls(
            np.array([known[phrase] for own in phrases for phrase in own]),
            np.repeat(np.arange(len(names)), list(map(len, phrases))),
            np.array([known[thing] for thing in vocabulary.things]),
            mean_mask,
            {name: i for i, name in enumerate(names, start=1)},
            digest_of_words(names),
        )

    @cached_property
    def tower(self) -> Path:
        """The file with the image tower's weights."""
        return self.own_tower or siglip.checkpoint()[1]

    def match(self, embeddings: Floats) -> tuple[NDArray[np.str_], NDArray[np.float64]]:
        """Return the nearest word to each of (N, D) masks, and a score for whether it fits."""
        nearest = self.owners[(embeddings @ self.phrases.T).argmax(axis=1)]
        shifted = embeddings - MEAN_SHARE * self.mean_mask
        own = np.where(self.owners == nearest[:, None], shifted @ self.phrases.T, -1).max(axis=1)
        rival = np.sort(shifted @ self.things.T, axis=1)[:, -NEAREST_THINGS:].mean(axis=1)
        margins = (own - rival).astype(np.float64) - LEAST_MARGIN
        return np.array([*self.class_ids])[nearest], 1 / (1 + np.exp(-margins / MARGIN_SCALE))

    def find(
        self, image: EncodedImage, min_score: float, lowest_score: float, tile: Tile
    ) -> tuple[Instances, DescribedMasks]:
        own, lowest = (
            answer_for(None, image.settings.min_score * min(each / MIN_SCORE, 1), image.settings)
            for each in (min_score, lowest_score)
        )
        (found,) = image.candidates(lowest, tile=tile)
        others = found[found.masks.areas() > 0] if lowest_score < min_score else found[:0]
        choices = self._choices(image, own.select(found), others, tile)
        return self.objects(choices, min_score), choices

    def describe_best(self, image: EncodedImage, count: int, tile: Tile) -> DescribedMasks:
        ranking = answer_for(max(count, PROPOSALS), None, image.settings)
        proposals = ranking.select(*image.candidates(ranking, tile=tile))
        return self._choices(image, proposals[:0], proposals, tile)

    def name_masks(
        self, image: EncodedImage, objects: Instances, tile: Tile = None
    ) -> NDArray[np.str_]:
        names, scores = self.match(self._embed(image, objects, tile))
        return np.where(scores >= MIN_SCORE, names, UNNAMED)

    def _choices(
        self, image: EncodedImage, objects: Instances, others: Instances, tile: Tile
    ) -> DescribedMasks:
        """Embed masks, and scale the network's scores so that its threshold is `MIN_SCORE`."""
        joined, is_object = objects_then_proposals(objects, others)
        assert joined.scores is not None
        scores = np.interp(joined.scores, [0, image.settings.min_score, 1], [0, MIN_SCORE, 1])
        embeddings = self._embed(image, joined, tile)
        return DescribedMasks(replace(joined, scores=scores), embeddings, is_object)

    def _embed(self, image: EncodedImage, objects: Instances, tile: Tile) -> Floats:
        """Embed masks in one pass. With tiles, each that has a small mask takes another."""
        is_large = image.settings.image_size >= LARGE_IMAGE_SIZE
        patches = PATCHES if is_large else PATCHES_OF_SMALL_MODELS
        if image not in _patch_maps:
            _patch_maps[image] = siglip.embed_patches(
                image.photo, self.tower, patches, image.threads
            )

        def embed(masks: Masks, window: Window | None) -> Floats:
            if not window:
                return siglip.embed_masks(_patch_maps[image], masks)
            crop = cropped(image.photo, window)
            own = siglip.embed_patches(crop, self.tower, patches, image.threads)
            return siglip.embed_masks(own, masks)

        if tiles := image.tiles(tile):
            known = _tile_embeddings.setdefault(image, {})
            return describe_in_tiles(objects.masks, tiles, embed, known)
        return embed(objects.masks, None)

    def _rescored(self, choices: DescribedMasks, min_score: float) -> DescribedMasks:
        names, fits = self.match(choices.descriptors)
        assert choices.instances.scores is not None
        both = np.array([fits, choices.instances.scores])
        # A sure mask cannot make up for a word that does not fit, nor the other way round.
        scores = np.where(both.min(axis=0) >= MIN_SCORE, both.mean(axis=0), both.min(axis=0))
        named = replace(choices.instances, scores=scores, categories=names)
        return replace(choices, instances=named)[scores >= min_score]

    def _distinct(self, scored: DescribedMasks) -> Instances:
        return scored.instances[scored.is_object].ranked()


def digest_of_words(names: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:12]
