"""Count the obvious objects that a model misses in 20 rooms, and the background that it marks.

    python benchmarks/rooms/run.py PHOTOS [--models M...]

PHOTOS is the folder "Houses Dataset" of emanhamed/Houses-dataset, at commit 5e148219. No model
that is scored here may learn from any photo of these 20 houses. lists.json is model-labelled: it
has a box for each obvious object and a point on each stretch of floor, wall or ceiling, as shares
of the photo's width and height.

An object is missed if no box of the default answer has an IoU of 0.5 with its own. A stretch is
marked if its point lies in a mask that is none of the listed objects.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

import owseg
from owseg.evaluation.matching import box_iou

LISTS = json.loads(Path(__file__).with_name("lists.json").read_bytes())


def errors(found: owseg.Instances, listed: dict[str, list]) -> tuple[list[str], list[str]]:
    """Return the names of one photo's missed objects, and of its marked stretches."""
    height, width = found.masks.size
    boxes = np.array([box for _, *box in listed["objects"]]) * (width, height, width, height)
    matches = box_iou(found.boxes, boxes) >= 0.5
    missed = [listed["objects"][i][0] for i in np.flatnonzero(~matches.any(axis=0))]
    others = found.masks[~matches.any(axis=1)].dense().any(axis=0)
    marked = [
        name for name, x, y in listed["background"] if others[int(y * height), int(x * width)]
    ]
    return missed, marked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--models", nargs="+", default=["default"])
    options = parser.parse_args()
    for name in options.models:
        model = owseg.load(name)
        photos = [errors(model.predict(options.photos / file), LISTS[file]) for file in LISTS]
        for column, (verb, key) in enumerate((("misses", "objects"), ("marks", "background"))):
            wrong = Counter(each for photo in photos for each in photo[column])
            total = sum(len(listed[key]) for listed in LISTS.values())
            print(f"{name} {verb} {wrong.total()} of {total}: {dict(wrong.most_common())}")


if __name__ == "__main__":
    main()
