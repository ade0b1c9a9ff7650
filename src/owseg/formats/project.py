"""The project of `owseg label`: its database, and reading its finished photos as a dataset."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from owseg.core import rle
from owseg.core.errors import InputError
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.listing import Entry, Listing
from owseg.formats.records import Problems
from owseg.formats.source import Source

DATABASE = "project.sqlite"
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"owsg")

SCHEMA = """
CREATE TABLE project (
    id TEXT NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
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
CREATE TABLE photos (
    id INTEGER PRIMARY KEY,  -- The position in the project, from 1.
    number INTEGER NOT NULL UNIQUE,  -- The id in exports.
    name BLOB NOT NULL,  -- Paths are bytes, since a file's name may fit no encoding.
    folder BLOB NOT NULL,
    relative_folder BLOB NOT NULL,
    file_size INTEGER NOT NULL,
    height INTEGER,  -- Of the upright photo, known once it has been opened.
    width INTEGER,
    split TEXT NOT NULL DEFAULT '',
    suggestions TEXT NOT NULL DEFAULT 'none',  -- Or 'model', or 'imported' with a dataset.
    is_finished INTEGER NOT NULL DEFAULT 0,
    step INTEGER NOT NULL DEFAULT 0,  -- Where the photo stands in its history.
    revision INTEGER NOT NULL DEFAULT 0,
    last_edit TEXT,
    last_selected INTEGER
);
CREATE TABLE steps (  -- Each edit, with whether the photo was finished before and after it.
    photo INTEGER NOT NULL REFERENCES photos,
    step INTEGER NOT NULL,
    was_finished INTEGER NOT NULL,
    is_finished INTEGER NOT NULL,
    PRIMARY KEY (photo, step)
);
CREATE TABLE objects (  -- Each version of each object.
    version INTEGER PRIMARY KEY AUTOINCREMENT,
    id INTEGER NOT NULL,
    photo INTEGER NOT NULL REFERENCES photos,
    first_step INTEGER NOT NULL,
    end_step INTEGER,  -- The step that replaced or deleted this version.
    is_current INTEGER NOT NULL,
    is_accepted INTEGER NOT NULL,
    class INTEGER REFERENCES classes,
    is_crowd INTEGER NOT NULL,
    score REAL,
    counts BLOB NOT NULL,  -- COCO's compressed RLE.
    prompt TEXT  -- JSON: the clicks and box that gave the mask, and its alternatives.
);
CREATE INDEX objects_by_photo ON objects (photo);
CREATE INDEX objects_by_id ON objects (id);
CREATE INDEX accepted_by_class ON objects (class, photo, id) WHERE is_current AND is_accepted;
CREATE VIEW labels AS
    SELECT objects.id, photo, classes.name AS class, is_crowd, counts
    FROM objects JOIN photos ON photos.id = photo LEFT JOIN classes ON classes.id = objects.class
    WHERE is_current AND is_accepted AND is_finished;
"""


def connect(path: Path) -> sqlite3.Connection:
    """Open a database whose transactions the caller begins."""
    database = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    return database


@contextmanager
def naming_database(path: Path) -> Iterator[None]:
    """Report SQLite's failures, such as a damaged file or a full disk, with the file's name."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} cannot be used: {error}.") from error


def check_version(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{path} is not a project of owseg label.")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this owseg reads up to {FORMAT_VERSION}. "
            "Upgrade owseg."
        )


def photo_folders(project: Path, photo: sqlite3.Row) -> tuple[Path, Path]:
    """Return the folder that a photo was added from, and where it is if it moved with a project."""
    moved = os.path.normpath(project.resolve() / os.fsdecode(photo["relative_folder"]))
    return Path(os.fsdecode(photo["folder"])), Path(moved)


def read_project(source: Source) -> Listing | None:
    """Read the accepted objects of the finished photos."""
    path = source.folder / DATABASE
    if not path.is_file() or not (source.is_folder or source.path == path):
        return None
    labels = defaultdict(list)
    with naming_database(path), closing(connect(path)) as database:
        database.execute("BEGIN")  # A running server's edits must not fall between the queries.
        check_version(database, path)
        classes = dict(database.execute("SELECT name, number FROM classes ORDER BY number"))
        photos = database.execute("SELECT * FROM photos ORDER BY id").fetchall()
        for number, photo, name, is_crowd, counts in database.execute(
            "SELECT * FROM labels ORDER BY id"
        ):
            label = Annotation(counts, name or UNNAMED, f"object {number}", is_crowd=bool(is_crowd))
            labels[photo].append(label)
    finished = [photo for photo in photos if photo["is_finished"]]
    if not finished:
        raise InputError(f"{source.path} has no finished photo. Finish one in owseg label.")
    listing = Listing("project", source.path, [], categories=tuple(classes), class_ids=classes)
    if unfinished := len(photos) - len(finished):
        listing.notes.append(f"{unfinished} of its {len(photos)} photos are not finished.")
    # Photos that were added to a dataset with splits would otherwise belong to none of them.
    default_split = "train" if any(photo["split"] for photo in finished) else ""
    for photo in finished:
        entry = Entry(
            str(photo["number"]),
            (os.fsdecode(photo["name"]),),
            (photo["height"], photo["width"]),
            path,
            partial(_checked, labels[photo["id"]]),
            split=photo["split"] or default_split,
            is_finished=True,
            folders=photo_folders(source.folder, photo),
        )
        listing.entries.append(entry)
    return listing


def _checked(labels: list[Annotation], size: Size, _: Problems) -> list[Annotation]:
    for label in labels:
        runs = rle.expand(label.counts or b"")
        if runs.min() < 0 or runs.sum() != size[0] * size[1]:
            raise ValueError(f"the mask of {label.record} does not fit its photo")
    return list(labels)
