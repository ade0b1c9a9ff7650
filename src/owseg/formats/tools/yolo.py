"""YOLO-seg: labels/a.txt for images/a.jpg, with a class and a polygon from 0 to 1 on each line."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from owseg.core.errors import InputError
from owseg.core.images import SUFFIXES
from owseg.core.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import Annotation, box_around, from_polygons
from owseg.formats.listing import Entry, Listing, above, files_under, split_of, tails
from owseg.formats.polygons import bridged, trace
from owseg.formats.records import Problems, number, read_bytes, read_text
from owseg.formats.writing import Export, Picture, placed

CONFIGS = (".yaml", ".yml")
SPLITS = ("train", "val", "test")
SLACK = 0.1
"""How far outside the image a point may lie. Further out, the file is in pixels."""


def find_yolo(folder: Path, files: list[Path]) -> Listing | None:
    """Read a dataset's folder, or a part of its images/ or labels/."""
    home = above(folder, 0)[0]
    near = [each for each in above(home, 1) if each.name in ("images", "labels")]
    root = near[0].parent if near else home
    labels = root / "labels" / home.relative_to(near[0]) if near else home
    texts = _label_files(files_under(labels), root)
    if not texts:
        return None
    configs = [
        file
        for here in above(root, 1)
        for file in sorted(here.glob("[!.]*"))
        if file.suffix in CONFIGS
    ]
    config = next((each for each in map(_config, configs) if each), {})
    return _read(folder, root, texts, config)


def read_yolo(path: Path) -> Listing:
    config, home = _config(path), above(path.parent, 0)[0]
    if not config:
        raise InputError(f"{path} is not a YOLO dataset's config: it has no names.")
    # A stated path is often that of the machine which the dataset came from.
    for root in (home / str(config.get("path") or ""), home):
        if texts := _label_files(files_under(root), root):
            return _read(path, root, texts, config)
    raise InputError(f"{path} has no labels/ folder of .txt files beside it, or under its path.")


def _config(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_bytes(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    return (
        content
        if isinstance(content, dict) and isinstance(content.get("names"), list | dict)
        else {}
    )


def _label_files(files: list[Path], root: Path) -> list[Path]:
    texts = (file for file in files if file.suffix.lower() == ".txt" and file.name != "classes.txt")
    return [file for file in texts if "labels" in file.relative_to(root).parts]


def _read(source: Path, root: Path, texts: list[Path], config: dict[str, Any]) -> Listing:
    listed = config.get("names") or []
    if not listed and (root / "classes.txt").is_file():
        listed = read_text(root / "classes.txt").splitlines()
    pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
    names = {str(kind): str(name) for kind, name in pairs}
    listing = Listing(
        "yolo", source, [root / "images", root], categories=tuple(names.values()), any_suffix=True
    )
    splits, photos = _stated_splits(config, root), []
    for file in texts:
        parts = list(file.relative_to(root).with_suffix(".jpg").parts)
        parts[parts.index("labels")] = "images"
        photos.append(photo := root.joinpath(*parts).with_suffix(""))
        split = next(
            (splits[each] for each in (photo, *photo.parents) if each in splits),
            split_of(Path(*parts)),
        )
        name = "/".join(parts).removeprefix("images/")
        listing.entries.append(
            Entry(name, tails(name), None, file, partial(_load, file, names), split)
        )
    beside = (file for here in {photo.parent for photo in photos} for file in here.glob("[!.]*"))
    if bare := len(
        {file.with_suffix("") for file in beside if file.suffix.lower() in SUFFIXES} - set(photos)
    ):
        listing.notes.append(
            f'{bare} images have no label file, and are left out. An empty file says "no objects".'
        )
    return listing


def _stated_splits(config: dict[str, Any], root: Path) -> dict[Path, str]:
    """Give the split of each folder that the config names, and of each listed photo, by stem."""
    splits: dict[Path, str] = {}
    for split in SPLITS:
        stated = config.get(split) or []
        for place in (
            root / str(each) for each in (stated if isinstance(stated, list) else [stated])
        ):
            if place.suffix == ".txt" and place.is_file():
                lines = filter(
                    None, map(str.strip, read_text(place).replace("\\", "/").splitlines())
                )
                splits = {(place.parent / line).with_suffix(""): split for line in lines} | splits
            else:
                splits.setdefault(place, split)
    return splits


def _load(file: Path, names: dict[str, str], size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for line, text in enumerate(read_text(file).splitlines(), start=1):
        if text.strip():
            with problems.reading(file, f"line {line}"):
                annotations.append(_annotation(text.split(), names, size, f"line {line}"))
    return annotations


def _annotation(words: list[str], names: dict[str, str], size: Size, where: str) -> Annotation:
    kind, values = (
        f"{number(words[0], 'class'):.15g}",
        [number(word, "coordinate") for word in words[1:]],
    )
    if names and kind not in names:
        raise ValueError(f"its class {kind} is not among the dataset's names")
    if len(values) < 4:
        raise ValueError("it has too few numbers for a box or a polygon")
    # YOLO's predictions end with their confidence.
    score = values.pop() if len(values) % 2 else None
    points = np.reshape(values, (-1, 2))
    if np.abs(points - 0.5).max() > 0.5 + SLACK:
        raise ValueError("its coordinates are not shares of the image, from 0 to 1")
    points, label = points * size[::-1], names.get(kind, kind)
    if len(points) == 2:
        centre, sides = points
        return Annotation(None, label, where, box_around([centre - sides / 2, centre + sides / 2]))
    return Annotation(from_polygons([points], size), label, where, score=score)


class YoloWriter:
    """An object is one ring, with pieces and holes bridged. A score would break its readers."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._labels, self._names = folder, export.labels, FreeNames()

    def add(self, picture: Picture) -> None:
        masks, lines = picture.objects.masks, []
        for label, (top, left, crop) in zip(picture.labels, masks.crops(), strict=True):
            ring = (bridged(trace(crop)) + np.array([left, top])) / masks.size[::-1]
            lines.append(
                f"{self._labels.index(label)} {' '.join(f'{v:.6f}' for v in ring.ravel())}\n"
            )
        name = self._names.take(picture.file_name)
        placed(self._folder / "labels" / name.with_suffix(".txt")).write_text("".join(lines))
        picture.copy_photo(self._folder / "images" / name)

    def finish(self) -> None:
        config = {"train": "images", "val": "images", "names": dict(enumerate(self._labels))}
        (self._folder / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
