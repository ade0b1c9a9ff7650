import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import owseg
from builders import rectangles, save
from owseg import UsageError


def photo(name, *boxes):
    return save(Path("photos", name), 255 * np.dstack([rectangles(boxes).any(axis=0)] * 3))


def column(name):
    with Path("out/csv/objects.csv").open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_filters_and_ids_agree_in_every_output_and_after_resuming(model):
    photo("a.png", (0, 10, 10, 20), (60, 10, 70, 20))
    photo("b.png", (10, 10, 12, 12), (60, 10, 80, 20))
    run = owseg.predict("photos", "out", model=model, formats="csv", min_area=5, drop_border=True)
    assert (run.objects, column("area_px")) == (2, ["100", "200"])
    photo("c.png", (10, 10, 11, 11), (60, 10, 90, 20))
    run = owseg.predict("photos", "out", model=model, resume=True, pixel_size="2um")
    assert (column("id"), column("area_um2")) == (["1", "2", "3"], ["400", "800", "1200"])
    annotations = json.loads(run.instances.read_bytes())["annotations"]
    assert [(each["id"], each["area"]) for each in annotations] == [(1, 100), (2, 200), (3, 300)]
    index = json.loads(re.search(r'"application/json">(.*?)</script>', run.page.read_text())[1])
    shown = [(each["firstId"], each["areas"], each["pixelArea"]) for each in index["images"]]
    assert shown == [(1, [[100]], 4), (2, [[200]], 4), (3, [[300]], 4)]
    with pytest.raises(UsageError, match=r"with `max_area=\d+`, since it was begun without"):
        owseg.predict("photos", "out", model=model, resume=True, max_area=150)
