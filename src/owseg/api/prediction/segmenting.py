"""Segmenting many photos into the journal, several at a time.

Each worker thread reads a batch, runs the network on it and draws its pictures, so these steps
overlap across workers. The calling thread decodes video frames, and writes the results in order.
In tracking it also runs the network, since each frame needs the one before, and the workers draw.
"""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

from PIL import Image

from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options
from owseg.api.prediction.plan import Task, WorkPlan
from owseg.core.distributed import process_rank, shard, world_size
from owseg.core.errors import OwsegError
from owseg.core.images import ImageLike, read_image
from owseg.core.instances import Instances
from owseg.core.memory import trim_heap
from owseg.core.parallel import in_threads
from owseg.core.progress import log, track
from owseg.core.storage.layout import FRAMES, MARKER
from owseg.core.storage.output import OutputFolder
from owseg.datasets.media import ImageSource, Photos, content_hash, stamp_of
from owseg.datasets.sequences import sequence_of
from owseg.datasets.video import Frame
from owseg.model import Model
from owseg.viewer.page import draw_pictures, save_files
from owseg.viewer.panels import Panels
from owseg.viewer.sheets import as_jpeg

MOST_WORKERS = 4
"""Each holds a batch in memory. Further cores go to the threads within each network call."""

BATCHES_ON_A_GPU = 2
"""While one batch's masks are selected on the host, the next keeps the GPU busy."""

PHOTOS_BETWEEN_TRIMS = 16
FRAME_QUALITY = 95


@dataclass(frozen=True)
class Segmented:
    """An image's objects, its line of the journal without them, and its pictures by file name."""

    objects: Instances
    about: dict[str, Any]
    files: dict[str, bytes]


Input = tuple[Task, ImageLike | OwsegError]
Version = Mapping[str, str | None]
TrackedFrame = tuple[Task, Version, Image.Image, Instances] | OwsegError


