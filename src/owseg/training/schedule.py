"""What each step does is a function of its number, so that resuming needs no other state."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from owseg.training.recipe import LoopSettings

WARM_UP = 0.04
DECAY = 0.7


@dataclass(frozen=True)
class Draw:
    """One image of a batch.

    Attributes:
        index: among the labelled samples, or among the unlabelled ones.
        seed: of all that is random about it, so that any process treats it alike.
        weight: its share of the losses of its kind.
    """

    index: int
    is_labelled: bool
    is_flipped: bool
    seed: int
    weight: float


@dataclass(frozen=True)
class Schedule:
    settings: LoopSettings
    samples: int
    unlabelled: int = 0

    @property
    def steps(self) -> int:
        settings = self.settings
        planned = max(
            math.ceil(settings.epochs * self.samples / settings.batch_size), settings.min_steps
        )
        return min(planned, settings.max_steps or planned)

    def rate(self, step: int) -> float:
        """Give the share of the peak learning rate: it rises, holds, and then falls.

        It falls tenfold at each of `rate_drops`, or with none, linearly to zero.
        """
        rising = (step + 1) / (self.settings.warm_up_steps or WARM_UP * self.steps)
        if drops := self.settings.rate_drops:
            return min(rising, 1) * 0.1 ** sum(step >= round(drop * self.steps) for drop in drops)
        return min(rising, 1, (1 - step / self.steps) / DECAY)

    def draws(self, step: int) -> list[Draw]:
        """Give the step's labelled images, then any unlabelled ones."""
        draws = []
        for is_labelled, batch in ((True, self.batch(step)), (False, self.unlabelled_batch(step))):
            random = np.random.default_rng([self.settings.seed, step, 3 - is_labelled])
            flips = (self.settings.flip & (random.random(len(batch)) < 0.5)).tolist()
            seeds = random.integers(2**32, size=len(batch)).tolist()
            draws += [
                Draw(index, is_labelled, is_flipped, seed, 1 / len(batch))
                for index, is_flipped, seed in zip(batch, flips, seeds, strict=True)
            ]
        return draws

    def batch(self, step: int) -> list[int]:
        return self._batch(step, self.settings.batch_size, self.samples)

    def unlabelled_batch(self, step: int) -> list[int]:
        """Give none until the warm-up is over."""
        settings = self.settings
        first = round(settings.unlabelled_after * self.steps)
        if not self.unlabelled or step < first:
            return []
        size = settings.unlabelled_batch or settings.batch_size
        return self._batch(step - first, size, self.unlabelled)

    def samples_from(self, step: int) -> list[int]:
        """Give the samples that this step and the later ones use."""
        # Two epochs from anywhere hold a whole one.
        last = min(self.steps, step + 2 * math.ceil(self.samples / self.settings.batch_size))
        return sorted({index for later in range(step, last) for index in self.batch(later)})

    def _batch(self, step: int, size: int, samples: int) -> list[int]:
        """Each epoch has every sample once, in an order of its own."""
        places = (divmod(draw, samples) for draw in range(step * size, (step + 1) * size))
        return [int(_order(self.settings.seed, epoch, samples)[i]) for epoch, i in places]


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, samples: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(samples)
