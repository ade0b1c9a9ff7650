"""Segmenting many photos into the journal, several at a time.

Each worker thread reads a batch, runs the network on it and draws its pictures, so these steps
overlap across workers. The calling thread decodes video frames, and writes the results in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from PIL import Image

from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options
from owseg.api.prediction.plan import Plan, Task
from owseg.core.distributed import shard
from owseg.core.errors import OwsegError
from owseg.core.images import ImageLike, read_image
from owseg.core.instances import Instances
from owseg.core.output import OutputFolder
from owseg.core.parallel import in_threads
from owseg.core.progress import log, track
from owseg.datasets.media import Photos, Source, content_hash, stamp_of
from owseg.inference.memory import trim_heap
from owseg.inference.model import Model
from owseg.viewer.page import draw_pictures, save_files
from owseg.viewer.panels import Panels

PHOTOS_BETWEEN_TRIMS = 16


@dataclass(frozen=True)
class Result:
    """An image's objects, its line of the journal without them, and its pictures by file name."""

    objects: Instances
    about: dict[str, Any]
    files: dict[str, bytes]


Input = tuple[Task, ImageLike | OwsegError]


class Segmenter:
    """Does this rank's shard of a plan.

    Attributes:
        failures: a message for each image that could not be read, by its name.
    """

    def __init__(self, model: Model, options: Options, photos: Photos, plan: Plan) -> None:
        self._options, self._photos, self._tasks = options, photos, shard(plan.tasks)
        self._sources: Mapping[str, Source] = plan.sources(photos)
        self._model, self._workers = model, 1
        self.failures: dict[str, str] = {}

    def run(self, output: OutputFolder, journal: Journal) -> None:
        with closing(in_threads(self._process, self._batches(), self._workers)) as batches:
            results = chain.from_iterable(batches)
            for done, task in enumerate(track(self._tasks, "Segmenting"), start=1):
                result = next(results)
                if isinstance(result, OwsegError):
                    log.warning(f"Skipped: {result}")
                    self.failures[task.name] = str(result)
                    continue
                with output.writing() as staging:
                    save_files(staging, result.files)
                journal.add(result.about, result.objects)
                if done % PHOTOS_BETWEEN_TRIMS == 0:
                    trim_heap()

    def _batches(self) -> Iterator[list[Input]]:
        return ([(task, self._decoded(task))] for task in self._tasks)

    def _decoded(self, task: Task) -> ImageLike | OwsegError:
        try:
            return self._photos.decoded(self._sources[task.name])
        except OwsegError as error:
            return error

    def _process(self, batch: Sequence[Input]) -> list[Result | OwsegError]:
        # Versions are taken first: a file that changes meanwhile is then done again on resuming.
        versions = [self._version(task) for task, _ in batch]
        photos = [_read(image) for _, image in batch]
        answers = iter(self._segment([p for p in photos if isinstance(p, Image.Image)]))
        return [
            photo if isinstance(photo, OwsegError) else _drawn(task, version, photo, *next(answers))
            for (task, _), version, photo in zip(batch, versions, photos, strict=True)
        ]

    def _version(self, task: Task) -> dict[str, str | None]:
        source = self._sources[task.name]
        return {"stamp": stamp_of(source), "sha256": content_hash(source)}

    def _segment(self, photos: list[Image.Image]) -> list[tuple[Instances, Panels | None]]:
        model, options = self._model, self._options
        limits = (options.proposals, options.min_score)
        manner: dict[str, Any] = {"tile": options.tile, "one_owner": options.one_owner}
        count = None if options.tile else options.proposals
        return [
            (
                model.predict(p, *limits, **manner),
                model.stages(p, count) if options.stages else None,
            )
            for p in photos
        ]


def _read(image: ImageLike | OwsegError) -> Image.Image | OwsegError:
    try:
        return image if isinstance(image, OwsegError) else read_image(image)
    except OwsegError as error:
        return error


def _drawn(
    task: Task,
    version: Mapping[str, str | None],
    photo: Image.Image,
    objects: Instances,
    stages: Panels | None,
) -> Result:
    files, page = draw_pictures(task.number, task.picture, photo, objects, stages)
    about = {"name": task.name, "picture": task.picture, **version, "page": page}
    return Result(objects, about, files)
