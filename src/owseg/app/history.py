"""A photo's objects, and the history that undo and redo move through.

An edit never changes a row. It ends the versions that it replaces and adds new ones, so the
objects at any step are the versions whose range of steps includes it.
"""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from owseg.app.classes import check_class
from owseg.app.project import Conflict, NotFound, Project
from owseg.core.masks import Masks

SAME_OBJECT_IOU = 0.5


@dataclass(frozen=True)
class Prompt:
    """The clicks and the box that a mask came from.

    Attributes:
        points: x, y, and 1 for a click on the object or 0 for one off it.
        alternatives: the RLE strings of all the masks that the model offered, best first.
    """

    points: list[tuple[float, float, int]]
    box: tuple[float, float, float, float] | None
    alternatives: list[str]


@dataclass(frozen=True)
class Label:
    """An object of a photo, accepted or only suggested. `id` is 0 until it is stored."""

    counts: bytes
    class_id: int | None = None
    is_accepted: bool = True
    is_crowd: bool = False
    score: float | None = None
    prompt: Prompt | None = None
    id: int = 0


@dataclass(frozen=True)
class Change:
    """What one edit does.

    Attributes:
        stored: new objects, and new versions of existing ones.
        deleted: ids.
        is_finished: the photo's new state, or `None` to keep it.
    """

    stored: list[Label] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)
    is_finished: bool | None = None


def labels_of(project: Project, photo: int) -> dict[int, Label]:
    rows = project.run("SELECT * FROM objects WHERE photo = ? AND is_current ORDER BY id", photo)
    return {row["id"]: _label(row) for row in rows}


def find_label(project: Project, object_id: int) -> tuple[int, Label]:
    """Return an object's photo, and the object."""
    if not (rows := project.run("SELECT * FROM objects WHERE id = ? AND is_current", object_id)):
        raise NotFound("That object has been deleted.")
    return rows[0]["photo"], _label(rows[0])


def last_step(project: Project, photo: int) -> int:
    return project.value("SELECT MAX(step) FROM steps WHERE photo = ?", photo) or 0


def record(project: Project, photo: int, change: Change) -> list[int]:
    """Make a change the photo's next step, in place of undone ones, and return the stored ids."""
    with project.transaction():
        before = project.photo(photo)
        step, was_finished = before["step"] + 1, before["is_finished"]
        is_finished = was_finished if change.is_finished is None else change.is_finished
        project.run("DELETE FROM steps WHERE photo = ? AND step >= ?", photo, step)
        project.run("DELETE FROM objects WHERE photo = ? AND first_step >= ?", photo, step)
        query = "UPDATE objects SET end_step = NULL WHERE photo = ? AND end_step >= ?"
        project.run(query, photo, step)
        for ended in [*change.deleted, *(label.id for label in change.stored)]:
            project.run("UPDATE objects SET end_step = ? WHERE id = ? AND is_current", step, ended)
        ids = insert(project, photo, change.stored, step)
        project.run("INSERT INTO steps VALUES (?, ?, ?, ?)", photo, step, was_finished, is_finished)
        _go_to(project, before, step, is_finished)
        return ids


def travel(project: Project, photo: int, direction: int) -> None:
    """Undo one step if `direction` is -1, or redo one if it is 1, provided that there is one."""
    with project.transaction():
        before = project.photo(photo)
        step = before["step"] + direction
        query = "SELECT * FROM steps WHERE photo = ? AND step = ?"
        for crossed in project.run(query, photo, max(step, before["step"])):
            is_finished = crossed["is_finished" if direction > 0 else "was_finished"]
            _go_to(project, before, step, is_finished)


def rename(project: Project, classes: Mapping[int, int | None]) -> dict[int, int | None]:
    """Give objects of any photos new classes, all or none, and return those that they had."""
    previous, by_photo = {}, dict[int, list[Label]]()
    with project.transaction():
        for object_id, class_id in classes.items():
            try:
                photo, label = find_label(project, object_id)
            except NotFound:
                raise Conflict("One of these objects is gone, so none was renamed.") from None
            previous[object_id] = label.class_id
            if class_id != label.class_id:
                by_photo.setdefault(photo, []).append(replace(label, class_id=class_id))
        for photo, labels in by_photo.items():
            record(project, photo, Change(labels))
    return previous


def takes_suggestions(project: Project, photo: int) -> bool:
    """Tell whether `suggest` may change a photo. Suggestions stay put once it has been edited."""
    row = project.photo(photo)
    if row["is_finished"] or row["suggestions"] == "imported":
        return False
    return row["suggestions"] == "none" or not last_step(project, photo)


def suggest(project: Project, photo: int, suggestions: Sequence[Label]) -> None:
    """Replace a photo's suggestions, leaving out those of objects that were drawn meanwhile."""
    with project.transaction():
        row, present = project.photo(photo), list(labels_of(project, photo).values())
        size = (row["height"], row["width"])
        drawn = Masks(tuple(label.counts for label in present if label.is_accepted), size)
        ious = Masks(tuple(label.counts for label in suggestions), size).iou(drawn)
        pairs = zip(suggestions, ious.max(axis=1, initial=0), strict=True)
        wanted = [label for label, iou in pairs if iou < SAME_OBJECT_IOU]
        # Equal suggestions keep their ids, which another tab may be showing.
        if _content(wanted) != _content(present):
            project.run("DELETE FROM objects WHERE photo = ? AND NOT is_accepted", photo)
            insert(project, photo, wanted, step=0)
        if row["suggestions"] == "none":
            project.run("UPDATE photos SET suggestions = 'model' WHERE id = ?", photo)


def insert(project: Project, photo: int, labels: Sequence[Label], step: int) -> list[int]:
    """Store versions that begin at `step`, and return their objects' ids."""
    ids = []
    for class_id in {label.class_id for label in labels}:
        check_class(project, class_id)
    for label in labels:
        if not label.id:
            project.run("UPDATE project SET last_object = last_object + 1")
        ids.append(label.id or project.value("SELECT last_object FROM project"))
        project.run(
            "INSERT INTO objects VALUES (NULL, ?, ?, ?, NULL, 1, ?, ?, ?, ?, ?, ?)",
            *(ids[-1], photo, step, label.is_accepted, label.class_id, label.is_crowd, label.score),
            label.counts,
            json.dumps(asdict(label.prompt)) if label.prompt else None,
        )
    return ids


def _go_to(project: Project, photo: sqlite3.Row, step: int, is_finished: bool) -> None:
    is_current = "(first_step <= ?2 AND (end_step IS NULL OR ?2 < end_step))"
    query = f"UPDATE objects SET is_current = {is_current}"
    project.run(f"{query} WHERE photo = ?1 AND is_current != {is_current}", photo["id"], step)
    query = "UPDATE photos SET step = ?, is_finished = ?, revision = revision + 1 WHERE id = ?"
    project.run(query, step, is_finished, photo["id"])
    project.note_change()
    if is_finished or photo["is_finished"]:
        project.labels_version += 1


def _content(labels: Sequence[Label]) -> list[tuple[bytes, int | None]]:
    return [(label.counts, label.class_id) for label in labels]


def _label(row: sqlite3.Row) -> Label:
    prompt = Prompt(**json.loads(row["prompt"])) if row["prompt"] else None
    is_accepted, is_crowd = bool(row["is_accepted"]), bool(row["is_crowd"])
    return Label(
        row["counts"], row["class"], is_accepted, is_crowd, row["score"], prompt, row["id"]
    )
