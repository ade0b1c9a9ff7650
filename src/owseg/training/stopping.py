"""Ctrl-C and SIGTERM wait for the end of a step, where a checkpoint is exact."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from owseg.core.distributed import gathered

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_stops() -> Iterator[Callable[[], BaseException | None]]:
    """Yield a function that gives what to raise, once any process was told to stop.

    A second Ctrl-C stops at once.
    """
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def stop() -> BaseException | None:
        number = max(gathered(max(received, default=0)))
        if number == signal.SIGINT:
            return KeyboardInterrupt()
        return SystemExit(128 + number) if number else None

    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, note) for number in SIGNALS if is_main}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
