"""Compare `serve` under several clients with `predict` on a folder, and watch its memory.

    python benchmarks/serving.py PHOTOS [--model M] [--requests 1000] [--clients 8] [--cores 2]

Both run pinned to the same cores, on the same photos in the same order, and start-up is left out
of both. The rates by the clock need an idle machine, and those by CPU time do not. It needs Linux.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from folder import measure

from owseg.datasets.sources import list_sources

ROUNDS = 10


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> int:
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    cores, count = sorted(os.sched_getaffinity(0))[: options.cores], options.requests // ROUNDS
    listed = list_sources([options.photos]).images.values()
    photos = list(itertools.islice(itertools.cycle(listed), count))
    verb = ["serve", "--model", options.model, "--device", "cpu", "--port", "0"]
    server = subprocess.Popen(
        [sys.executable, "-m", "owseg", *verb],
        env={k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    try:
        client = httpx.Client(
            base_url=server.stdout.readline().strip(), timeout=600, trust_env=False
        )

        def ask(photo: Path) -> None:
            client.post("/v1/predict", content=photo.read_bytes()).raise_for_status()

        seconds, cpu_before = 0.0, cpu_seconds(server.pid)
        for done in range(1, ROUNDS + 1):
            start = time.perf_counter()
            with ThreadPoolExecutor(options.clients) as clients:
                list(clients.map(ask, photos))
            seconds += time.perf_counter() - start
            print(f"{done * count:6} requests: {megabytes(server.pid)} MB", flush=True)
            if done == ROUNDS // 2:
                few = options.clients
                short = measure(photos[:few], few, options.model, cores)
                long = measure(photos[:few] + photos, few + count, options.model, cores)
        cpu = cpu_seconds(server.pid) - cpu_before
    finally:
        server.kill()
    for unit, ours, theirs in (
        ("second", seconds, long.seconds - short.seconds),
        ("CPU second", cpu, long.cpu_seconds - short.cpu_seconds),
    ):
        served, predicted = ROUNDS * count / ours, count / theirs
        print(f"Photos a {unit}: serve {served:.2f}, predict {predicted:.2f}", end="")
        print(f" (x {served / predicted:.2f})")


if __name__ == "__main__":
    main()
