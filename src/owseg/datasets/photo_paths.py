"""Finding the photo that a name stands for."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from owseg.core.sample import Sample
from owseg.datasets.sources import SUFFIXES


class PhotoFinder:
    """Looks in each folder in turn, for the very name and then for it in any letter case."""

    def __init__(self, folders: Sequence[Path], any_suffix: bool) -> None:
        self.folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self._any_suffix = any_suffix
        self._listed: dict[Path, dict[str, list[Path]]] = {}

    def find(self, names: Sequence[str], besides: Path) -> tuple[str, Path] | None:
        """Give the name that was found, as it is spelled on disk, and its file.

        Args:
            besides: the annotation file, which may be an image too.
        """
        places = [(folder, name) for folder in self.folders for name in names]
        for folder, name in () if self._any_suffix else places:
            if os.path.isfile(folder / name):  # noqa: PTH113  (It takes any name, however long.)
                return name, folder / name
        for folder, name in places:
            files = [
                file
                for file in self._spelled_like(folder, name)
                if not (besides.exists() and file.samefile(besides))
            ]
            same_stem = [file for file in files if file.stem == PurePosixPath(name).stem]
            if len(files := same_stem or files) > 1:
                raise ValueError(f"its photo may be {files[0]} or {files[1]}. Remove one")
            if files:
                return "/".join(files[0].parts[-len(PurePosixPath(name).parts) :]), files[0]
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
                    else self._children(here).get(part.casefold(), [])
                )
            ]
        key = f"{PurePosixPath(last).stem}/" if self._any_suffix else last
        return [
            file
            for here in folders
            for file in self._children(here).get(key.casefold(), [])
            if file.is_file()
        ]

    def _children(self, folder: Path) -> dict[str, list[Path]]:
        """Index a folder by name, and its images also by "stem/"."""
        if folder not in self._listed:
            index = self._listed[folder] = defaultdict(list)
            for child in sorted(folder.glob("*")):
                index[child.name.casefold()].append(child)
                if child.suffix.lower() in SUFFIXES:
                    index[f"{child.stem}/".casefold()].append(child)
        return self._listed[folder]


class SamplesByName:
    """Finds the samples that another file means by a path."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._by_file: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            for file in {PurePosixPath(name).name for name in sample.names}:
                self._by_file[file].append(sample)

    def matching(self, name: str) -> list[Sample]:
        """Give those with this path, or else those whose path differs by leading folders."""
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
    """Give each sample a relative name, and the folder that they all start from if it is known."""
    paths = [Path(os.path.abspath(sample.path)) for sample in samples if sample.path]  # noqa: PTH100
    if not paths or len(paths) < len(samples):
        return [sample.names[0] if sample.names else sample.id for sample in samples], None
    root = Path(os.path.commonpath(list(map(_root, samples, paths))))
    return [path.relative_to(root).as_posix() for path in paths], root


def _root(sample: Sample, path: Path) -> Path:
    """Give the folder in which the sample's first relative name leads to its photo."""
    fitting = (name for name in sample.names if path.as_posix().endswith(f"/{name}"))
    return path.parents[0 if sample.names[0][0] == "/" else next(fitting, "").count("/")]
