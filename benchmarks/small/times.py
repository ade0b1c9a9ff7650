"""Time each method of the small benchmark, and save the seconds in times.json.

    python benchmarks/small/times.py COCO_FOLDER [--work DIR]

That is the CPU time from a decoded photo to 300 encoded masks, with the encoder. The rows take
turns on the first 10 photos. Those without a finished run under --work are left out.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image
from rows import METHOD_ROWS, TIMES, Row

import owseg
from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import ALGORITHMS
from owseg.datasets.loading import read_dataset

PHOTOS = 10


def models_of(row: Row, runs: Path) -> list[Path]:
    return sorted(runs.glob(f"{row.training}-[0-9]/model"))


def segmenter(row: Row, runs: Path) -> Callable[[Image.Image], object]:
    if row.source:
        return partial(ALGORITHMS[row.source].run, settings=PartSettings())
    model = owseg.load(models_of(row, runs)[0], device="cpu", settings=row.changes)
    return partial(model.predict, proposals=300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco", type=Path)
    parser.add_argument("--work", type=Path, default=Path("runs/small"))
    options = parser.parse_args()
    samples = read_dataset(options.coco / "val.json", photos=True).samples
    runs = options.work / "runs"
    rows = {
        name: segmenter(row, runs)
        for name, row in METHOD_ROWS.items()
        if row.source or models_of(row, runs)
    }
    spent: Counter[str] = Counter()
    # The first turn warms up.
    for turn, photo in enumerate(sample.photo() for sample in [samples[0], *samples[:PHOTOS]]):
        for name, run in rows.items():
            start = time.process_time()
            run(photo)
            spent[name] += (time.process_time() - start) * bool(turn) / PHOTOS
    TIMES.write_text(json.dumps({n: round(each, 3) for n, each in spent.items()}, indent=0) + "\n")


if __name__ == "__main__":
    main()
