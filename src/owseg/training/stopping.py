"""Ctrl-C and SIGTERM wait for the end of a step, where a checkpoint is exact."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch

from owseg.core.distributed import summed

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_stops() -> Iterator[Callable[[], BaseException | None]]:
    """Yield a function that returns what to raise, once any process was told to stop.

    A second Ctrl-C stops at once.
    """
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def stop() -> BaseException | None:
        interrupted, terminated = summed(torch.tensor([each in received for each in SIGNALS]).int())
        if terminated:
            return SystemExit(128 + signal.SIGTERM)
        return KeyboardInterrupt() if interrupted else None

    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, note) for number in SIGNALS if is_main}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
