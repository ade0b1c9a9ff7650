"""Open Images' masks: a CSV file with a row for each, and a PNG for each."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from owseg.core.errors import InputError
from owseg.core.masks import Masks
from owseg.core.storage.walk import files_under
from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import read_labels
from owseg.formats.listing import Entry, Listing, above, absolute, split_named, split_of
from owseg.formats.records import Problems, read_start, read_text
from owseg.formats.source import Source

COLUMNS = ("maskpath", "imageid", "labelname")
HOLDERS = ("annotations", "labels")
"""Folders that other tools keep the CSV files in, beside the masks and photos."""


class Row(NamedTuple):
    table: Path
    record: str
    label: str
    mask: str


def read_open_images(source: Source) -> Listing | None:
    if source.is_folder:
        tables = [file for file in source.files if _is_mask_table(file)]
        return _read(source.path, tables, source.files) if tables else None
    if not _is_mask_table(source.path):
        return None
    here, higher = absolute(source.folder), above(source.folder, 1)[-1]
    root = higher if here.name in HOLDERS else here
    return _read(root, [source.path], files_under(root))


def _is_mask_table(file: Path) -> bool:
    start = read_start(file).lower() if file.suffix.lower() in (".csv", ".tsv") else ""
    return all(column in start for column in COLUMNS)


def _read(root: Path, tables: list[Path], files: list[Path]) -> Listing:
    listing = Listing("open-images", tables[0] if len(tables) == 1 else root, _photos(root, files))
    # Photos and masks come in many archives, and downloaders fetch only some.
    listing.missing_photo = "a photo has not been downloaded"
    # The publishers annotated the stored pixels. CVAT, which adds this file, shows photos upright.
    listing.ignores_exif = not any(file.name == "images.meta" for file in files)
    masks = {file.name: file for file in files if file.suffix.lower() == ".png"}
    by_image = _rows_by_image(tables, listing.problems)
    present = {
        image: rows for image, rows in by_image.items() if any(row.mask in masks for row in rows)
    }
    if by_image and not present:
        raise InputError(
            f"The masks that {tables[0]} lists are nowhere in {root}. Unpack them there."
        )
    names = _class_names(files)
    used = sorted({row.label for rows in present.values() for row in rows})
    if unnamed := [label for label in used if label not in names]:
        listing.notes.append(
            f"{len(unnamed)} classes, such as {unnamed[0]}, are in no *class-descriptions*.csv "
            "beside it, and keep their ids as names."
        )
    labels = listing.set_classes({label: names.get(label, label) for label in used})
    for image, rows in by_image.items():
        table = rows[0].table
        if image not in present:
            listing.problems.leave_out(table, rows[0].record, "an image has no downloaded mask")
            continue
        own = [(row._replace(label=labels[row.label]), masks.get(row.mask)) for row in rows]
        split = split_named(table.name.partition("-")[0]) or split_named(table.parent.parent.name)
        listing.entries.append(
            Entry(image, (f"{image}.jpg",), None, table, partial(_load, own), split)
        )
    return listing


def _photos(root: Path, files: list[Path]) -> list[Path]:
    """List the folders of photos, the usual ones first: others may hold drawn-on copies."""
    folders = sorted({file.parent for file in files if file.suffix.lower() == ".jpg"})
    usual = [
        folder
        for folder in folders
        if folder.name in ("data", "images") or split_of(folder.relative_to(root) / "photo")
    ]
    return [*usual, *folders, root]


def _rows_by_image(tables: list[Path], problems: Problems) -> dict[str, list[Row]]:
    by_image: dict[str, list[Row]] = defaultdict(list)
    for table in tables:
        header: list[str] = []
        for line, cells in _rows(table, "labelname"):
            if set(COLUMNS) <= {cell.lower() for cell in cells}:
                header = [cell.lower() for cell in cells]
            elif header:
                with problems.reading(table, where := f"line {line}"):
                    image, row = _row(table, where, dict(zip(header, cells, strict=False)))
                    if any(row.mask == other.mask for other in by_image[image]):
                        problems.leave_out(table, where, "a row repeats another's mask")
                    else:
                        by_image[image].append(row)
        if not header:
            raise InputError(f"{table} has no header with MaskPath, ImageID and LabelName.")
    return by_image


def _row(table: Path, where: str, cells: dict[str, str]) -> tuple[str, Row]:
    mask, image, label = (cells.get(column, "") for column in COLUMNS)
    if not (mask and image and label):
        raise ValueError("its MaskPath, ImageID or LabelName is empty")
    mask = re.split(r"[/\\]", mask)[-1]
    # A spreadsheet takes an id such as 000123456789e012 for a number. The mask's name still has it.
    if re.fullmatch(r"[\d.,]+(e[+-]?\d+)?", image, re.IGNORECASE) and "_" in mask:
        image = mask.partition("_")[0] if re.match(r"[\de]+_", mask) else image
    return image, Row(table, where, label, mask)


def _class_names(files: list[Path]) -> dict[str, str]:
    tables = [
        file
        for file in files
        if re.fullmatch(r"(.*class-descriptions.*|classes)\.csv", file.name.lower())
        and "/m/" in read_start(file)
    ]
    rows = (cells for table in tables for _, cells in _rows(table, r"/m/\w+"))
    pairs = (sorted(cells[:2], key=lambda cell: not cell.startswith("/m/")) for cells in rows)
    return {pair[0]: pair[1] for pair in pairs if len(pair) == 2 and pair[1]}


def _rows(path: Path, anchor: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its line.

    Args:
        anchor: a pattern for one cell. The delimiter beside it is the file's.
    """
    text = read_text(path)
    beside = re.search(rf'{anchor}[" ]*([,;\t|])|([,;\t|])[" ]*{anchor}', text, re.IGNORECASE)
    delimiter = beside[1] or beside[2] if beside else ","
    reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from error


def _load(rows: list[tuple[Row, Path | None]], size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for row, png in rows:
        with problems.reading(row.table, row.record):
            if png is None:
                raise ValueError(f"its mask {row.mask} is missing, unlike the image's other masks")
            annotations.append(Annotation(_fitted(png, size), row.label, row.record))
    return annotations


def _fitted(png: Path, size: Size) -> bytes:
    """Resize a mask to its photo, since masks are published at a resolution of their own."""
    mask = Image.fromarray(read_labels(png) > 0)
    if abs(mask.width * size[0] / (mask.height * size[1]) - 1) > 0.05:
        raise ValueError(
            f"its mask is {mask.width}x{mask.height}, "
            f"which is not the shape of the {size[1]}x{size[0]} image"
        )
    fitted = np.asarray(mask.resize(size[::-1], Image.Resampling.NEAREST))
    return Masks.from_dense([fitted]).counts[0]
