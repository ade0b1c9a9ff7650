"""Keeping a project's photos with their files, when these are added, moved, renamed or replaced."""

import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from owseg.app import actions
from owseg.app.pictures import read_photo
from owseg.app.project import IN_USE, PhotoFile, Project
from owseg.core.errors import UsageError
from owseg.core.identity import Identity
from owseg.core.progress import log
from owseg.core.storage.files import relative_path, replacing
from owseg.core.storage.layout import marked
from owseg.datasets.photo_paths import unpacked_folder

OWN_PHOTOS = "photos"


@dataclass(frozen=True)
class NewPhoto:
    """A photo by its path from a folder, with the id that a dataset gives it, if any."""

    folder: Path
    name: str
    number: int | None = None

    @property
    def path(self) -> Path:
        return self.folder / self.name


def add_files(project: Project, photos: Sequence[NewPhoto]) -> list[int]:
    """Return the id that each file has in the project, after adding those that are new.

    A photo whose file is missing or changed is looked for among them by its content.
    """
    photos = [_out_of_cache(project, each) for each in photos]
    known, lost = {}, []
    # Of two photos with one file, the one that is not removed counts.
    for (photo,) in project.run("SELECT id FROM photos ORDER BY state != 'removed', id"):
        if (file := project.file(photo)).size:
            project.identify(photo)
            file = project.file(photo)
        if file.path.is_file() and not file.is_changed():
            known[os.path.realpath(file.path)] = photo
        else:
            lost.append(file)
    real_paths = [os.path.realpath(each.path) for each in photos]
    given: dict[str, NewPhoto] = {}
    for real, each in zip(real_paths, photos, strict=True):
        given.setdefault(real, each)
    for real, photo in _moved(project, lost, given, known).items():
        if real in known:
            _give_way(project, known[real], photo)
        known[real] = _move(project, photo, given[real])
    for file in lost:
        real = os.path.realpath(project.file(file.id).path)
        if real not in known and renew_if_blank(project, file.id):
            known[real] = file.id
        query = "INSERT OR IGNORE INTO former_paths VALUES (?, ?)"
        project.run(query, _from_project(project, file.path), file.id)
    for real, each in given.items():
        known[real] = known.get(real) or _add(project, each)
    found = set(known.values())
    _report(project, [file for file in lost if file.id not in found])
    return [known[real] for real in real_paths]


def former_photos(project: Project, photo: int) -> list[int]:
    """List the other photos that once lay where this one lies."""
    query = "SELECT photo FROM former_paths WHERE path = ? AND photo != ?"
    path = _from_project(project, project.file(photo).path)
    return [row[0] for row in project.run(query, path, photo)]


def renew_if_blank(project: Project, photo: int) -> bool:
    """Take a changed file for the photo if no work was done on it, and tell whether that was so."""
    file = project.file(photo)
    if not file.is_changed() or not _is_blank(project, photo):
        return False
    with project.transaction():
        project.run("DELETE FROM objects WHERE photo = ?", photo)
        project.run(
            "UPDATE photos SET digest = NULL, stamp = NULL, height = NULL, width = NULL, "
            "suggestions = 'none', revision = revision + 1 WHERE id = ?",
            photo,
        )
    return True


def keep_labels(project: Project, photo: int) -> None:
    """Declare that a changed file still shows the photo that was labelled."""
    with project.transaction():
        file = project.file(photo)
        identity = Identity.of(file.path)
        read_photo(replace(file, identity=identity))  # This refuses another size.
        for (other,) in project.run("SELECT id FROM photos WHERE id != ?", photo):
            if (rival := project.file(other)).path != file.path or rival.is_changed():
                continue
            if _is_blank(project, other):
                project.run("UPDATE photos SET state = 'removed' WHERE id = ?", other)
            elif project.photo(other)["state"] != "removed":
                raise UsageError(f"{file.path} has been labelled anew. Remove that photo first.")
        project.set_identity(photo, identity)
        project.run("UPDATE photos SET revision = revision + 1 WHERE id = ?", photo)
        project.note_change()
        project.labels_version += 1


def _is_blank(project: Project, photo: int) -> bool:
    is_imported = project.photo(photo)["suggestions"] == "imported"
    return not is_imported and not actions.is_edited(project, photo)


def _candidates(
    project: Project, lost: list[PhotoFile], given: dict[str, NewPhoto], known: dict[str, int]
) -> dict[str, Identity]:
    """Identify the files that may hold a lost photo: new ones, and those that have no work yet.

    All new files are hashed if labels are at stake, since new tags change a JPEG's size. The others
    come last, and are hashed only if they have a lost photo's name or size.
    """
    hashed = [file for file in lost if file.identity.digest]
    names, sizes = {file.path.name for file in hashed}, {file.identity.file_size for file in hashed}
    in_use = _in_use(project)
    has_labels = any(file.id in in_use and not _is_blank(project, file.id) for file in hashed)
    files = {}
    for real in sorted(given, key=known.__contains__) if lost else ():
        path = given[real].path
        size = path.stat().st_size
        is_alike = path.name in names or size in sizes
        if real not in known:
            files[real] = Identity.of(path) if is_alike or has_labels else Identity(size)
        elif _is_blank(project, known[real]):
            if is_alike:
                project.identify(known[real])
            files[real] = replace(project.file(known[real]).identity, file_size=size)
    return files


