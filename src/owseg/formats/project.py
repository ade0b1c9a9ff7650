"""The project of `owseg label`: its database, and reading its finished photos as a dataset."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

from owseg.core import rle
from owseg.core.errors import InputError
from owseg.core.identity import Identity
from owseg.core.instances import UNTRACKED
from owseg.core.sample import FramePosition
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.listing import Entry, Listing
from owseg.formats.records import Problems
from owseg.formats.source import Source

DATABASE = "project.sqlite"
BACKUP = "backup.sqlite"
FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"owsg")

SCHEMA = """
CREATE TABLE project (
    id TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,  -- Rises with each change.
    last_object INTEGER NOT NULL DEFAULT 0,
    last_photo INTEGER NOT NULL DEFAULT 1,
    port INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    number INTEGER NOT NULL UNIQUE,  -- The id in exports, counted as in COCO.
    name TEXT NOT NULL UNIQUE,
    color TEXT NOT NULL
);
CREATE TABLE given_names (  -- Each name that a command or a dataset gave, and the class it became.
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    class INTEGER REFERENCES classes
);
CREATE TABLE photos (
    id INTEGER PRIMARY KEY,  -- The position in the project, from 1.
    number INTEGER NOT NULL UNIQUE,  -- The id in exports.
    name BLOB NOT NULL,  -- Paths are bytes, since a file's name may fit no encoding.
    folder BLOB NOT NULL,
    relative_folder BLOB NOT NULL,
    file_size INTEGER NOT NULL,  -- This and the next two are described in core/identity.py.
    digest TEXT,  -- Known once the photo has been opened or given labels.
    stamp TEXT,
    height INTEGER,  -- Of the upright photo, known once it has been opened.
    width INTEGER,
    split TEXT NOT NULL DEFAULT '',
    named_split TEXT,  -- The split in its dataset's file name, or NULL if it had no dataset.
    frame TEXT,  -- JSON: the video that it is from, and its number and time there.
    suggestions TEXT NOT NULL DEFAULT 'none',  -- Or 'model', or 'imported' with a dataset.
    state TEXT NOT NULL DEFAULT 'todo',  -- Or 'finished', 'skipped' or 'removed'.
    revision INTEGER NOT NULL DEFAULT 0,
    last_edit TEXT,
    last_selected INTEGER
);
CREATE TABLE former_paths (  -- Where a photo once lay, and where a dataset may still take it to be.
    path BLOB NOT NULL,  -- From the project's folder.
    photo INTEGER NOT NULL REFERENCES photos,
    PRIMARY KEY (path, photo)
);
CREATE TABLE objects (
    id INTEGER PRIMARY KEY,
    photo INTEGER NOT NULL REFERENCES photos,
    is_accepted INTEGER NOT NULL,
    class INTEGER REFERENCES classes,
    is_crowd INTEGER NOT NULL,
    score REAL,
    track_id INTEGER,
    counts BLOB NOT NULL,  -- COCO's compressed RLE.
    prompt TEXT  -- JSON: the clicks and box that gave the mask, and its alternatives.
);
CREATE TABLE imported (  -- Each object that a dataset gave, so that none is added a second time.
    photo INTEGER NOT NULL REFERENCES photos,
    checksum INTEGER NOT NULL,  -- CRC-32 of its RLE.
    name TEXT  -- Its class in the dataset, or NULL if format 1 did not record that.
);
CREATE TABLE actions (  -- What the user did. This and `changes` are described in app/actions.py.
    id INTEGER PRIMARY KEY,  -- The project's revision when it was first done.
    time INTEGER NOT NULL,  -- The project's revision when it was last done or undone.
    is_undone INTEGER NOT NULL DEFAULT 0,
    title TEXT NOT NULL
);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    action INTEGER NOT NULL REFERENCES actions ON DELETE CASCADE,
    photo INTEGER REFERENCES photos,
    table_name TEXT NOT NULL,
    row_id INTEGER NOT NULL,
    patch TEXT NOT NULL,
    checksum INTEGER NOT NULL
);
CREATE INDEX objects_by_photo ON objects (photo);
CREATE INDEX objects_by_class ON objects (class, is_accepted, photo);
CREATE INDEX imported_by_photo ON imported (photo);
CREATE INDEX actions_by_time ON actions (is_undone, time);
CREATE INDEX changes_by_action ON changes (action);
CREATE INDEX changes_by_photo ON changes (photo, action);
CREATE VIEW labels AS
    SELECT objects.id, photo, classes.name AS class, is_crowd, counts, track_id
    FROM objects JOIN photos ON photos.id = photo LEFT JOIN classes ON classes.id = objects.class
    WHERE is_accepted AND state = 'finished';
"""
FORMAT_1_PHOTOS = """
SELECT *, CASE WHEN is_finished THEN 'finished' ELSE 'todo' END AS state,
    NULL AS digest, NULL AS stamp, NULL AS frame FROM photos ORDER BY id
