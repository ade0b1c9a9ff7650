"""The HTTP interface that the page uses. Masks travel as COCO RLE strings of the whole photo."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Header, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from owseg.app import actions, classes, history, pictures
from owseg.app.assistant import Assistant
from owseg.app.editor import Editor
from owseg.app.edits import AnyEdit, Id
from owseg.app.exports import Exports
from owseg.app.project import Conflict, NotFound, Project
from owseg.app.questions import Question, ask, counted
from owseg.app.web import answer
from owseg.core.masks import Masks
from owseg.formats.writers import WRITERS
from owseg.formats.writing import VAL_SHARE

LONGEST_PAGE = 500
MOST_CHOSEN = 10_000

PathId = Annotated[int, Path(ge=0, lt=2**53)]
Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]
Answers = Annotated[str, Header(alias="X-Owseg-Answers")]
"""The codes of the user's answers to the questions about a request, with commas between them."""


class ClassFields(BaseModel):
    name: str | None = None
    color: str | None = Field(None, pattern=r"^#[0-9a-fA-F]{6}$")


class ChosenObjects(BaseModel):
    """For a renaming, with a class or with a typed name, which may be new."""

    ids: list[Id] = Field(max_length=MOST_CHOSEN)
    class_id: Id | None = Field(None, alias="class")
    name: str | None = None


class ExportRequest(BaseModel):
    format: str
    val_share: float = VAL_SHARE
    key: str | None = Field(None, max_length=100)


def _jpeg(content: bytes) -> Response:
    return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")


def _refusal(project: Project, conflict: Conflict, **more: Any) -> Response:
    if isinstance(conflict, Question):
        revision = project.value("SELECT revision FROM project")
        more["question"] = {"answers": conflict.answers, "ids": conflict.ids, "revision": revision}
    return answer({"error": str(conflict), **more}, 409)


def _acted(project: Project, work: Callable[[], dict[str, Any]]) -> Response:
    """Do what the user asked for, and answer with the `action` that Undo takes back, if any."""
    try:
        with project.transaction():
            # An action's id is the revision that it raises the project to.
            following = project.value("SELECT revision + 1 FROM project")
            result = work()
            return answer(result | {"action": actions.described(actions.find(project, following))})
    except Conflict as conflict:
        return _refusal(project, conflict)


def project_routes(project: Project) -> APIRouter:
    router = APIRouter(prefix="/api")

    def summary() -> dict[str, Any]:
        has_video = project.value("SELECT 1 FROM photos WHERE frame IS NOT NULL LIMIT 1")
        formats = [name for name, kind in WRITERS.items() if has_video or not kind.is_per_video]
        return project.summary() | {"formats": formats}

    @router.get("/ping")
    def ping() -> Response:
        return answer({"revision": project.value("SELECT revision FROM project")})

    @router.get("/project")
    def show() -> Response:
        return answer(summary())

    @router.post("/actions/{action}/{way}")
    def travel(action: PathId, way: Literal["undo", "redo"]) -> Response:
        actions.set_undone(project, action, way == "undo")
        return answer({})

    @router.post("/classes")
    def add_class(fields: ClassFields) -> Response:
        return _acted(
            project, lambda: {"chosen": classes.typed_class(project, fields.name or "")} | summary()
        )

    @router.patch("/classes/{class_id}")
    def change_class(class_id: PathId, fields: ClassFields, answers: Answers = "") -> Response:
        """Giving a class another's name merges the two."""
        name = None if fields.name is None else classes.checked_name(fields.name)

        def change() -> dict[str, Any]:
            if (other := classes.find_alike(project, name or "")) in (None, class_id):
                classes.change_class(project, class_id, name, fields.color)
            else:
                names = [classes.name_of(project, each) for each in (class_id, other)]
                text = "There is a class “{1}” already. Merge “{0}” into it?".format(*names)
                ask(answers.split(","), text, {"merge": "Merge the classes"})
                classes.remove_class(project, class_id, other)
            return summary()

        return _acted(project, change)

    @router.delete("/classes/{class_id}")
    def remove_class(class_id: PathId, answers: Answers = "") -> Response:
        def remove() -> dict[str, Any]:
            name = classes.name_of(project, class_id)
            query = "SELECT COUNT(*) FROM objects WHERE class = ? AND is_accepted"
            if count := project.value(query, class_id):
                text = f"Delete “{name}”? Its {counted(count, 'object')} will have no name."
                ask(answers.split(","), text, {"delete": "Delete the class"})
            classes.remove_class(project, class_id, None)
            return summary()

        return _acted(project, remove)

    return router


