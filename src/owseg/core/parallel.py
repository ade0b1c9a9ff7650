"""Working on many images at once, in processes or in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from owseg.core.distributed import busy_local_processes
from owseg.core.progress import track

Item = TypeVar("Item")
Result = TypeVar("Result")

FEWEST_TO_SHARE = 16
"""Starting the processes takes about as long as working on this many images."""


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


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Yield each item's result in order, taking at most two items ahead for each worker.

    Closing the generator does not wait for the work in progress, so Ctrl-C is prompt.
    """
    if workers == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) == 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
