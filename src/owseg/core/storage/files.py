"""Hashing files, and writing them so that a crash never leaves half of one."""

import glob
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

_PARTIAL = f".{'[0-9a-f]' * 8}.partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what `replacing` left under a folder when its process was killed.

    The caller must hold the folder's lock, or another process may still be writing these files.
    """
    for path in folder.rglob(f".*{_PARTIAL}"):
        path.unlink(missing_ok=True)


def remove_partial_versions(path: Path) -> None:
    """Delete what `replacing` left of one file when its process was killed."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}{_PARTIAL}"):
        scratch.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content) + "\n", encoding="utf-8")


def relative_path(path: PurePath, start: PurePath) -> str:
    """Return the way from `start` to `path`, or `path` itself if it is on another Windows drive."""
    if path.drive.lower() != start.drive.lower():
        return path.as_posix()
    return PurePath(os.path.relpath(path, start)).as_posix()


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> str:
    """Return a file's size and times, which show cheaply that it has not changed.

    A copy can bring its own modification time, but never its time of last change. The inode tells
    apart two files that were written within one tick of the clock.
    """
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


def cached_sha256(path: Path) -> str:
    """Hash a file once for as long as it does not change, as weights and videos need."""
    return _hash_of_version(path.absolute(), file_stamp(path))


@lru_cache
def _hash_of_version(path: Path, stamp: str) -> str:
    return sha256_of(path)
