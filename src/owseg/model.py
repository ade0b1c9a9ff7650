"""A loaded model: photos in, their objects out."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import InputError, UsageError
from owseg.core.extras import require
from owseg.core.images import ImageLike, read_image
from owseg.core.instances import Instances
from owseg.core.storage.files import sha256_of
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading
from owseg.datasets.video import Video, is_video
from owseg.inference.batching import answer_in_batches
from owseg.inference.encoded_image import EncodedImage, check_request
from owseg.inference.model_folder import (
    EXAMPLES,
    RECORD,
    WEIGHTS,
    ModelRecord,
    Origin,
    trainable,
    write_record,
)
from owseg.inference.runner import Runner
from owseg.inference.tiling import Tile
from owseg.naming.chooser import Chooser
from owseg.naming.from_data import choose_examples, fit_examples
from owseg.naming.image import NamedImage
from owseg.naming.storage import write_examples
from owseg.naming.vocabulary import WordList, read_words
from owseg.naming.words import Words
from owseg.postprocess.answers import answer_for
from owseg.postprocess.selection import with_one_owner
from owseg.postprocess.settings import ImageSettings
from owseg.tracking.given import Given, check_following
from owseg.tracking.observing import observe

if TYPE_CHECKING:
    from owseg.tracking.tracker import Tracker

__all__ = ["KEY_EVERY", "Model", "check_request", "check_threads", "check_tracking"]

KEY_EVERY = 8


@dataclass(frozen=True)
class Model:
    """Made by `owseg.load`. Several threads may use one model at once.

    Attributes:
        name: what it was loaded by.
        settings: its resolved settings.
        runner: its network, on a device.
        digest: a hash of its weights, settings and examples, if it came from a folder.
        origin: that folder.
        examples: the examples or words that name its masks, and may select them.
        load_fast: gives the model whose encoder runs on every tracked frame, if that is another.
    """

    name: str
    settings: ImageSettings
    runner: Runner
    digest: str = ""
    origin: Origin | None = None
    examples: Chooser | None = None
    load_fast: Callable[[], "Model"] | None = None

    @property
    def classes(self) -> dict[str, int]:
        """The id of each class by its name. It is empty if the model names nothing."""
        return dict(self.examples.class_ids) if self.examples else {}

    @property
    def batch_size(self) -> int:
        """How many photos go through the network at once in `predict_batch`."""
        return self.runner.batch_size

    @property
    def threads(self) -> int:
        """How many CPU threads one call may use."""
        return self.runner.threads

    def with_threads(self, threads: int) -> "Model":
        """Return the same model under another thread limit."""
        check_threads(threads)
        return replace(self, runner=self.runner.with_threads(threads))

    def with_examples(self, data: PathLike, **reading: Unpack[Reading]) -> "Model":
        """Return a model that finds only the kinds of object that `data` labels, and names them.

        Args:
            data: any dataset, with masks or boxes. It replaces any examples that this model has.
        """
        return self.with_fitted(fit_examples(self.encode, choose_examples(data, reading)))

    def with_words(self, words: WordList) -> "Model":
        """Return a model that finds only the kinds of object that `words` name, under those names.

        The first call downloads SigLIP, of 815 MB.

        Args:
            words: English words or phrases, as a list, as one string with commas between them, or
                as a text file with one on each line. They replace any examples or words.
        """
        return self.with_fitted(Words.embed(read_words(words, "words"), self.threads))

    def with_fitted(self, examples: Chooser) -> "Model":
        """Return the same network with words, or with examples that were fitted to it before."""
        network = self.origin.digest if self.origin else self.digest
        digest = hashlib.sha256((network + examples.digest).encode()).hexdigest()[:12]
        return replace(self, digest=digest, examples=examples)

    def save(self, output: PathLike) -> None:
        """Write the weights, settings and any examples to a new model folder, for `load`."""
        if not self.origin:
            raise UsageError("Only a model that came from load() can be saved.")
        with OutputFolder(output) as folder:
            folder.refuse_existing([RECORD, WEIGHTS, EXAMPLES, *self.origin.record.files()])
            with folder.writing() as staging:
                self.write(staging, {})

    def write(self, folder: Path, changes: dict[str, Any]) -> ModelRecord:
        """Do the writing for `save` and `export`, with `changes` to the record."""
        origin = self.origin
        assert origin
        weights = trainable(origin.folder) / WEIGHTS
        if not weights.is_file() or sha256_of(weights) != origin.sha256:
            raise InputError(f"{weights} has changed since it was loaded. Load the model again.")
        shutil.copyfile(weights, folder / WEIGHTS)
        record = origin.record.model_copy(update=changes)
        record.settings = self.settings.model_dump(mode="json")
        record.has_examples = self.examples is not None
        if self.examples:
            write_examples(folder / EXAMPLES, self.examples)
        if self.examples and self.examples.selects:
            record.scores = None
        write_record(folder, record)
        return record

    def encode(self, image: ImageLike) -> EncodedImage:
        """Run the encoders on any image that `predict` takes, to ask about it many times."""
        if self.examples:
            return NamedImage(read_image(image), self.settings, self.runner, self.examples)
        return EncodedImage(read_image(image), self.settings, self.runner)

    def predict(
        self,
        image: ImageLike,
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: Tile = None,
        one_owner: bool = False,
    ) -> Instances:
        """Segment one image.

        Args:
            image: a path, a file's bytes, a PIL image or an RGB array.
            proposals: return this many best-ranked masks, overlaps and doubtful ones included,
                instead of the confident, distinct, whole objects.
            min_score: drop masks that score less. Proposals have no threshold unless it is given.
            tile: whether to segment overlapping tiles too. By default that is done if a large photo
                is full of small objects. A number is the tiles' long side in pixels.
            one_owner: give a pixel that several masks have to the smallest of them.

        Returns:
            Masks, their tight boxes and scores, best first, in the frame of the upright image.
            A model that has `classes` adds their names as `categories`.
        """
        check_request(proposals, min_score, tile)
        return self.encode(image).answer(proposals, min_score, tile=tile, one_owner=one_owner)

    def predict_batch(
        self,
        photos: Iterable[ImageLike],
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: Tile = None,
        one_owner: bool = False,
    ) -> list[Instances]:
        """Segment photos of any sizes as `predict` does. A GPU takes several at once."""
        check_request(proposals, min_score, tile)
        if _is_single(photos):
            raise UsageError("`photos` must be a list of images. For a single one, call predict().")
        alone = partial(
            self.predict, proposals=proposals, min_score=min_score, tile=tile, one_owner=one_owner
        )
        # The tiles of one photo already fill batches, and examples need each photo's features.
        if tile or self.examples or self.batch_size == 1:
            return list(map(alone, photos))
        answer = answer_for(proposals, min_score, self.settings)
        found = answer_in_batches(self.runner, photos, answer, tile)
        return [with_one_owner(each) if one_owner else each for each in found]

    def track(
        self,
        frames: Iterable[ImageLike] | PathLike,
        min_score: float | None = None,
        *,
        follow: Given | None = None,
        key_every: int | None = None,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> Iterator[Instances]:
        """Follow the objects of a video. A frame is read only when its result is asked for.

        Args:
            frames: any iterable of images, which may be endless, or the path of a video file.
            min_score: an object enters at this score, and stays until it falls under 0.6 of it.
            follow: objects of the first frame, or their masks. Only those are followed, and no
                frame is segmented, so `min_score`, `key_every` and `tile` are refused.
            key_every: segment every n-th frame, by default every 8th, and move and reshape the
                masks between them. A cut, or objects that vanish, bring a key frame sooner.
            tile: as for `predict`, in each key frame, but off unless it is asked for.
            one_owner: as for `predict`.

        Returns:
            What `predict` does for each frame, with `track_ids` that count from 1.
        """
        tracker = self.tracker(
            min_score, follow=follow, key_every=key_every, tile=tile, one_owner=one_owner
        )
        if isinstance(frames, str | os.PathLike):
            if not is_video(Path(frames), with_gifs=True):
                raise InputError(f"{frames} is no video file. Pass one, or a list of frames.")
            frames = Video(Path(frames)).photos()
        if _is_single(frames):
            raise UsageError("`frames` must be an iterable of images, or a video's path.")
        return map(tracker.update, frames)

    def tracker(
        self,
        min_score: float | None = None,
        *,
        follow: Given | None = None,
        key_every: int | None = None,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> "Tracker":
        """Start to `track` frames that arrive in a callback: pass each to the result's `update`."""
        check_request(None, min_score, tile)
        if follow is not None:
            check_following(min_score, key_every, tile)
        check_tracking(key_every := KEY_EVERY if key_every is None else key_every)
        from owseg.tracking.tracker import Tracker

        fast = self.load_fast().with_threads(self.threads).encode if self.load_fast else None
        tracker = Tracker(
            partial(observe, self.encode, fast, min_score, tile),
            key_every if follow is None else None,
            one_owner,
            self.threads,
        )
        if follow is not None:
            tracker.follow(follow)
        return tracker

    def stages(
        self, image: ImageLike, proposals: int | None = None
    ) -> dict[str, Instances | NDArray[np.float32]]:
        """Return the intermediate results of `predict`. See `EncodedImage.stages`."""
        return self.encode(image).stages(proposals)


def _is_single(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim < 4
    return isinstance(images, str | bytes) or not isinstance(images, Iterable)


def check_tracking(key_every: int) -> None:
    if not (isinstance(key_every, int) and key_every >= 1):
        raise UsageError(f"`key_every` must be an int of at least 1, not {key_every!r}.")
    require("video", "Tracking")


def check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise UsageError(f"`threads` must be an int of at least 1, not {threads!r}.")
