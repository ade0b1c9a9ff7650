"""Listing the files in a folder that a user means by it."""

import os
from collections.abc import Callable
from pathlib import Path

from owseg.core.layout import MARKER, OVERLAYS, PAGE_FILES
from owseg.core.output import read_hashes


def files_under(folder: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """List a folder's files at any depth, without hidden ones or owseg's output within it.

    Links are followed, and each folder is visited once.

    Args:
        on_error: called for each folder that cannot be read.
    """
    found, visited = [], set()
    for here, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := Path(here).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_passed_over(Path(here, name)))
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


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / MARKER)  # noqa: PTH110  (It never raises.)
