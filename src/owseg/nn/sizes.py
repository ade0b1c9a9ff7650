"""Arithmetic on sizes that survives export.

While a network is traced, its shapes are tensors. `min`, `len` and `torch.tensor` would fix them
at the traced image's values.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from owseg.nn.precision import upload


def smaller(one: int, other: int) -> int:
    return (one + other - abs(one - other)) // 2


def larger(one: int, other: int) -> int:
    return (one + other + abs(one - other)) // 2


def as_floats(sizes: Iterable[float], device: torch.device) -> Tensor:
    return upload(torch.stack([torch.zeros(()) + size for size in sizes]), device)
