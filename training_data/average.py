"""Average a model's weights with those that its training started from (WiSE-FT, Wortsman et al.).

    python training_data/average.py START TRAINED OUT --share S [--float16]

This keeps most of what the last stage taught, and restores some of what it made the model forget.
"""

import argparse
from pathlib import Path

import torch

from owseg.inference.model_folder import WEIGHTS, find_model, read_record, write_record
from owseg.inference.weights import read_tensors, write_tensors
from owseg.training.preparation import LATERALS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start")
    parser.add_argument("trained")
    parser.add_argument("out", type=Path)
    parser.add_argument("--share", type=float, required=True, help="That of the trained weights.")
    parser.add_argument("--float16", action="store_true", help="Halve the file's size.")
    options = parser.parse_args()
    start, trained = (
        read_tensors(find_model(each) / WEIGHTS) for each in (options.start, options.trained)
    )
    # The layer that reads an added encoder started at zero.
    added = {name: torch.zeros_like(trained[name]) for name in trained if name.startswith(LATERALS)}
    start = added | start
    mean = {name: start[name].lerp(value, options.share) for name, value in trained.items()}
    if options.float16:
        mean = {name: value.half() for name, value in mean.items()}
    write_tensors(options.out / WEIGHTS, mean)
    write_record(options.out, read_record(find_model(options.trained)))


if __name__ == "__main__":
    main()
