"""Videos in, as a photo for each frame, and their overlays out as a video again."""

import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image

from owseg.core.errors import InputError, UsageError
from owseg.core.extras import require
from owseg.core.images import check_pixels, is_image
from owseg.core.storage.files import replacing

SUFFIXES = {
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".webm", ".wmv",
}  # fmt: skip
"""A file with such a suffix is meant as a video even if it cannot be read as one."""

CONTAINERS = (
    "asf,avi,dv,flv,h264,hevc,ivf,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg,rm,"
    "yuv4mpegpipe"
)
"""FFmpeg would also take a text file for a video, and follow a playlist to other files."""

TICKS = 90_000
"""The steps of time in a second, in the videos that are written."""

BT709 = 1
"""FFmpeg's number for that standard's matrix, primaries and transfer curve."""

LIMITED_RANGE = 1


def is_video(path: Path) -> bool:
    """Tell from a file's content whether it is a video."""
    if not path.is_file() or is_image(path):
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with _reading(path), _open(path) as container:
            return bool(container.streams.video)
    except (InputError, UsageError):
        return False


@dataclass(frozen=True)
class Display:
    """How a player shows a video's frames: it stretches, then mirrors, then turns them."""

    pixel_aspect: Fraction
    is_mirrored: bool = False
    degrees_anticlockwise: int = 0

    @classmethod
    def of(cls, stream: Any, frame: Any) -> "Display":
        aspect = stream.sample_aspect_ratio or Fraction(1)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls(aspect)
        # The matrix takes (x, y) to (a x + c y, b x + d y). Mirroring x leaves c and d unchanged.
        a, b, _, c, d, *_ = struct.unpack("9i", bytes(matrix))
        return cls(aspect, a * d < b * c, round(math.degrees(math.atan2(c, d))))

    def show(self, stored: Image.Image, name: str) -> Image.Image:
        width = max(1, round(stored.width * self.pixel_aspect))
        check_pixels((stored.height, width), name)
        shown = stored.resize((width, stored.height))
        if self.is_mirrored:
            shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return shown.rotate(self.degrees_anticlockwise, expand=True)


class Video:
    """A file that is decoded a frame at a time. Going back starts it again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frames: Iterator[tuple[Any, Display]] = iter(())
        self._next: int | None = None

    def frames(self, every: int) -> list["Frame"]:
        """List every n-th frame. Only decoding tells how many there are, and when."""
        with _reading(self.path):
            seconds = list(self._times())
        if not seconds:
            raise InputError(f"{self.path} has no frames.")
        return [Frame(self, i, seconds[i] - seconds[0]) for i in range(0, len(seconds), every)]

    def photo(self, index: int) -> Image.Image:
        """Decode a frame as a player shows it."""
        with _reading(self.path):
            if self._next is None or index < self._next:
                self._frames, self._next = self._decoded(), 0
            skipped, self._next = index - self._next, None
            for _ in range(skipped + 1):
                frame, display = next(self._frames)
            self._next = index + 1
            return display.show(frame.to_image(), str(self.path))

    def photos(self) -> Iterator[Image.Image]:
        """Decode all frames in turn, as a player shows them."""
        with _reading(self.path):
            for frame, display in self._decoded():
                yield display.show(frame.to_image(), str(self.path))

    def close(self) -> None:
        self._frames, self._next = iter(()), None

    def _times(self) -> Iterator[float]:
        for i, (frame, _) in enumerate(self._decoded()):
            yield i / 25 if frame.time is None else frame.time

    def _decoded(self) -> Iterator[tuple[Any, Display]]:
        with _open(self.path) as container:
            display = None
            for stream in container.streams.video[:1]:
                for frame in container.decode(stream):
                    display = display or Display.of(stream, frame)
                    yield frame, display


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
        # Without these tags each player guesses, and the colours shift.
        stream.colorspace = stream.color_primaries = stream.color_trc = BT709
        stream.color_range = LIMITED_RANGE
        for seconds, file in pictures:
            with Image.open(file) as picture:
                frame = av.VideoFrame.from_image(picture)
            if tick < 0:  # H.264 stores colours for pairs of pixels, so the sides must be even.
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame = frame.reformat(
                stream.width,
                stream.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range=LIMITED_RANGE,
            )
            frame.pts = tick = max(tick + 1, round(seconds * TICKS))
            frame.time_base = Fraction(1, TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _open(path: Path) -> Any:
    options = {"format_whitelist": CONTAINERS}
    return _av().open(str(path.absolute()), container_options=options, metadata_errors="replace")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    failure = _av().FFmpegError
    try:
        yield
    except failure as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except StopIteration as error:
        raise InputError(f"{path} has changed while it was read.") from error


def _av() -> Any:
    require("video", "Reading a video", ["av"])
    return import_module("av")
