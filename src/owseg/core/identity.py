"""Recognising a photo by its content, whatever its file is called and wherever it lies."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from owseg.core.errors import InputError
from owseg.core.images import exif_orientation
from owseg.core.storage.files import file_stamp

JPEG_START = b"\xff\xd8"
JPEG_METADATA = {bytes([0xFF, marker]) for marker in (*range(0xE0, 0xF0), 0xFE)}
"""The markers of a JPEG's application segments, such as EXIF and XMP, and of its comments."""


@dataclass(frozen=True)
class Identity:
    """What is known of a photo's file.

    Attributes:
        digest: the hash of its content. Without one, only the file's size can be compared.
        stamp: the file's size and times when it was hashed. While they hold, it is not read again.
    """

    file_size: int
    digest: str | None = None
    stamp: str | None = None

    @classmethod
    def of(cls, path: Path) -> "Identity":
        return cls(path.stat().st_size, stamp=file_stamp(path), digest=_digest(path))

    def is_current(self, path: Path) -> bool:
        """Tell whether a file has not been touched since it was hashed."""
        return file_stamp(path) == self.stamp

    def matches(self, path: Path) -> bool:
        """Tell whether a file is there and holds this photo."""
        try:
            if self.digest is None:
                return path.stat().st_size == self.file_size
            return self.is_current(path) or _digest(path) == self.digest
        except OSError:
            return False


def _digest(path: Path) -> str:
    """Hash a file. Of a JPEG's metadata only the orientation counts, since masks depend on it.

    Photo managers rewrite the rest to store ratings, keywords and positions.
    """
    with path.open("rb") as file:
        hasher = hashlib.sha256(_jpeg_header(file, path))
        return hashlib.file_digest(file, lambda: hasher).hexdigest()


def _jpeg_header(file: BinaryIO, path: Path) -> bytes:
    """Read past the metadata that a JPEG starts with, and return what stands for it."""
    if (start := file.read(2)) != JPEG_START:
        return start
    while (marker := file.read(2)) in JPEG_METADATA:
        file.seek(max(0, int.from_bytes(file.read(2)) - 2), 1)
    try:
        return f"{exif_orientation(path)} ".encode() + marker
    except InputError:  # A damaged photo can be skipped, and so needs an identity too.
        return marker
