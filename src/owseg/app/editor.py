"""What the page does with one photo: opening it, and editing it."""

import os
from functools import partial
from typing import Any

from owseg.app import actions, history, photo_files
from owseg.app.assistant import Assistant, Prepared
from owseg.app.classes import give_class
from owseg.app.edits import Add, AnyEdit, Canvas, Refine, Travel
from owseg.app.history import Label
from owseg.app.pictures import read_photo
from owseg.app.project import ChangedPhoto, Conflict, Project
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED
from owseg.naming.described import described


class Editor:
    """Each method returns the photo as the page draws it. Any thread may call them."""

    def __init__(self, project: Project, assistant: Assistant) -> None:
        self._project, self._assistant = project, assistant

    def open(self, photo: int) -> dict[str, Any]:
        """Turn the background work to a photo, and renew its suggestions if it is untouched."""
        try:
            self._size(photo)
        except InputError as error:
            is_changed = isinstance(error, ChangedPhoto)
            return self.view(photo) | {"problem": str(error), "changed": is_changed}
        self._assistant.turn_to(photo, history.takes_suggestions(self._project, photo))
        prepared, is_learning = self._assistant.prepared(photo), self._assistant.is_learning
        with self._project.transaction():
            is_wanted = history.takes_suggestions(self._project, photo)
            if prepared and is_wanted and not is_learning:
                history.suggest(self._project, photo, self._suggestions(prepared))
            # The assistant may have finished since it was asked, and then nothing is stored yet.
            return self.view(photo) | {"ready": bool(prepared) and not (is_wanted and is_learning)}

    def keep_labels(self, photo: int) -> dict[str, Any]:
        """Take a changed file for the photo that was labelled, as after retouching."""
        photo_files.keep_labels(self._project, photo)
        self._assistant.forget(photo)
        return self.open(photo)

    def edit(self, photo: int, edit: AnyEdit) -> dict[str, Any]:
        """Apply an edit to the revision that it was made on. It is on disk when this returns."""
        size = self._size(photo)
        if isinstance(edit, Add | Refine):
            prepared: Prepared | None = self._assistant.wait_for(photo)
        else:
            prepared = self._assistant.prepared(photo)
        with self._project.transaction():
            row = self._project.photo(photo)
            if edit.key and edit.key == row["last_edit"]:
                return self.view(photo) | {"selected": row["last_selected"]}
            if edit.revision != row["revision"]:
                raise Conflict("This photo was changed in another tab, so this edit was not made.")
            selected = self._apply(photo, edit, size, prepared)
            query = "UPDATE photos SET last_edit = ?, last_selected = ? WHERE id = ?"
            self._project.run(query, edit.key, selected, photo)
            self._project.run("UPDATE project SET last_photo = ?", photo)
            return self.view(photo) | {"selected": selected}

    def view(self, photo: int) -> dict[str, Any]:
        project = self._project
        with project.transaction():
            row, labels = project.photo(photo), list(history.labels_of(project, photo).values())
            size = (row["height"] or 0, row["width"] or 0)
            is_waiting = history.takes_suggestions(project, photo) and row["suggestions"] == "none"
            return {
                "id": photo,
                "name": os.fsdecode(row["name"]),
                "height": size[0],
                "width": size[1],
                **project.place(photo),
                "next_todo": next(iter(project.unfinished_after(photo, 1)), None),
                "revision": row["revision"],
                "finished": bool(row["is_finished"]),
                "ready": bool(self._assistant.prepared(photo)) and not is_waiting,
                "problem": self._assistant.problem(photo),
                "can_undo": bool(actions.next_undo(project, photo)),
                "can_redo": bool(actions.next_redo(project, photo)),
                "objects": _drawn(labels, size),
            }

    def _size(self, photo: int) -> Size:
        """Return a photo's size, after checking that its file is still that photo."""
        if photo_files.renew_if_blank(self._project, photo):
            self._assistant.forget(photo)
        (file := self._project.file(photo)).check()
        if not (size := file.size):
            pixels = read_photo(file)
            self._project.set_size(photo, size := (pixels.height, pixels.width))
        return size

    def _apply(
        self, photo: int, edit: AnyEdit, size: Size, prepared: Prepared | None
    ) -> int | None:
        """Return the id of the object that the edit made or changed, if there is just one."""
        if isinstance(edit, Travel):
            is_undo = edit.op == "undo"
            if action := (actions.next_undo if is_undo else actions.next_redo)(
                self._project, photo
            ):
                actions.set_undone(self._project, action.id, is_undo)
            return None
        labels, guess = history.labels_of(self._project, photo), partial(self._guess, prepared)
        change = edit.change(Canvas(size, labels, prepared.image if prepared else None, guess))
        keeps_state = change.state in (None, self._project.photo(photo)["state"])
        if not change.stored and not change.deleted and keeps_state:
            return getattr(edit, "id", None)
        ids = history.record(self._project, photo, change)
        return ids[0] if len(ids) == 1 and change.state is None else None

    def _suggestions(self, prepared: Prepared) -> list[Label]:
        if examples := self._assistant.fit.examples:
            found = examples.objects(prepared.proposals)
            assert found.categories is not None
            classes = self._existing(found.categories.tolist())
        else:
            found = prepared.objects
            classes = self._classes_named_by_model(found)
        assert found.scores is not None
        described = zip(found.masks.counts, classes, found.scores.tolist(), strict=True)
        return [Label(counts, own, False, score=score) for counts, own, score in described]

    def _guess(self, prepared: Prepared | None, mask: Masks) -> int | None:
        if prepared and (examples := self._assistant.fit.examples):
            descriptors = described(prepared.image, Instances.from_masks(mask)).descriptors
            return self._existing(examples.names(descriptors).tolist())[0]
        return self._existing([""])[0]

    def _existing(self, guesses: list[str]) -> list[int | None]:
        """Turn the examples' names into class ids. The only class of a project needs no guess."""
        ids = {str(row["id"]): row["id"] for row in self._project.run("SELECT id FROM classes")}
        only = next(iter(ids.values())) if len(ids) == 1 else None
        return [ids.get(guess, only) for guess in guesses]

    def _classes_named_by_model(self, found: Instances) -> list[int | None]:
        """A model that was trained on named classes brings them into the project."""
        if found.categories is None or set(found.categories) <= {UNNAMED}:
            return self._existing([""] * len(found))
        return [give_class(self._project, each) for each in found.categories.tolist()]


def _drawn(labels: list[Label], size: Size) -> list[dict[str, Any]]:
    masks, drawn = Masks(tuple(label.counts for label in labels), size), []
    for label, box, area in zip(labels, masks.boxes(), masks.areas(), strict=True):
        counts = label.counts.decode()
        alternatives = label.prompt.alternatives if label.prompt else [counts]
        drawn.append(
            {
                "id": label.id,
                "state": "accepted" if label.is_accepted else "suggested",
                "class": label.class_id,
                "score": label.score,
                "crowd": label.is_crowd,
                "box": box.tolist(),
                "area": int(area),
                "counts": counts,
                "points": label.prompt.points if label.prompt else [],
                "alternatives": len(alternatives),
                "alternative": alternatives.index(counts),
            }
        )
    return drawn
