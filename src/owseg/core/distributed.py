"""The processes that `torchrun` or `accelerate launch` started together. Alone, a team of one."""

import atexit
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from owseg.core.errors import OwsegError, UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

LONGEST_WAIT = timedelta(hours=24)
"""One process may be hours behind at the end of a large folder. A dead one is noticed at once."""

ITEMS_PER_ROUND = 8


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def process_rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def is_rank_zero() -> bool:
    """Whether this is the process that prints, and writes the files that all of them share."""
    return process_rank() == 0


def shard(items: Sequence[Item]) -> Sequence[Item]:
    """Give each item to exactly one process."""
    return items[process_rank() :: world_size()]


@contextmanager
def process_group() -> Iterator[Any]:
    """Yield `torch.distributed`, connected. Only a team of several needs torch."""
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        distributed.init_process_group(backend, timeout=LONGEST_WAIT)
        atexit.register(distributed.destroy_process_group)
    try:
        yield distributed
    except RuntimeError as error:
        raise OwsegError(
            "Another process has stopped or cannot be reached. Its own output says why.\n"
            "Start all of them again, with --resume."
        ) from error


def gathered(value: Result) -> list[Result]:
    """Wait for every process, and give the value of each, by rank."""
    values = [value] * world_size()
    if world_size() > 1:
        with process_group() as distributed:
            distributed.all_gather_object(values, value)
    return values


def together(work: Callable[[], Result]) -> list[Result]:
    """Do `work` in every process, and give each one's result. If one fails, all raise its error."""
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
    """Do `work` in the leader alone, and give its result to all."""
    return together(lambda: [work()] if is_rank_zero() else [])[0][0]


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
