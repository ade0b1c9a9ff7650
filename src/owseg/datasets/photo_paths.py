"""Finding the photo that a name stands for."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from owseg.core.errors import InputError
from owseg.core.images import SUFFIXES
from owseg.core.sample import Sample
from owseg.core.storage.files import replacing
from owseg.formats.listing import absolute, folded, tails
from owseg.formats.tools.label_studio_addresses import names_for, path_of


class FoundPhoto(NamedTuple):
    """A photo, by its name as it is spelled on disk."""

    name: str
    path: Path
    is_shortened: bool = False


class PhotoFinder:
    """Looks in each folder in turn, for the very name and then for it in any letter case."""

    def __init__(self, any_suffix: bool) -> None:
        self._any_suffix = any_suffix
        self._listed: dict[Path, dict[str, list[Path]]] = {}

    def find(
        self, names: Sequence[str], folders: Sequence[Path], besides: Path
    ) -> FoundPhoto | None:
        """Find a photo by its names, or by the end of a path whose folder is not on this machine.

        Args:
            besides: the annotation file, which may be an image too.
        """
        if found := self._find(names, folders, besides):
            return found
        if not names or "/" not in names[0]:
            return None
        stated = PurePosixPath(names[0]).parent
        if stated.parts and any(os.path.isdir(folder / stated) for folder in folders):  # noqa: PTH112
            return None
        ends = [*tails(names[0]), *names_for(path_of(names[0]), has_namesake=False)]
        ends = [end for end in dict.fromkeys(ends) if not end.startswith(("/", "../"))]
        found = self._find(ends, folders, besides)
        return found._replace(is_shortened=True) if found else None

    def _find(
        self, names: Sequence[str], folders: Sequence[Path], besides: Path
    ) -> FoundPhoto | None:
        places = [(folder, name) for folder in folders for name in names]
        for folder, name in () if self._any_suffix else places:
            if os.path.isfile(folder / name):  # noqa: PTH113  (It takes any name, however long.)
                return FoundPhoto(name, folder / name)
        for folder, name in places:
            files = [
                file
                for file in self._spelled_like(folder, name)
                if not (besides.exists() and file.exists() and file.samefile(besides))
            ]
            same_stem = [file for file in files if file.stem == PurePosixPath(name).stem]
            if len(files := same_stem or files) > 1:
                raise ValueError(f"its photo may be {files[0]} or {files[1]}. Remove one")
            if files:
                return FoundPhoto(
                    "/".join(files[0].parts[-len(PurePosixPath(name).parts) :]), files[0]
                )
        return None

    def _spelled_like(self, folder: Path, name: str) -> list[Path]:
        *parents, last = PurePosixPath(name).parts or [""]
        folders = [folder]
        for part in parents:
            folders = [
                each
                for here in folders
                for each in (
                    [here / part]
                    if part in ("..", "/")
                    else self._children(here).get(folded(part), [])
                )
            ]
        key = f"{PurePosixPath(last).stem}/" if self._any_suffix else last
        return [
            file
            for here in folders
            for file in self._children(here).get(folded(key), [])
            if file.is_file() or (self._any_suffix and not file.exists())  # A broken link is named.
        ]

    def _children(self, folder: Path) -> dict[str, list[Path]]:
        """Index a folder by name, and its images also by "stem/"."""
        if folder not in self._listed:
            index = self._listed[folder] = defaultdict(list)
            for child in sorted(folder.glob("*")):
                index[folded(child.name)].append(child)
                if child.suffix.lower() in SUFFIXES:
                    index[folded(f"{child.stem}/")].append(child)
        return self._listed[folder]


def unpacked_folder() -> Path:
    """Return the folder for the photos that exist only inside an annotation file."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "owseg" / "photos"


def unpack(photo: bytes, name: str, dataset: Path) -> Path:
    """Save an embedded photo in the user's cache, since a dataset's folder is only read."""
    digest = hashlib.sha256(os.fsencode(dataset.resolve())).hexdigest()[:16]
    path = unpacked_folder() / digest / name
    try:
        unpacked_folder().mkdir(0o700, parents=True, exist_ok=True)  # The photos may be private.
        if not path.is_file() or path.read_bytes() != photo:
            with replacing(path) as scratch:
                scratch.write_bytes(photo)
    except OSError as error:
        raise InputError(f"its photo cannot be saved as {path}: {error.strerror}") from error
    return path


class SamplesByName:
    """Finds the samples that another file means by a path."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._by_file: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            for file in {PurePosixPath(name).name for name in sample.names}:
                self._by_file[file].append(sample)

    def matching(self, name: str) -> list[Sample]:
        """Return those with this path, or else those whose path differs by leading folders."""
        path = PurePosixPath(name)

        def ends_alike(other: str) -> bool:
            pairs = zip(reversed(path.parts), reversed(PurePosixPath(other).parts), strict=False)
            return all(ours == theirs for ours, theirs in pairs)

        candidates = self._by_file.get(path.name, [])
        matches = [sample for sample in candidates if name in sample.names]
        return matches or [
            sample for sample in candidates if ends_alike(max(sample.names, key=len))
        ]


def output_names(samples: Sequence[Sample]) -> tuple[list[str], Path | None]:
    """Return a relative name for each sample, and the folder that they all start from, if any."""
    paths = [absolute(sample.path) for sample in samples if sample.path]
    # Two Windows drives share no folder, nor do a dataset and the cache of its embedded photos.
    cache = unpacked_folder()
    homes = {(path.anchor, path.is_relative_to(cache)) for path in paths}
    if len(homes) != 1 or len(paths) < len(samples):
        return [sample.names[0] if sample.names else sample.id for sample in samples], None
    root = Path(os.path.commonpath(list(map(_root, samples, paths))))
    return [path.relative_to(root).as_posix() for path in paths], root


def _root(sample: Sample, path: Path) -> Path:
    """Return the folder in which the sample's first relative name leads to its photo."""
    fitting = (name for name in sample.names if path.as_posix().endswith(f"/{name}"))
    return path.parents[0 if sample.names[0][0] == "/" else next(fitting, "").count("/")]
