"""The log of the user's actions, which undo and redo move through.

An action is a list of changes, each to one row of the database. A change stores a patch: the other
values of the columns that it changed. Applying a patch gives the patch that leads back, so undo and
redo are one operation. A mask is patched by the pixels that flip, and so a stroke costs as much as
its own outline. A checksum of the present values keeps a patch from overwriting later work.
"""

import json
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from owseg.app.project import Conflict, Project
from owseg.core import rle

Values = Mapping[str, Any] | None
"""Columns of a row, or `None` for a row that does not exist."""

LATER_WORK = "That is left as it is, because later work has changed it again."


@dataclass(frozen=True)
class Action:
    """Something that the user did, and the ids of the photos that it changed."""

    id: int
    title: str
    photos: list[int]


@contextmanager
def recording(project: Project, title: str) -> Iterator[int]:
    """Make the changes in a block one action, and yield its id. An inner block joins the outer one.

    A block that changes nothing leaves no action. Any other ends the chance to redo what was undone
    in its photos or in the classes.
    """
    with project.transaction():
        if project.open_action:
            yield project.open_action
            return
        action = project.open_action = project.note_change()
        project.run("INSERT INTO actions VALUES (?1, ?1, 0, ?2)", action, title)
        try:
            yield action
        finally:
            project.open_action = None
        if not project.run("SELECT 1 FROM changes WHERE action = ? LIMIT 1", action):
            project.run("DELETE FROM actions WHERE id = ?", action)
            project.run("UPDATE project SET revision = revision - 1 WHERE revision = ?", action)
            return
        project.run(
            "DELETE FROM actions WHERE is_undone AND EXISTS (SELECT 1 FROM changes "
            "WHERE action = actions.id AND (photo IS NULL OR photo IN "
            "(SELECT photo FROM changes WHERE action = ?)))",
            action,
        )
        _announce(project, action)


def write(project: Project, table: str, row_id: int, values: Values) -> None:
    """Add, update or (with `None`) delete a row, as a part of the action that is being recorded."""
    assert project.open_action
    before = _row(project, table, row_id)
    if before and values is not None:
        values = {column: value for column, value in values.items() if value != before[column]}
    if not values and (values is not None or not before):
        return
    photo = row_id if table == "photos" else (before or values or {}).get("photo")
    project.run(
        "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        *(project.open_action, photo, table, row_id),
        *_swap(project, table, row_id, before, values),
    )


def next_undo(project: Project, photo: int | None = None) -> Action | None:
    """Return the latest action that stands: of all, or of those of a photo and the classes."""
    return _latest(project, False, photo)


def next_redo(project: Project, photo: int | None = None) -> Action | None:
    """Return the action that was undone last. Without `photo`, any new action ends that chance."""
    action = _latest(project, True, photo)
    query = "SELECT 1 FROM actions WHERE id > (SELECT time FROM actions WHERE id = ?)"
    return None if action and not photo and project.run(query, action.id) else action


def find(project: Project, action: int) -> Action | None:
    """Return an action, unless it changed nothing or can no longer be redone."""
    title = project.value("SELECT title FROM actions WHERE id = ?", action)
    query = "SELECT DISTINCT photo FROM changes WHERE action = ? AND photo IS NOT NULL"
    photos = sorted(row[0] for row in project.run(query, action))
    return None if title is None else Action(action, title, photos)


def set_undone(project: Project, action: int, is_undone: bool) -> None:
    """Undo or redo an action, unless that is done already.

    Raises:
        Conflict: if something that it changed has been changed again since.
    """
    with project.transaction():
        was_undone = project.value("SELECT is_undone FROM actions WHERE id = ?", action)
        if was_undone is None:
            raise Conflict(LATER_WORK)
        if was_undone == is_undone:
            return
        changes = project.run("SELECT * FROM changes WHERE action = ? ORDER BY id", action)
        for change in reversed(changes) if is_undone else changes:
            _apply(project, change)
        query = "UPDATE actions SET is_undone = ?, time = ? WHERE id = ?"
        project.run(query, is_undone, project.note_change(), action)
        _announce(project, action)


def described(action: Action | None) -> dict[str, Any] | None:
    """Return what the page needs to offer and announce an undo."""
    return {"id": action.id, "title": action.title} if action else None


def flipped_pixels(
    project: Project, photo: int, object_id: int, titles: Collection[str]
) -> tuple[bytes, ...]:
    """Return, for each standing action with one of the titles, what it changed of one mask."""
    rows = project.run(
        "SELECT title, patch FROM changes JOIN actions ON actions.id = action "
        "WHERE photo = ? AND table_name = 'objects' AND row_id = ? AND NOT is_undone",
        photo,
        object_id,
    )
    patches = [json.loads(patch) or {} for title, patch in rows if title in titles]
    return tuple(patch["counts"].encode() for patch in patches if "counts" in patch)


