"""Average a model's weights with those that its training started from (WiSE-FT, Wortsman et al.).

    python training_data/average.py START TRAINED OUT

This keeps most of what the last stage taught, and restores some of what it made the model forget.
"""

import argparse
from pathlib import Path

from owseg.inference.model_folder import WEIGHTS, find_model, read_record, write_record
from owseg.inference.weights import read_tensors, write_tensors

TRAINED_SHARE = 0.7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("start", "trained", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    start, trained = (
        read_tensors(find_model(each) / WEIGHTS) for each in (options.start, options.trained)
    )
    mean = {name: start[name].lerp(value, TRAINED_SHARE) for name, value in trained.items()}
    write_tensors(options.out / WEIGHTS, mean)
    record = read_record(find_model(options.trained))
    write_record(options.out, record)


if __name__ == "__main__":
    main()
