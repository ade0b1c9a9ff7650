"""Computing on a device in the fastest precision that is safe there."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from owseg.nn.features import Features


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor from the host to a device, without waiting for the device where that is safe.

    CUDA has read the tensor when the call returns. Apple's GPU reads it later, when a temporary
    one may have been freed, and then silently gets other values.
    """
    return values.to(device, non_blocking=device.type == "cuda")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public test for the instruction.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Resolve a `precision` setting, of which `auto` takes whichever is faster on the device."""
    return has_fast_bfloat16(device) if precision == "auto" else precision == "bfloat16"


@contextmanager
def reduced_precision(device: torch.device, bfloat16: bool) -> Iterator[None]:
    """Run matrix products in bfloat16, or else in float32 whatever the caller has set."""
    attention = without_cudnn_attention() if bfloat16 and device.type == "cuda" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16), attention:
        yield


def without_cudnn_attention() -> AbstractContextManager[None]:
    """Keep to torch's own fused attention.

    cuDNN's builds a plan for each new shape, which on an H100 takes longer than the whole photo.
    """
    cuda = torch.backends.cuda
    return _process_setting("attention", cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp, False)


def without_tf32() -> AbstractContextManager[None]:
    """Keep cuDNN from rounding float32 convolutions to TF32, as it does from Ampere on."""
    setting = torch.backends.cudnn.conv, "fp32_precision"  # type: ignore[attr-defined]
    return _process_setting("tf32", partial(getattr, *setting), partial(setattr, *setting), "ieee")


_settings_lock = threading.Lock()
_settings_before: defaultdict[str, list[Any]] = defaultdict(list)


@contextmanager
def _process_setting(
    name: str, read: Callable[[], Any], write: Callable[[Any], object], value: object
) -> Iterator[None]:
    """Change a setting of the whole process. The last thread to leave restores the first value."""
    with _settings_lock:
        _settings_before[name].append(read())
        write(value)
    try:
        yield
    finally:
        with _settings_lock:
            write(_settings_before[name].pop())


def in_float32(where: torch.Tensor) -> torch.autocast:
    """Leave mixed precision on a tensor's device, for coordinates and costs."""
    return torch.autocast(where.device.type, torch.bfloat16, enabled=False)


def as_float32(features: Features) -> Features:
    return {name: maps.float() for name, maps in features.items()}
