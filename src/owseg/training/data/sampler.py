"""Which images a step takes is a function of its number, so resuming needs no other state."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from owseg.core.distributed import shard
from owseg.core.types import Size
from owseg.training.schedule import Schedule

LABELLED_STREAM, UNLABELLED_STREAM = 2, 3
"""They keep the random numbers for the two kinds of images apart."""


@dataclass(frozen=True)
class Draw:
    """One image of a batch.

    Attributes:
        index: among the labelled samples, or among the unlabelled ones.
        seed: decides all that is random about it, so that any process treats it alike.
        size: of its input.
        padded: the size of its batch over all processes, unless all of its images have one size.
        is_filler: whether it only keeps a process without images in step, and counts for nothing.
    """

    index: int
    is_labelled: bool
    is_flipped: bool
    seed: int
    size: Size
    padded: Size | None
    is_filler: bool = False


class Epochs:
    """An endless order of images. Each epoch has all of them once, batched by similar shape."""

    def __init__(self, sizes: Sequence[Size], batch_size: int, seed: int) -> None:
        self.sizes, self.batch_size, self.seed = sizes, batch_size, seed
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def batch(self, number: int) -> list[int]:
        draws = range(number * self.batch_size, (number + 1) * self.batch_size)
        positions = (divmod(draw, len(self.sizes)) for draw in draws)
        return [int(self._order(epoch)[i]) for epoch, i in positions]

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.sizes))
        if len(set(self.sizes)) == 1:
            return order
        # A batch may straddle two epochs. The whole batches lie between those two.
        start = -epoch * len(order) % self.batch_size
        whole = order[start:][: len(order[start:]) // self.batch_size * self.batch_size]
        heights, widths = np.array(self.sizes)[whole].T
        by_shape = whole[np.lexsort((heights, heights / widths))]
        whole[:] = random.permutation(by_shape.reshape(-1, self.batch_size)).ravel()
        return order


class StepSampler:
    """A batch sampler that yields this process's draws for each step from `first_step` on."""

    def __init__(
        self,
        schedule: Schedule,
        labelled: Sequence[Size],
        unlabelled: Sequence[Size] = (),
        *,
        first_step: int = 0,
    ) -> None:
        settings = schedule.settings
        self.schedule, self.steps = schedule, range(first_step, schedule.steps)
        self._labelled = Epochs(labelled, settings.batch_size, settings.seed)
        unlabelled_batch = settings.unlabelled_batch or settings.batch_size
        self._unlabelled = Epochs(unlabelled, unlabelled_batch, settings.seed)

    def __iter__(self) -> Iterator[list[Draw]]:
        for step in self.steps:
            yield [
                draw
                for batch in self.batches(step)
                for draw in shard(batch) or [replace(batch[0], is_filler=True)]
            ]

    def batches(self, step: int) -> list[list[Draw]]:
        """Return the step's labelled images over all processes, then any unlabelled ones."""
        batches = [self._draws(step, self._labelled.batch(step), True)]
        first = round(self.schedule.settings.unlabelled_after * self.schedule.steps)
        if self._unlabelled.sizes and step >= first:
            batches.append(self._draws(step, self._unlabelled.batch(step - first), False))
        return batches

    def samples_left(self) -> list[int]:
        """List the labelled samples that the steps use."""
        # Two epochs from anywhere hold a whole one.
        epoch = math.ceil(len(self._labelled.sizes) / self._labelled.batch_size)
        return sorted({i for step in self.steps[: 2 * epoch] for i in self._labelled.batch(step)})

    def _draws(self, step: int, indices: list[int], is_labelled: bool) -> list[Draw]:
        settings = self.schedule.settings
        stream = LABELLED_STREAM if is_labelled else UNLABELLED_STREAM
        random = np.random.default_rng([settings.seed, step, stream])
        flips = (settings.flip & (random.random(len(indices)) < 0.5)).tolist()
        seeds = random.integers(2**32, size=len(indices)).tolist()
        sizes = [(self._labelled if is_labelled else self._unlabelled).sizes[i] for i in indices]
        heights, widths = zip(*sizes, strict=True)
        padded = (max(heights), max(widths)) if len(set(sizes)) > 1 else None
        return [
            Draw(index, is_labelled, is_flipped, seed, size, padded)
            for index, is_flipped, seed, size in zip(indices, flips, seeds, sizes, strict=True)
        ]
