"""The threads that run the model for requests, the limits on those, and the kept encodings."""

import asyncio
import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from typing import TypeVar, cast

from PIL import Image
from starlette.exceptions import HTTPException

from owseg.api.prediction.segmenting import MOST_WORKERS, PHOTOS_BETWEEN_TRIMS, shared_out
from owseg.core.errors import InputError, UsageError, is_out_of_memory
from owseg.core.images import SUFFIXES, read_image, stated_format
from owseg.core.memory import trim_heap
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.feeding import Feeder
from owseg.inference.runner import Runner
from owseg.model import Model

T = TypeVar("T")

MOST_BODY_BYTES = 50 * 2**20
MOST_PIXELS = 64 * 10**6
MOST_REQUESTS = 32
"""How many may wait or run at once. Each holds its body in memory."""

PHOTOS_KEPT = 8
RETRY_SOON = {"Retry-After": "1"}


class Workers:
    """Runs the model side by side on several photos, as `predict` does.

    Attributes:
        model: with the threads of one worker. On a GPU, the photos that wait for it share batches.
    """

    def __init__(self, model: Model) -> None:
        self.model, workers = shared_out(model, MOST_WORKERS)
        # A fed model keeps no features, and clicks need them.
        self._for_clicks, self._feeding = self.model, ExitStack()
        if model.batch_size > 1:
            fed = self._feeding.enter_context(Feeder(model.runner).running(for_processes=False))
            self.model, workers = replace(model, runner=cast(Runner, fed)), model.batch_size
        # Clicks have threads of their own, so that none waits behind a queue of photos.
        self._pools = {False: ThreadPoolExecutor(workers), True: ThreadPoolExecutor(workers)}
        self._requests, self._done = 0, count(1)
        self._kept: OrderedDict[str, EncodedImage] = OrderedDict()
        self._keeping = threading.Lock()

    def warm_up(self) -> None:
        """Load all that the first requests need, so that they are as quick as the others."""
        image = self._for_clicks.encode(Image.new("RGB", (64, 48)))
        image.objects()
        with suppress(UsageError):  # The model takes no prompts.
            image.prompt(points=[(8, 8)], labels=[1])

    def close(self) -> None:
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)
        self._feeding.close()

    @contextmanager
    def admitting(self) -> Iterator[None]:
        """Count a request from before its body is read. Only the event loop calls this."""
        if self._requests >= MOST_REQUESTS:
            message = f"{MOST_REQUESTS} requests are waiting already. Try again shortly."
            raise HTTPException(503, message, RETRY_SOON)
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def run(self, work: Callable[[], T], is_click: bool = False) -> T:
        def work_and_tidy() -> T:
            try:
                return work()
            finally:
                if not is_click and next(self._done) % PHOTOS_BETWEEN_TRIMS == 0:
                    trim_heap()

        try:
            return await asyncio.wrap_future(self._pools[is_click].submit(work_and_tidy))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise HTTPException(503, "The server is short of memory.", RETRY_SOON) from error

    def kept(self, key: str) -> EncodedImage | None:
        with self._keeping:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def keep(self, key: str, content: bytes) -> EncodedImage:
        """Encode a photo, and keep it in the place of the one that was used longest ago."""
        image = self._for_clicks.encode(decoded(content))
        with self._keeping:
            self._kept[key] = image
            self._kept.move_to_end(key)
            if len(self._kept) > PHOTOS_KEPT:
                self._kept.popitem(last=False)
        return image


def key_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def check_photo(content: bytes) -> None:
    """Refuse, from its header alone, a file that is no photo or has too many pixels."""
    kind, (height, width) = stated_format(content)
    # Pillow knows further formats, and hands some of them to other programs.
    if kind not in {"MPO", *map(Image.registered_extensions().get, SUFFIXES)} - {None}:
        raise InputError(f"The image is of the kind {kind}, which is not read. Save it as JPEG.")
    if height * width > MOST_PIXELS:
        raise HTTPException(413, f"A photo may have {MOST_PIXELS // 10**6} megapixels at most.")


def decoded(content: bytes) -> Image.Image:
    check_photo(content)
    return read_image(content, tell=None)
