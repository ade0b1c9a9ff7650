"""Videos in, as a photo for each frame, and their overlays out as a video again."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image

from owseg.core.errors import InputError, UsageError
from owseg.core.files import replacing

SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"}
TICKS = 90_000
"""To a second, in the videos that are written."""


class Video:
    """A file that is decoded a frame at a time. Going back starts it again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frames: Iterator[Any] = iter(())
        self._next: int | None = None

    def frames(self, every: int) -> list["Frame"]:
        """List every n-th frame. Only decoding tells how many there are, and when."""
        with self._reading():
            seconds = list(self._times())
        if not seconds:
            raise InputError(f"{self.path} has no frames.")
        return [Frame(self, i, seconds[i] - seconds[0]) for i in range(0, len(seconds), every)]

    def photo(self, index: int) -> Image.Image:
        """Give a frame upright, as a player shows it."""
        with self._reading():
            if self._next is None or index < self._next:
                self._frames, self._next = self._decoded(), 0
            skipped, self._next = index - self._next, None
            for _ in range(skipped + 1):
                frame = next(self._frames)
            self._next = index + 1
            photo: Image.Image = frame.to_image().rotate(frame.rotation, expand=True)
        return photo

    def close(self) -> None:
        self._frames, self._next = iter(()), None

    def _times(self) -> Iterator[float]:
        for i, frame in enumerate(self._decoded()):
            yield i / 25 if frame.time is None else frame.time

    def _decoded(self) -> Iterator[Any]:
        with _av().open(str(self.path)) as container:
            yield from container.decode(video=0) if container.streams.video else ()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        failure = _av().FFmpegError
        try:
            yield
        except failure as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}.") from error
        except StopIteration as error:
            raise InputError(f"{self.path} has changed while it was read.") from error


@dataclass(frozen=True, slots=True)
class Frame:
    video: Video
    index: int
    seconds: float


def write_video(path: Path, pictures: Iterable[tuple[float, Path]]) -> None:
    """Encode pictures, each with its time in seconds, as H.264 in MP4."""
    av, tick = _av(), -1
    with replacing(path) as scratch, av.open(str(scratch), "w", format="mp4") as container:
        stream = container.add_stream("h264", pix_fmt="yuv420p")
        stream.codec_context.time_base = Fraction(1, TICKS)
        for seconds, file in pictures:
            with Image.open(file) as picture:
                frame = av.VideoFrame.from_image(picture)
            if tick < 0:  # Its colours are stored for pairs of pixels.
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame.pts = tick = max(tick + 1, round(seconds * TICKS))
            frame.time_base = Fraction(1, TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _av() -> Any:
    try:
        return import_module("av")
    except ImportError as error:
        raise UsageError("Videos need PyAV. Run `pip install av`.") from error
