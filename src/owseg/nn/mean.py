"""Losses and metrics as a sum and a count, which the loop divides over all processes."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor


@dataclass(frozen=True)
class Mean:
    """A loss: `total` divided by `count`, or by 1 if that is less.

    The loop first adds up both over all processes, so the loss is that of the whole batch however
    the images are shared out. `count` gets no gradient.
    """

    total: Tensor
    count: Tensor | float

    @classmethod
    def of(cls, values: Tensor, weights: Tensor | None = None) -> Self:
        """Average `values`, which may be empty. `weights` has their shape, and may be boolean."""
        if weights is None:
            return cls(values.sum(), values.numel())
        return cls((values * weights).sum(), weights.sum())

    def __rmul__(self, weight: float) -> Self:
        return replace(self, total=weight * self.total)

    def value(self) -> Tensor:
        """Divide within this process alone."""
        return self.total / (self.total.new_zeros(()).float() + self.count).detach().clamp(min=1)


class Metric(Mean):
    """A mean that is recorded, but not trained on."""


Losses = dict[str, Mean]


def prefixed(prefix: str, losses: Losses, weight: float = 1) -> Losses:
    """Name and weight the losses of one stage of a network."""
    return {f"{prefix}_{name}": weight * loss for name, loss in losses.items()}
