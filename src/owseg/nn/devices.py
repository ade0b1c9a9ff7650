"""Choosing the torch device to predict or train on."""

import os

import torch

from owseg.core.distributed import gathered, world_size
from owseg.core.errors import UsageError
from owseg.core.progress import log


def pick_device(name: str | None) -> torch.device:
    """Return the named device, or else CUDA if it works, or else the CPU.

    Apple's GPU is used only on request, since owseg is not tested on it.
    Under a launcher, `cuda` is the GPU of the process's local rank, among those that it sees.
    """
    chosen = name or "auto"
    if chosen == "auto":
        chosen = "cuda" if torch.cuda.is_available() else "cpu"
    if chosen == "cuda" and world_size() > 1 and torch.cuda.is_available():
        chosen = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    try:
        # torch lists a GPU even if it has no kernels for it, so one has to run.
        probe = torch.ones(1, device=chosen)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        problem = f"The device {chosen!r} is not available here ({cause})."
        # Under a launcher, one process on the CPU would hold up all the others.
        if name not in (None, "auto") or world_size() > 1:
            raise UsageError(f'{problem}\nPass `device="cpu"`, or another device.') from error
        log.warning(f"{problem} The CPU is used instead.")
        return torch.device("cpu")
    return probe.device


def pick_training_device(name: str | None) -> torch.device:
    """Pick a device on which the processes of a launcher can add up their gradients."""
    device = pick_device(name)
    if world_size() > 1 and device.type == "mps":
        raise UsageError(
            "Processes cannot share gradients on Apple's GPU. Train without a launcher, "
            'or pass `device="cpu"`.'
        )
    if world_size() > 1 and device.type == "cuda":
        torch.cuda.set_device(device)
        gpus = gathered(str(torch.cuda.get_device_properties(device).uuid))
        if len(set(gpus)) < len(gpus):
            raise UsageError(
                f"{len(gpus)} processes would train on {len(set(gpus))} GPU(s), and each needs its "
                "own.\nStart one process for each GPU, and give `device` no index."
            )
    return device
