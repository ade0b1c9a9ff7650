"""Running a call in other processes: alone, to kill it, or as the ranks of a launcher."""

import multiprocessing
import os
import socket
import time

import torch

import owseg

# Importing torch takes seconds, so one server does it for all of them.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["owseg.api.train", "owseg.api.parts", "torch._dynamo"])


def _call(sender, environment, verb, arguments, options):
    os.environ.update(environment)
    torch.set_num_threads(1)
    try:
        sender.send(getattr(owseg, verb)(*arguments, **options))
    except BaseException as error:
        sender.send(error)


class Call:
    """One of owseg's verbs, running in a process of its own."""

    def __init__(self, verb, *arguments, environment=(), **options):
        self._receiver, sender = CONTEXT.Pipe(duplex=False)
        work = (sender, dict(environment), verb, arguments, options)
        self.process = CONTEXT.Process(target=_call, args=work, daemon=True)
        self.process.start()

    def result(self):
        """Return what it returned or raised."""
        assert self._receiver.poll(180), "It hangs."
        result = self._receiver.recv()
        self.process.join()
        return result

    def signal_when(self, is_due, number, delay=0):
        while not is_due():
            assert self.process.is_alive(), self.result()
            time.sleep(0.002)
        time.sleep(delay)
        os.kill(self.process.pid, number)


def launch(verb, *arguments, size=2, **options):
    """Start the calls as `torchrun` would."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(size)}
    return [
        Call(verb, *arguments, environment=shared | {"RANK": str(rank)}, **options)
        for rank in range(size)
    ]


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