def is_edited(project: Project, photo: int) -> bool:
    """Tell whether a photo has a history, even one that is undone."""
    return bool(project.run("SELECT 1 FROM changes WHERE photo = ? LIMIT 1", photo))


def rename_suggestions(project: Project, old: int, new: int | None, photos: str) -> None:
    """Change the class of the suggestions in the photos that meet a condition, unrecorded."""
    chosen = f"class = ?1 AND NOT is_accepted AND photo IN (SELECT id FROM photos WHERE {photos})"
    query = "UPDATE photos SET revision = revision + 1"
    project.run(f"{query} WHERE id IN (SELECT photo FROM objects WHERE {chosen})", old)
    project.run(f"UPDATE objects SET class = ?2 WHERE {chosen}", old, new)


def _latest(project: Project, is_undone: bool, photo: int | None) -> Action | None:
    changing = "SELECT action FROM changes WHERE photo = ?2 OR photo IS NULL"
    of_photo = f"id IN ({changing})" if photo else "?2 IS NULL"
    query = f"SELECT id FROM actions WHERE is_undone = ?1 AND {of_photo} ORDER BY time DESC LIMIT 1"
    return find(project, project.value(query, is_undone, photo))


def _announce(project: Project, action: int) -> None:
    """Raise the revisions by which pages and the examples notice what an action changed."""
    changed = "SELECT photo FROM changes WHERE action = ?1"
    project.run(f"UPDATE photos SET revision = revision + 1 WHERE id IN ({changed})", action)
    query = f"{changed} AND (table_name = 'photos' OR EXISTS "
    query += "(SELECT 1 FROM photos WHERE id = photo AND state = 'finished'))"
    project.labels_version += bool(project.run(f"{query} LIMIT 1", action))


def _apply(project: Project, change: sqlite3.Row) -> None:
    table, row_id, patch = change["table_name"], change["row_id"], json.loads(change["patch"])
    present = _row(project, table, row_id)
    if _checksum(present, patch) != change["checksum"]:
        raise Conflict(LATER_WORK)
    # A suggestion is dropped in the end, and with it all that was done to it once it was accepted.
    if present and patch and patch.get("is_accepted") == 0 and _is_changed_later(project, change):
        raise Conflict(LATER_WORK)
    if patch and "counts" in patch:
        patch["counts"] = patch["counts"].encode()
        if present:
            patch["counts"] = _flipped(present["counts"], patch["counts"])
    if table == "classes" and patch is None:  # A guess must not keep a class from being undone.
        rename_suggestions(project, row_id, None, "1")
    back = _swap(project, table, row_id, present, patch)
    project.run("UPDATE changes SET patch = ?, checksum = ? WHERE id = ?", *back, change["id"])


def _is_changed_later(project: Project, change: sqlite3.Row) -> bool:
    query = "SELECT 1 FROM changes JOIN actions ON actions.id = action WHERE NOT is_undone "
    query += "AND photo = ? AND table_name = ? AND row_id = ? AND action > ?"
    keys = ("photo", "table_name", "row_id", "action")
    return bool(project.run(query, *(change[key] for key in keys)))


def _swap(
    project: Project, table: str, row_id: int, present: Values, values: Values
) -> tuple[str, int]:
    """Give a row new values. Return the patch that leads back, and the checksum that it needs."""
    if values is None:
        back, query = present, f"DELETE FROM {table} WHERE id = ?"
    elif present is None:
        marks = "?, " * len(values)
        back, query = None, f"INSERT INTO {table} ({', '.join(values)}, id) VALUES ({marks}?)"
    else:
        back = {column: present[column] for column in values}
        if "counts" in values:
            back["counts"] = _flipped(present["counts"], values["counts"])
        query = f"UPDATE {table} SET {' = ?, '.join(values)} = ? WHERE id = ?"
    with project.conflict_on_constraint(LATER_WORK):
        project.run(query, *(values or {}).values(), row_id)
    return _as_json(back), _checksum(_row(project, table, row_id), back)


def _row(project: Project, table: str, row_id: int) -> Values:
    rows = project.run(f"SELECT * FROM {table} WHERE id = ?", row_id)
    return {name: value for name, value in dict(rows[0]).items() if name != "id"} if rows else None


def _checksum(row: Values, patch: Values) -> int:
    """Sum up what a patch would overwrite: its columns, or the whole row if it deletes that."""
    if row and patch:
        row = {column: row[column] for column in patch}
    if row and "counts" in row:  # One mask has several strings if they may hold empty runs.
        row = {**row, "counts": _flipped(row["counts"])}
    return zlib.crc32(_as_json(row).encode())


def _as_json(values: Values) -> str:
    return json.dumps(values, default=bytes.decode, separators=(",", ":"))


def _flipped(*masks: bytes) -> bytes:
    """Encode the pixels that lie in an odd number of the masks."""
    edges = [rle.expand(each).cumsum() for each in masks]
    # A string does not depend on the photo's shape, so all pixels can count as one column.
    return rle.encode_edges(np.concatenate(edges), (int(edges[0][-1]), 1))
