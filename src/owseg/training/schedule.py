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
class Schedule:
    settings: LoopSettings
    samples: int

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

    def draws(self, step: int) -> list[tuple[int, bool]]:
        """Give the step's samples, and whether each is mirrored."""
        coins = np.random.default_rng([self.settings.seed, step, 2]).random(
            self.settings.batch_size
        )
        return list(
            zip(self.batch(step), (self.settings.flip & (coins < 0.5)).tolist(), strict=True)
        )

    def batch(self, step: int) -> list[int]:
        """Give the step's samples. Each epoch has every sample once, in an order of its own."""
        size = self.settings.batch_size
        places = (divmod(draw, self.samples) for draw in range(step * size, (step + 1) * size))
        return [int(_order(self.settings.seed, epoch, self.samples)[i]) for epoch, i in places]

    def samples_from(self, step: int) -> list[int]:
        """Give the samples that this step and the later ones use."""
        # Two epochs from anywhere hold a whole one.
        last = min(self.steps, step + 2 * math.ceil(self.samples / self.settings.batch_size))
        return sorted({index for later in range(step, last) for index in self.batch(later)})

    def seed(self, step: int) -> int:
        return int(np.random.SeedSequence([self.settings.seed, step, 1]).generate_state(1)[0])


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, samples: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(samples)