class Segmenter:
    """Segments this rank's share of a plan's images.

    Attributes:
        failures: a message for each image that could not be read, by its name.
    """

    def __init__(self, model: Model, options: Options, photos: Photos, plan: WorkPlan) -> None:
        self._options, self._photos = options, photos
        self._last_track_id = plan.last_track_id
        self._sources: Mapping[str, ImageSource] = plan.sources(photos)
        if options.track:
            self._tasks: Sequence[Task] = list(chain.from_iterable(shard(_sequences(plan.tasks))))
            self._model, self._workers = model, min(model.threads, MOST_WORKERS)
        else:
            self._tasks = shard(plan.tasks)
            self._model, self._workers = shared_out(model, len(self._sources))
        self._network = threading.Semaphore(
            BATCHES_ON_A_GPU if model.batch_size > 1 else self._workers
        )
        self.failures: dict[str, str] = {}

    def run(self, output: OutputFolder, journal: Journal) -> None:
        with closing(self._results()) as batches:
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

    def _results(self) -> Generator[list[Segmented | OwsegError], None, None]:
        if self._options.track:
            return in_threads(self._draw_tracked, self._tracked(), self._workers)
        return in_threads(self._process, self._batches(), self._workers)

    def _tracked(self) -> Iterator[TrackedFrame]:
        options = self._options
        for tasks in _sequences(self._tasks):
            # Ids go on counting from one sequence to the next, and each rank takes every n-th.
            used = -(-self._last_track_id // world_size())
            tracker = self._model.tracker(
                options.min_score,
                key_every=options.key_every,
                tile=options.tile,
                one_owner=options.one_owner,
            )
            for task in tasks:
                version, photo = self._version(task), _read(self._decoded(task))
                if isinstance(photo, OwsegError):
                    yield photo
                    continue
                objects = tracker.update(photo)
                assert objects.track_ids is not None
                ids = (used + objects.track_ids - 1) * world_size() + process_rank() + 1
                self._last_track_id = int(ids.max(initial=self._last_track_id))
                yield task, version, photo, replace(objects, track_ids=ids)

    def _draw_tracked(self, frame: TrackedFrame) -> list[Segmented | OwsegError]:
        return [frame if isinstance(frame, OwsegError) else self._drawn(*frame)]

    def _batches(self) -> Iterator[list[Input]]:
        size = 1 if self._options.stages or self._options.tile else self._model.batch_size
        for start in range(0, len(self._tasks), size):
            yield [(task, self._decoded(task)) for task in self._tasks[start : start + size]]

    def _decoded(self, task: Task) -> ImageLike | OwsegError:
        try:
            return self._photos.decoded(self._sources[task.name])
        except OwsegError as error:
            return error

    def _process(self, batch: Sequence[Input]) -> list[Segmented | OwsegError]:
        # Files are hashed before they are read, so one that changes meanwhile is done on resuming.
        versions = [self._version(task) for task, _ in batch]
        photos = [_read(image) for _, image in batch]
        with self._network:
            found = self._segment([p for p in photos if isinstance(p, Image.Image)])
        answers = iter(found)
        return [
            photo
            if isinstance(photo, OwsegError)
            else self._drawn(task, version, photo, *next(answers))
            for (task, _), version, photo in zip(batch, versions, photos, strict=True)
        ]

    def _version(self, task: Task) -> Version:
        source = self._sources[task.name]
        return {"stamp": stamp_of(source), "sha256": content_hash(source)}

    def _segment(self, photos: list[Image.Image]) -> list[tuple[Instances, Panels | None]]:
        model, options = self._model, self._options
        limits = (options.proposals, options.min_score)
        manner: dict[str, Any] = {"tile": options.tile, "one_owner": options.one_owner}
        if options.stages:
            count = None if options.tile else options.proposals
            encoded = map(model.encode, photos)
            return [(each.answer(*limits, **manner), each.stages(count)) for each in encoded]
        if len(photos) > 1:
            return [(objects, None) for objects in model.predict_batch(photos, *limits, **manner)]
        return [(model.predict(photo, *limits, **manner), None) for photo in photos]

    def _drawn(
        self,
        task: Task,
        version: Version,
        photo: Image.Image,
        objects: Instances,
        stages: Panels | None = None,
    ) -> Segmented:
        # No format has empty masks, so the page's ids would not fit if it listed them.
        masks = objects.masks
        objects = objects[self._options.object_filter().keeps(masks) & (masks.areas() > 0)]
        if self._options.label is not None:  # It takes the place of the model's names.
            objects = replace(objects, categories=None)
        files, page = draw_pictures(task.number, task.picture, photo, objects, stages)
        about: dict[str, Any] = {
            "name": task.name,
            "picture": task.picture,
            **version,
            "page": page,
        }
        if isinstance(source := self._sources[task.name], Frame):
            about["seconds"] = source.seconds
            files |= frame_files(task.picture, photo)
        return Segmented(objects, about, files)


def frame_files(name: str, frame: Image.Image) -> dict[str, bytes]:
    """Return a video's frame as a file among the results, where other tools can open it."""
    return {f"{FRAMES}/{name}": as_jpeg(frame, FRAME_QUALITY), f"{FRAMES}/{MARKER}": b""}


def _sequences(tasks: Sequence[Task]) -> list[list[Task]]:
    return [list(own) for _, own in groupby(tasks, lambda task: sequence_of(task.name))]


def shared_out(model: Model, photos: int) -> tuple[Model, int]:
    """Return the model that each worker runs, and the number of workers.

    On a CPU, photos side by side use the cores better than threads within one photo. The split
    depends on all the photos given, not on those left, so a resumed call computes the same.
    """
    if model.batch_size > 1:
        return model, MOST_WORKERS
    workers = min(model.threads, photos, MOST_WORKERS)
    return (model.with_threads(model.threads // workers), workers) if workers > 1 else (model, 1)


def _read(image: ImageLike | OwsegError) -> Image.Image | OwsegError:
    try:
        return image if isinstance(image, OwsegError) else read_image(image)
    except OwsegError as error:
        return error
