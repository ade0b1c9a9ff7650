"""Listing the images that files, folders and globs stand for."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from owseg.core.distributed import is_rank_zero
from owseg.core.images import SUFFIXES, ImageLike
from owseg.core.progress import log
from owseg.core.storage.files import relative_path
from owseg.core.storage.walk import files_under, is_passed_over
from owseg.datasets.video import is_video

IN_MEMORY = "in-memory-{}"
MOST_VIDEOS_NAMED = 3


@dataclass(frozen=True)
class Sources:
    """Images to segment.

    Attributes:
        images: each by a unique name. A file's name is its path from `root`, or its absolute path
            if it lies on another drive.
        root: the deepest folder that holds all the files and folders given, if any were.
        problems: a message for each source that gave no image.
    """

    images: dict[str, ImageLike]
    root: Path | None
    problems: list[str]


def list_sources(sources: Iterable[ImageLike]) -> Sources:
    """List the images, and log the videos in folders and globs, which are passed over."""
    files: list[Path] = []
    others: list[Path] = []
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
        is_file = path.is_file() or (path.is_symlink() and not path.exists())  # Reading names it.
        found = [path] if is_file else sorted(_expand(path, folder, problems))
        others += [each for each in found if each != path and not _has_image_suffix(each)]
        if images := [each for each in found if each == path or _has_image_suffix(each)]:
            files += images
            folders.append(folder)
        else:
            cause = "holds no images" if found or path.is_dir() else "was not found"
            problems.append(f"{source} {cause}.")
    _log_videos(set(others) - set(files))
    root = common_folder(folders) if folders else None
    named: dict[str, ImageLike] = {relative_path(file, root): file for file in files if root}
    named |= {IN_MEMORY.format(i): image for i, image in enumerate(in_memory, start=1)}
    return Sources(named, root, problems)


def common_folder(folders: list[Path]) -> Path:
    """Return the deepest folder that holds all those on the first one's drive."""
    return Path(os.path.commonpath([each for each in folders if each.drive == folders[0].drive]))


def _has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _fixed_part(path: Path) -> Path:
    """Return a file's folder, or the folder in which a glob starts."""
    return next(parent for parent in path.parents if parent.is_dir() or parent == parent.parent)


def _expand(path: Path, folder: Path, problems: list[str]) -> Iterator[Path]:
    """Yield the files of a folder, or those that a glob which starts in `folder` matches."""

    def note(error: OSError) -> None:
        problems.append(f"{error.filename} cannot be read: {error.strerror}.")

    if path == folder:
        yield from files_under(folder, note)
        return
    # Unlike Path.glob, this passes over hidden files as a shell does.
    for name in glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True):  # noqa: PTH207
        match = folder / name
        if any(is_passed_over(folder / each) for each in Path(name).parents[:-1]):
            continue
        if not match.is_dir():
            yield match
        elif not is_passed_over(match):
            yield from files_under(match, note)


def _log_videos(files: set[Path]) -> None:
    if is_rank_zero() and (videos := [str(file) for file in sorted(files) if is_video(file)]):
        shown, rest = ", ".join(videos[:MOST_VIDEOS_NAMED]), videos[MOST_VIDEOS_NAMED:]
        more = f" and {len(rest)} more" if rest else ""
        log.warning(
            f"Passed over the video {shown}{more}. To segment one, give its own path to predict."
        )
