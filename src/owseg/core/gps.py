"""Copying a photo without the GPS position in its metadata, and without encoding it again.

Every format embeds EXIF as a small TIFF file and XMP as plain text, so both are found by their
signatures, also in thumbnails and further frames. They are blanked where they lie, which keeps
every offset in the file valid. Only PNG, with its checksums and compressed text, is rewritten.
"""

import mmap
import re
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Content = bytearray | mmap.mmap

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0\x08\0\0\0", b"MM\0+\0\x08\0\0")
GPS_TAG = 0x8825
POINTER_TAGS = (GPS_TAG, 0x8769, 0x014A)
"""The tags that lead to further directories: of GPS data, of EXIF data and of sub-images."""

TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8], start=1))
POINTER_TYPES = (4, 13, 16, 18)
MOST_TEXT_BYTES = 2**26

_POSITION = rb"(?i:gps|latitude|longt?itude|altitude)"  # Some drones misspell longitude.
_NAME = rb"(?!xmlns:)[\w.-]{1,64}:(?=[\w.-]{0,64}" + _POSITION + rb")[\w.-]+"
# No XML holds 0x00 or 0xFF, so a match never covers the header of a JPEG segment.
XMP_PROPERTY = re.compile(
    rb"\s" + _NAME + rb"""\s*=\s*(?:"[^"<\0\xff]*"|'[^'<\0\xff]*')"""
    rb"|<(" + _NAME + rb")(?:\s[^<>\0\xff]*)?(?<!/)>[^\0\xff]{0,4096}?</\1\s*>"
)
VIDEO_POSITION = re.compile(rb"\xa9xyz\0...[+-]\d[\d.+-]+/?", re.DOTALL)
"""The position in the short MP4 that a phone appends to a motion photo."""


def copy_without_gps(source: Path, target: Path) -> None:
    """Copy a photo. Its pixels, orientation, other metadata and any GeoTIFF tags stay the same."""
    shutil.copyfile(source, target)
    if not target.stat().st_size:
        return
    with target.open("r+b") as file:
        if file.read(8) == PNG_SIGNATURE:
            chunks = b"".join(_png_chunks(file.read()))
            file.seek(8)
            file.write(chunks)
            file.truncate()
        else:
            with mmap.mmap(file.fileno(), 0) as content:
                _blank_positions(content)


def _blank_positions(content: Content) -> None:
    for signature in TIFF_SIGNATURES:
        for start in _occurrences(content, signature):
            _TiffStructure(content, start).remove_gps()
    end = 0
    for start in _occurrences(content, b"<rdf:"):
        if start >= end:
            end = content.find(b"</rdf:RDF>", start)
            end = len(content) if end < 0 else end
            for match in XMP_PROPERTY.finditer(content[start:end]):
                content[start + match.start() : start + match.end()] = b" " * len(match[0])
    for start in _occurrences(content, b"\xa9xyz"):
        if box := VIDEO_POSITION.match(content[start : start + 64]):
            content[start : start + box.end()] = b"free".ljust(box.end(), b"\0")


def _occurrences(content: Content, text: bytes) -> Iterator[int]:
    start = -1
    while (start := content.find(text, start + 1)) >= 0:
        yield start


