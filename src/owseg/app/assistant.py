"""The model's work in the background: preparing the next photos, and learning from the finished."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from owseg.app.class_words import ClassWords
from owseg.app.pictures import LONG_SIDES, jpeg, read_photo
from owseg.app.project import Project
from owseg.app.teacher import Fit, Teacher
from owseg.core.errors import InputError, OwsegError, UsageError
from owseg.core.instances import Instances
from owseg.core.progress import log
from owseg.inference.encoded_image import EncodedImage
from owseg.model import Model
from owseg.naming.described import DescribedMasks, described_proposals

PHOTOS_AHEAD = 3
PHOTOS_KEPT = 6
ENOUGH_EXAMPLES = 10
"""With fewer, one more changes the suggestions so much that it is worth waiting for."""

NICENESS = 5


@dataclass(frozen=True)
class Prepared:
    """All that is costly about one photo.

    Attributes:
        objects: the model's own answer, for as long as there are no examples.
        screen: the JPEG that the page shows first.
    """

    image: EncodedImage
    objects: Instances
    proposals: DescribedMasks
    screen: bytes


class Assistant:
    """Runs one thread, which takes the most urgent step each time. Clicks never queue behind it."""

    def __init__(self, project: Project, model: Model) -> None:
        # One core stays free for clicks and the browser.
        self._project, self._model = project, model.with_threads(max(1, model.threads - 1))
        self._teacher = Teacher(project, model.digest, self._encoded)
        self.class_words = ClassWords(project, self._model.threads)
        self._changed = threading.Condition()
        self._prepared: dict[int, Prepared] = {}
        self._problems: dict[int, str] = {}
        self._upcoming: list[int] = []
        self._awaited: list[int] = []
        self._labels_version, self._needs_fit = self.fit.version, False
        self._is_stopped = False
        self._thread = threading.Thread(target=self._work, name="owseg-assistant", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        self._thread.join()

    @property
    def fit(self) -> Fit:
        return self._teacher.fit

    @property
    def is_learning(self) -> bool:
        """Whether suggestions should wait for the examples that are being fitted."""
        return self.fit.version != self._labels_version and self.fit.photos < ENOUGH_EXAMPLES

    def turn_to(self, photo: int, needs_suggestions: bool) -> None:
        """Work on this photo and those that are likely to follow, and on the newest labels."""
        if self._project.photo(photo)["is_finished"]:
            ahead = self._project.following(photo, PHOTOS_AHEAD)
        else:
            ahead = self._project.unfinished_after(photo, PHOTOS_AHEAD)
        with self._changed:
            if self._upcoming[:1] != [photo]:
                self._problems.pop(photo, None)  # The user may have mended its file.
            if photo in self._prepared:
                self._prepared[photo] = self._prepared.pop(photo)
            self._upcoming, self._needs_fit = [photo, *ahead], needs_suggestions
            self._labels_version = self._project.labels_version
            self._changed.notify_all()

    def prepared(self, photo: int) -> Prepared | None:
        return self._prepared.get(photo)

    def forget(self, photo: int) -> None:
        """Drop what was prepared from a file that has been replaced since."""
        with self._changed:
            self._prepared.pop(photo, None)
            self._problems.pop(photo, None)
            self._changed.notify_all()

    def problem(self, photo: int) -> str | None:
        return self._problems.get(photo)

    def wait_for(self, photo: int) -> Prepared:
        """Put a photo before all other work, and return it once it is prepared."""
        with self._changed:
            self._awaited.append(photo)
            self._problems.pop(photo, None)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_stopped or not self._is_to_do(photo))
            self._awaited.remove(photo)
            if photo not in self._prepared:
                raise InputError(self._problems.get(photo, "The server is stopping."))
            return self._prepared[photo]

    def wait_for_fit(self) -> None:
        """Return once all the photos that are finished by now have been learned from."""
        with self._changed:
            self._labels_version = self._project.labels_version
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._is_stopped or self.fit.version == self._labels_version
            )

    def _work(self) -> None:
        if sys.platform == "linux":  # Elsewhere a priority belongs to the whole process.
            with suppress(OSError):
                os.nice(NICENESS)
        while True:
            with self._changed:
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_stopped or self._next_step())
                if self._is_stopped or not (step := self._next_step()):
                    return
            step()

    def _next_step(self) -> Callable[[], None] | None:
        before_fit = self._upcoming[: 1 if self._needs_fit and self.is_learning else 2]
        photos = [*self._awaited, *before_fit]
        is_fitted = self.fit.version == self._labels_version
        if is_fitted:
            photos += self._upcoming
        if photo := next(filter(self._is_to_do, photos), None):
            return partial(self._keep_prepared, photo)
        return None if is_fitted else partial(self._learn, self._labels_version)

    def _is_to_do(self, photo: int) -> bool:
        return photo not in self._prepared and photo not in self._problems

    def _keep_prepared(self, photo: int) -> None:
        try:
            prepared = self._prepare(photo)
        except Exception as error:  # The thread must live on, or the page would wait for ever.
            is_explained = isinstance(error, OwsegError)
            problem = str(error) if is_explained else f"The model failed on this photo: {error!r}"
            log.warning(problem)
            with self._changed:
                self._problems[photo] = problem
            return
        with self._changed:
            self._prepared[photo] = prepared
            idle = [each for each in self._prepared if each not in self._upcoming + self._awaited]
            for oldest in idle[: max(0, len(self._prepared) - PHOTOS_KEPT)]:
                del self._prepared[oldest]

    def _prepare(self, photo: int) -> Prepared:
        pixels = read_photo(self._project.file(photo))
        self._project.set_size(photo, (pixels.height, pixels.width))
        image = self._model.encode(pixels)
        if not self._prepared:  # The first prompt loads a decoder, which no click should wait for.
            with suppress(UsageError):
                image.prompt(points=[(0, 0)], labels=[1])
        screen = jpeg(pixels, LONG_SIDES["screen"])
        # In this order, one pass over a photo's tiles finds both.
        proposals, objects = described_proposals(image), image.objects()
        if self.class_words.is_on and not self.fit.examples:
            self.class_words.classes(image, objects)  # The image keeps what is costly about this.
        return Prepared(image, objects, proposals, screen)

    def _encoded(self, photo: int) -> tuple[EncodedImage, DescribedMasks]:
        if prepared := self.prepared(photo):
            return prepared.image, prepared.proposals
        image = self._model.encode(read_photo(self._project.file(photo)))
        return image, described_proposals(image)

    def _learn(self, version: int) -> None:
        try:
            self._teacher.step(version)
        except Exception as error:  # Labelling goes on with the suggestions that there were.
            log.warning(f"The finished photos could not be learned from: {error!r}")
            self._teacher.fit = Fit(version, self.fit.photos, self.fit.examples)
