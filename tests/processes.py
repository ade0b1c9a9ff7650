"""Running a call in other processes: alone, to kill it, or as the ranks of a launcher."""

import multiprocessing
import os
import socket
import time
from datetime import timedelta

import torch

import owseg
from owseg.core import distributed

# Importing torch takes seconds, so one server does it for all of them.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [f"owseg.api.{verb}" for verb in ("train", "parts", "predict", "evaluate")]
    + ["torch._dynamo", "timm", "matplotlib.backends.backend_agg"]
)


def _call(sender, environment, verb, arguments, options):
    os.environ.update(environment)
    torch.set_num_threads(1)
    try:
        function = verb if callable(verb) else getattr(owseg, verb)
        sender.send(function(*arguments, **options))
    except BaseException as error:
        sender.send(error)


class Call:
    """One of owseg's verbs, or a function of this module, running in a process of its own."""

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


def sum_with_a_stuck_process():
    """Rank 1 lives on, but never joins the step's sum."""
    distributed.LONGEST_STEP = timedelta(seconds=3)
    distributed.gathered("Both have started.")
    distributed.step_group()
    return distributed.summed(torch.ones(1)) if distributed.is_rank_zero() else time.sleep(600)


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0
