"""Adding, changing and removing a project's classes."""

import colorsys

from owseg.app.project import Conflict, Project
from owseg.core.errors import UsageError, printable
from owseg.formats.annotations import class_name

LONGEST_NAME = 100
GOLDEN_RATIO = 0.618034
"""Steps of this share of the colour wheel keep any number of hues far apart."""


def checked_name(stated: str) -> str:
    """Tidy a name that a user typed."""
    name = class_name(" ".join(stated.split()))
    if not 0 < len(name) <= LONGEST_NAME or printable(name) != name:
        raise UsageError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
    return name


def find_class(project: Project, name: str) -> int | None:
    return project.value("SELECT id FROM classes WHERE name = ?", name)


def check_class(project: Project, class_id: int | None) -> None:
    if class_id is not None and not project.run("SELECT 1 FROM classes WHERE id = ?", class_id):
        raise Conflict("That class has been deleted.")


def add_class(
    project: Project, name: str, color: str | None = None, number: int | None = None
) -> int:
    """Add a class and return its id. Exports give it `number` if that is free, or else the next."""
    with project.transaction():
        _refuse_taken(project, name)
        if number is None or project.run("SELECT 1 FROM classes WHERE number = ?", number):
            number = project.value("SELECT COALESCE(MAX(number), 0) + 1 FROM classes")
        project.note_change()
        query = "INSERT INTO classes (number, name, color) VALUES (?, ?, ?)"
        project.run(query, number, name, color or _color(number))
        return project.value("SELECT last_insert_rowid()")


def change_class(project: Project, class_id: int, name: str | None, color: str | None) -> None:
    with project.transaction():
        check_class(project, class_id)
        if name and find_class(project, name) != class_id:
            _refuse_taken(project, name)
        query = "UPDATE classes SET name = COALESCE(?, name), color = COALESCE(?, color)"
        project.run(f"{query} WHERE id = ?", name, color, class_id)
        project.note_change()


def remove_class(project: Project, class_id: int, into: int | None) -> None:
    """Move a class's objects to another class or to none, in their photos' histories too."""
    if into == class_id:
        raise UsageError("A class cannot be merged into itself.")
    with project.transaction():
        check_class(project, class_id)
        check_class(project, into)
        photos = "SELECT photo FROM objects WHERE class = ?"
        project.run(f"UPDATE photos SET revision = revision + 1 WHERE id IN ({photos})", class_id)
        project.run("UPDATE objects SET class = ? WHERE class = ?", into, class_id)
        project.run("DELETE FROM classes WHERE id = ?", class_id)
        project.note_change()
        project.labels_version += 1


def _refuse_taken(project: Project, name: str) -> None:
    if find_class(project, name):
        raise UsageError(f"There is a class named {name!r} already.")


def _color(number: int) -> str:
    rgb = colorsys.hsv_to_rgb((0.97 + number * GOLDEN_RATIO) % 1, 0.75, 0.95)
    return "#" + bytes(round(255 * each) for each in rgb).hex()
