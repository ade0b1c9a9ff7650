"""How many steps a run takes, and at what learning rates."""

import math
from dataclasses import dataclass

import numpy as np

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
        """Return the share of the peak learning rate: it rises, holds, and then falls.

        It falls tenfold at each of `rate_drops`, or with none, linearly to zero.
        """
        rising = (step + 1) / (self.settings.warm_up_steps or WARM_UP * self.steps)
        if drops := self.settings.rate_drops:
            return min(rising, 1) * 0.1 ** sum(step >= round(drop * self.steps) for drop in drops)
        return min(rising, 1, (1 - step / self.steps) / DECAY)

    def seed(self, step: int) -> int:
        """Return torch's seed for a step, which is the same in every process."""
        return int(np.random.default_rng([self.settings.seed, step, 1]).integers(2**32))
