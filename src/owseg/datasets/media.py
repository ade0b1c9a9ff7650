"""What `predict` segments: photos, and the frames of videos, each under a name."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from owseg.core.errors import InputError, UsageError
from owseg.core.images import ImageLike, read_image
from owseg.datasets.sources import list_sources
from owseg.datasets.video import SUFFIXES, Frame, Video


class Photos:
    """The images of some sources.

    Attributes:
        images: a photo by its path from `root`, and a frame by its video's path and its number.
        problems: a message for each source that gave no image.
    """

    def __init__(self, sources: Iterable[ImageLike], every: int) -> None:
        if every < 1:
            raise UsageError(f"--every must be at least 1, not {every}.")
        listed = list_sources(sources)
        self.root, self.problems = listed.root, listed.problems
        self.images: dict[str, ImageLike | Frame] = {}
        self._open: Video | None = None
        for name, source in listed.images.items():
            if not isinstance(source, Path) or source.suffix.lower() not in SUFFIXES:
                self.images[name] = source
                continue
            try:
                frames = Video(source).frames(every)
            except InputError as error:
                self.problems.append(str(error))
            else:
                self.images |= {f"{name}/{frame.index:06}.jpg": frame for frame in frames}

    def read(self, name: str) -> Image.Image:
        """Frames are quick in their order, and only one video is open at a time."""
        source = self.images[name]
        if not isinstance(source, Frame):
            return read_image(source)
        if self._open and self._open is not source.video:
            self._open.close()
        self._open = source.video
        return source.video.photo(source.index)

    def version(self, name: str) -> str | None:
        """Tell an image's file from a later version of it. Pixels in memory have none."""
        source = self.images[name]
        file = source.video.path if isinstance(source, Frame) else source
        if not isinstance(file, Path) or not file.is_file():
            return None
        stat = file.stat()
        return f"{stat.st_size} {stat.st_mtime_ns}"
