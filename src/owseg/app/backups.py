"""A snapshot of a project's database, which other programs can copy at any moment.

A copy of the live database is damaged if an edit falls within the copying. The snapshot is never
written to. A new one takes its place in one step.
"""

import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from owseg.app.project import Project
from owseg.core.errors import InputError
from owseg.core.progress import log
from owseg.core.storage.files import remove_partial_versions, replacing
from owseg.formats.project import BACKUP, DATABASE, connect, naming_database

SECONDS_BETWEEN = 30
BUSY_SHARE = 0.02
"""A large project is copied less often, so that copying takes this share of the time at most."""


def back_up(project: Project) -> None:
    """Renew the snapshot if it is out of date. A damaged database never replaces it."""
    path = project.folder / BACKUP
    with naming_database(project.path), closing(connect(project.path)) as database:
        with suppress(sqlite3.Error), closing(connect(path, "mode=ro&immutable=1")) as snapshot:
            if _state(snapshot) == _state(database):
                return
        remove_partial_versions(path)
        with replacing(path) as scratch, closing(connect(scratch)) as snapshot:
            snapshot.execute("PRAGMA journal_mode = OFF")
            database.backup(snapshot)
            snapshot.execute("PRAGMA journal_mode = DELETE")  # This opens on read-only media.
            if snapshot.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                raise sqlite3.DatabaseError("it is damaged")


@contextmanager
def backing_up(project: Project) -> Iterator[None]:
    """Keep the snapshot fresh before, during and after a block."""
    is_over = threading.Event()

    def renew() -> float:
        start = time.monotonic()
        try:
            back_up(project)
        except (InputError, OSError) as error:  # Labelling can go on without it.
            log.warning(f"{project.folder / BACKUP} could not be renewed: {error}")
        return max(SECONDS_BETWEEN, (time.monotonic() - start) / BUSY_SHARE)

    def work(pause: float) -> None:
        while not is_over.wait(pause):
            pause = renew()
        renew()

    thread = threading.Thread(target=work, args=(renew(),), name="owseg-backups", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def restore(folder: Path) -> None:
    """Put a copy of the snapshot in the place of a database that is gone."""
    if (path := folder / DATABASE).exists():
        return
    for suffix in ("-wal", "-shm", "-journal"):  # These belong to the database that is gone.
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    with replacing(path) as scratch:
        shutil.copyfile(folder / BACKUP, scratch)
    log.warning(f"{path} was missing, and is restored from {BACKUP}.")


def _state(database: sqlite3.Connection) -> tuple[str, int]:
    return tuple(database.execute("SELECT id, revision FROM project").fetchone())
