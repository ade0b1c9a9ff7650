"""Listing the files in a folder that a user means by it."""

import os
from collections.abc import Callable
from pathlib import Path

from owseg.core.storage.layout import MARKER, OVERLAYS, PAGE, PAGE_FILES, STATE
from owseg.core.storage.output import read_hashes


def files_under(
    folder: Path, on_error: Callable[[OSError], None] | None = None, with_moved: bool = False
) -> list[Path]:
    """List a folder's files at any depth, without hidden ones or owseg's output within it.

    Links are followed, and each folder is visited once.

    Args:
        on_error: called for each folder that cannot be read.
        with_moved: whether to enter a folder of ours that a user has moved out and renamed.
    """

    def is_wanted(each: Path) -> bool:
        return not is_passed_over(each) or (with_moved and _is_moved_out(each))

    found, visited = [], set()
    for here, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := Path(here).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_wanted(Path(here, name)))
        found += [Path(here, name) for name in sorted(files) if not name.startswith(".")]
    return found


def is_passed_over(folder: Path) -> bool:
    """Return whether a folder is hidden, or was filled by an earlier call of owseg."""
    if folder.name.startswith(".") or folder.name == "__MACOSX" or _is_marked(folder):
        return True
    if folder.name != OVERLAYS:
        return False
    if written := read_hashes(folder.parent):
        return any(name.startswith(f"{OVERLAYS}/") for name in written)
    return _is_marked(folder.parent / PAGE_FILES)  # Earlier releases recorded nothing else.


def _is_moved_out(folder: Path) -> bool:
    # Earlier releases of `convert` left no sign beside the folder, so its name must tell.
    if folder.name.startswith(".") or folder.name == "labelme" or not _is_marked(folder):
        return False
    return not any((folder.parent / name).exists() for name in (STATE, PAGE))


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / MARKER)  # noqa: PTH110  (It never raises.)
