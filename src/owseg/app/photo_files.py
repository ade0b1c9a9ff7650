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
    for (photo,) in project.run("SELECT id FROM photos"):
        if (file := project.file(photo)).size:
            project.identify(photo)
            file = project.file(photo)
        if file.path.is_file() and not file.is_changed():
            known[os.path.realpath(file.path)] = photo
        else:
            lost.append(file)
    real_paths = [os.path.realpath(each.path) for each in photos]
    new: dict[str, NewPhoto] = {}
    for real, each in zip(real_paths, photos, strict=True):
        if real not in known:
            new.setdefault(real, each)
    for real, photo in _moved(lost, new).items():
        known[real] = _move(project, photo, new.pop(real))
    replaced = {}
    for file in lost:
        replaced[real := os.path.realpath(project.file(file.id).path)] = file.id
        if real not in known and renew_if_blank(project, file.id):
            known[real] = file.id
    for real, each in new.items():
        known[real] = known.get(real) or _add(project, each, replaced.get(real))
    found = set(known.values())
    _report(project, [file for file in lost if file.id not in found])
    return [known[real] for real in real_paths]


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
        for (other,) in project.run("SELECT id FROM photos WHERE replaces = ?", photo):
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


def _moved(lost: list[PhotoFile], new: dict[str, NewPhoto]) -> dict[str, int]:
    """Find lost photos among new files, and return their ids by those files' real paths.

    Among files of the same content, the one whose path ends most alike wins. A photo that was never
    hashed needs a file of its name and size, and is left alone if that choice is not clear.
    """
    hashed = [file for file in lost if file.identity.digest]
    names, sizes = {file.path.name for file in hashed}, {file.identity.file_size for file in hashed}
    files = {}
    for real, photo in new.items() if lost else ():
        size = photo.path.stat().st_size
        is_candidate = photo.path.name in names or size in sizes
        files[real] = Identity.of(photo.path) if is_candidate else Identity(size)
    found: dict[str, int] = {}
    for depth in range(max((len(file.path.parts) for file in lost), default=0), -1, -1):
        paths: dict[Hashable, list[str]] = defaultdict(list)
        for real, identity in files.items():
            if real not in found:
                for key in (identity.digest, identity.file_size):
                    paths[key, new[real].path.parts[::-1][:depth]].append(real)
        wanted: dict[Hashable, list[PhotoFile]] = defaultdict(list)
        taken = set(found.values())
        for file in sorted(lost, key=lambda file: not file.identity.digest):
            if file.id not in taken and (depth or file.identity.digest):
                key = file.identity.digest or file.identity.file_size
                wanted[key, file.path.parts[::-1][:depth]].append(file)
        for group, photos in wanted.items():
            free = [real for real in paths[group] if real not in found]
            if photos[0].identity.digest or not photos[0].size or len(photos) == len(free) == 1:
                found |= {real: file.id for real, file in zip(free, photos, strict=False)}
    return found


def _place(project: Project, photo: NewPhoto) -> list[bytes]:
    folder = photo.folder.resolve()
    return list(map(os.fsencode, [photo.name, str(folder), relative_path(folder, project.folder)]))


def _move(project: Project, photo: int, new: NewPhoto) -> int:
    query = "UPDATE photos SET name = ?, folder = ?, relative_folder = ? WHERE id = ?"
    project.run(query, *_place(project, new), photo)
    if project.file(photo).size:
        project.identify(photo)
    return photo


def _add(project: Project, photo: NewPhoto, replaces: int | None) -> int:
    number = photo.number
    if number is None or project.run("SELECT 1 FROM photos WHERE number = ?", number):
        number = project.value("SELECT COALESCE(MAX(number), 0) + 1 FROM photos")
    columns = "number, name, folder, relative_folder, file_size, replaces"
    values = number, *_place(project, photo), photo.path.stat().st_size
    project.run(f"INSERT INTO photos ({columns}) VALUES (?, ?, ?, ?, ?, ?)", *values, replaces)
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


def _report(project: Project, lost: list[PhotoFile]) -> None:
    in_use = {row[0] for row in project.run(f"SELECT id FROM photos WHERE {IN_USE}")}
    if lost := [file for file in lost if file.id in in_use]:
        log.warning(
            f"{len(lost)} photos, such as {lost[0].path}, are missing or have changed, and are not "
            "exported. If they have moved, name their new folder as `sources`."
        )
