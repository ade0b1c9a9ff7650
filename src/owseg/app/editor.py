"""What the page does with one photo: opening it, and editing it."""

import os
import zlib
from collections.abc import Collection
from functools import partial
from typing import Any

from owseg.app import actions, history, photo_files
from owseg.app.assistant import Assistant, Prepared
from owseg.app.canvas import Canvas
from owseg.app.classes import typed_class
from owseg.app.edits import HAND_WORK, Add, AnyEdit, Name, Refine, SetState, Suggest
from owseg.app.history import Label
from owseg.app.pictures import read_photo
from owseg.app.project import ChangedPhoto, Conflict, Project
from owseg.app.suggester import Suggester, keeps_unnamed
from owseg.core.errors import InputError
from owseg.core.masks import Masks
from owseg.core.types import Size


class Editor:
    """Each method returns the photo as the page draws it. Any thread may call them."""

    def __init__(self, project: Project, assistant: Assistant) -> None:
        self._project, self._assistant = project, assistant

    def open(self, photo: int) -> dict[str, Any]:
        """Turn the background work to a photo, and renew its suggestions if it is untouched."""
        try:
            self._size(photo)
        except InputError as error:
            return self.view(photo) | {"problem": str(error)}
        self._assistant.turn_to(photo, history.takes_suggestions(self._project, photo))
        prepared, is_learning = self._assistant.prepared(photo), self._assistant.is_learning
        with self._project.transaction():
            is_wanted = history.takes_suggestions(self._project, photo)
            if prepared and is_wanted and not is_learning:
                history.suggest(self._project, photo, self._suggester(prepared).suggestions())
            # The assistant may have finished since it was asked, and then nothing is stored yet.
            return self.view(photo) | {"ready": bool(prepared) and not (is_wanted and is_learning)}

    def keep_labels(self, photo: int) -> dict[str, Any]:
        """Take a changed file for the photo that was labelled, as after retouching."""
        photo_files.keep_labels(self._project, photo)
        self._assistant.forget(photo)
        return self.open(photo)

    def edit(self, photo: int, edit: AnyEdit, answers: Collection[str]) -> dict[str, Any]:
        """Apply an edit to the revision that it was made on. It is on disk when this returns.

        The photo comes with the `action` that Undo takes back, unless nothing changed, the object
        that is now `selected`, and any `note` for the user.
        """
        project, prepared = self._project, self._assistant.prepared(photo)
        size = (0, 0) if isinstance(edit, SetState) else self._size(photo)
        if isinstance(edit, Add | Refine | Suggest):
            prepared = self._assistant.wait_for(photo)
        if isinstance(edit, Suggest):
            self._assistant.wait_for_fit()
        with project.transaction():
            row = project.photo(photo)
            if edit.key and edit.key == row["last_edit"]:
                action = actions.described(actions.next_undo(project, photo))
                return self.view(photo) | {"action": action, "selected": row["last_selected"]}
            if edit.revision != row["revision"]:
                raise Conflict("This photo was changed in another tab, so this edit was not made.")
            made = self._apply(photo, edit, self._canvas(photo, size, prepared, answers))
            query = "UPDATE photos SET last_edit = ?, last_selected = ? WHERE id = ?"
            project.run(query, edit.key if made["action"] else None, made["selected"], photo)
            project.run("UPDATE project SET last_photo = ?", photo)
            return self.view(photo) | made

    def view(self, photo: int) -> dict[str, Any]:
        project, fault = self._project, None
        try:
            project.file(photo).check()
        except InputError as error:
            fault = error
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
                "state": row["state"],
                "readable": bool(size[0]) and not fault,
                "changed": isinstance(fault, ChangedPhoto),
                "ready": bool(self._assistant.prepared(photo)) and not is_waiting and not fault,
                "problem": str(fault) if fault else self._assistant.problem(photo),
                "words": None
                if self._assistant.fit.examples
                else self._assistant.class_words.is_on,
                "undo": actions.described(actions.next_undo(project, photo)),
                "redo": actions.described(actions.next_redo(project, photo)),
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

    def _apply(self, photo: int, edit: AnyEdit, canvas: Canvas) -> dict[str, Any]:
        outcome = edit.outcome(canvas)
        with actions.recording(self._project, outcome.title) as action:
            if isinstance(edit, Name) and edit.name is not None:
                class_id = typed_class(self._project, edit.name)
                outcome = edit.model_copy(update={"class_id": class_id}).outcome(canvas)
            change = (
                outcome.change if isinstance(edit, SetState) else canvas.unstacked(outcome.change)
            )
            ids = history.record(self._project, photo, change)
        return {
            "action": actions.described(actions.find(self._project, action)),
            "selected": ids[0] if outcome.selects and ids else None,
            **({"note": outcome.note} if outcome.note else {}),
        }

    def _canvas(
        self, photo: int, size: Size, prepared: Prepared | None, answers: Collection[str]
    ) -> Canvas:
        project = self._project
        names = {row["id"]: row["name"] for row in project.run("SELECT id, name FROM classes")}
        return Canvas(
            size,
            history.labels_of(project, photo),
            names,
            answers,
            self._suggester(prepared),
            partial(self._hand_work, photo, size),
            wants_names=bool(names) or not keeps_unnamed(project),
        )

    def _suggester(self, prepared: Prepared | None) -> Suggester:
        assistant = self._assistant
        return Suggester(self._project, prepared, assistant.fit.examples, assistant.class_words)

    def _hand_work(self, photo: int, size: Size, object_id: int) -> Masks:
        flipped = actions.flipped_pixels(self._project, photo, object_id, HAND_WORK)
        return Masks(flipped, size).union()


def _drawn(labels: list[Label], size: Size) -> list[dict[str, Any]]:
    """Describe objects. Of an alternative mask there is only a checksum, for its picture's URL."""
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
                "alternatives": [zlib.crc32(each.encode()) for each in alternatives],
                "alternative": alternatives.index(counts),
            }
        )
    return drawn
