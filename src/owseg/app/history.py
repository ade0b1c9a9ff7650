"""A photo's objects and state, and the changes to them that can be undone."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from owseg.app import actions
from owseg.app.classes import check_class
from owseg.app.project import Conflict, NotFound, Project
from owseg.core.masks import Masks

SAME_OBJECT_IOU = 0.5

State = Literal["todo", "finished", "skipped", "removed"]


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
    track_id: int | None = None


@dataclass(frozen=True)
class Change:
    """What one edit does.

    Attributes:
        stored: new objects, and new versions of existing ones.
        deleted: ids.
        state: the photo's new state, or `None` to keep it.
    """

    stored: list[Label] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)
    state: State | None = None


def labels_of(project: Project, photo: int) -> dict[int, Label]:
    rows = project.run("SELECT * FROM objects WHERE photo = ? ORDER BY id", photo)
    return {row["id"]: _label(row) for row in rows}


def find_label(project: Project, object_id: int) -> tuple[int, Label]:
    """Return an object's photo, and the object."""
    if not (rows := project.run("SELECT * FROM objects WHERE id = ?", object_id)):
        raise NotFound("That object has been deleted.")
    return rows[0]["photo"], _label(rows[0])


def record(project: Project, photo: int, change: Change) -> list[int]:
    """Make a change as an action, or as a part of the open one, and return the stored ids."""
    with actions.recording(project, "Edit"):
        for object_id in change.deleted:
            actions.write(project, "objects", object_id, None)
        rows = _rows(project, photo, change.stored)
        for object_id, values in rows.items():
            actions.write(project, "objects", object_id, values)
        if change.state:
            project.identify(photo)  # A photo that is set aside unopened stays so when it moves.
            actions.write(project, "photos", photo, {"state": change.state})
        return list(rows)


def _by_photo(project: Project, ids: Sequence[int]) -> list[tuple[int, Label]]:
    try:
        return [find_label(project, each) for each in dict.fromkeys(ids)]
    except NotFound:
        raise Conflict("One of these objects is gone, so none was changed.") from None


def rename(project: Project, ids: Sequence[int], class_id: int | None) -> None:
    """Give objects of any photos a class, all or none."""
    with actions.recording(project, "Rename objects"):
        for photo, label in _by_photo(project, ids):
            record(project, photo, Change([replace(label, class_id=class_id)]))


def delete(project: Project, ids: Sequence[int]) -> None:
    """Delete objects of any photos, all or none."""
    with actions.recording(project, "Delete objects"):
        for photo, label in _by_photo(project, ids):
            record(project, photo, Change(deleted=[label.id]))


def takes_suggestions(project: Project, photo: int) -> bool:
    """Tell whether `suggest` may change a photo. Suggestions stay put once it has been edited."""
    row = project.photo(photo)
    if row["state"] != "todo" or row["suggestions"] == "imported":
        return False
    return row["suggestions"] == "none" or not actions.is_edited(project, photo)


def suggest(project: Project, photo: int, suggestions: Sequence[Label]) -> None:
    """Replace a photo's suggestions, leaving out those of objects that were drawn meanwhile."""
    with project.transaction():
        row, present = project.photo(photo), list(labels_of(project, photo).values())
        size = (row["height"], row["width"])
        drawn = Masks(tuple(label.counts for label in present if label.is_accepted), size)
        ious = Masks(tuple(label.counts for label in suggestions), size).pairs(drawn)
        pairs = zip(suggestions, ious.best(), strict=True)
        wanted = [label for label, iou in pairs if iou < SAME_OBJECT_IOU]
        # Equal suggestions keep their ids, which another tab may be showing.
        if _content(wanted) != _content(present):
            project.run("DELETE FROM objects WHERE photo = ? AND NOT is_accepted", photo)
            insert(project, photo, wanted)
        if row["suggestions"] == "none":
            project.run("UPDATE photos SET suggestions = 'model' WHERE id = ?", photo)


def insert(project: Project, photo: int, labels: Sequence[Label]) -> None:
    """Add objects that the user did not make, and that no undo takes back."""
    for object_id, values in _rows(project, photo, labels).items():
        query = f"INSERT INTO objects (id, {', '.join(values)}) VALUES (?{', ?' * len(values)})"
        project.run(query, object_id, *values.values())


def _rows(project: Project, photo: int, labels: Sequence[Label]) -> dict[int, dict[str, Any]]:
    """Return each label's columns by its id. A new object gets an id that none has ever had."""
    rows = {}
    for class_id in {label.class_id for label in labels}:
        check_class(project, class_id)
    for label in labels:
        if not label.id:
            project.run("UPDATE project SET last_object = last_object + 1")
        rows[label.id or project.value("SELECT last_object FROM project")] = {
            "photo": photo,
            "is_accepted": label.is_accepted,
            "class": label.class_id,
            "is_crowd": label.is_crowd,
            "score": label.score,
            "track_id": label.track_id,
            "counts": label.counts,
            "prompt": json.dumps(asdict(label.prompt)) if label.prompt else None,
        }
    return rows


def _content(labels: Sequence[Label]) -> list[tuple[bytes, int | None]]:
    return [(label.counts, label.class_id) for label in labels]


def _label(row: sqlite3.Row) -> Label:
    return Label(
        row["counts"],
        row["class"],
        bool(row["is_accepted"]),
        bool(row["is_crowd"]),
        row["score"],
        Prompt(**json.loads(row["prompt"])) if row["prompt"] else None,
        row["id"],
        row["track_id"],
    )
