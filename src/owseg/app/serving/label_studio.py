"""The routes of a Label Studio ML backend: masks for whole tasks, and for clicks and boxes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from statistics import fmean
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException

from owseg.app.serving.label_studio_interface import Interface
from owseg.app.serving.label_studio_photos import LabelStudio
from owseg.app.serving.names import named
from owseg.app.serving.routes import body_of
from owseg.app.serving.workers import Workers, decoded
from owseg.app.web import answer
from owseg.core.errors import InputError, OwsegError, UsageError
from owseg.core.instances import Instances
from owseg.core.progress import log

MOST_TASKS_AT_ONCE = 8
"""Label Studio waits 100 seconds for a batch of any size. If it gets an answer for only one task
of a batch, it asks for each task alone."""


class StudioTask(BaseModel):
    id: int = 0
    data: dict[str, Any]


class Shape(BaseModel):
    """A click, or with a size a box, in percent of the photo."""

    x: float | None = None
    y: float | None = None
    width: float = 0
    height: float | None = None
    keypointlabels: list[str] = []
    rectanglelabels: list[str] = []
    labels: list[str] = []


class Drawn(BaseModel):
    """A region that a person drew with a smart tool. An Alt-click is not positive."""

    value: Shape
    is_positive: bool = True


class Context(BaseModel):
    result: list[Drawn] = []


class Parameters(BaseModel):
    context: Context | None = None


class Asking(BaseModel):
    tasks: list[StudioTask]
    label_config: str
    params: Parameters = Parameters()


class Setup(BaseModel):
    label_config: str = Field(alias="schema")
    access_token: str | None = None


class Backend:
    """Answers Label Studio. Any thread may call it."""

    def __init__(self, workers: Workers, studio: LabelStudio | None) -> None:
        self._workers, self._studio = workers, studio
        self._has_own_key = bool(studio and studio.key)
        self.version = f"owseg-{workers.model.digest}"

    @property
    def studio(self) -> LabelStudio:
        if not self._studio:
            raise UsageError("To serve Label Studio, give its address as `label_studio`.")
        return self._studio

    def set_up(self, setup: Setup) -> None:
        Interface.parse(setup.label_config)
        studio = self.studio
        if not self._has_own_key:  # This is a legacy token, which a server may have switched off.
            studio.key = setup.access_token

    def for_task(self, task: StudioTask, interface: Interface) -> dict[str, Any]:
        photo = decoded(self.studio.photo(_address(task, interface), task.id))
        return self._prediction(named(self._workers.model.predict(photo)), interface)

    def for_prompt(
        self, task: StudioTask, interface: Interface, drawn: list[Drawn]
    ) -> dict[str, Any]:
        key = f"{task.id} {(address := _address(task, interface))}"
        if not (image := self._workers.kept(key)):
            image = self._workers.keep(key, self.studio.photo(address, task.id))
        height, width = image.size
        points, labels, box, chosen = [], [], None, None
        for region in drawn:
            if (shape := region.value).x is None or shape.y is None:
                continue
            x, y = shape.x * width / 100, shape.y * height / 100
            if shape.height is None:
                points.append((min(max(x, 0), width), min(max(y, 0), height)))
                labels.append(int(region.is_positive))
            else:
                box = (x, y, x + shape.width * width / 100, y + shape.height * height / 100)
            if region.is_positive:
                chosen = [*shape.keypointlabels, *shape.rectanglelabels, *shape.labels, chosen][0]
        if not box and not any(labels):
            return self._prediction(named(Instances.empty(image.size)), interface)
        best = image.prompt(box=box, points=points or None, labels=labels or None)[:1]
        is_offered = chosen and interface.label_for(chosen)
        return self._prediction(named(best, chosen if is_offered else None), interface)

    def _prediction(self, objects: Instances, interface: Interface) -> dict[str, Any]:
        regions = interface.regions(objects) if len(objects) else []
        score = fmean(each["score"] for each in regions) if regions else 0
        return {"model_version": self.version, "score": score, "result": regions}


def label_studio_routes(workers: Workers, studio: LabelStudio | None) -> APIRouter:
    router, backend = APIRouter(include_in_schema=False), Backend(workers, studio)

    @router.post("/setup")
    def set_up(setup: Setup) -> Response:
        with _logging_refusals():
            backend.set_up(setup)
        return answer({"model_version": backend.version})

    @router.post("/webhook")
    def take_notice() -> Response:
        """Label Studio reports each event to a backend, from which this one learns nothing."""
        return answer({})

    @router.post("/predict")
    async def predict(request: Request) -> Response:
        with workers.admitting(), _logging_refusals():
            try:
                asking = Asking.model_validate_json(await body_of(request))
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from error
            interface, tasks = Interface.parse(asking.label_config), asking.tasks
            if tasks and (drawn := asking.params.context and asking.params.context.result):
                work = partial(backend.for_prompt, tasks[0], interface, drawn)
                return answer({"results": [await workers.run(work, is_click=True)]})
            if len(tasks) == 1:
                result = await workers.run(partial(backend.for_task, tasks[0], interface))
                return answer({"results": [result]})
            if len(tasks) > MOST_TASKS_AT_ONCE:
                tasks = tasks[:1]
            results = await asyncio.gather(*(or_nothing(task, interface) for task in tasks))
            return answer({"results": results})

    async def or_nothing(task: StudioTask, interface: Interface) -> Any:
        """A task that fails gets an empty list of predictions, and so can be tried again."""
        with suppress(OwsegError, HTTPException), _logging_refusals():
            return await workers.run(partial(backend.for_task, task, interface))
        return []

    return router


@contextmanager
def _logging_refusals() -> Iterator[None]:
    """Label Studio shows only the status of a refusal, so its cause is logged here."""
    try:
        yield
    except (OwsegError, HTTPException) as error:
        log.warning(f"Label Studio's request failed: {error}")
        raise


def _address(task: StudioTask, interface: Interface) -> str:
    # Label Studio stores an uploaded photo under this key until the interface has named one.
    address = task.data.get(interface.field, task.data.get("$undefined$"))
    if not isinstance(address, str):
        raise InputError(f"Task {task.id} has no photo's address under {interface.field!r}.")
    return address
