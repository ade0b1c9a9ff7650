"""COCO panoptic: a JSON file, and a folder of PNGs whose colours are segment ids."""

from functools import partial
from pathlib import Path
from typing import Any

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.coco.dataset import category_names, is_dataset, read_images, usual_folders
from owseg.formats.label_maps import read_labels, regions
from owseg.formats.listing import Entry, Listing
from owseg.formats.records import Problems, id_text


def is_panoptic(content: Any) -> bool:
    first = content["annotations"][:1] if is_dataset(content) else []
    return any(isinstance(each, dict) and "segments_info" in each for each in first)


def read_panoptic(path: Path, content: dict[str, Any]) -> Listing:
    """Read the things. Stuff, such as sky and grass, is no object."""
    names = category_names(content, path)
    stuff = {
        id_text(kind["id"])
        for kind in content.get("categories") or ()
        if not kind.get("isthing", 1)
    }
    things = tuple(name for kind, name in names.items() if kind not in stuff)
    listing = Listing("coco-panoptic", path, usual_folders(path, content), categories=things)
    maps = path.with_suffix("") if path.with_suffix("").is_dir() else path.parent
    listing.folders = [folder for folder in listing.folders if folder != maps]
    images = read_images(content, path, listing.problems)
    for position, record in enumerate(content["annotations"]):
        where = f"annotations[{position}]"
        with listing.problems.reading(path, where):
            if (image_id := id_text(record["image_id"])) not in images:
                raise ValueError(f"its image {image_id} is not among the file's images, or repeats")
            segments = [
                (int(each["id"]), names[kind], bool(each.get("iscrowd")))
                for each in record["segments_info"]
                if (kind := id_text(each["category_id"])) not in stuff
            ]
            load = partial(
                _load, path, where, maps / record["file_name"].replace("\\", "/"), segments
            )
            listing.entries.append(Entry(image_id, *images.pop(image_id), path, load))
    if images:
        listing.notes.append(f"{len(images)} images have no annotation, and are left out.")
    return listing


def _load(
    path: Path,
    where: str,
    png: Path,
    segments: list[tuple[int, str, bool]],
    size: Size,
    problems: Problems,
) -> list[Annotation]:
    with problems.reading(path, where):
        masks = regions(read_labels(png, size))
        if absent := [segment for segment, _, _ in segments if segment not in masks]:
            raise ValueError(f"its segment {absent[0]} is not in {png}")
        return [
            Annotation(masks[segment], label, where, is_crowd=crowd)
            for segment, label, crowd in segments
        ]
    return []
