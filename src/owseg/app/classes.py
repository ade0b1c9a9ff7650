"""Adding, changing and removing a project's classes."""

import colorsys
import re

from owseg.app import actions
from owseg.app.project import Conflict, Project
from owseg.core.errors import UsageError, printable
from owseg.formats.annotations import class_name

LONGEST_NAME = 100
GOLDEN_RATIO = 0.618034
"""Steps of this share of the colour wheel keep any number of hues far apart."""


def checked_name(stated: str) -> str:
    """Tidy a name that a user typed."""
    name = class_name(" ".join(stated.split()))
    is_text = printable(name) == name and not re.search(r"[\ud800-\udfff]", stated)
    if not 0 < len(name) <= LONGEST_NAME or not is_text:
        raise UsageError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
    return name


def find_class(project: Project, name: str) -> int | None:
    return project.value("SELECT id FROM classes WHERE name = ?", name)


def find_alike(project: Project, name: str) -> int | None:
    """Find the class that a user means by a name, whatever its capitals."""
    classes = project.run("SELECT id, name FROM classes ORDER BY name != ?, id", name)
    return next((each for each, own in classes if own.casefold() == name.casefold()), None)


def name_of(project: Project, class_id: int | None) -> str:
    check_class(project, class_id)
    return project.value("SELECT name FROM classes WHERE id = ?", class_id)


def check_class(project: Project, class_id: int | None) -> None:
    if class_id is not None and not project.run("SELECT 1 FROM classes WHERE id = ?", class_id):
        raise Conflict("That class has been deleted.")


def typed_class(project: Project, typed: str) -> int:
    """Return the class that a user means by a name, and add it as their action if it is new."""
    name = checked_name(typed)
    with actions.recording(project, f"Add the class “{name}”"):
        if known := find_alike(project, name):
            return known
        class_id = project.value("SELECT seq FROM sqlite_sequence WHERE name = 'classes'") or 0
        number = _next_number(project)
        values = {"number": number, "name": name, "color": _color(number)}
        actions.write(project, "classes", class_id + 1, values)
        return class_id + 1


def given_class(project: Project, name: str) -> int | None:
    """Return the class that a name from outside stands for, even if it was renamed or merged."""
    given = project.value("SELECT class FROM given_names WHERE name = ?", name)
    return given or find_class(project, name)


def was_given(project: Project, name: str) -> bool:
    return bool(project.run("SELECT 1 FROM given_names WHERE name = ?", name))


def give_class(project: Project, name: str, number: int | None = None) -> int:
    """Return the class for a name from a command, a dataset or a model, and add it if it is new.

    Args:
        number: its id in exports, which must be free. By default it is the next.
    """
    with project.transaction():
        if not (class_id := given_class(project, name)):
            number = _next_number(project) if number is None else number
            query = "INSERT INTO classes (number, name, color) VALUES (?, ?, ?)"
            project.run(query, number, name, _color(number))
            class_id = project.value("SELECT last_insert_rowid()")
            project.note_change()
        query = "INSERT INTO given_names (name, class) VALUES (?1, ?2)"
        project.run(f"{query} ON CONFLICT (name) DO UPDATE SET class = ?2", name, class_id)
        return class_id


def change_class(project: Project, class_id: int, name: str | None, color: str | None) -> None:
    title = f"{'Rename' if name else 'Recolour'} the class “{name_of(project, class_id)}”"
    with actions.recording(project, title):
        if name and find_class(project, name) not in (None, class_id):
            raise UsageError(f"There is a class named {name!r} already.")
        values = {"name": name, "color": color}
        actions.write(project, "classes", class_id, {k: v for k, v in values.items() if v})


def remove_class(project: Project, class_id: int, into: int | None) -> None:
    """Delete a class, and move its objects to another class or to none."""
    if into == class_id:
        raise UsageError("A class cannot be merged into itself.")
    name = name_of(project, class_id)
    title = f"Merge “{name}” into “{name_of(project, into)}”" if into else f"Delete “{name}”"
    with actions.recording(project, title):
        # These photos must not count as edited, or their suggestions would never be renewed.
        unedited = "suggestions = 'model' AND NOT EXISTS "
        unedited += "(SELECT 1 FROM changes WHERE photo = photos.id)"
        actions.rename_suggestions(project, class_id, into, unedited)
        for table in ("objects", "given_names"):
            for row in project.run(f"SELECT id FROM {table} WHERE class = ?", class_id):
                actions.write(project, table, row["id"], {"class": into})
        actions.write(project, "classes", class_id, None)


def _next_number(project: Project) -> int:
    return project.value("SELECT MAX(COALESCE(MAX(number), 0), 0) + 1 FROM classes")


def _color(number: int) -> str:
    rgb = colorsys.hsv_to_rgb((0.97 + number * GOLDEN_RATIO) % 1, 0.75, 0.95)
    return "#" + bytes(round(255 * each) for each in rgb).hex()
