"""Bringing a project of format 1 to the present format, with its whole history.

Format 1 stored every version of every object with the range of steps in which it held. Its steps
are played again as actions.
"""

import sqlite3
import zlib
from collections import defaultdict
from typing import Any

from owseg.app import actions
from owseg.app.project import Project
from owseg.core.progress import track
from owseg.formats.project import FORMAT_VERSION

OLD_TABLES = ("objects", "steps", "photos", "classes", "project")
OLD_INDEXES = ("objects_by_photo", "objects_by_id", "accepted_by_class")
KEPT_COLUMNS = (
    "id, number, name, folder, relative_folder, file_size, height, width, split, suggestions, "
    "last_edit, last_selected"
)


def migrate(project: Project) -> None:
    """Migrate in one transaction, so that a failure or a kill leaves the old format whole."""
    if project.value("PRAGMA user_version") == FORMAT_VERSION:
        return
    with project.transaction():
        project.run("DROP VIEW labels")
        for index in OLD_INDEXES:
            project.run(f"DROP INDEX {index}")
        for table in OLD_TABLES:
            project.run(f"ALTER TABLE {table} RENAME TO old_{table}")
        project.run("CREATE INDEX old_objects_by_photo ON old_objects (photo)")
        project.create_tables()
        project.run("INSERT INTO project SELECT * FROM old_project")
        project.run("UPDATE sqlite_sequence SET name = 'classes' WHERE name = 'old_classes'")
        project.run("INSERT INTO classes SELECT * FROM old_classes")
        project.run("INSERT INTO given_names (name, class) SELECT name, id FROM classes")
        project.run(f"INSERT INTO photos ({KEPT_COLUMNS}) SELECT {KEPT_COLUMNS} FROM old_photos")
        project.run("UPDATE photos SET named_split = '' WHERE suggestions = 'imported'")
        # The photo that was edited last comes last, so that undo starts there.
        query = "SELECT * FROM old_photos ORDER BY id = (SELECT last_photo FROM project), id"
        for photo in track(project.run(query), "Upgrading the project"):
            _replay(project, photo)
        for table in OLD_TABLES:
            project.run(f"DROP TABLE old_{table}")
        project.note_change()
    project.run("VACUUM")


def _replay(project: Project, old: sqlite3.Row) -> None:
    photo, ended = old["id"], defaultdict(set)
    begun: dict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
    for version in project.run("SELECT * FROM old_objects WHERE photo = ?", photo):
        begun[version["first_step"]][version["id"]] = _values(version)
        ended[version["end_step"]].add(version["id"])
    for object_id, values in begun[0].items():
        query = f"INSERT INTO objects (id, {', '.join(values)}) VALUES (?{', ?' * len(values)})"
        project.run(query, object_id, *values.values())
        if old["suggestions"] == "imported":
            checksum = zlib.crc32(values["counts"])
            project.run("INSERT INTO imported VALUES (?, ?, NULL)", photo, checksum)
    steps = project.run("SELECT * FROM old_steps WHERE photo = ? ORDER BY step", photo)
    state = _state(steps[0]["was_finished"] if steps else old["is_finished"])
    project.run("UPDATE photos SET state = ? WHERE id = ?", state, photo)
    undone = []
    for _, step, was_finished, is_finished in steps:
        title = "Finish" if is_finished and not was_finished else "Edit"
        with actions.recording(project, title) as action:
            for object_id in ended[step] - begun[step].keys():
                actions.write(project, "objects", object_id, None)
            for object_id, values in begun[step].items():
                actions.write(project, "objects", object_id, values)
            actions.write(project, "photos", photo, {"state": _state(is_finished)})
        # A step that changed nothing leaves no action.
        if step > old["step"] and actions.find(project, action):
            undone.append(action)
    for action in reversed(undone):
        actions.set_undone(project, action, True)
    project.run("UPDATE photos SET revision = ? WHERE id = ?", old["revision"], photo)
    if old["height"]:
        project.identify(photo)


def _values(version: sqlite3.Row) -> dict[str, Any]:
    columns = ("photo", "is_accepted", "class", "is_crowd", "score", "counts", "prompt")
    return {column: version[column] for column in columns}


def _state(is_finished: int) -> str:
    return "finished" if is_finished else "todo"
