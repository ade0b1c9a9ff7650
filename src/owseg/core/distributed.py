"""Sharing work among the processes of `torchrun` or `accelerate launch`, or doing it alone."""

import atexit
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from owseg.core.errors import OwsegError, UsageError
from owseg.core.extras import require

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")

LONGEST_WAIT = timedelta(hours=24)
"""A process may finish a large folder hours after the others. A dead one is noticed at once."""

LONGEST_STEP = timedelta(minutes=30)
"""NCCL notices a stuck GPU only by its timeout, so the sums within a step have a short one."""

ITEMS_PER_ROUND = 8

_others_wait = ContextVar("others_wait", default=False)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def process_rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def busy_local_processes() -> int:
    """Count the processes that share this machine's cores right now."""
    return 1 if _others_wait.get() else int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def is_rank_zero() -> bool:
    """Whether this is the process that prints, and writes the files that all of them share."""
    return process_rank() == 0


def shard(items: Sequence[Item]) -> Sequence[Item]:
    """Return this process's items. Each item goes to exactly one process."""
    return items[process_rank() :: world_size()]


@contextmanager
def process_group() -> Iterator[Any]:
    """Yield `torch.distributed`, connected. A lone process does not need torch."""
    require("train", "Sharing a job among WORLD_SIZE processes", ["torch"])
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        distributed.init_process_group(backend, timeout=LONGEST_WAIT)
        atexit.register(distributed.destroy_process_group)
    try:
        yield distributed
    except RuntimeError as error:
        # gloo reports a broken connection as a plain RuntimeError that names its source file.
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error).lower()):
            raise
        raise OwsegError(
            f"Another process has stopped or cannot be reached: {error}\n"
            "Its own output may say why. Start all of them again, with `resume=True`."
        ) from error


@cache
def step_group() -> Any:
    """Return the process group for a training step's sums. All processes must ask for it."""
    with process_group() as distributed:
        return distributed.new_group(timeout=LONGEST_STEP)


def summed(values: "Tensor") -> "Tensor":
    """Add up a tensor over all processes, in place."""
    if world_size() > 1:
        with process_group() as distributed:
            distributed.all_reduce(values, group=step_group())
    return values


def gathered(value: Result) -> list[Result]:
    """Wait for every process, and return the value of each, by rank."""
    values = [value] * world_size()
    if world_size() > 1:
        with process_group() as distributed:
            distributed.all_gather_object(values, value)
    return values


def together(work: Callable[[], Result]) -> list[Result]:
    """Do `work` in every process, and return all results. If one fails, all raise its error."""
    outcome: Result | OwsegError | OSError
    try:
        outcome = work()
    except (OwsegError, OSError) as error:
        outcome = error
    results = []
    for each in gathered(outcome):
        if isinstance(each, OwsegError | OSError):
            raise each
        results.append(each)
    return results


def on_rank_zero(work: Callable[[], Result]) -> Result:
    """Do `work` in rank 0 alone, and return its result in all processes, or raise its error."""
    results = []

    def alone() -> None:
        token = _others_wait.set(True)
        try:
            results.append(work() if is_rank_zero() else None)
        finally:
            _others_wait.reset(token)

    together(alone)
    if world_size() > 1:
        with process_group() as distributed:
            distributed.broadcast_object_list(results)
    return cast(Result, results[0])


def check_same_job(job: Sequence[str], what: str) -> None:
    """Refuse to share out work that the processes do not agree on."""
    if len(set(gathered(hashlib.sha256(ascii(job).encode()).digest()))) > 1:
        raise UsageError(
            f"Under a launcher the processes share one job, so each needs {what}.\n"
            "To give each a job of its own, remove WORLD_SIZE from its environment."
        )


def shared_map(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yield every item's result, in order and in every process, though only one computes it."""
    size = world_size()
    length = 1 if size == 1 else ITEMS_PER_ROUND * size
    for start in range(0, len(items), length):
        some = items[start : start + length]
        shares: list[list[Result]] = together(partial(list, map(work, shard(some))))
        yield from (shares[i % size][i // size] for i in range(len(some)))
