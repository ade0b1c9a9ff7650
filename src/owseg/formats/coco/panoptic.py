"""COCO panoptic: a JSON file, and a folder of PNGs whose colours are segment ids."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.coco.dataset import category_names, is_dataset, read_images, usual_folders
from owseg.formats.label_maps import read_labels, regions
from owseg.formats.listing import Entry, Listing, above, absolute, stated_names
from owseg.formats.records import Problems, id_text, is_set, optional_score
from owseg.formats.source import Source

MAP_FOLDER = re.compile("panoptic|segment|mask", re.IGNORECASE)


class Segment(NamedTuple):
    """A segment of one image. Stuff has no label."""

    id: int
    label: str | None
    is_crowd: bool
    score: float | None


def read_panoptic(source: Source) -> Listing | None:
    """Read the things of a JSON file, or of the file beside a folder of its PNGs."""
    if source.is_folder:
        file = Path(f"{absolute(source.path)}.json")
        has_maps = file.is_file() and any(each.suffix == ".png" for each in source.files)
        return read_panoptic(Source(file)) if has_maps and MAP_FOLDER.search(file.name) else None
    first = source.json["annotations"][:1] if is_dataset(source.json) else []
    if not any(isinstance(each, dict) and "segments_info" in each for each in first):
        return None
    return _read(source.path, source.json)


def _read(path: Path, content: dict[str, Any]) -> Listing:
    maps = _map_folder(path, _map_name(content["annotations"][0]))
    folders = [each for each in usual_folders(path, content) if each.resolve() != maps.resolve()]
    listing = Listing("coco-panoptic", path, folders)
    names = category_names(content, path)
    kinds = content.get("categories") or ()
    stuff = {id_text(kind["id"]) for kind in kinds if not is_set(kind.get("isthing", 1))}
    things = listing.set_classes({kind: name for kind, name in names.items() if kind not in stuff})
    labels: dict[str, str | None] = {**dict.fromkeys(stuff), **things}
    images, stuff_count = read_images(content, path, listing.problems), 0
    for position, record in enumerate(content["annotations"]):
        with listing.problems.reading(path, where := f"annotations[{position}]"):
            if (image_id := id_text(record["image_id"])) not in images:
                raise ValueError(f"its image {image_id} is not among the file's images, or repeats")
            segments = [_segment(each, labels) for each in record["segments_info"]]
            stuff_count += sum(segment.label is None for segment in segments)
            load = partial(_load, path, where, maps / _map_name(record), segments)
            listing.entries.append(Entry(image_id, *images.pop(image_id), path, load))
    if stuff_count:
        listing.notes.append(f"{stuff_count} segments are stuff, and are left out.")
    if images:
        listing.notes.append(f"{len(images)} images have no annotation, and are left out.")
    return listing


def _map_name(record: dict[str, Any]) -> str:
    return stated_names(str(record.get("file_name")))[-1]


def _map_folder(path: Path, first_map: str) -> Path:
    """Find the folder of PNGs, which the file does not name."""
    here, higher = path.parent, above(path.parent, 1)[-1]

    def candidates() -> Iterator[Path]:
        yield from (here / path.stem, here / path.stem / path.stem, higher / path.stem)
        for home in (here, higher):
            for folder in sorted(home.glob("[!.]*/")):
                if MAP_FOLDER.search(folder.name) and "pred" not in folder.name.lower():
                    yield from (folder, folder / path.stem.rpartition("_")[2])
        yield here

    found = (folder for folder in candidates() if (folder / first_map).is_file())
    return next(found, here / path.stem)


def _segment(record: dict[str, Any], labels: dict[str, str | None]) -> Segment:
    if (kind := id_text(record["category_id"])) not in labels:
        raise ValueError(f"its category {kind} is not among the file's categories")
    is_crowd = is_set(record.get("iscrowd"))
    return Segment(
        int(id_text(record["id"])), labels[kind], is_crowd, optional_score(record.get("score"))
    )


def _load(
    path: Path, where: str, png: Path, segments: list[Segment], size: Size, problems: Problems
) -> list[Annotation]:
    annotations = []
    with problems.reading(path, where):
        masks = regions(read_labels(png, size))
        for segment_id, label, is_crowd, score in segments:
            counts = masks.pop(segment_id, None)
            if label is None:
                continue
            if counts is None:
                raise ValueError(f"its segment {segment_id} is not in {png}")
            annotations.append(Annotation(counts, label, where, is_crowd=is_crowd, score=score))
        for _ in masks:
            problems.leave_out(path, where, "a segment of its PNG is not in segments_info")
    return annotations
