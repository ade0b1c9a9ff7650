"""One thread that feeds a GPU, for workers that do all the rest of each photo's work.

A worker runs an ordinary model whose runner is a `FedRunner`. That sends each input to the
`Feeder`, which joins those of all workers into batches. Workers may be other processes, which
matters since torch gives up Python's lock for each kernel, and must then wait to get it back.
"""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, partialmethod
from multiprocessing.connection import Client, Connection, Listener
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.inference.runner import Runner


@dataclass(frozen=True, eq=False)
class Job:
    """Asks for `work(runner, runner.encode(pixels), *arguments)`.

    Attributes:
        can_share: whether `work` returns an item for each input, so that jobs can share a batch.
    """

    work: Callable[..., Any]
    pixels: NDArray[np.uint8]
    arguments: tuple[Any, ...]
    can_share: bool

    def fits(self, other: "Job") -> bool:
        return (
            self.can_share
            and (self.work, self.pixels.shape[1:]) == (other.work, other.pixels.shape[1:])
            and self.arguments == other.arguments
        )


@dataclass(frozen=True)
class FedRunner:
    """Stands in for a feeder's runner. It keeps no features, so each question encodes anew."""

    submit: Callable[[Job], Any]
    batch_size: int
    threads: int = 1

    def with_threads(self, threads: int) -> "FedRunner":
        return self

    def encode(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return pixels

    def in_batch(self, work: Callable[..., Sequence[Any]], pixels: Any, *arguments: Any) -> Any:
        return self.submit(Job(work, pixels, arguments, can_share=True))

    def _forward(self, method: str, pixels: Any, *arguments: Any) -> Any:
        return self.submit(Job(partial(_call, method), pixels, arguments, can_share=False))

    propose, decode = partialmethod(_forward, "propose"), partialmethod(_forward, "decode")
    describe, maps = partialmethod(_forward, "describe"), partialmethod(_forward, "maps")
    prompt, stages = partialmethod(_forward, "prompt"), partialmethod(_forward, "stages")


def _call(method: str, runner: Runner, *arguments: Any) -> Any:
    return getattr(runner, method)(*arguments)


class Feeder:
    """Does jobs on a runner, the oldest first, each with all the waiting ones that fit it."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self._lock, self._has_stopped = runner, threading.Lock(), False
        self._queue: SimpleQueue[tuple[Job, Future[Any]] | None] = SimpleQueue()

    @contextmanager
    def running(self, for_processes: bool) -> Iterator[FedRunner]:
        """Yield the runner for the workers. With `for_processes`, it can be pickled."""
        threading.Thread(target=self._feed, name="owseg-feeder", daemon=True).start()
        try:
            if not for_processes:
                yield FedRunner(self.submit, self.runner.batch_size)
                return
            # A local socket or named pipe, which takes only connections that know the key.
            key = secrets.token_bytes(32)
            with Listener(backlog=128, authkey=key) as listener:
                threading.Thread(target=self._accept, args=[listener], daemon=True).start()
                try:
                    yield FedRunner(partial(_send, listener.address, key), self.runner.batch_size)
                finally:
                    Client(listener.address).close()  # This ends the wait for a connection.
        finally:
            with self._lock:
                self._has_stopped = True
                self._queue.put(None)

    def submit(self, job: Job) -> Any:
        result: Future[Any] = Future()
        with self._lock:
            if self._has_stopped:
                raise CancelledError
            self._queue.put((job, result))
        return result.result()

    def _feed(self) -> None:
        waiting: list[tuple[Job, Future[Any]]] = []
        while True:
            while not waiting or not self._queue.empty():
                if (arrived := self._queue.get()) is None:
                    for _, result in waiting:
                        result.cancel()
                    return
                waiting.append(arrived)
            batch, room = waiting[:1], self.runner.batch_size - len(waiting[0][0].pixels)
            for job, result in waiting[1:]:
                if len(job.pixels) <= room and batch[0][0].fits(job):
                    batch.append((job, result))
                    room -= len(job.pixels)
            waiting = [each for each in waiting if each not in batch]
            self._do(*zip(*batch, strict=True))

    def _do(self, jobs: Sequence[Job], results: Sequence[Future[Any]]) -> None:
        first = jobs[0]
        try:
            encoded = self.runner.encode(np.concatenate([job.pixels for job in jobs]))
            found = first.work(self.runner, encoded, *first.arguments)
        except BaseException as error:  # It is raised in each worker that waits for the batch.
            for result in results:
                result.set_exception(error)
            return
        for job, result in zip(jobs, results, strict=True):
            result.set_result(found[: len(job.pixels)] if first.can_share else found)
            found = found[len(job.pixels) :] if first.can_share else None

    def _accept(self, listener: Listener) -> None:
        with suppress(OSError, EOFError):
            while True:
                threading.Thread(target=self._answer, args=[listener.accept()], daemon=True).start()

    def _answer(self, connection: "Connection[Any, Any]") -> None:
        with connection, suppress(OSError, EOFError):
            job = connection.recv()
            try:
                connection.send((self.submit(job), None))
            except Exception as error:
                connection.send((None, error))


def _send(address: str, key: bytes, job: Job) -> Any:
    with Client(address, authkey=key) as connection:
        connection.send(job)
        result, error = connection.recv()
    if error:
        raise error
    return result
