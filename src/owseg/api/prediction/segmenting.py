"""Segmenting many photos into the journal, several at a time.

Each worker reads a photo, segments it and draws its pictures, so these steps overlap across
workers. With a GPU, they leave the network to one further thread. The calling thread decodes video
frames, and writes the results in order. In tracking it also runs the network, since each frame
needs the one before, and the workers draw.
"""

import pickle
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any, cast

from joblib import Parallel, cpu_count, delayed
from PIL import Image

from owseg.api.prediction.following import Followed
from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options
from owseg.api.prediction.plan import Task, WorkPlan
from owseg.core.distributed import busy_local_processes, process_rank, shard, world_size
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
from owseg.inference.feeding import Feeder
from owseg.inference.graphs.runner import OnnxRunner
from owseg.inference.runner import Runner
from owseg.model import Model
from owseg.viewer.page import draw_pictures, save_files
from owseg.viewer.panels import Panels
from owseg.viewer.sheets import as_jpeg

if TYPE_CHECKING:
    from owseg.tracking.tracker import Tracker

MOST_WORKERS = 4
"""Each holds a photo in memory. Further cores go to the threads within each network call."""

MOST_PROCESSES = 16
PHOTOS_IN_A_PROCESS = 4
"""While some of them wait for the GPU, the others are read and drawn."""

FEWEST_FOR_PROCESSES = 64
"""Starting the processes takes about as long as a GPU needs for this many photos."""

PHOTOS_BETWEEN_TRIMS = 16
FRAME_QUALITY = 95


@dataclass(frozen=True)
class Segmented:
    """An image's objects, its line of the journal without them, and its pictures by file name."""

    objects: Instances
    about: dict[str, Any]
    files: dict[str, bytes]


Input = tuple[Task, ImageSource, ImageLike | OwsegError]
Version = Mapping[str, str | None]
TrackedFrame = tuple[Task, Version, Image.Image, Instances] | OwsegError


