"""Fitting examples, and applying them to a photo's proposals."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import InputError, UsageError
from owseg.core.instances import Instances
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.tiling import Tile
from owseg.naming.chooser import MIN_SCORE, Chooser
from owseg.naming.described import PROPOSALS, DescribedMasks, ExamplePhoto, described_proposals
from owseg.naming.namer import Namer
from owseg.naming.novelty import allowance, novelty
from owseg.naming.regression import in_batches
from owseg.naming.selector import Selector
from owseg.postprocess.answers import MOST_PROPOSALS

MOST_PHOTOS = 40

CROWDED_SHARE = 0.7
"""If examples choose more than this share of the proposals, the photo may hold further objects."""


@dataclass(frozen=True, eq=False)
class Examples(Chooser):
    """What was learned from labelled photos.

    Attributes:
        selector: a trained model has none, since its network has learned what to find.
        digest: a hash of the photos and labels, if they came from a dataset.
    """

    namer: Namer
    selector: Selector | None
    class_ids: dict[str, int]
    digest: str = ""

    @classmethod
    def fit(cls, photos: Sequence[ExamplePhoto]) -> "Examples":
        """Learn from photos that hold at least one label between them. See `photos_to_fit`."""
        if not any(len(photo.labels) and len(photo.proposals) for photo in photos):
            raise UsageError("Examples need a photo with a labelled object and with proposals.")
        namer = Namer.fit([photo.labels for photo in photos])
        class_ids = {name: i for i, name in enumerate(namer.classes, start=1)}
        return cls(namer, Selector.fit(photos), class_ids)

    @property
    def selects(self) -> bool:
        return self.selector is not None

    def find(
        self, image: EncodedImage, min_score: float, lowest_score: float, tile: Tile
    ) -> tuple[Instances, DescribedMasks]:
        for count in [PROPOSALS] if image.tiles(tile) else [PROPOSALS, MOST_PROPOSALS]:
            choices = described_proposals(image, count, tile)
            objects = self.objects(choices, min_score)
            # More proposals help only if the examples chose nearly all of these, and chose more
            # than the network's own objects, whose number already grows in a crowded photo.
            if len(objects) <= max(CROWDED_SHARE * count, choices.is_object.sum()):
                break
        return objects, choices

    def describe_best(self, image: EncodedImage, count: int, tile: Tile) -> DescribedMasks:
        return described_proposals(image, max(PROPOSALS, count), tile)

    def name_masks(
        self, image: EncodedImage, objects: Instances, tile: Tile = None
    ) -> NDArray[np.str_]:
        # Examples have no class for other kinds, so a mask that a user prompts gets the nearest.
        name = self.namer if self.selector else self.names
        return name(self._comparable(image.describe(objects, tile=tile)))

    def names(self, descriptors: NDArray[np.float32]) -> NDArray[np.str_]:
        """Name any masks by their (N, D) descriptors. One unlike all labels is an "object"."""
        names = self.namer(self._comparable(descriptors))
        if self.namer.least_kernel:  # Training on partial labels has measured a limit of its own.
            return names
        return np.where(self._novelty(descriptors) > 1, UNNAMED, names)

    def _comparable(self, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        if descriptors.shape[1] != len(self.namer.centre):
            raise InputError(
                "The stored examples were made with other encoders than this model's: their "
                f"descriptors have {len(self.namer.centre)} values, and its own have "
                f"{descriptors.shape[1]}.\nMake them again with this model, from their dataset."
            )
        return descriptors

    def _novelty(self, descriptors: NDArray[np.float32]) -> NDArray[np.float32]:
        centre = self.selector.centre if self.selector else None
        return in_batches(lambda some: novelty(some, self.namer, centre), descriptors)

    def _rescored(self, choices: DescribedMasks, min_score: float) -> DescribedMasks:
        assert self.selector is not None
        selector, descriptors = self.selector, self._comparable(choices.descriptors)
        scores, distances = selector(choices), self._novelty(descriptors)
        if len(choices):
            distances /= allowance(descriptors, selector.centre)
        # A mask unlike all labels falls below the threshold, but a lower one can still reach it.
        lowered = np.minimum(scores, MIN_SCORE) / distances.clip(1) ** 2
        scores = np.where(distances > 1, lowered, scores)
        kept, scores = choices[scores >= min_score], scores[scores >= min_score]
        named = replace(kept.instances, scores=scores, categories=self.namer(kept.descriptors))
        return replace(kept, instances=named)

    def _distinct(self, scored: DescribedMasks) -> Instances:
        assert self.selector is not None
        return self.selector.distinct(scored)


def photos_to_fit(names: Sequence[Sequence[str]], most: int = MOST_PHOTOS) -> list[int]:
    """Choose at most `most` photos, given the names of each one's labels.

    Each next photo shows the class that the chosen ones show least often, so rare classes are in.
    Photos without a label count as one more class.
    """
    waiting: dict[str | None, list[int]] = defaultdict(list)
    for photo in np.random.default_rng(0).permutation(len(names)).tolist():
        for name in sorted(set(names[photo])) or [None]:
            waiting[name].append(photo)
    chosen: set[int] = set()
    shown = Counter[str | None]()
    while waiting and len(chosen) < most:
        rarest = min(waiting, key=lambda name: (shown[name], len(waiting[name])))
        photo = waiting[rarest].pop()
        if not waiting[rarest]:
            del waiting[rarest]
        if photo not in chosen:
            chosen.add(photo)
            shown.update(set(names[photo]) or [None])
    return sorted(chosen)
