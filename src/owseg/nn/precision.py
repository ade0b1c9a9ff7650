"""Choosing a device, and the fastest precision that is safe on it."""

import torch

from owseg.core.errors import UsageError


def pick_device(name: str | None) -> torch.device:
    """Take the named device, or else CUDA, Apple's GPU or the CPU, whichever is there first."""
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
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
