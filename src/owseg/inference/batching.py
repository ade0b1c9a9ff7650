"""Answering for many photos on a GPU, while threads read ahead and draw behind.

The calling thread runs the network. Unlike a `Feeder`'s, its batches depend only on the photos'
order, so that a call can be repeated exactly.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from operator import call

from PIL import Image

from owseg.core.images import ImageLike, read_image, size_of
from owseg.core.instances import Instances
from owseg.core.parallel import in_threads
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.pipeline import View, find_masks, views_of
from owseg.inference.probing import is_probed
from owseg.inference.runner import Runner
from owseg.inference.tiling import Tile
from owseg.postprocess.answers import Answer

BATCHES_READ_AHEAD = 4
"""Photos of equal input size share a batch if they are among so many batches' worth."""


def answer_in_batches(
    runner: Runner, photos: Iterable[ImageLike], answer: Answer, tile: Tile
) -> Iterator[Instances]:
    """Yield each photo's answer in order. `tile` is `None` or `False`."""
    settings, count, workers = answer.settings, answer.candidate_count(1), runner.batch_size

    def read(source: ImageLike) -> Image.Image | list[View]:
        """Return a photo's views, or the photo itself if it may need tiles."""
        photo = read_image(source)
        may_need_tiles = tile is None and is_probed(size_of(photo), settings)
        return photo if may_need_tiles else views_of(photo, settings)

    def drawn(scales: list[Candidates], size: Size) -> Instances:
        return answer.select(answer.merge_scales(scales, size))

    def alone(photo: Image.Image) -> Instances:
        return EncodedImage(photo, settings, runner).candidates(answer)[0]

    def left_to_draw() -> Iterator[Callable[[], Instances]]:
        inputs = in_threads(read, map(_detached, photos), workers)
        # A large photo is segmented at once, so that few are held in memory.
        rest = (each if isinstance(each, list) else alone(each) for each in inputs)
        while some := list(islice(rest, BATCHES_READ_AHEAD * runner.batch_size)):
            whole = [each for each in some if isinstance(each, list)]
            found = iter(find_masks(runner, whole, answer, count))
            for each in some:
                if isinstance(each, list):
                    yield partial(drawn, next(found), each[0].extent)
                else:
                    yield partial(answer.select, each)

    return in_threads(call, left_to_draw(), workers)


def _detached(photo: ImageLike) -> ImageLike:
    """Copy a photo that is in memory, since an iterator may close or overwrite it for the next."""
    return photo if isinstance(photo, str | bytes | os.PathLike) else read_image(photo).copy()
