"""Videos in, as a photo for each frame, and their overlays out as a video again."""

import errno
import math
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from owseg.core import images
from owseg.core.errors import InputError, UsageError
from owseg.core.extras import require
from owseg.core.images import check_pixels, is_image, read_image
from owseg.core.progress import log
from owseg.core.storage.files import replacing
from owseg.datasets.hdr import HDR_CURVES, tone_mapping

SUFFIXES = {
    ".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts",
    ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv",
    ".vob", ".webm", ".wmv", ".y4m",
}  # fmt: skip
"""A file with such a suffix is meant as a video even if it cannot be read as one."""

REFUSED_FORMATS = {
    # These name other files or addresses.
    "avisynth", "concat", "dash", "hls", "image2", "imf", "lavfi", "rtp", "rtsp", "sap", "sdp",
    "vapoursynth", "vobsub", "webm_dash_manifest",
    # These draw a text file as a picture.
    "adf", "bin", "idf", "tty", "xbin",
}  # fmt: skip

NO_VIDEO = "it is a playlist, no video, or a recording that stopped before its index was written"

LONGEST_TRAILER = 256
"""So many bytes after the last packet are no damage. Multipart MJPEG ends with a boundary."""

ASSUMED_STEP = 1 / 25
"""The seconds between two frames, where the file does not say."""

TICKS = 90_000
"""The steps of time in a second, in the videos that are written."""

BT709 = 1
"""FFmpeg's number for that standard's matrix, primaries and transfer curve."""

LIMITED_RANGE = 1

_LOG_SETTINGS = threading.Lock()


def is_video(path: Path, with_gifs: bool = False) -> bool:
    """Tell from a file's content whether it is a video.

    Pictures that are stored end to end, as in MJPEG, are one too, unless the file has a photo's
    suffix: cameras append previews and stereo views to a JPEG in the same way.

    Args:
        with_gifs: whether an animated GIF is a video, and not a photo of its first frame.
    """
    if not path.is_file():
        return False
    suffix, is_picture = path.suffix.lower(), is_image(path)
    if is_picture and suffix in {*images.SUFFIXES, ".mpo"} and not (with_gifs and suffix == ".gif"):
        return False
    if suffix in (".mjpeg", ".mjpg") or (suffix in SUFFIXES and not is_picture):
        return True
    try:
        with _reading(path), _open(path) as decoder:
            is_picture |= decoder.container.format.name.endswith("_pipe")
            sizes = [(each.width, each.height) for each in islice(decoder, 2)]
    except (InputError, UsageError):
        return False
    return len(sizes) == 2 and sizes[0] == sizes[1] if is_picture else bool(sizes)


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

    def show(self, frame: Any, name: str) -> Image.Image:
        width = max(1, round(frame.width * self.pixel_aspect))
        check_pixels((frame.height, width), name)
        stored = _picture(frame)
        if frame.color_trc in HDR_CURVES:
            stored = stored.filter(tone_mapping(frame.color_trc, frame.color_primaries))
        shown = stored.resize((width, stored.height))
        if self.is_mirrored:
            shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return shown.rotate(self.degrees_anticlockwise, expand=True)


def _picture(frame: Any) -> Image.Image:
    """Convert a frame to RGB. Transparency and deep grey levels are treated as a photo's are."""
    layout = frame.format
    if layout.has_palette or any(each.is_alpha for each in layout.components):
        return read_image(frame.to_ndarray(format="rgba"))
    is_deep_grey = layout.name.startswith("gray") and layout.components[0].bits > 8
    if is_deep_grey and frame.color_trc not in HDR_CURVES:  # As from a thermal or depth camera.
        return read_image(frame.to_ndarray(format="gray16le"))
    picture: Image.Image = frame.to_image()
    return picture


class _Decoder:
    """Opens a container, iterates over its frames, and passes over damage as a player does.

    Attributes:
        stream: the first video stream that is not cover art, if there is one.
        damaged: at how many places it could not be read so far.
    """

    def __init__(self, file: BinaryIO, **options: Any) -> None:
        self.damaged = 0
        with self._counting_skips():  # Opening already reads the first packets.
            self.container = _av().open(file, **options)
        cover = _av().stream.Disposition.attached_pic
        streams = (each for each in self.container.streams.video if not each.disposition & cover)
        self.stream = next(streams, None)

    def __iter__(self) -> Iterator[Any]:
        if self.stream is None or self.stream.codec_context is None:
            return
        end, packets = 0, self.container.demux(self.stream)
        try:
            while (packet := self._next_of(packets)) is not None:
                end = (packet.pos or 0) + packet.size
                yield from self._decoded(packet)
        except MemoryError:
            raise
        except _av().FFmpegError:  # The rest is unreadable, but the codec may still hold frames.
            self.damaged += self.container.size - end > LONGEST_TRAILER
            yield from self._decoded(None)

    def _next_of(self, packets: Iterator[Any]) -> Any:
        with self._counting_skips():
            return next(packets, None)

    @contextmanager
    def _counting_skips(self) -> Iterator[None]:
        """At a bad block of MKV or WebM, FFmpeg skips to the next cluster, and only logs that.

        PyAV's log is off by default, and its settings are the whole process's.
        """
        logging = _av().logging
        with _LOG_SETTINGS, logging.Capture() as errors:
            level, skips_repeats = logging.get_level(), logging.get_skip_repeated()
            logging.set_level(logging.ERROR)
            logging.set_skip_repeated(False)
            try:
                yield
            finally:
                logging.set_level(level)
                logging.set_skip_repeated(skips_repeats)
        self.damaged += any(source.startswith("matroska") for _, source, _ in errors)

    def _decoded(self, packet: Any) -> list[Any]:
        assert self.stream is not None
        try:
            frames: list[Any] = self.stream.decode(packet)
        except MemoryError:
            raise
        except _av().FFmpegError:
            self.damaged += 1
            return []
        return frames


