"""The folder that a verb writes to.

One rule protects a user's work there: owseg replaces or deletes a file only if it wrote that file
and the content is unchanged. The hidden folder `.owseg` holds what this takes: a lock, the hashes
of the files that were written, and the files that are still being written.
"""

import json
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from owseg.core.distributed import on_rank_zero, process_rank
from owseg.core.errors import UsageError, check_links
from owseg.core.storage.files import sha256_of
from owseg.core.storage.layout import STATE
from owseg.core.types import PathLike

COMPLETE = ".complete"
"""The suffix of a staging folder whose files are all written and recorded."""

INDEX_SUFFIXES = (".json", ".yaml", ".xml", ".html")
"""Such files refer to others, so they are moved into place last."""


class OutputFolder:
    """A context manager that locks a folder and clears up after any writer that was killed.

    Names are paths relative to the folder, with forward slashes. If nothing gets written, the
    folder is left as it was found.

    Args:
        path: the folder, which need not exist.
        shared: whether all ranks of a distributed job enter together. Rank 0 then holds the lock.
    """

    def __init__(self, path: PathLike, *, shared: bool = False) -> None:
        self.path, self._shared = Path(path), shared
        self._state = self.path / STATE
        self._lock = FileLock(self._state / "lock", timeout=0)
        self._created: list[Path] = []
        self._hashes: dict[str, set[str]] = {}

    def __enter__(self) -> Self:
        try:
            if self._shared:
                on_rank_zero(self._open)
            else:
                self._open()
            self._hashes = read_hashes(self.path)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if not self._lock.is_locked:
            return
        with suppress(OSError):  # Windows cannot delete an open file, and filelock does it there.
            Path(self._lock.lock_file).unlink()
        self._lock.release()
        with suppress(OSError):  # Only empty folders can be removed.
            for folder in (self._state, *self._created):
                folder.rmdir()

    def path_of(self, name: str) -> Path:
        """Return the path of a name, after checking that no link or `..` leads it elsewhere."""
        if Path(name).anchor or ".." in Path(name).parts:
            raise UsageError(f"{name} would lie outside {self.path}.")
        for parent in (self.path / each for each in Path(name).parents[:-1]):
            if parent.is_symlink() or parent.is_file():
                kind = "a link" if parent.is_symlink() else "a file"
                raise UsageError(f"{parent} is {kind}, and owseg must write there. Move it away.")
        return self.path / name

    def refuse_existing(self, names: Iterable[str], mend: str = "Give") -> None:
        """Raise if any of these files or folders exists, whoever wrote it."""
        if found := [name for name in dict.fromkeys(names) if _exists(self.path / name)]:
            raise UsageError(
                f"{self.path} already holds {', '.join(found)}. "
                f"{mend} `output` another folder, or delete them."
            )

    def refuse_changed(self, names: Iterable[str]) -> None:
        """Raise if any of these files exists and may not be replaced."""
        for name in names:
            if _exists(self.path_of(name)) and not self.owns(name):
                raise self._conflict(name)

    def has_written(self, name: str) -> bool:
        return name in self._hashes

    def owns(self, name: str) -> bool:
        """Return whether owseg wrote this file and its content is unchanged."""
        return name in self._hashes and _content(self.path_of(name)) in self._hashes[name]

    @contextmanager
    def writing(self, replacing: Iterable[str] = ()) -> Iterator[Path]:
        """Yield an empty staging folder, whose content moves into place if the block succeeds.

        A new file or subfolder appears in one step. A file that the user has changed is kept if
        owseg has nothing new to write to it. If it has, nothing is moved, and an error names the
        file.

        Args:
            replacing: files that are outdated afterwards. They are deleted if they are owseg's
                and unchanged, unless the block wrote them again.
        """
        # Not `mkdtemp`, whose owner-only permissions the files would keep on Windows.
        (staging := self._state / f"staging-{secrets.token_hex(4)}").mkdir()
        try:
            yield staging
            hashes = {name: sha256_of(staging / name) for name in _files_in(staging)}
            self._publish(staging, dict(hashes))
            for name in replacing:
                if name not in hashes and self.owns(name):
                    (self.path / name).unlink()
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def record(self, hashes: Mapping[str, str]) -> None:
        """Note that owseg wrote files with these SHA-256 hashes."""
        new = {name: sha for name, sha in hashes.items() if sha not in self._hashes.get(name, ())}
        if new:
            # The leading line break ends any line that a kill cut short.
            with (self._state / f"files-{process_rank()}.jsonl").open("a") as file:
                file.write("\n" + json.dumps(new))
        for name, sha in new.items():
            self._hashes.setdefault(name, set()).add(sha)

    def _open(self) -> None:
        if _exists(self.path) and not self.path.is_dir():
            kind = "a broken link" if self.path.is_symlink() else "a file"
            raise UsageError(f"{self.path} is {kind}. Give `output` a folder.")
        check_links(self.path)
        self._created = [each for each in (self.path, *self.path.parents) if not _exists(each)]
        self._state.mkdir(parents=True, exist_ok=True)
        for entry in [self._state, *self._state.iterdir()]:
            if entry.is_symlink():
                raise UsageError(f"{entry} is a link, and owseg must write there. Move it away.")
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another owseg is writing to {self.path}. "
                "Wait for it to end, or give `output` another folder."
            ) from None
        self._hashes = read_hashes(self.path)
        for staging in self._state.glob("staging-*"):
            if staging.suffix == COMPLETE:
                self._finish_moving(staging)
            shutil.rmtree(staging)

    def _publish(self, staging: Path, hashes: dict[str, str]) -> None:
        for name, sha in list(hashes.items()):
            if not _exists(target := self.path_of(name)):
                continue
            present, known = _content(target), self._hashes.get(name, ())
            if present == sha or (present not in known and sha in known):
                (staging / name).unlink()
                del hashes[name]
            elif present not in known:
                raise self._conflict(name)
        # The hashes go first, so that a kill never leaves a file of ours that looks like a user's.
        self.record(hashes)
        complete = staging.rename(staging.with_suffix(COMPLETE))
        self._move(complete, self.path)
        shutil.rmtree(complete)

    def _finish_moving(self, staging: Path) -> None:
        """Move what a killed writer had left to move, except over files changed since."""
        for name in _files_in(staging):
            if _exists(self.path_of(name)) and not self.owns(name):
                (staging / name).unlink()
        self._move(staging, self.path)

    def _move(self, source: Path, target: Path) -> None:
        for entry in sorted(source.iterdir(), key=lambda each: each.suffix in INDEX_SUFFIXES):
            destination = target / entry.name
            if not entry.is_dir():
                entry.replace(destination)
                continue
            try:
                entry.rename(destination)
            except OSError:
                if not destination.is_dir():
                    raise
                self._move(entry, destination)

    def _conflict(self, name: str) -> UsageError:
        cause = "has changed since owseg wrote it" if name in self._hashes else "is not owseg's"
        return UsageError(
            f"{self.path / name} {cause}, and would be overwritten.\n"
            "Move it elsewhere and try again, or write to another folder."
        )


def clear_up(folder: Path) -> None:
    """Finish or delete what a killed writer left in a folder, and the folder if that was all."""
    with suppress(UsageError, OSError):  # Another writer is at work, or the folder has content.
        if any((folder / STATE).glob("staging-*")) or (folder / STATE / "lock").exists():
            with OutputFolder(folder):
                pass
            folder.rmdir()


def read_hashes(folder: Path) -> dict[str, set[str]]:
    """Return the hash of every version of every file that owseg wrote to a folder."""
    hashes = defaultdict(set)
    for path in (folder / STATE).glob("files-*.jsonl"):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # The files of a line that was cut short were never moved.
                for name, sha in json.loads(line).items():
                    hashes[name].add(sha)
    return dict(hashes)


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _content(path: Path) -> str | None:
    """Return the hash of a regular file. owseg writes no links, so a link has none."""
    return sha256_of(path) if path.is_file() and not path.is_symlink() else None


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
