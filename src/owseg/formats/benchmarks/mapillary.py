"""Mapillary Vistas: SPLIT/[VERSION/]instances/*.png, SPLIT/images/ and a config of the labels."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above, absolute, split_named, tails
from owseg.formats.records import Problems, is_set, read_json, reading
from owseg.formats.source import Source

VERSIONS = ("v1.2", "v2.0")
"""The first has the 37 classes of objects that the papers use."""


class MapillaryLabel(NamedTuple):
    name: str
    has_instances: bool
    is_evaluated: bool


def read_mapillary(source: Source) -> Listing | None:
    pngs = (absolute(file) for file in source.files if file.suffix == ".png")
    maps = [file for file in pngs if file.parent.name == "instances"]
    versions = [each for each in VERSIONS if any(file.parts[-3] == each for file in maps)]
    maps = [file for file in maps if not versions or file.parts[-3] == versions[0]]
    depth = 3 if versions else 2
    maps = [file for file in maps if split_named(above(file, depth)[-1].name)] or maps
    if not maps:
        return None
    root = above(maps[0], depth + 1)[-1]
    config = root / (f"config_{versions[0]}.json" if versions else "config.json")
    content = read_json(config) if config.is_file() else None
    if not isinstance(content, dict) or "labels" not in content:
        return None
    listing = Listing("mapillary", source.path, [root])
    with reading(config, "labels"):
        kinds = {str(i): kind for i, kind in enumerate(content["labels"], start=1)}
        names = listing.set_classes({i: str(kind["name"]) for i, kind in kinds.items()})
        labels = [
            MapillaryLabel(names[i], is_set(kind["instances"]), is_set(kind.get("evaluate", True)))
            for i, kind in kinds.items()
        ]
    if len(versions) > 1:
        listing.notes.append(
            f"Its {versions[0]} labels are read. For the others, name SPLIT/{versions[1]}."
        )
    for file in maps:
        split = file.parents[depth - 1].name
        name = f"{split}/images/{file.stem}.jpg"
        add_map(listing, file, tails(name), partial(_load, file, labels), split_named(split))
    return listing


def _load(
    file: Path, labels: list[MapillaryLabel], size: Size, problems: Problems
) -> list[Annotation]:
    """A pixel's value is its label times 256, plus a count. A group is a crowd."""
    values = read_labels(file, size)
    if values.max() // 256 >= len(labels):
        raise ValueError(f"it has label {values.max() // 256}, and the config lists {len(labels)}")
    annotations = []
    for value, counts in regions(values, lambda value: True).items():
        name, has_instances, is_evaluated = labels[value // 256]
        if (is_group := name.endswith("-group")) or has_instances:
            annotations.append(Annotation(counts, name, f"id {value}", is_crowd=is_group))
        elif not is_evaluated:
            annotations.append(Annotation(counts, is_void=True))
    return annotations
