"""Mapillary Vistas: SPLIT/[VERSION/]instances/*.png, SPLIT/images/ and a config of the labels."""

from functools import partial
from pathlib import Path

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.label_maps import add_map, read_labels, regions
from owseg.formats.listing import Listing, above, split_of, tails
from owseg.formats.records import Problems, read_json, reading

VERSIONS = ("v1.2", "v2.0")
"""The first has the 37 classes of objects that the papers use."""


def read_mapillary(folder: Path, files: list[Path]) -> Listing | None:
    pngs = (above(file, 0)[0] for file in files if file.suffix == ".png")
    maps = [file for file in pngs if file.parent.name == "instances"]
    versions = [each for each in VERSIONS if any(file.parts[-3] == each for file in maps)]
    maps = [file for file in maps if not versions or file.parts[-3] == versions[0]]
    if not maps:
        return None
    depth = 3 if versions else 2
    root = above(maps[0], depth + 1)[-1]
    config = root / (f"config_{versions[0]}.json" if versions else "config.json")
    if not config.is_file():
        return None
    with reading(config, "labels"):
        labels = [
            (str(each["name"]), bool(each["instances"])) for each in read_json(config)["labels"]
        ]
    listing = Listing("mapillary", folder, [root], categories=tuple(name for name, _ in labels))
    if len(versions) > 1:
        listing.notes.append(
            f"Its {versions[0]} labels are read. For the others, name SPLIT/{versions[1]}."
        )
    for file in maps:
        name = f"{file.parents[depth - 1].name}/images/{file.stem}.jpg"
        add_map(listing, file, tails(name), partial(_load, file, labels), split_of(Path(name)))
    return listing


def _load(
    file: Path, labels: list[tuple[str, bool]], size: Size, problems: Problems
) -> list[Annotation]:
    """A pixel's value is its label times 256, plus a count."""
    values = read_labels(file, size)
    if values.max() // 256 >= len(labels):
        raise ValueError(f"it has label {values.max() // 256}, and the config lists {len(labels)}")
    return [
        Annotation(counts, labels[value // 256][0], f"id {value}")
        for value, counts in regions(values, lambda value: labels[value // 256][1]).items()
    ]
