"""A YOLO dataset's data.yaml: its classes, its task, and the places of its splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from owseg.core.errors import InputError
from owseg.formats.listing import SPLITS
from owseg.formats.records import read_bytes, read_text

MOST_BYTES = 2 * 10**6
MOST_ALIASES = 100
MOST_DEPTH = 20
MOST_CLASSES = 10**5
NULLS = ("", "~", "null", "Null", "NULL", "None")


class NoConfig(InputError):
    """A YAML file is about something else."""


@dataclass(frozen=True)
class Config:
    """What a data.yaml states.

    Attributes:
        names: the classes' names by their ids, if it has them.
        count: its `nc`, or 0.
        path: the dataset's folder, as it is spelled there.
        places: for each split, its folders and list files, as they are spelled there.
        task: such as `segment`, `pose` or `obb`, if it tells.
    """

    file: Path
    names: dict[int, str]
    count: int
    path: str
    places: dict[str, list[str]]
    task: str


def read_config(file: Path) -> Config:
    content = _read_yaml(file)
    if not isinstance(content, dict) or not {"names", "nc"} & content.keys():
        raise NoConfig(f"{file} is not a YOLO dataset's config: it has neither names nor nc.")
    stated = {"val": content.get("valid", content.get("validation"))} | content
    places = {split: paths for split in SPLITS if (paths := _paths(file, split, stated))}
    count = content.get("nc", "")
    if count not in NULLS and not (_is_class_id(count) and int(count) <= MOST_CLASSES):
        raise InputError(f"{file}: its nc is not a number of classes, up to {MOST_CLASSES}.")
    task = "pose" if "kpt_shape" in content else content.get("task")
    return Config(
        file,
        _names(file, content.get("names", "")),
        0 if count in NULLS else int(count),
        next(iter(_paths(file, "path", content)), ""),
        places,
        task if isinstance(task, str) else "",
    )


def read_names(file: Path) -> dict[int, str]:
    """Read a file with a class's name on each line, such as classes.txt."""
    return dict(enumerate(line.strip() for line in read_text(file).rstrip().splitlines()))


def _read_yaml(file: Path) -> Any:
    """Read every scalar as text, so that classes named `no` or `010` keep their names."""
    if len(content := read_bytes(file)) > MOST_BYTES:
        raise InputError(f"{file} is over {MOST_BYTES // 10**6} MB, too large for a YOLO config.")
    depth = aliases = 0
    try:
        for event in yaml.parse(content, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > MOST_DEPTH or aliases > MOST_ALIASES:
                raise InputError(
                    f"{file} has over {MOST_ALIASES} aliases or {MOST_DEPTH} levels of nesting, "
                    "too many for a YOLO config."
                )
        return yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from error


def _paths(file: Path, key: str, content: dict[str, Any]) -> list[str]:
    stated = content.get(key) or []
    paths = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(each, str) and "\0" not in each for each in paths):
        raise InputError(f"{file}: its {key} is neither a path nor a list of paths.")
    return [each.replace("\\", "/") for each in paths if each not in NULLS]


def _names(file: Path, stated: Any) -> dict[int, str]:
    if isinstance(stated, str):
        return {} if stated in NULLS else read_names(file.parent / stated)
    pairs = list(stated.items() if isinstance(stated, dict) else enumerate(stated))
    if not all(_is_class_id(str(key)) and isinstance(name, str) for key, name in pairs):
        raise InputError(f"{file}: write its names as [cat, dog], or as {{0: cat, 1: dog}}.")
    return {int(key): name for key, name in pairs}


def _is_class_id(text: Any) -> bool:
    return isinstance(text, str) and text.isascii() and text.isdecimal() and len(text) < 10
