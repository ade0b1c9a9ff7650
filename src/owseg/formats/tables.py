"""Measurements for a spreadsheet: objects.csv and images.csv."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from owseg.core.images import read_image
from owseg.core.measuring import Table, covered_pixels, mean_colours
from owseg.core.storage.files import replacing
from owseg.formats.writing import Export, Picture

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|nov(ember)?|dec(ember)?)"
)
REINTERPRETED = re.compile(
    r"\s*[=+@-].*|[\t\r].*"  # A formula.
    r"|(?!(0|[1-9]\d{0,10})$)[\s$€£(.,]*\d[\d\s.,:/%)-]*(e[+-]?\d+|[ap]m)?"  # A number or date.
    rf"|(\d+[ /-]?)?{_MONTH}[ /-]?\d[\d ,/-]*|\d+[ /-]?{_MONTH}|true|false|#n/a",
    re.IGNORECASE | re.DOTALL,
)
"""Text that a spreadsheet would run, or show as something else. A plain count shows as it is."""


def object_table(picture: Picture) -> Table:
    """Measure a picture's objects, in the unit of its scale."""
    table: Table = {"id": np.array(picture.object_ids, np.int64)}
    table |= picture.objects.measure(picture.scale)
    if picture.place:
        centres = np.column_stack([table["centroid_x_px"], table["centroid_y_px"]]) + 0.5
        table["longitude_deg"], table["latitude_deg"] = picture.place.longitude_latitude(centres).T
    return table


class CsvWriter:
    """The files are written last, since the columns depend on the units of all images."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._labels = folder, export.ids
        self._objects: list[tuple[dict[str, Any], Table]] = []
        self._images: list[tuple[dict[str, Any], Table]] = []

    def add(self, picture: Picture) -> None:
        masks, table = picture.objects.masks, object_table(picture)
        if picture.photo is not None and len(masks):
            table |= mean_colours(masks, read_image(picture.photo, tell=None))
        image: dict[str, Any] = {"image": picture.name}
        if picture.frame:
            image |= {"frame": picture.frame.number, "time_s": picture.frame.seconds}
        self._objects.append((image, table))
        (height, width), covered, counts = (
            masks.size,
            covered_pixels(masks),
            Counter(picture.labels),
        )
        totals = {
            "width_px": width,
            "height_px": height,
            "count": len(masks),
            **{f"count_{label}": counts[label] for label in self._labels},
            picture.scale.area_name("covered_area"): covered * picture.scale.area,
            "coverage": covered / (height * width),
        }
        self._images.append((image, {name: np.array([value]) for name, value in totals.items()}))

    def finish(self) -> None:
        _write_csv(self._folder / "objects.csv", self._objects)
        _write_csv(self._folder / "images.csv", self._images)


def _write_csv(path: Path, parts: list[tuple[dict[str, Any], Table]]) -> None:
    """Write tables, each with the values that all its rows share. Missing columns stay blank."""
    shared = list(dict.fromkeys(name for values, _ in parts for name in values))
    own = list(dict.fromkeys(name for _, table in parts for name in table))
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(shared + own)
        for values, table in parts:
            columns: list[Iterable[object]] = [repeat(_cell(values.get(each))) for each in shared]
            columns += [map(_cell, table[n].tolist()) if n in table else repeat("") for n in own]
            writer.writerows(zip(*columns, strict=False))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    if isinstance(value, str):
        return f"'{value}" if REINTERPRETED.fullmatch(value) else value
    return int(value) if isinstance(value, bool) else value
