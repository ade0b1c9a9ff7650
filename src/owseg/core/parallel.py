"""Work on many images at once, in processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from owseg.core.distributed import busy_local_processes
from owseg.core.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_TO_SHARE = 16
"""Starting the processes takes about as long as this many images."""


def in_parallel(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    workers: int | None,
    description: str | None,
) -> Iterator[Result]:
    """Yield each item's result in order, with any progress. By default every core has a worker."""
    cores = max(1, cpu_count() // busy_local_processes())
    jobs = workers or (cores if len(items) >= FEWEST_TO_SHARE else 1)
    results = Parallel(jobs, return_as="generator")(map(delayed(work), items))
    for _, result in zip(track(items, description) if description else items, results, strict=True):
        yield result