class Segmenter:
    """Segments this rank's share of a plan's images.

    Attributes:
        failures: a message for each image that could not be read, by its name.
    """

    def __init__(
        self,
        model: Model,
        options: Options,
        photos: Photos,
        plan: WorkPlan,
        followed: Followed | None,
    ) -> None:
        self._options, self._photos, self._followed = options, photos, followed
        self._last_track_id = plan.last_track_id
        self._sources: Mapping[str, ImageSource] = plan.sources(photos)
        if options.track:
            self._tasks: Sequence[Task] = list(chain.from_iterable(shard(_sequences(plan.tasks))))
            self._model, self._workers = model, min(model.threads, MOST_WORKERS)
        else:
            self._tasks = shard(plan.tasks)
            self._model, self._workers = shared_out(model, len(self._sources))
        self.failures: dict[str, str] = {}

    def run(self, output: OutputFolder, journal: Journal) -> None:
        with closing(self._results()) as results:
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

    def _results(self) -> Generator[Segmented | OwsegError, None, None]:
        if self._options.track:
            return in_threads(self._draw_tracked, self._tracked(), self._workers)
        if self._model.batch_size > 1:
            return self._on_a_gpu()
        if self._tasks and isinstance(self._model.runner, OnnxRunner):
            self._model.runner.open_encoders()  # Large photos would add to that peak of memory.
        return in_threads(PhotoWork(self._model, self._options), self._inputs(), self._workers)

    def _on_a_gpu(self) -> Generator[Segmented | OwsegError, None, None]:
        # One core is left for the thread that feeds the GPU, and one for writing.
        processes = min(cpu_count() // busy_local_processes() - 2, MOST_PROCESSES)
        in_processes = processes > 1 and len(self._tasks) >= FEWEST_FOR_PROCESSES
        with Feeder(self._model.runner).running(in_processes) as runner:
            work = PhotoWork(replace(self._model, runner=cast(Runner, runner)), self._options)
            if not in_processes:
                yield from in_threads(work, self._inputs(), self._model.batch_size)
                return
            inputs, packed = self._inputs(), pickle.dumps(work)
            groups = iter(lambda: list(islice(inputs, PHOTOS_IN_A_PROCESS)), [])
            pool = Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)
            for results in pool(delayed(_in_a_process)(packed, group) for group in groups):
                yield from results

    def _new_tracker(self) -> "Tracker":
        model, options = self._model, self._options
        if self._followed:
            return model.tracker(follow=Instances.empty((1, 1)), one_owner=options.one_owner)
        return model.tracker(
            options.min_score,
            key_every=options.key_every,
            tile=options.tile or False,
            one_owner=options.one_owner,
        )

    def _tracked(self) -> Iterator[TrackedFrame]:
        for tasks in _sequences(self._tasks):
            # Ids go on counting from one sequence to the next, and each rank takes every n-th.
            used = -(-self._last_track_id // world_size())
            tracker = self._new_tracker()
            is_first = True
            for task in tasks:
                version, photo = _version(self._sources[task.name]), _read(self._decoded(task))
                if isinstance(photo, OwsegError):
                    yield photo
                    continue
                chosen = None
                if self._followed:
                    chosen = self._followed.objects(task.name, photo, is_first, self._model)
                objects, is_first = tracker.update(photo, chosen), False
                assert objects.track_ids is not None
                ids = (used + objects.track_ids - 1) * world_size() + process_rank() + 1
                self._last_track_id = int(ids.max(initial=self._last_track_id))
                yield task, version, photo, replace(objects, track_ids=ids)

    def _draw_tracked(self, frame: TrackedFrame) -> Segmented | OwsegError:
        if isinstance(frame, OwsegError):
            return frame
        task = frame[0]
        return PhotoWork(self._model, self._options).drawn(
            task, self._sources[task.name], *frame[1:]
        )

    def _inputs(self) -> Iterator[Input]:
        return ((task, self._sources[task.name], self._decoded(task)) for task in self._tasks)

    def _decoded(self, task: Task) -> ImageLike | OwsegError:
        try:
            return self._photos.decoded(self._sources[task.name])
        except OwsegError as error:
            return error


@dataclass(frozen=True)
class PhotoWork:
    """All that a worker does with one image."""

    model: Model
    options: Options

    def __call__(self, given: Input) -> Segmented | OwsegError:
        task, source, image = given
        # Files are hashed before they are read, so one that changes meanwhile is done on resuming.
        version, photo, options = _version(source), _read(image), self.options
        if isinstance(photo, OwsegError):
            return photo
        limits = (options.proposals, options.min_score)
        manner: dict[str, Any] = {"tile": options.tile, "one_owner": options.one_owner}
        if not options.stages:
            return self.drawn(
                task, source, version, photo, self.model.predict(photo, *limits, **manner)
            )
        encoded = self.model.encode(photo)
        stages = encoded.stages(None if options.tile else options.proposals)
        return self.drawn(task, source, version, photo, encoded.answer(*limits, **manner), stages)

    def drawn(
        self,
        task: Task,
        source: ImageSource,
        version: Version,
        photo: Image.Image,
        objects: Instances,
        stages: Panels | None = None,
    ) -> Segmented:
        # No format has empty masks, so the page's ids would not fit if it listed them.
        masks = objects.masks
        objects = objects[self.options.object_filter().keeps(masks) & (masks.areas() > 0)]
        if self.options.label is not None:  # It takes the place of the model's names.
            objects = replace(objects, categories=None)
        files, page = draw_pictures(task.number, task.picture, photo, objects, stages)
        about: dict[str, Any] = {
            "name": task.name,
            "picture": task.picture,
            **version,
            "page": page,
        }
        if isinstance(source, Frame):
            about["seconds"] = source.seconds
            files |= frame_files(task.picture, photo)
        return Segmented(objects, about, files)


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _in_a_process(work: bytes, group: Sequence[Input]) -> list[Segmented | OwsegError]:
    """A process unpickles its work once, since a model with words opens graphs of its own."""
    return list(in_threads(_unpickled(work), group, len(group)))


def _version(source: ImageSource) -> Version:
    return {"stamp": stamp_of(source), "sha256": content_hash(source)}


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
