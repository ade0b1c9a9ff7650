"""A loaded model: photos in, their objects out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.images import ImageLike, read_image
from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage, answer_for, check_request
from owseg.inference.runner import Runner, propose_in_batches, views_of
from owseg.postprocess.selection import with_one_owner
from owseg.postprocess.settings import ImageSettings

__all__ = ["Model", "check_request", "check_threads"]

BATCHES_READ_AHEAD = 4
"""`predict_batch` looks this far ahead for photos of equal input size."""


@dataclass(frozen=True)
class Model:
    """Made by `owseg.load`. Several threads may use one model at once.

    Attributes:
        name: what it was loaded by.
        settings: its resolved settings.
        runner: its network, on a device.
        digest: a hash of its weights and settings, if it came from a folder.
    """

    name: str
    settings: ImageSettings
    runner: Runner
    digest: str = ""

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

    def encode(self, image: ImageLike) -> EncodedImage:
        """Run the encoders on a path, a PIL image or an RGB array, to ask about it many times."""
        return EncodedImage(read_image(image), self.settings, self.runner)

    def predict(
        self,
        image: ImageLike,
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> Instances:
        """Segment one image.

        Args:
            image: a path, a PIL image or an RGB array.
            proposals: return this many best-ranked masks, overlaps and doubtful ones included,
                instead of the confident, distinct, whole objects.
            min_score: drop masks that score less. Proposals have no threshold unless it is given.
            tile: also segment overlapping tiles, for the small objects of a large photo. A number
                is their long side in pixels.
            one_owner: give a pixel that several masks have to the smallest of them.

        Returns:
            Masks, their tight boxes and scores, best first, in the frame of the upright image.
        """
        check_request(proposals, min_score, tile)
        return self.encode(image).answer(proposals, min_score, tile=tile, one_owner=one_owner)

    def predict_batch(
        self,
        photos: Iterable[ImageLike],
        proposals: int | None = None,
        min_score: float | None = None,
        *,
        tile: bool | int = False,
        one_owner: bool = False,
    ) -> list[Instances]:
        """Segment photos of any sizes as `predict` does. A GPU takes several at once."""
        check_request(proposals, min_score, tile)
        if isinstance(photos, np.ndarray):
            is_single = photos.ndim < 4
        else:
            is_single = isinstance(photos, str) or not isinstance(photos, Iterable)
        if is_single:
            raise UsageError("`photos` must be a list of images. For a single one, call predict().")
        if tile or self.batch_size == 1:  # The tiles of one photo already fill batches.
            return [
                self.predict(photo, proposals, min_score, tile=tile, one_owner=one_owner)
                for photo in photos
            ]
        answer, results, rest = answer_for(proposals, min_score, self.settings), [], iter(photos)
        while views := [
            views_of(read_image(photo), self.settings)
            for photo in islice(rest, BATCHES_READ_AHEAD * self.batch_size)
        ]:
            found = propose_in_batches(self.runner, views, answer, answer.candidate_count(1))
            for own, scales in zip(views, found, strict=True):
                _, _, width, height = own[0].window
                results.append(answer.select(answer.merge_scales(scales, (height, width))))
        return list(map(with_one_owner, results)) if one_owner else results

    def stages(
        self, image: ImageLike, proposals: int | None = None
    ) -> dict[str, Instances | NDArray[np.float32]]:
        """Return the intermediate results of `predict`. See `EncodedImage.stages`."""
        return self.encode(image).stages(proposals)


def check_threads(threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise UsageError(f"`threads` must be an int of at least 1, not {threads!r}.")
