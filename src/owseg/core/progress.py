"""Progress and notices, on standard error."""

import logging
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from owseg.core.distributed import is_rank_zero
from owseg.core.errors import printable

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 30


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


log = logging.getLogger("owseg")
log.addFilter(_make_printable)


def track(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield `items`, with a bar on a terminal and an occasional line anywhere else."""
    if not is_rank_zero():
        yield from items
        return
    console, description = Console(stderr=True), printable(description)
    if console.is_terminal or console.is_jupyter:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, redirect_stdout=False) as bar:
            yield from bar.track(items, description=escape(description))
        return
    start = last_line = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - last_line > _SECONDS_BETWEEN_LINES or done == len(items):
            left = timedelta(seconds=round((now - start) / done * (len(items) - done)))
            console.out(f"{description}: {done}/{len(items)}, {left} left", highlight=False)
            last_line = now
