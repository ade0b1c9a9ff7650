"""Timing an interface and its baseline on the same input."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

LEAST_SECONDS = 0.5
MOST_ROUNDS = 20

Work = Callable[[], object]


@dataclass(frozen=True)
class Case:
    interface: str
    input: str
    ours: Work
    baseline_name: str
    baseline: Work

    def cell(self) -> str:
        """Interleave the two until the time is used up, and report the best round of each."""
        rounds, start = [], time.process_time()
        while time.process_time() - start < LEAST_SECONDS and len(rounds) < MOST_ROUNDS:
            rounds.append((cpu_seconds(self.ours), cpu_seconds(self.baseline)))
        ours, baseline = map(min, zip(*rounds, strict=True))
        return f"{self.input}: {_text(ours)}, **{ours / baseline:.2f}**"


def cpu_seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def writing(work: Callable[[Path], object]) -> Work:
    """Run each round on a new output folder."""

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            work(Path(folder, "out"))

    return run


def _text(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