def export_routes(project: Project) -> APIRouter:
    router, exports = APIRouter(prefix="/api"), Exports(project)

    @router.post("/export")
    def write(request: ExportRequest) -> Response:
        """Answer 202 while an export with a key is under way. The same request then asks again."""
        done = exports.write(request.format, request.val_share, request.key)
        return answer(done) if done else answer({"writing": True}, 202)

    @router.get("/exports")
    def earlier() -> Response:
        return answer({"exports": exports.listed()})

    @router.get("/exports/{name}.zip")
    def download(name: str) -> Response:
        pieces = exports.zipped(name)
        headers = {"Content-Disposition": f'attachment; filename="{name}.zip"'}
        return StreamingResponse(pieces, 200, headers, "application/zip")

    return router


def photo_routes(project: Project, assistant: Assistant) -> APIRouter:
    router, editor = APIRouter(prefix="/api/photos"), Editor(project, assistant)

    @router.get("")
    def gallery(
        status: Literal["all", "todo", "finished", "skipped", "removed"] = "all",
        class_id: Annotated[Id | None, Query(alias="class")] = None,
        offset: Id = 0,
        limit: Limit = 60,
    ) -> Response:
        return answer(project.gallery(status, class_id, offset, limit))

    @router.post("/words")
    def use_words(is_on: Annotated[bool, Body(alias="on", embed=True)]) -> Response:
        """Let the class names suggest names. The first time, this waits for a download."""
        assistant.class_words.switch(is_on)
        return answer({})

    @router.get("/{photo}")
    def show(photo: PathId) -> Response:
        return answer(editor.view(photo))

    @router.get("/{photo}/image")
    def image(photo: PathId, size: Literal["thumb", "screen", "full"] = "screen") -> Response:
        if size == "screen" and (prepared := assistant.prepared(photo)):
            return _jpeg(prepared.screen)
        return _jpeg(pictures.picture(project.file(photo), size))

    @router.post("/{photo}/open")
    def open_photo(photo: PathId) -> Response:
        return answer(editor.open(photo))

    @router.post("/{photo}/keep-labels")
    def keep_labels(photo: PathId) -> Response:
        return answer(editor.keep_labels(photo))

    @router.post("/{photo}/edits")
    def change(
        photo: PathId,
        edit: Annotated[AnyEdit, Body(discriminator="op")],
        answers: Answers = "keep-stacked",  # A script sends no answers, and means what it draws.
    ) -> Response:
        try:
            return answer(editor.edit(photo, edit, answers.split(",")))
        except Conflict as conflict:
            return _refusal(project, conflict, photo=editor.view(photo))

    return router


def object_routes(project: Project) -> APIRouter:
    router = APIRouter(prefix="/api/objects")

    @router.get("")
    def grid(
        class_id: Annotated[str, Query(alias="class", pattern=r"^(none|[0-9]{1,15})$")],
        offset: Id = 0,
        limit: Limit = 100,
    ) -> Response:
        wanted = None if class_id == "none" else int(class_id)
        return answer(project.accepted(wanted, offset, limit))

    @router.get("/{object_id}/cutout")
    def cutout(object_id: PathId, alternative: Id | None = None) -> Response:
        """Show an object with its mask, or with another that the model offered for it."""
        photo, label = history.find_label(project, object_id)
        file, counts = project.file(photo), label.counts
        if alternative is not None:
            if not label.prompt or alternative >= len(label.prompt.alternatives):
                raise NotFound("That object has no such alternative.")
            counts = label.prompt.alternatives[alternative].encode()
        assert file.size is not None
        return _jpeg(pictures.cutout(file, Masks((counts,), file.size)))

    @router.post("/rename")
    def rename(chosen: ChosenObjects) -> Response:
        def change() -> dict[str, Any]:
            objects, class_id = counted(len(chosen.ids), "object"), chosen.class_id
            with actions.recording(project, f"Rename {objects}"):
                if chosen.name is not None:
                    class_id = classes.typed_class(project, chosen.name)
                history.rename(project, chosen.ids, class_id)
            return {
                "note": f"{objects} moved to {classes.name_of(project, class_id) or 'No name'}."
            }

        return _acted(project, change)

    @router.post("/delete")
    def delete(chosen: ChosenObjects) -> Response:
        def change() -> dict[str, Any]:
            objects = counted(len(chosen.ids), "object")
            with actions.recording(project, f"Delete {objects}"):
                history.delete(project, chosen.ids)
            return {"note": f"{objects} deleted."}

        return _acted(project, change)

    return router
