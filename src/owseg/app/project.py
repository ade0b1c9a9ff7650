"""An open project: its transactions, its photos' files, and the lists that the page shows."""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from owseg.core.errors import OwsegError
from owseg.core.types import Size
from owseg.formats.project import (
    APPLICATION_ID,
    DATABASE,
    FORMAT_VERSION,
    SCHEMA,
    check_version,
    connect,
    naming_database,
    photo_folders,
)

ACCEPTED = "is_current AND is_accepted"
"""The condition of the index of accepted objects, which a query must spell in just this way."""


class NotFound(OwsegError):
    """A request names a photo, object or class that the project does not have."""


class Conflict(OwsegError):
    """A request rests on a state that another tab has changed since."""


@dataclass(frozen=True)
class PhotoFile:
    """A photo on disk. `size` is the one that its masks have, or `None` until it was opened."""

    id: int
    path: Path
    size: Size | None


class Project:
    """A project's database, created if it is missing. Any thread may use it.

    Attributes:
        labels_version: rises whenever the labels of the finished photos change.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder.resolve(), folder / DATABASE
        self.labels_version = 0
        self._lock = threading.RLock()
        with naming_database(self._path):
            self._database = connect(self._path)
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA foreign_keys = ON")
            if not self.value("SELECT COUNT(*) FROM sqlite_master"):
                self._database.executescript(
                    f"BEGIN; {SCHEMA} INSERT INTO project (id) VALUES ('{secrets.token_hex(8)}');"
                    f"PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )
            check_version(self._database, self._path)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold other threads off, and commit to disk when the outermost block succeeds."""
        with self._lock, naming_database(self._path):
            if self._database.in_transaction:
                yield
                return
            self._database.execute("BEGIN")
            with self._database:
                yield

    def run(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock, naming_database(self._path):
            return self._database.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """Return the first column of the first row, or `None` if there is no row."""
        rows = self.run(query, *values)
        return rows[0][0] if rows else None

    def note_change(self) -> None:
        """Raise the revision by which other tabs notice that they are out of date."""
        self.run("UPDATE project SET revision = revision + 1")

    def photo(self, photo: int) -> sqlite3.Row:
        if not (rows := self.run("SELECT * FROM photos WHERE id = ?", photo)):
            raise NotFound(f"The project has no photo {photo}.")
        return rows[0]

    def file(self, photo: int) -> PhotoFile:
        row = self.photo(photo)
        size = (row["height"], row["width"]) if row["height"] else None
        return PhotoFile(photo, self.path_of(row), size)

    def set_size(self, photo: int, size: Size) -> None:
        query = "UPDATE photos SET height = ?, width = ? WHERE id = ? AND height IS NULL"
        self.run(query, *size, photo)

    def path_of(self, photo: sqlite3.Row) -> Path:
        """Return where a photo is or, if it is missing, where it was."""
        paths = [each / os.fsdecode(photo["name"]) for each in photo_folders(self.folder, photo)]
        return next(filter(os.path.isfile, paths), paths[0])

    def count(self) -> int:
        """Count the photos. Their ids run from 1 to this number."""
        return self.value("SELECT MAX(id) FROM photos") or 0

    def unfinished_after(self, photo: int, limit: int) -> list[int]:
        """List the next unfinished photos, going on from the first after the last."""
        query = "SELECT id FROM photos WHERE NOT is_finished AND id != ?1 ORDER BY id < ?1, id"
        return [row[0] for row in self.run(f"{query} LIMIT ?2", photo, limit)]

    def summary(self) -> dict[str, Any]:
        with self.transaction():
            (project,) = self.run("SELECT * FROM project")
            query = f"SELECT class, COUNT(*) FROM objects WHERE {ACCEPTED} GROUP BY class"
            counts = {row[0]: row[1] for row in self.run(query)}
            classes = self.run("SELECT id, name, color FROM classes ORDER BY number")
            return {
                "id": project["id"],
                "name": self.folder.name,
                "revision": project["revision"],
                "photos": self.count(),
                "finished": self.value("SELECT SUM(is_finished) FROM photos"),
                "current": self.current(),
                "unnamed": counts.get(None, 0),
                "classes": [{**each, "count": counts.get(each["id"], 0)} for each in classes],
            }

    def current(self) -> int:
        """Return the photo that was edited last or, if that is finished, the next one to do."""
        last: int = self.value("SELECT last_photo FROM project")
        following = self.unfinished_after(last, 1)
        return following[0] if following and self.photo(last)["is_finished"] else last

    def gallery(self, status: str, class_id: int | None, offset: int, limit: int) -> dict[str, Any]:
        """List a page of the photos that are `todo`, `finished` or either, and show a class."""
        condition = {"all": "1", "todo": "NOT is_finished", "finished": "is_finished"}[status]
        chosen = (
            f"FROM photos WHERE {condition} AND (?1 IS NULL OR id IN "
            f"(SELECT photo FROM objects WHERE {ACCEPTED} AND class = ?1))"
        )
        with self.transaction():
            rows = self.run(f"SELECT * {chosen} ORDER BY id LIMIT ?2, ?3", class_id, offset, limit)
            total = self.value(f"SELECT COUNT(*) {chosen}", class_id)
            return {"total": total, "photos": list(map(self._tile, rows))}

    def accepted(self, class_id: int | None, offset: int, limit: int) -> dict[str, Any]:
        """List a page of the accepted objects of one class, or of those without a name."""
        chosen = f"FROM objects WHERE {ACCEPTED} AND class IS ?"
        query = f"SELECT id, photo, class, version {chosen} ORDER BY photo, id LIMIT ?, ?"
        with self.transaction():
            objects = [
                {**row, "photo_name": os.fsdecode(self.photo(row["photo"])["name"])}
                for row in self.run(query, class_id, offset, limit)
            ]
            return {"total": self.value(f"SELECT COUNT(*) {chosen}", class_id), "objects": objects}

    def finished(self) -> list[tuple[int, int, list[int | None]]]:
        """List each finished photo's id and revision, and the classes that it shows."""
        with self.transaction():
            photos = self.run("SELECT id, revision FROM photos WHERE is_finished ORDER BY id")
            pairs = self.run(f"SELECT DISTINCT class, photo FROM objects WHERE {ACCEPTED}")
        classes: dict[int, list[int | None]] = {}
        for class_id, photo in pairs:
            classes.setdefault(photo, []).append(class_id)
        return [(photo, revision, classes.get(photo, [])) for photo, revision in photos]

    def _tile(self, photo: sqlite3.Row) -> dict[str, Any]:
        query = f"SELECT COUNT(*) FROM objects WHERE photo = ? AND {ACCEPTED}"
        count = self.value(query, photo["id"])
        status = "started" if count or photo["step"] else "new"
        return {
            "id": photo["id"],
            "name": os.fsdecode(photo["name"]),
            "status": "finished" if photo["is_finished"] else status,
            "objects": count,
        }
