"""What `predict` segments: photos, and the frames of videos, each under a name."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from owseg.core.errors import InputError, OwsegError
from owseg.core.images import ImageLike, read_image
from owseg.core.storage.files import cached_sha256, file_stamp
from owseg.datasets.sequences import FRAME_NAME, in_natural_order
from owseg.datasets.sources import list_sources
from owseg.datasets.video import Frame, Video, is_video

ImageSource = ImageLike | Frame


class Photos:
    """The images of some sources. To `track` them, each sequence is put in its natural order.

    Attributes:
        images: a photo by its path from `root`, and a frame by its video's path and its number.
        problems: a message for each source that gave no image.
    """

    def __init__(self, sources: Iterable[ImageLike], every: int, track: bool = False) -> None:
        listed = list_sources(sources)
        self.root, self.problems = listed.root, listed.problems
        self.images: dict[str, ImageSource] = {}
        self._open: Video | None = None
        for name, source in listed.images.items():
            if not isinstance(source, Path) or not is_video(source, with_gifs=track):
                self.images[name] = source
                continue
            try:
                frames = Video(source).frames(every)
            except InputError as error:
                self.problems.append(str(error))
            else:
                self.images |= {f"{name}/{frame.index:06}.jpg": frame for frame in frames}
        if track:
            self.images = {name: self.images[name] for name in in_natural_order(self.images)}

    def decoded(self, source: ImageSource) -> ImageLike:
        """Decode a frame, and pass any other image through. It is not thread-safe.

        Frames are quick in their order, and only one video is open at a time.
        """
        if not isinstance(source, Frame):
            return source
        if not self._open or self._open.path != source.video.path:
            if self._open:
                self._open.close()
            self._open = source.video
        return self._open.photo(source.index)


def find_source(root: Path, name: str) -> Path | Frame | None:
    """Return the photo or frame that `Photos` gave this name, if its file is still there."""
    path = Path(os.path.normpath(root / name))  # A name with ".." must outlive the root.
    if path.is_file():
        return path
    if (frame := FRAME_NAME.fullmatch(name)) and path.parent.is_file():
        return Frame(Video(path.parent), int(frame["index"]))
    return None


def file_of(source: ImageSource) -> Path | None:
    """Return the file that holds an image, or `None` for pixels in memory."""
    if isinstance(source, Frame):
        return source.video.path
    return source if isinstance(source, Path) else None


def stamp_of(source: ImageSource) -> str | None:
    """Return the `file_stamp` of an image's file, if it has one."""
    return file_stamp(file) if (file := file_of(source)) and file.is_file() else None


def content_hash(source: ImageSource) -> str | None:
    """Return the SHA-256 of an image's file or of its pixels, or `None` if it cannot be read."""
    try:
        if file := file_of(source):
            return cached_sha256(file)
        assert not isinstance(source, Frame)
        image = read_image(source, tell=None)
    except (OwsegError, OSError):
        return None
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()