"""


def connect(path: Path, options: str = "") -> sqlite3.Connection:
    """Open a database whose transactions the caller begins. `options` are a URI's query."""
    uri = f"file:{quote(os.fsencode(path.absolute()), safe='')}?{options}"
    database = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    return database


@contextmanager
def naming_database(path: Path) -> Iterator[None]:
    """Report SQLite's failures, such as a damaged file or a full disk, with the file's name."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        # SQLite raises the base class for a damaged file, and a subclass for anything else.
        can_restore = type(error) is sqlite3.DatabaseError and path.name == DATABASE
        mend = ""
        if can_restore and path.with_name(BACKUP).is_file():
            mend = f" Move it away, and owseg will use {BACKUP} in its place."
        raise InputError(f"{path} cannot be used: {error}.{mend}") from error


def checked_version(database: sqlite3.Connection, path: Path) -> int:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path} is not a project of owseg label.")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this owseg reads up to {FORMAT_VERSION}. "
            "Upgrade owseg."
        )
    return version


def database_in(folder: Path) -> Path | None:
    """Return a project's database, or its backup if only that is left."""
    return next((folder / each for each in (DATABASE, BACKUP) if (folder / each).is_file()), None)


def identity_of(photo: sqlite3.Row) -> Identity:
    return Identity(photo["file_size"], photo["digest"], photo["stamp"])


def photo_folder(project: Path, photo: sqlite3.Row) -> Path:
    """Return the folder that a photo was added from, or the one that moved with the project.

    If both have a file of its name, the one that holds this very photo is taken.
    """
    added = Path(os.fsdecode(photo["folder"]))
    moved = Path(os.path.normpath(project / os.fsdecode(photo["relative_folder"])))
    if moved == added or not os.path.isfile(moved / (name := os.fsdecode(photo["name"]))):  # noqa: PTH113
        return added
    return added if identity_of(photo).matches(added / name) else moved


def read_project(source: Source) -> Listing | None:
    """Read the accepted objects of the finished photos, from a project of any version."""
    path = database_in(source.path) if source.is_folder else source.path
    if not path or path.name not in (DATABASE, BACKUP):
        return None
    labels = defaultdict(list)
    with naming_database(path), closing(_connect_to_read(path)) as database:
        database.execute("BEGIN")  # A running server's edits must not fall between the queries.
        is_old = checked_version(database, path) == 1
        classes = dict(database.execute("SELECT name, number FROM classes ORDER BY number"))
        query = FORMAT_1_PHOTOS if is_old else "SELECT * FROM photos ORDER BY id"
        photos = database.execute(query).fetchall()
        query = f"SELECT *{', NULL AS track_id' if is_old else ''} FROM labels ORDER BY id"
        for row in database.execute(query):
            labels[row["photo"]].append(_annotation(row))
    finished = [photo for photo in photos if photo["state"] == "finished"]
    if not finished:
        raise InputError(f"{source.path} has no finished photo. Finish one in owseg label.")
    listing = Listing("project", source.path, [], categories=tuple(classes), class_ids=classes)
    listing.missing_photo = "its photo is missing"
    if to_do := sum(photo["state"] == "todo" for photo in photos):
        listing.notes.append(f"{to_do} of its {to_do + len(finished)} photos are not finished.")
    # Photos that were added to a dataset with splits would otherwise belong to none of them.
    default_split = "train" if any(photo["split"] for photo in finished) else ""
    project = path.parent.resolve()
    for photo in finished:
        entry = Entry(
            str(photo["number"]),
            (os.fsdecode(photo["name"]),),
            (photo["height"], photo["width"]),
            path,
            partial(_checked, labels[photo["id"]]),
            split=photo["split"] or default_split,
            is_finished=True,
            folders=(photo_folder(project, photo),),
            frame=FramePosition(**json.loads(photo["frame"])) if photo["frame"] else None,
            identity=identity_of(photo),
        )
        listing.entries.append(entry)
    return listing


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """Open a database, also in a read-only folder, where SQLite cannot start a write-ahead log."""
    if path.with_name(f"{path.name}-wal").exists():
        return connect(path, "mode=ro")
    is_writable = os.access(path.parent, os.W_OK) and os.access(path, os.W_OK)
    return connect(path, "" if is_writable else "immutable=1")


def _annotation(label: sqlite3.Row) -> Annotation:
    return Annotation(
        label["counts"],
        label["class"] or UNNAMED,
        f"object {label['id']}",
        is_crowd=bool(label["is_crowd"]),
        track_id=UNTRACKED if label["track_id"] is None else label["track_id"],
    )


def _checked(labels: list[Annotation], size: Size, _: Problems) -> list[Annotation]:
    for label in labels:
        runs = rle.expand(label.counts or b"")
        if runs.min() < 0 or runs.sum() != size[0] * size[1]:
            raise ValueError(f"the mask of {label.record} does not fit its photo")
    return list(labels)
