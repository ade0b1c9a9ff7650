"""Open Images' masks: a CSV file with a row for each, and a PNG for each."""

import csv
from collections import defaultdict
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.core.errors import InputError
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import read_labels
from owseg.formats.listing import Entry, Listing, above, files_under
from owseg.formats.records import Problems, read_text

COLUMNS = ("MaskPath", "ImageID", "LabelName")
SPLITS = {"train": "train", "validation": "val", "test": "test"}
HOLDERS = ("annotations", "labels")
"""Folders that other tools keep the CSV files in, beside the masks and photos."""

Row = tuple[str, str, Path]


def find_open_images(folder: Path, files: list[Path]) -> Listing | None:
    tables = [file for file in files if file.suffix == ".csv" and "segmentation" in file.name]
    return _read(folder, tables, files) if tables else None


def read_open_images(path: Path) -> Listing:
    root = above(path.parent, 1)[path.absolute().parent.name in HOLDERS]
    return _read(root, [path], files_under(root))


def _read(root: Path, tables: list[Path], files: list[Path]) -> Listing:
    masks = {file.name: file for file in files if file.suffix == ".png"}
    photos = sorted({file.parent for file in files if file.suffix.lower() == ".jpg"})
    listing = Listing("open-images", tables[0] if len(tables) == 1 else root, photos or [root])
    names = {
        row[0]: row[1]
        for file in files
        if file.suffix == ".csv"
        and ("class-descriptions" in file.name or file.name == "classes.csv")
        for row in _rows(file)
        if len(row) > 1
    }
    for table in tables:
        header, *rows = _rows(table) or [[]]
        if not set(header).issuperset(COLUMNS):
            raise InputError(
                f"{table} does not start with Open Images' header, {','.join(COLUMNS)},..."
            )
        by_image: dict[str, list[Row]] = defaultdict(list)
        for line, cells in enumerate(rows, start=2):
            if not "".join(cells).strip():
                continue
            with listing.problems.reading(table, where := f"line {line}"):
                row = dict(zip(header, cells, strict=False))
                if row["MaskPath"] not in masks:
                    raise ValueError(f"its mask {row['MaskPath']} is nowhere in {root}")
                label = names.get(row["LabelName"], row["LabelName"])
                by_image[row["ImageID"]].append((where, label, masks[row["MaskPath"]]))
        split = SPLITS.get(table.name.partition("-")[0], SPLITS.get(table.parent.parent.name, ""))
        listing.entries += [
            Entry(image, (f"{image}.jpg",), None, table, partial(_load, table, own), split)
            for image, own in by_image.items()
        ]
    return listing


def _rows(path: Path) -> list[list[str]]:
    try:
        return list(csv.reader(StringIO(read_text(path), newline=""), skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from error


def _load(table: Path, rows: list[Row], size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for where, label, png in rows:
        with problems.reading(table, where):
            # Masks are published at a resolution of their own.
            mask = Image.fromarray(read_labels(png) > 0)
            if abs(mask.width * size[0] / (mask.height * size[1]) - 1) > 0.05:
                raise ValueError(
                    f"its mask is {mask.width}x{mask.height}, "
                    f"which is not the shape of the {size[1]}x{size[0]} image"
                )
            fitted = np.asarray(mask.resize(size[::-1], Image.Resampling.NEAREST))
            annotations.append(Annotation(Masks.from_dense([fitted]).counts[0], label, where))
    return annotations
