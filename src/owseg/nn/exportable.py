"""Ways to write a network so that an ONNX export can follow it at any image size."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import torch
from torch.overrides import wrap_torch_function

from owseg.nn.precision import upload

Function = TypeVar("Function", bound=Callable[..., Any])


def one_operator(function: Function) -> Function:
    """Let an export replace a function of tensors by its own ONNX, in exporting/operators.py."""
    return cast(Function, wrap_torch_function(lambda *tensors, **_: tensors)(function))


def as_floats(sizes: Iterable[float], device: torch.device) -> torch.Tensor:
    """Put sizes on a device. Unlike `torch.tensor`, this leaves them variable in an export."""
    return upload(torch.stack([torch.zeros(()) + size for size in sizes]), device)


def as_count(value: torch.Tensor) -> int:
    """Read a positive number that depends on the data, in a way that an export can follow."""
    return bounded(cast(int, value.item()))


def bounded(count: int) -> int:
    """Tell an export a number's range. Sums of unbounded ones overflow in the exporter."""
    torch._check(count >= 1)
    torch._check(count <= 2**20)
    return count
