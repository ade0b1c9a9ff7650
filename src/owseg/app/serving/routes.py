"""The interface for other programs. Its docstrings and descriptions become the OpenAPI page."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from owseg.app.serving.names import classes_of, named
from owseg.app.serving.workers import PHOTOS_KEPT, Workers, check_photo, decoded, key_of
from owseg.app.web import answer
from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.measuring import ObjectFilter
from owseg.formats.coco.objects import coco_annotations
from owseg.formats.writing import Export, Picture
from owseg.model import Model, check_request

SECONDS_TO_SEND = 60
PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "description": "The bytes of an image file, such as a JPEG, PNG or TIFF.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class Writing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: str | None = Field(None, min_length=1, description="One category for every mask.")
    format: Literal["coco", "coco-polygons"] = Field("coco", description="RLE or polygons.")
    tolerance: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="How many pixels a polygon may stray. By default it follows the object's size.",
    )


class Predicting(Writing):
    proposals: int | None = Field(None, description="Give this many best masks, overlaps and all.")
    min_score: float | None = Field(None, description="Drop masks that score less, from 0 to 1.")
    tile: bool | int | None = Field(None, description="Always or never segment tiles too.")
    tile_size: int | None = Field(None, description="The tiles' long side. It implies `tile`.")
    one_owner: bool | None = Field(None, description="Give each pixel to its smallest mask.")
    min_area: float | None = Field(None, description="Drop objects with fewer pixels.")
    max_area: float | None = Field(None, description="Drop objects with more pixels.")
    drop_border: bool = Field(False, description="Drop objects that touch the photo's border.")


class PromptRequest(BaseModel):
    """Clicks, a box or both, in pixels of the upright photo."""

    model_config = ConfigDict(extra="forbid")

    points: list[tuple[float, float]] | None = Field(None, description="[x, y] of each click.")
    labels: list[int] | None = Field(
        None, description="1 for a click on the object, 0 for one off."
    )
    box: tuple[float, float, float, float] | None = Field(
        None, description="[left, top, right, bottom]."
    )


class CocoAnnotation(BaseModel):
    """An object, as in COCO."""

    id: int
    image_id: int = Field(description="Always 1.")
    category_id: int
    iscrowd: int = Field(description="Always 0.")
    score: float
    area: int
    bbox: list[float] = Field(description="[left, top, width, height].")
    segmentation: dict[str, Any] | list[list[float]] = Field(
        description="COCO's compressed RLE, whose `size` is [height, width], or polygons."
    )


class Category(BaseModel):
    id: int
    name: str


class CocoObjects(BaseModel):
    """Masks, best first, in the frame of the upright photo."""

    annotations: list[CocoAnnotation]
    categories: list[Category]


class KeptPhoto(BaseModel):
    id: str = Field(description="The SHA-256 of the file.")
    height: int
    width: int


class Refused(BaseModel):
    """400: a wrong option. 401: no token. 404: no such photo. 413: too large. 422: not a readable
    image. 503: too busy, so try again."""

    error: str


def program_routes(workers: Workers) -> APIRouter:
    router = APIRouter(prefix="/v1", responses={"4XX": {"model": Refused}})

    @router.post("/predict", response_model=CocoObjects, openapi_extra=PHOTO_BODY)
    async def predict(request: Request, options: Annotated[Predicting, Query()]) -> Response:
        """Segment one photo, as `owseg predict` does."""
        names = {"proposals", "min_score", "tile", "one_owner"}
        arguments = options.model_dump(include=names, exclude_none=True)
        if options.tile_size is not None:
            arguments["tile"] = options.tile_size
        wanted = ObjectFilter(options.min_area, options.max_area, options.drop_border)
        check_request(options.proposals, options.min_score, arguments.get("tile", False))
        with workers.admitting():
            content = await _photo(request)

            def work() -> Response:
                objects = workers.model.predict(decoded(content), **arguments)
                return _as_coco(objects[wanted.keeps(objects.masks)], workers.model, options)

            return await workers.run(work)

    @router.post("/photos", response_model=KeptPhoto, openapi_extra=PHOTO_BODY)
    async def keep_photo(request: Request) -> Response:
        """Encode a photo for clicks and boxes. Only the few that were used last are kept."""
        with workers.admitting():
            key = key_of(content := await _photo(request))
            image = workers.kept(key) or await workers.run(lambda: workers.keep(key, content), True)
        return answer({"id": key, "height": image.size[0], "width": image.size[1]})

    @router.post("/photos/{id}/prompt", response_model=CocoObjects)
    async def prompt(
        key: Annotated[str, Path(alias="id", description="What `/v1/photos` answered.")],
        prompt: PromptRequest,
        options: Annotated[Writing, Query()],
    ) -> Response:
        """Segment the one object that a prompt points to. The masks are its alternatives."""
        if not (image := workers.kept(key)):
            message = f"Only {PHOTOS_KEPT} photos are kept. Send this one to /v1/photos again."
            raise HTTPException(404, message)
        with workers.admitting():
            return await workers.run(
                lambda: _as_coco(image.prompt(**prompt.model_dump()), workers.model, options), True
            )

    return router


async def body_of(request: Request) -> bytes:
    """Read a body, without letting a client that stalls keep its place in the queue."""
    try:
        return await asyncio.wait_for(request.body(), SECONDS_TO_SEND)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, f"Send a request within {SECONDS_TO_SEND} seconds.") from error


async def _photo(request: Request) -> bytes:
    is_form = request.headers.get("content-type", "").startswith("multipart/")
    if is_form or not (content := await body_of(request)):
        raise UsageError("Send the image file itself as the body, as curl's --data-binary does.")
    await asyncio.to_thread(check_photo, content)  # A refusal does not wait in the queue.
    return content


def _as_coco(objects: Instances, model: Model, options: Writing) -> Response:
    objects, classes = named(objects, options.label), classes_of(model, options.label)
    export = Export(classes, tolerance=options.tolerance)
    picture = Picture(1, "1", "", objects, None)
    annotations = coco_annotations(picture, export, options.format == "coco-polygons", first_id=1)
    categories = [{"id": i, "name": export.stated_name(name)} for name, i in classes.items()]
    return answer({"annotations": annotations, "categories": categories})