def _moved(
    project: Project, lost: list[PhotoFile], given: dict[str, NewPhoto], known: dict[str, int]
) -> dict[str, int]:
    """Find lost photos among the given files, and return their ids by those files' real paths.

    Among files of the same content, the one whose path ends most alike wins. A photo that was never
    hashed needs a file of its name and size. If it has masks, that must be a new file, and the only
    such one.
    """
    files, in_use = _candidates(project, lost, given, known), _in_use(project)
    found: dict[str, int] = {}
    for depth in range(max((len(file.path.parts) for file in lost), default=0), -1, -1):
        paths: dict[Hashable, list[str]] = defaultdict(list)
        for real, identity in files.items():
            if real not in found:
                for key in (identity.digest, identity.file_size):
                    paths[key, given[real].path.parts[::-1][:depth]].append(real)
        wanted: dict[Hashable, list[PhotoFile]] = defaultdict(list)
        taken = set(found.values())
        for file in sorted(lost, key=lambda file: not file.identity.digest):
            if file.id not in taken and (depth or file.identity.digest):
                key = file.identity.digest or file.identity.file_size
                wanted[key, file.path.parts[::-1][:depth]].append(file)
        for group, photos in wanted.items():
            free = [real for real in paths[group] if real not in found]
            is_clear = len(photos) == 1 and sum(real not in known for real in free) == 1
            if photos[0].identity.digest or not any(file.size for file in photos) or is_clear:
                for real, file in zip(free, photos, strict=False):
                    # A duplicate that was set aside must not take the place of the one kept.
                    if real not in known or file.id in in_use:
                        found[real] = file.id
    return found


def _place(project: Project, photo: NewPhoto) -> list[bytes]:
    folder = photo.folder.resolve()
    return list(map(os.fsencode, [photo.name, str(folder), relative_path(folder, project.folder)]))


def _from_project(project: Project, path: Path) -> bytes:
    return os.fsencode(relative_path(Path(os.path.realpath(path)), project.folder))


def _move(project: Project, photo: int, new: NewPhoto) -> int:
    query = "UPDATE photos SET name = ?, folder = ?, relative_folder = ? WHERE id = ?"
    project.run(query, *_place(project, new), photo)
    if project.file(photo).size:
        project.identify(photo)
    return photo


def _give_way(project: Project, blank: int, photo: int) -> None:
    """Delete a photo without work, whose file has turned out to hold another of the project."""
    for table in ("objects", "imported", "former_paths"):
        project.run(f"DELETE FROM {table} WHERE photo = ?", blank)
    project.run("DELETE FROM photos WHERE id = ?", blank)
    project.run("UPDATE project SET last_photo = ? WHERE last_photo = ?", photo, blank)


def _add(project: Project, photo: NewPhoto) -> int:
    number = photo.number
    if number is None or project.run("SELECT 1 FROM photos WHERE number = ?", number):
        number = project.value("SELECT COALESCE(MAX(number), 0) + 1 FROM photos")
    columns = "number, name, folder, relative_folder, file_size"
    values = number, *_place(project, photo), photo.path.stat().st_size
    project.run(f"INSERT INTO photos ({columns}) VALUES (?, ?, ?, ?, ?)", *values)
    return project.value("SELECT last_insert_rowid()")


def _out_of_cache(project: Project, photo: NewPhoto) -> NewPhoto:
    """Copy an embedded photo into the project, since the cache that holds it may be deleted."""
    if not photo.path.is_relative_to(cache := unpacked_folder()):
        return photo
    name = "/".join(photo.path.relative_to(cache).parts[1:])
    home = marked(project.folder / OWN_PHOTOS)
    for copy in (NewPhoto(home / str(i), name, photo.number) for i in count(1)):
        if not copy.path.exists():
            with replacing(copy.path) as scratch:
                shutil.copyfile(photo.path, scratch)
        if filecmp.cmp(copy.path, photo.path, shallow=False):
            break
    return copy


def _in_use(project: Project) -> set[int]:
    return {row[0] for row in project.run(f"SELECT id FROM photos WHERE {IN_USE}")}


def _report(project: Project, lost: list[PhotoFile]) -> None:
    in_use = _in_use(project)
    if lost := [file for file in lost if file.id in in_use]:
        log.warning(
            f"{len(lost)} photos, such as {lost[0].path}, are missing or have changed, and are not "
            "exported. If they have moved, name their new folder as `sources`."
        )
