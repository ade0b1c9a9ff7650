"""What examples and words have in common: both choose among a network's masks, and name them."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.tiling import Tile
from owseg.naming.described import DescribedMasks
from owseg.postprocess.selection import rank_proposals

MIN_SCORE = 0.5
"""A chooser scores masks from 0 to 1, so that the wanted ones reach this."""


class Chooser(ABC):
    """The `choices` that its methods take are one photo's masks, from `find` or `describe_best`.

    Attributes:
        class_ids: the id of each name that a mask can get, numbered as in COCO.
        digest: a hash of what it was made from.
    """

    class_ids: dict[str, int]
    digest: str

    @property
    def selects(self) -> bool:
        """Whether it chooses masks. If not, it only names those that the network gives."""
        return True

    def objects(self, choices: DescribedMasks, min_score: float = MIN_SCORE) -> Instances:
        """Choose the wanted, distinct objects, named and best first."""
        return self._distinct(self._rescored(choices, min_score))

    def proposals(self, choices: DescribedMasks, count: int, min_score: float = 0) -> Instances:
        """Rank the masks anew, and return the best `count` with their names."""
        ranked = rank_proposals(self._rescored(choices, min_score).instances)[:count]
        assert ranked.scores is not None
        return ranked[ranked.scores >= min_score]

    @abstractmethod
    def find(
        self, image: EncodedImage, min_score: float, lowest_score: float, tile: Tile
    ) -> tuple[Instances, DescribedMasks]:
        """Return a photo's `objects`, and choices that hold the masks down to `lowest_score`."""

    @abstractmethod
    def describe_best(self, image: EncodedImage, count: int, tile: Tile) -> DescribedMasks:
        """Return the choices from which `proposals` can give `count`."""

    @abstractmethod
    def name_masks(
        self, image: EncodedImage, objects: Instances, tile: Tile = None
    ) -> NDArray[np.str_]:
        """Name masks that it did not choose, such as prompted ones."""

    @abstractmethod
    def _rescored(self, choices: DescribedMasks, min_score: float) -> DescribedMasks:
        """Give the masks new scores and names, and keep those that reach `min_score`."""

    @abstractmethod
    def _distinct(self, scored: DescribedMasks) -> Instances:
        """Keep, best first, one mask for each object."""
