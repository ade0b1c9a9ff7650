"""Writing a project's finished photos in another format, each time to a new folder."""

import io
import logging
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from owseg.api.convert import convert
from owseg.app.project import NotFound, Project
from owseg.core.errors import InputError, UsageError
from owseg.core.progress import log
from owseg.core.storage.layout import STATE, marked
from owseg.core.storage.output import clear_up
from owseg.formats.writers import output_of

EXPORTS = "exports"
EXPORT_NAME = re.compile(r"[a-z-]+-[0-9]+")
SECONDS_TO_WAIT = 5
"""Browsers give up on a request after a minute or more, so a long export is asked for again."""

PIECE_BYTES = 2**20


class _Warnings(logging.Handler):
    """Collects the warnings of the thread that made it, for the page to show."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.messages.append(record.getMessage())


class Exports:
    """A project's exports. Making this clears up after any that was killed."""

    def __init__(self, project: Project) -> None:
        self._project, self._home = project, project.folder / EXPORTS
        self._one_at_a_time = threading.Lock()
        self._by_key: dict[str, Future[dict[str, Any]]] = {}
        for folder in self._folders():
            clear_up(folder)

    def write(self, format_name: str, val_share: float, key: str | None) -> dict[str, Any] | None:
        """Export, and describe the result.

        Args:
            key: calls with one key make one export, and return `None` while it is being written.
        """
        if key is None:
            return self._write(format_name, val_share)
        new = Future[dict[str, Any]]()

        def work() -> None:
            try:
                new.set_result(self._write(format_name, val_share))
            except Exception as error:
                new.set_exception(error)

        if (export := self._by_key.setdefault(key, new)) is new:
            threading.Thread(target=work, name="owseg-export", daemon=True).start()
        return export.result() if wait([export], SECONDS_TO_WAIT).done else None

    def listed(self) -> list[dict[str, Any]]:
        """List the finished exports, the newest first. `time` is in seconds since 1970."""
        found = [
            {"name": folder.name, "path": str(folder), "time": folder.stat().st_mtime}
            for folder in self._folders()
            if any(folder.glob("[!.]*"))
        ]
        return sorted(found, key=lambda each: each["time"], reverse=True)

    def zipped(self, name: str) -> Iterator[bytes]:
        """Return an export as the pieces of a ZIP file, which is made while it is sent."""
        if name not in (each["name"] for each in self.listed()):
            raise NotFound("There is no such export.")
        return _zipped(self._home / name)

    def _folders(self) -> list[Path]:
        return [each for each in self._home.glob("*/") if EXPORT_NAME.fullmatch(each.name)]

    def _write(self, format_name: str, val_share: float) -> dict[str, Any]:
        output_of(format_name)
        project = self._project
        files = [project.file(photo) for photo, _, _ in project.finished()]
        if not files:
            raise UsageError("No photo is finished yet, and only finished photos are exported.")
        if not any(file.identity.matches(file.path) for file in files):
            raise InputError(
                f"All finished photos, such as {files[0].path}, are missing or have changed. "
                "If they have moved, start owseg label with their new folder."
            )
        with self._one_at_a_time:
            folders = (marked(self._home) / f"{format_name}-{number}" for number in count(1))
            folder = next(each for each in folders if not each.exists())
            log.addHandler(warnings := _Warnings())
            try:
                done = convert(project.folder, folder, formats=format_name, val_share=val_share)
            finally:
                log.removeHandler(warnings)
        return {
            "name": folder.name,
            "path": str(done.outputs[format_name]),
            "photos": done.images,
            "objects": done.objects,
            # The page has already said how many photos are not finished.
            "warnings": [each for each in warnings.messages if not each.endswith("not finished.")],
        }


class _Outbox(io.RawIOBase):
    """A file that keeps what is written to it until that is taken out."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _zipped(folder: Path) -> Iterator[bytes]:
    with ZipFile(outbox := _Outbox(), "w") as archive:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            if not path.is_file() or path.is_symlink() or name.as_posix().startswith(STATE):
                continue
            # ZIP holds names as UTF-8, which a file's name need not be.
            info = ZipInfo.from_file(path, name.as_posix().encode(errors="replace").decode())
            with path.open("rb") as source, archive.open(info, "w") as target:
                while piece := source.read(PIECE_BYTES):
                    target.write(piece)
                    yield outbox.take()
    yield outbox.take()
