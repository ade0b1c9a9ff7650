"""Choosing a device, and the fastest precision that is safe on it."""

import os

import torch

from owseg.core.distributed import world_size
from owseg.core.errors import UsageError
from owseg.nn.features import Features


def pick_device(name: str | None) -> torch.device:
    """Take the named device, or else CUDA, Apple's GPU or the CPU, whichever is there first.

    Under a launcher, each process of a machine takes a CUDA device of its own.
    """
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    if name == "cuda" and world_size() > 1:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(
            f"The device {name!r} is not available here. Leave out --device, or pass --device cpu."
        ) from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public test for the instruction.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def reduced_precision(device: torch.device, bfloat16: bool) -> torch.autocast:
    """Run matrix products in bfloat16, or else in float32 whatever the caller has set."""
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16)


def in_float32(where: torch.Tensor) -> torch.autocast:
    """Leave mixed precision on a tensor's device, for coordinates and costs."""
    return reduced_precision(where.device, bfloat16=False)


def as_float32(features: Features) -> Features:
    return {name: maps.float() for name, maps in features.items()}
