"""The HTTP interface that the page uses. Masks travel as COCO RLE strings of the whole photo."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Path, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from owseg.app import classes, history, pictures
from owseg.app.assistant import Assistant
from owseg.app.editor import Editor
from owseg.app.edits import AnyEdit, Id
from owseg.app.exports import Exports
from owseg.app.project import Conflict, Project
from owseg.core.masks import Masks
from owseg.formats.writers import WRITERS
from owseg.formats.writing import VAL_SHARE

LONGEST_PAGE = 500
MOST_RENAMED = 10_000

PathId = Annotated[int, Path(ge=0, lt=2**53)]
Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]


class ClassFields(BaseModel):
    name: str | None = None
    color: str | None = Field(None, pattern=r"^#[0-9a-fA-F]{6}$")


class Renaming(BaseModel):
    id: Id
    class_id: Id | None = Field(alias="class")


class Renamings(BaseModel):
    changes: list[Renaming] = Field(max_length=MOST_RENAMED)


class ExportRequest(BaseModel):
    format: str
    val_share: float = VAL_SHARE
    key: str | None = Field(None, max_length=100)


def answer(content: Any, status: int = 200) -> Response:
    """Answer in ASCII JSON, which can also carry a file name that is not valid Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")


def _jpeg(content: bytes) -> Response:
    return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")


def project_routes(project: Project) -> APIRouter:
    router = APIRouter(prefix="/api")

    def summary(**more: int) -> Response:
        return answer(project.summary() | {"formats": list(WRITERS)} | more)

    @router.get("/ping")
    def ping() -> Response:
        return answer({"revision": project.value("SELECT revision FROM project")})

    @router.get("/project")
    def show() -> Response:
        return summary()

    @router.post("/classes")
    def add_class(fields: ClassFields) -> Response:
        name = classes.checked_name(fields.name or "")
        return summary(created=classes.add_class(project, name, fields.color))

    @router.patch("/classes/{class_id}")
    def change_class(class_id: PathId, fields: ClassFields) -> Response:
        name = None if fields.name is None else classes.checked_name(fields.name)
        classes.change_class(project, class_id, name, fields.color)
        return summary()

    @router.delete("/classes/{class_id}")
    def remove_class(class_id: PathId, into: Id | None = None) -> Response:
        classes.remove_class(project, class_id, into)
        return summary()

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
    def change(photo: PathId, edit: Annotated[AnyEdit, Body(discriminator="op")]) -> Response:
        try:
            return answer(editor.edit(photo, edit))
        except Conflict as conflict:
            return answer({"error": str(conflict), "photo": editor.view(photo)}, 409)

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
    def cutout(object_id: PathId) -> Response:
        photo, label = history.find_label(project, object_id)
        file = project.file(photo)
        assert file.size is not None
        return _jpeg(pictures.cutout(file, Masks((label.counts,), file.size)))

    @router.post("/rename")
    def rename(request: Renamings) -> Response:
        previous = history.rename(project, {each.id: each.class_id for each in request.changes})
        return answer({"undo": [{"id": each, "class": own} for each, own in previous.items()]})

    return router
