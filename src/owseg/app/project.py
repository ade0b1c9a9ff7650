"""An open project: its transactions, its photos' files, and the lists that the page shows."""

import os
import secrets
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError, OwsegError
from owseg.core.identity import Identity
from owseg.core.types import Size
from owseg.formats.project import (
    APPLICATION_ID,
    DATABASE,
    FORMAT_VERSION,
    SCHEMA,
    checked_version,
    connect,
    identity_of,
    naming_database,
    photo_folder,
)

PHOTOS = "SELECT *, state = 'finished' AS is_finished FROM photos"
IN_USE = "state IN ('todo', 'finished')"
ACCEPTED = f"is_accepted AND photo NOT IN (SELECT id FROM photos WHERE NOT {IN_USE})"
"""The objects that count: the accepted ones of the photos that are not set aside."""


class NotFound(OwsegError):
    """A request names a photo, object or class that the project does not have."""


class Conflict(OwsegError):
    """A request rests on a state that another tab has changed since."""


class ChangedPhoto(InputError):
    """A photo's file holds another picture than the one that was labelled."""


@dataclass(frozen=True)
class PhotoFile:
    """A photo on disk. `size` is the one that its masks have, or `None` until it was opened."""

    id: int
    path: Path
    size: Size | None
    identity: Identity

    def is_changed(self) -> bool:
        """Tell whether another picture lies in the place of the one that was opened before."""
        is_known = bool(self.size or self.identity.digest)
        return is_known and self.path.is_file() and not self.identity.matches(self.path)

    def check(self) -> None:
        """Raise unless the file is there, and is the photo that was opened before."""
        if not self.path.is_file():
            raise InputError(
                f"{self.path} is missing. If the photos have moved, "
                "start owseg label with their new folder."
            )
        if self.is_changed():
            raise ChangedPhoto(
                f"{self.path} has changed since it was labelled, so its labels are not used. "
                "Put that photo back, or start owseg label with the folder that holds it."
            )