class _TiffStructure:
    """A TIFF or BigTIFF header at some place in a file, and the directories of tags behind it."""

    def __init__(self, content: Content, start: int) -> None:
        self._content, self._start = content, start
        order = "<" if content[start : start + 1] == b"I" else ">"
        count, word = "QQ" if b"+" in content[start : start + 4] else "HI"
        self._count, self._word = struct.Struct(order + count), struct.Struct(order + word)
        self._entry = struct.Struct(f"{order}HH{word}{word}")

    def remove_gps(self) -> None:
        """Visit every directory. Pixels that happen to look like a header lead to none."""
        pending, visited = list[int](), {0}
        with suppress(struct.error):
            pending += self._word.unpack_from(self._content, self._start + self._word.size)
        while pending:
            if (offset := pending.pop()) not in visited:
                visited.add(offset)
                with suppress(struct.error, OverflowError):
                    self._visit(self._start + offset, pending)

    def _visit(self, place: int, pending: list[int]) -> None:
        """Remove a directory's GPS entry, and add the directories that it leads to."""
        entries, end = self._entries(place)
        kept = []
        for entry in entries:
            tag, kind, count, value = entry
            is_pointer = tag in POINTER_TAGS and kind in POINTER_TYPES and count == 1
            if is_pointer and tag == GPS_TAG:
                with suppress(struct.error, OverflowError):
                    self._erase(self._start + value)
            else:
                kept.append(self._entry.pack(*entry))
                pending += [value] if is_pointer else []
        following = self._content[end : end + self._word.size]
        if len(kept) < len(entries):
            table = self._count.pack(len(kept)) + b"".join(kept) + following
            end += len(following)
            self._content[place:end] = table.ljust(end - place, b"\0")
        pending += self._word.unpack(following)

    def _erase(self, place: int) -> None:
        """Overwrite a directory, and the values that are too long to lie within it, with zeros."""
        entries, end = self._entries(place)
        spans = [(place, end)]
        for _, kind, count, offset in entries:
            # GPS values are short. A longer one is damaged, and may point into the pixels.
            if self._word.size < (length := TYPE_BYTES.get(kind, 0) * count) <= 1024:
                spans.append((self._start + offset, self._start + offset + length))
        # GPS tags are numbered under 32. A program that moved the tags may have left a stale link.
        if entries and entries[0][0] < 32:
            for first, last in spans:
                self._content[first:last] = bytes(len(self._content[first:last]))

    def _entries(self, place: int) -> tuple[list[tuple[int, ...]], int]:
        """Return each (tag, type, count, value or offset) of a directory, and where they end."""
        (count,) = self._count.unpack_from(self._content, place)
        first = place + self._count.size
        end = first + min(count, 2**16) * self._entry.size
        return list(self._entry.iter_unpack(self._content[first:end])), end


def _png_chunks(content: bytes) -> Iterator[bytes]:
    """Yield the chunks that follow a PNG's signature, without positions."""
    place = 0
    while place < len(content):
        end = place + 12 + int.from_bytes(content[place : place + 4])
        kind, data = content[place + 4 : place + 8], content[place + 8 : end - 4]
        clean: bytes | None = data
        if kind in (b"eXIf", b"exIf"):
            clean = _without_positions(data)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            clean = _png_text(kind, data)
        if clean == data:
            yield content[place:end]
        elif clean is not None:
            yield len(clean).to_bytes(4) + kind + clean + zlib.crc32(kind + clean).to_bytes(4)
        place = end


def _png_text(kind: bytes, data: bytes) -> bytes | None:
    """Return a text chunk's data without positions, or `None` if the whole chunk must go."""
    key, _, text = data.partition(b"\0")
    if re.search(_POSITION, key):  # ImageMagick repeats each tag, as in "exif:GPSLatitude".
        return None
    try:
        is_compressed = kind == b"zTXt" or (kind == b"iTXt" and text[0] == 1)
        if kind != b"tEXt":
            text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[2]
        head = data[: len(data) - len(text)]
        if is_compressed:
            text = zlib.decompressobj().decompress(text, MOST_TEXT_BYTES)
        if key.startswith(b"Raw profile type"):  # A name, a length, and EXIF or XMP in hex digits.
            digits = text.split(b"\n", 3)[3]
            profile = bytes.fromhex(digits.decode())
            if (blanked := _without_positions(profile)) == profile:
                return data
            clean = text.removesuffix(digits) + blanked.hex("\n", -36).encode() + b"\n"
        elif (clean := _without_positions(text)) == text:
            return data
    except (IndexError, ValueError, zlib.error):
        return None
    return head + (zlib.compress(clean) if is_compressed else clean)


def _without_positions(data: bytes) -> bytes:
    _blank_positions(content := bytearray(data))
    return bytes(content)
