"""What every reader returns: a dataset's images, each with a way to decode its annotations."""

import os
import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from owseg.core.identity import Identity
from owseg.core.sample import FramePosition
from owseg.core.types import Size
from owseg.formats.annotations import Annotation, class_name
from owseg.formats.records import Problems

SPLITS: tuple[str, ...] = ("train", "val", "test")

Loader = Callable[[Size, Problems], list[Annotation]]
"""Decodes an image's annotations at its size. It may run in another process."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One image, as its annotations speak of it.

    Attributes:
        id: unique in the dataset.
        names: the paths to look for it under, the stated one first.
        size: its (height, width), or `None` if only the photo can tell.
        file: the file that speaks of it.
        split: `train`, `val` or `test`, if the dataset says.
        is_finished: whether a person submitted its annotations, if the dataset says.
        folders: where to look for it, if not in the listing's folders.
        embedded: returns the copy of the photo that `file` holds, if it holds one.
        frame: its place in a video, if it is a frame.
        identity: the content that its photo must have, if the dataset knows it.
    """

    id: str
    names: tuple[str, ...]
    size: Size | None
    file: Path
    load: Loader
    split: str = ""
    is_finished: bool | None = None
    folders: tuple[Path, ...] = ()
    embedded: Callable[[], bytes] | None = None
    frame: FramePosition | None = None
    identity: Identity | None = None


@dataclass
class Listing:
    """A dataset whose masks are not decoded yet.

    Attributes:
        folders: the usual places of its images.
        categories: its classes, of which the annotations may add more.
        class_ids: the ids of those classes that have one, numbered as in COCO.
        any_suffix: whether the names' suffixes are guesses.
        notes: what the reader left out or chose, where that is no fault.
        missing_photo: for a dataset that is seldom downloaded whole, the cause to give when an
            image is left out for lack of its photo. Otherwise that is an error.
        ignores_exif: whether the format always annotates photos as they are stored, unrotated.
    """

    format: str
    source: Path
    folders: list[Path]
    entries: list[Entry] = field(default_factory=list)
    categories: tuple[str, ...] = ()
    any_suffix: bool = False
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    class_ids: dict[str, int] = field(default_factory=dict)
    missing_photo: str = ""
    ignores_exif: bool = False

    def set_classes(self, names: Mapping[str, str], used: Container[str] = ()) -> dict[str, str]:
        """Record the dataset's table of classes, and return the label to use for each id.

        Classes that share a name stay apart: the label of all but one ends in " #" and its id.

        Args:
            names: each class's name by its id, as text. A format that counts from 0 adds 1.
            used: the ids that have objects. These get the plain name first.
        """
        names = {class_id: class_name(name) or class_id for class_id, name in names.items()}
        owners: dict[str, str] = {}
        for class_id in sorted(names, key=lambda class_id: class_id not in used):
            owners.setdefault(names[class_id], class_id)
        labels = {
            class_id: name if owners[name] == class_id else f"{name} #{class_id}"
            for class_id, name in names.items()
        }
        if renamed := [labels[each] for each in names if labels[each] != names[each]]:
            self.notes.append(f"Classes that share a name are kept apart, as {renamed[0]!r}.")
        self.categories = tuple(labels.values())
        self.class_ids = {
            label: int(class_id)
            for class_id, label in labels.items()
            if re.fullmatch(r"-?[0-9]{1,18}", class_id)
        }
        return labels


def absolute(path: Path) -> Path:
    """Make a path absolute without following links, since a folder such as images/ is often one."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def folded(name: str) -> str:
    """Return a key that ignores letter case, and how macOS stores an accented letter."""
    return normalize("NFC", name).casefold()


def above(path: Path, count: int) -> list[Path]:
    """Return a folder and the `count` that hold it, in absolute form."""
    path = absolute(path)
    return [path, *path.parents][: count + 1]


def tails(name: str) -> tuple[str, ...]:
    """Return a path, and then each shorter end of it."""
    parts = name.split("/")
    return tuple("/".join(parts[i:]) for i in range(len(parts)) if parts[i] or not i)


def stated_names(name: str) -> tuple[str, ...]:
    """Return the names for a stated path. An absolute one may be from another machine."""
    name = name.replace("\\", "/")
    return tails(name) if re.match(r"/|\w+:/", name) else (name,)


def split_named(word: str) -> str:
    """Return the split that a word such as train2017, valid or Validation means, if any."""
    match = re.fullmatch(r"(train|val|test)(?:ing|id|idation)?\d*", word.strip().lower())
    return match[1] if match else ""


def split_of(path: Path) -> str:
    """Tell a file's split from the innermost of its folders that is named for one."""
    return next(filter(None, map(split_named, reversed(path.parts[:-1]))), "")


def split_folders(folder: Path) -> list[Path]:
    return [each for each in sorted(folder.glob("*/")) if split_named(each.name)]