class Project:
    """A project's database, created if it is missing. Any thread may use it.

    One of an older format must go through `migration.migrate` first.

    Attributes:
        labels_version: rises whenever the labels of the finished photos change.
        open_action: the action that `actions.recording` is adding changes to.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder.resolve(), folder / DATABASE
        self.labels_version = 0
        self.open_action: int | None = None
        self._lock = threading.RLock()
        with naming_database(self.path), ExitStack() as on_failure:
            self._database = on_failure.enter_context(closing(connect(self.path)))
            self._database.execute("PRAGMA synchronous = FULL")
            self._database.execute("PRAGMA foreign_keys = ON")
            if not self.value("SELECT COUNT(*) FROM sqlite_master"):
                with self.transaction():
                    self.create_tables()
                    self.run("INSERT INTO project (id) VALUES (?)", secrets.token_hex(8))
            checked_version(self._database, self.path)
            # With a write-ahead log, no reader holds up an edit. Each edit is copied from the log
            # at once if no reader is in the way, so that the main file is whole even after a kill.
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA wal_autocheckpoint = 1")
            self.id: str = self.value("SELECT id FROM project")
            on_failure.pop_all()

    def create_tables(self) -> None:
        for statement in SCHEMA.split(";"):
            self.run(statement)
        self.run(f"PRAGMA application_id = {APPLICATION_ID}")
        self.run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold other threads off, and commit to disk when the outermost block succeeds."""
        with self._lock, naming_database(self.path):
            if self._database.in_transaction:
                yield
                return
            self._database.execute("BEGIN")
            with self._database:
                yield

    def run(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._lock, naming_database(self.path):
            return self._database.execute(query, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """Return the first column of the first row, or `None` if there is no row."""
        rows = self.run(query, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def conflict_on_constraint(self, message: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if isinstance(error.__cause__, sqlite3.IntegrityError):
                raise Conflict(message) from error
            raise

    def note_change(self) -> int:
        """Raise the revision by which other tabs notice that they are out of date."""
        self.run("UPDATE project SET revision = revision + 1")
        return self.value("SELECT revision FROM project")

    def photo(self, photo: int) -> sqlite3.Row:
        if not (rows := self.run(f"{PHOTOS} WHERE id = ?", photo)):
            raise NotFound(f"The project has no photo {photo}.")
        return rows[0]

    def file(self, photo: int) -> PhotoFile:
        """Return where a photo is or, if it is missing, where it was."""
        row = self.photo(photo)
        path = photo_folder(self.folder, row) / os.fsdecode(row["name"])
        size = (row["height"], row["width"]) if row["height"] else None
        return PhotoFile(photo, path, size, identity_of(row))

    def set_size(self, photo: int, size: Size) -> None:
        self.identify(photo)
        query = "UPDATE photos SET height = ?, width = ? WHERE id = ? AND height IS NULL"
        self.run(query, *size, photo)

    def identify(self, photo: int) -> None:
        """Note a photo's content if its file is in order, unless nothing has touched that since."""
        file = self.file(photo)
        with suppress(InputError, OSError):
            if not file.identity.is_current(file.path):
                file.check()
                self.set_identity(photo, Identity.of(file.path))

    def set_identity(self, photo: int, identity: Identity) -> None:
        query = "UPDATE photos SET file_size = ?, digest = ?, stamp = ? WHERE id = ?"
        self.run(query, *astuple(identity), photo)

    def count(self) -> int:
        """Count the photos that are neither skipped nor removed."""
        return self.value(f"SELECT COUNT(*) FROM photos WHERE {IN_USE}")

    def place(self, photo: int) -> dict[str, int | None]:
        """Return a photo's index among those that are in use, and the ids of its neighbours."""
        before, after = (f"FROM photos WHERE {IN_USE} AND id {sign} ?" for sign in "<>")
        return {
            "index": self.value(f"SELECT COUNT(*) {before}", photo),
            "previous": self.value(f"SELECT MAX(id) {before}", photo),
            "next": self.value(f"SELECT MIN(id) {after}", photo),
        }

    def following(self, photo: int, limit: int) -> list[int]:
        query = f"SELECT id FROM photos WHERE {IN_USE} AND id > ? ORDER BY id LIMIT ?"
        return [row[0] for row in self.run(query, photo, limit)]

    def unfinished_after(self, photo: int, limit: int) -> list[int]:
        """List the next unfinished photos, going on from the first after the last."""
        query = "SELECT id FROM photos WHERE state = 'todo' AND id != ?1 ORDER BY id < ?1, id"
        return [row[0] for row in self.run(f"{query} LIMIT ?2", photo, limit)]

    def summary(self) -> dict[str, Any]:
        with self.transaction():
            query = f"SELECT class, COUNT(*) FROM objects WHERE {ACCEPTED} GROUP BY class"
            counts = {row[0]: row[1] for row in self.run(query)}
            query = "SELECT state, COUNT(*) FROM photos GROUP BY state"
            states = {row[0]: row[1] for row in self.run(query)}
            classes = self.run("SELECT id, name, color FROM classes ORDER BY number")
            return {
                "id": self.id,
                "name": self.folder.name,
                "revision": self.value("SELECT revision FROM project"),
                "photos": self.count(),
                **{state: states.get(state, 0) for state in ("finished", "skipped", "removed")},
                "current": self.current(),
                "unnamed": counts.get(None, 0),
                "classes": [{**each, "count": counts.get(each["id"], 0)} for each in classes],
            }

    def current(self) -> int:
        """Return the photo that was edited last or, if that is done with, the next one to do."""
        last: int = self.value("SELECT last_photo FROM project")
        following = self.unfinished_after(last, 1)
        return following[0] if following and self.photo(last)["state"] != "todo" else last

    def gallery(self, status: str, class_id: int | None, offset: int, limit: int) -> dict[str, Any]:
        """List a page of the photos that show a class, in one state or `all` but the removed."""
        chosen = (
            "FROM photos WHERE (state = ?1 OR ?1 = 'all' AND state != 'removed') AND "
            "(?2 IS NULL OR id IN (SELECT photo FROM objects WHERE is_accepted AND class = ?2))"
        )
        with self.transaction():
            query = f"SELECT * {chosen} ORDER BY id LIMIT ?3, ?4"
            rows = self.run(query, status, class_id, offset, limit)
            total = self.value(f"SELECT COUNT(*) {chosen}", status, class_id)
            return {"total": total, "photos": list(map(self._tile, rows))}

    def accepted(self, class_id: int | None, offset: int, limit: int) -> dict[str, Any]:
        """List a page of the accepted objects of one class, or of those without a name."""
        chosen = f"FROM objects WHERE {ACCEPTED} AND class IS ?"
        query = f"SELECT id, photo, class, counts {chosen} ORDER BY photo, id LIMIT ?, ?"
        with self.transaction():
            objects = [
                {
                    **{column: row[column] for column in ("id", "photo", "class")},
                    "version": zlib.crc32(row["counts"]),
                    "photo_name": os.fsdecode(self.photo(row["photo"])["name"]),
                }
                for row in self.run(query, class_id, offset, limit)
            ]
            return {"total": self.value(f"SELECT COUNT(*) {chosen}", class_id), "objects": objects}

    def finished(self) -> list[tuple[int, int, list[int | None]]]:
        """List each finished photo's id and revision, and the classes that it shows."""
        with self.transaction():
            photos = self.run(
                "SELECT id, revision FROM photos WHERE state = 'finished' ORDER BY id"
            )
            pairs = self.run("SELECT DISTINCT class, photo FROM objects WHERE is_accepted")
        classes: dict[int, list[int | None]] = {}
        for class_id, photo in pairs:
            classes.setdefault(photo, []).append(class_id)
        return [(photo, revision, classes.get(photo, [])) for photo, revision in photos]

    def _tile(self, photo: sqlite3.Row) -> dict[str, Any]:
        query = "SELECT COUNT(*) FROM objects WHERE photo = ? AND is_accepted"
        count, status = self.value(query, photo["id"]), photo["state"]
        if status == "todo":
            query = "SELECT 1 FROM changes JOIN actions ON actions.id = action"
            is_edited = self.run(f"{query} WHERE photo = ? AND NOT is_undone LIMIT 1", photo["id"])
            status = "started" if count or is_edited else "new"
        name = os.fsdecode(photo["name"])
        file = self.file(photo["id"])
        is_lost = not file.path.is_file() or (status != "new" and file.is_changed())
        tile = {"id": photo["id"], "name": name, "status": status, "objects": count}
        return tile | {"lost": is_lost}
