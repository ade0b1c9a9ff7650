"""Listing the images that files, folders and globs stand for."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from owseg.core.images import SUFFIXES, ImageLike
from owseg.core.layout import INSTANCES, MARKER, OVERLAYS, PAGE, PROGRESS


@dataclass(frozen=True)
class Sources:
    """Images to segment.

    Attributes:
        images: each by a name of its own. A file's is its path from `root`.
        root: the deepest folder that holds all the files and folders given, if any were.
        problems: a message for each source that gave no image.
    """

    images: dict[str, ImageLike]
    root: Path | None
    problems: list[str]


def list_sources(sources: Iterable[ImageLike]) -> Sources:
    files: list[Path] = []
    folders: list[Path] = []
    in_memory: list[ImageLike] = []
    problems: list[str] = []
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            in_memory.append(source)
            continue
        # Not `resolve`: a linked file keeps the name and place that it was given by.
        path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100
        folder = path if path.is_dir() else _fixed_part(path)
        found = [path] if path.is_file() else list(_expand(path, folder, problems))
        if found:
            files += found
            folders.append(folder)
        else:
            problems.append(f"{source} {'holds no images' if path.is_dir() else 'was not found'}.")
    root = Path(os.path.commonpath(folders)) if folders else None
    images: dict[str, ImageLike] = {f.relative_to(root).as_posix(): f for f in files if root}

    images |= {f"in-memory-{number}": image for number, image in enumerate(in_memory, start=1)}
    return Sources(images, root, problems)


def _fixed_part(path: Path) -> Path:
    """Give a file's folder, or the folder in which a glob starts."""
    return next(parent for parent in path.parents if parent.is_dir() or parent == parent.parent)


def _expand(path: Path, folder: Path, problems: list[str]) -> Iterator[Path]:
    # Unlike Path.glob, this passes over hidden files as a shell does.
    matches = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
    for match in sorted(folder / match for match in matches):
        if match.is_dir():
            if match == path or not _holds_output(match):
                yield from _walk(match, problems, ancestors=frozenset())
        elif match.suffix.lower() in SUFFIXES and not any(
            _holds_output(each)
            for each in match.parents
            if each.is_relative_to(folder) and each != folder
        ):
            yield match


def _walk(folder: Path, problems: list[str], ancestors: frozenset[Path]) -> Iterator[Path]:
    """List a folder's images, following links but not round in a circle."""
    if folder.resolve() in ancestors:
        return
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        problems.append(f"{folder} cannot be read: {error.strerror}.")
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            if not _holds_output(entry):
                yield from _walk(entry, problems, ancestors | {folder.resolve()})
        elif entry.suffix.lower() in SUFFIXES:
            yield entry


def _holds_output(folder: Path) -> bool:
    """Whether an earlier run, with its output among the photos, wrote this folder's images."""
    beside = (folder.parent / name for name in (PAGE, INSTANCES))
    return (folder / MARKER).exists() or (
        folder.name == OVERLAYS
        and ((folder.parent / PROGRESS).exists() or all(map(Path.is_file, beside)))
    )
