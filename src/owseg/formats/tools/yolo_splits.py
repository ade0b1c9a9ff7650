"""Matching the folders and list files that a YOLO config names to the files on disk."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from owseg.core.images import SUFFIXES
from owseg.core.storage.walk import files_under
from owseg.formats.listing import absolute, folded, split_of, tails
from owseg.formats.records import Problems, read_text
from owseg.formats.tools.yolo_config import Config

CLASS_LISTS = ("classes.txt", "obj.names")


class Files:
    """The photos and label files in and around a dataset's folder.

    A photo is known by its absolute path without the suffix, which a label file does not tell.

    Attributes:
        photos: those that exist.
        labels: the label file of each photo, which may itself lie elsewhere.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: set[Path] = set()
        self.labels: dict[Path, Path] = {}
        self._folders: list[Path] = []
        self.include(root)

    def include(self, folder: Path) -> None:
        """Add a folder of photos, and the labels/ that belongs to it."""
        if any(folder.is_relative_to(known) for known in self._folders):
            return
        self._folders.append(folder)
        self.__dict__.pop("_by_tail", None)
        files = files_under(folder)
        if folder != self.root and (counterparts := _swapped(folder, "images", "labels")):
            files += files_under(counterparts[0])
        self.photos |= {file.with_suffix("") for file in files if file.suffix.lower() in SUFFIXES}
        for file in files:
            photo = self._photo_of(file) if file.suffix.lower() == ".txt" else None
            # A file in labels/ outranks one beside the photo, as it does for ultralytics.
            if photo and (photo not in self.labels or file.parent != photo.parent):
                self.labels[photo] = file

    def under(self, folder: Path) -> set[Path]:
        """Return the photos that lie in a folder, or whose label files do."""
        prefix = f"{folder}{os.sep}"
        found = {photo for photo in self.photos if str(photo).startswith(prefix)}
        return found | {
            photo
            for photo, file in self.labels.items()
            if str(photo).startswith(prefix) or str(file).startswith(prefix)
        }

    def find(self, line: str, bases: Iterable[Path], split: str) -> Path | None:
        """Return the photo that a list's line names, or else the one whose path ends most alike."""
        path = PurePosixPath(line)
        if path.suffix.lower() == ".txt":  # The list names label files.
            path = PurePosixPath(next(iter(_swapped(Path(line), "labels", "images")), line))
            line = str(path.with_suffix(""))
        stem = str(path.with_suffix("")) if path.suffix.lower() in SUFFIXES else line
        for base in bases:
            photo = absolute(base / stem)
            if not photo.is_relative_to(self.root) and os.path.isfile(base / line):  # noqa: PTH113
                self.include(photo.parent)
            if photo in self.labels or photo in self.photos:
                return photo
        return self._find_by_tail(stem, split)

    def _find_by_tail(self, stem: str, split: str) -> Path | None:
        stated = split_of(Path(*PurePosixPath(stem).parts[-3:]))
        for tail in tails(folded(stem)):
            fits = {}
            for photo in self._by_tail.get(tail, []):
                own = split_of(Path(*photo.parts[-3:]))
                if not own or not stated or own == stated:
                    fits[photo] = (photo not in self.labels, own != split, len(photo.parts))
            if fits:
                first, *others = sorted(fits, key=fits.__getitem__)
                if others and fits[first] == fits[others[0]]:
                    raise ValueError(f"it may mean {first} or {others[0]}. Write more of its path")
                return first
        return None

    @cached_property
    def _by_tail(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for photo in sorted(self.photos | self.labels.keys()):
            for tail in tails(folded(photo.as_posix())):
                index[tail].append(photo)
        return index

    def _photo_of(self, file: Path) -> Path | None:
        stem = file.with_suffix("")
        home = self.root if file.is_relative_to(self.root) else Path(file.anchor)
        counterparts = [
            home / each for each in _swapped(stem.relative_to(home), "labels", "images")
        ]
        if photo := next((each for each in (*counterparts, stem) if each in self.photos), None):
            return photo
        is_about_dataset = file.name.lower() in (*CLASS_LISTS, "readme.txt")
        return counterparts[-1] if counterparts and not is_about_dataset else None


def _swapped(path: Path, old: str, new: str) -> list[Path]:
    """Return the path with each of its folders named `old` renamed in turn, the last first."""
    parts = path.parts
    places = (i for i in reversed(range(len(parts))) if parts[i] == old)
    return [Path(*parts[:i], new, *parts[i + 1 :]) for i in places]


@dataclass
class Description:
    """The photos of each split that a config names.

    Attributes:
        is_found: whether any of the folders and list files that it names is there.
    """

    config: Config
    files: Files
    members: dict[str, set[Path]] = field(default_factory=dict)
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    is_found: bool = False

    def splits(self) -> dict[Path, str]:
        """Return each photo's split. Where two claim it, the smaller one gets it."""
        train, val = self.members.get("train", set()), self.members.get("val", set())
        order = sorted(
            (split for split in ("test", "train", "val") if split in self.members),
            key=lambda split: -len(self.members[split]),
        )
        splits: dict[Path, str] = {p: split for split in order for p in self.members[split]}
        # Naming all photos for both is the usual way to say that a dataset is not split.
        return splits | dict.fromkeys(train, "") if train == val else splits


def describe(config: Config, files: Files) -> Description:
    description = Description(config, files)
    for split, places in config.places.items():
        members = description.members[split] = set()
        for place in places:
            members |= _members(description, split, place)
    train, val = (description.members.get(split, set()) for split in ("train", "val"))
    if train != val and (both := train & val):
        cause = f"{len(both)} photos are in both train and val, and count for the smaller one only"
        description.problems.warn(config.file, "", cause)
    return description


def _members(description: Description, split: str, place: str) -> set[Path]:
    """Return the photos of one folder or list file. Its path may be from another machine."""
    config, files = description.config, description.files
    bases = (files.root, absolute(config.file.parent))
    for path in (absolute(base / tail) for tail in tails(place.rstrip("/")) for base in bases):
        if os.path.isfile(path):  # noqa: PTH113  (It takes any name, however long.)
            description.is_found = True
            return _listed(description, split, path)
        # A stated val/images must not match the whole of images/ once it is shortened.
        if split_of(Path(place, "photo")) not in ("", split_of(path / "photo")):
            continue
        if os.path.isdir(path):  # noqa: PTH112
            files.include(path)
        if found := files.under(path):
            description.is_found = True
            return found
    # Published configs name a test split that is a download of its own, and Roboflow's name all
    # three whichever exist.
    if split == "test" or place == "../valid/images":
        description.notes.append(f"Its {split} split, {place}, is not there.")
    else:
        cause = f"{place} is neither a list file nor a folder of the dataset. Correct its path"
        description.problems.error(config.file, split, cause)
    return set()


def _listed(description: Description, split: str, file: Path) -> set[Path]:
    files, problems = description.files, description.problems
    lines = (line.strip().strip('"').replace("\\", "/") for line in read_text(file).splitlines())
    found, missing = set(), []
    for number, line in enumerate(lines, start=1):
        with problems.reading(file, f"line {number}"):
            if line and (photo := files.find(line, (file.parent, files.root), split)):
                found.add(photo)
            elif line:
                missing.append(line)
    if missing and found:
        problems.warn(file, "", f"{len(missing)} of its photos are not there, such as {missing[0]}")
    elif missing:
        cause = f"none of its photos, such as {missing[0]}, is in {files.root}. Correct their paths"
        problems.error(file, "", cause)
    elif not found:
        description.notes.append(f"Its {split} split is empty.")
    return found