class Video:
    """A file that is decoded a frame at a time. Going back starts it again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._frames: Iterator[tuple[Any, Display]] = iter(())
        self._next: int | None = None

    def frames(self, every: int) -> list["Frame"]:
        """List every n-th frame. Only decoding tells how many there are, and when."""
        with _reading(self.path):
            seconds = _elapsed([frame.time for frame, _ in self._decoded(warns=True)])
        return [Frame(self, i, seconds[i]) for i in range(0, len(seconds), every)]

    def photo(self, index: int) -> Image.Image:
        """Decode a frame as a player shows it."""
        with _reading(self.path):
            if self._next is None or index < self._next:
                self._frames, self._next = self._decoded(warns=False), 0
            skipped, self._next = index - self._next, None
            for _ in range(skipped + 1):
                frame, display = next(self._frames)
            self._next = index + 1
            return display.show(frame, str(self.path))

    def photos(self) -> Iterator[Image.Image]:
        """Decode all frames in turn, as a player shows them."""
        with _reading(self.path):
            for frame, display in self._decoded(warns=True):
                yield display.show(frame, str(self.path))

    def close(self) -> None:
        self._frames, self._next = iter(()), None

    def _decoded(self, warns: bool) -> Iterator[tuple[Any, Display]]:
        with _open(self.path) as decoder:
            display, count = None, 0
            for frame in decoder:
                display, count = display or Display.of(decoder.stream, frame), count + 1
                yield frame, display
        if not count:
            raise InputError(f"{self.path} has no frames that can be decoded.")
        if warns and decoder.damaged:
            log.warning(
                f"{self.path} is damaged or cut off. At least {decoder.damaged} packets are "
                f"passed over, and {count} frames are read."
            )


def _elapsed(times: list[float | None]) -> list[float]:
    """Return each frame's seconds since the first, which always rise.

    Recordings that were joined end to end restart their clock, and a raw stream has none.
    """
    steps = np.diff(np.array(times, float))
    is_stated = steps > 0
    steps[~is_stated] = np.median(steps[is_stated]) if is_stated.any() else ASSUMED_STEP
    return [0.0, *steps.cumsum().round(6).tolist()]


@dataclass(frozen=True, slots=True)
class Frame:
    video: Video
    index: int
    seconds: float | None = None


def write_video(path: Path, pictures: Iterable[tuple[float, Path]]) -> None:
    """Encode pictures, each with its time in seconds, as H.264 in MP4."""
    av, tick = _av(), -1
    with replacing(path) as scratch, av.open(str(scratch), "w", format="mp4") as container:
        stream = container.add_stream("h264", pix_fmt="yuv420p")
        codec = stream.codec_context
        codec.time_base = Fraction(1, TICKS)
        # Without these tags each player guesses, and the colours shift.
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE
        for seconds, file in pictures:
            with Image.open(file) as picture:
                frame = av.VideoFrame.from_image(picture)
            if tick < 0:  # H.264 stores colours for pairs of pixels, so the sides must be even.
                codec.width, codec.height = (side + side % 2 for side in picture.size)
            frame = frame.reformat(
                codec.width,
                codec.height,
                "yuv420p",
                dst_colorspace="ITU709",
                dst_color_range=LIMITED_RANGE,
            )
            frame.pts = tick = max(tick + 1, round(seconds * TICKS))
            frame.time_base = Fraction(1, TICKS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@contextmanager
def _open(path: Path) -> Iterator[_Decoder]:
    """Give FFmpeg the open file and no protocol, so that it can reach nothing but that file."""
    av = _av()
    options = {"format_whitelist": _input_formats(), "protocol_whitelist": "none"}
    # Before version 19, PyAV fails on a title that is not UTF-8 unless it is told otherwise.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    with path.open("rb") as file:
        decoder = _Decoder(file, container_options=options, **lenient)
        with decoder.container:
            yield decoder


@cache
def _input_formats() -> str:
    return ",".join(sorted(_av().formats_available - REFUSED_FORMATS))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    failure = _av().FFmpegError
    try:
        yield
    except MemoryError:
        raise
    except (failure, OSError) as error:
        is_invalid = isinstance(error, ValueError | EOFError) or error.errno == errno.EINVAL
        cause = NO_VIDEO if is_invalid else error.strerror
        raise InputError(f"{path} cannot be read: {cause}.") from error
    except StopIteration as error:
        raise InputError(f"{path} has changed while it was read.") from error


def _av() -> Any:
    require("video", "Reading a video", ["av"])
    return import_module("av")
