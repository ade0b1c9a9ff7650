"""What every writer is given."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol
from xml.etree.ElementTree import Element, tostring

from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.gps import copy_without_gps
from owseg.core.instances import Instances
from owseg.core.sample import FramePosition
from owseg.core.storage.files import replacing, write_json
from owseg.core.units import PIXELS, PixelScale
from owseg.formats.annotations import UNNAMED
from owseg.formats.georeferencing import Georeference

LOCAL_FILES = "/data/local-files/?d=images/"
VAL_SHARE = 0.2


@dataclass(frozen=True)
class Export:
    """What holds for all images.

    Attributes:
        ids: each class's id by its label, numbered as in COCO.
        info: for COCO's `info`.
        photos: the folder that the images' names start from, if they have one.
        url_prefix: what turns a name into the address at which Label Studio finds the photo.
        tolerance: how many pixels a polygon may stray from its mask's outline. With 0 it is
            exact, and with `None` the tolerance follows the object's size.
        crowd_label: a label that only marks crowds, and so is no class of a format without them.
        val_share: the share of the photos without a split that YOLO's data.yaml holds out.
        output: where the folder that is being written will lie, if it is moved afterwards.
        is_tracked: whether any object has a track id.
        frames: the folder that the names of videos' frames start from, if they have their own.
        pixel_size: the side of a pixel with its unit, for measurements.
    """

    ids: dict[str, int]
    info: dict[str, Any] = field(default_factory=dict)
    photos: Path | None = None
    url_prefix: str = LOCAL_FILES
    tolerance: float | None = 0
    val_share: float = VAL_SHARE
    output: Path | None = None
    crowd_label: str = ""
    is_tracked: bool = False
    frames: Path | None = None
    pixel_size: str | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise UsageError(f"`tolerance` must be 0 or more pixels, not {self.tolerance}.")
        if not 0 <= self.val_share < 1:
            raise UsageError(f"`val_share` must be at least 0 and under 1, not {self.val_share}.")
        if not PixelScale.of(self.pixel_size).unit:
            raise UsageError(f"`pixel_size` needs a unit, as in {self.pixel_size}um or 0.2mm.")

    def without_crowds(self) -> "Export":
        ids = {label: i for label, i in self.ids.items() if label != self.crowd_label or not label}
        return replace(self, ids=ids)

    def stated_name(self, label: str) -> str:
        """Return a class's own name, for a format whose ids keep classes of one name apart."""
        name = label.removesuffix(f" #{self.ids[label]}")
        return name if name in self.ids else label


@dataclass(frozen=True)
class Picture:
    """One image to write.

    Attributes:
        number: its id in a COCO dataset file, where tools need a whole number.
        id: its id in the source, which may be text.
        name: its relative path.
        objects: none is empty, each has one of the export's labels, and boxes are tight.
        photo: a file that shows it as it was annotated, or its pixels, or `None` if it is lost.
        split: `train`, `val` or `test`, or empty if the source does not say.
        is_finished: whether its objects are a person's annotations, and not predictions.
        frame: its place in a video, if it is a frame.
        object_ids: the objects' ids in instances.json. `Exporter` fills in this and what follows.
        place: its georeferencing, if it has any and is measured.
        scale: the size of its pixels.
    """

    number: int
    id: str
    name: str
    objects: Instances
    photo: Path | Image.Image | None
    split: str = ""
    is_finished: bool = False
    frame: FramePosition | None = None
    object_ids: Sequence[int] = ()
    place: Georeference | None = None
    scale: PixelScale = PIXELS

    @property
    def labels(self) -> list[str]:
        assert self.objects.categories is not None
        labels: list[str] = self.objects.categories.tolist()
        return labels

    @property
    def scores(self) -> list[float | None]:
        if self.objects.scores is None:
            return [None] * len(self.objects)
        return [None if math.isnan(score) else score for score in self.objects.scores.tolist()]

    @property
    def video(self) -> tuple[str, str] | None:
        """What all frames of its video share. The folder tells apart those of joined datasets."""
        return (self.frame.video, self.name.rpartition("/")[0]) if self.frame else None

    @property
    def file_name(self) -> str:
        """Its name, with a suffix for an image that never had a file."""
        return self.name if Path(self.name).suffix else f"{self.name}.png"

    def copy_photo(self, target: Path) -> None:
        if isinstance(self.photo, Path):
            copy_without_gps(self.photo, placed(target))
        elif self.photo:
            self.photo.save(placed(target), quality=95, exif=b"", xmp=b"")


class Writer(Protocol):
    """Streams pictures into a folder that exists. It is made from that folder and an `Export`."""

    def add(self, picture: Picture) -> None: ...

    def finish(self) -> None: ...


class NameIndex:
    """Writes `names.json`, for a format whose files cannot hold class names, if there are any."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._is_wanted = folder, bool(set(export.ids) - {UNNAMED})
        self._names: dict[str, str | list[str]] = {}

    def add(self, file: Path, names: str | list[str]) -> None:
        self._names[file.relative_to(self._folder).as_posix()] = names

    def finish(self) -> None:
        if self._is_wanted:
            write_json(self._folder / "names.json", self._names)


class TextStream:
    """A file that is written bit by bit, and appears under its name only once it is whole."""

    def __init__(self, path: Path, head: str) -> None:
        self._stack = ExitStack()
        scratch = self._stack.enter_context(replacing(path))
        self.write = self._stack.enter_context(scratch.open("w", encoding="utf-8")).write
        self.write(head)

    def close(self, tail: str) -> None:
        with self._stack:
            self.write(tail)


class JsonStream:
    """A JSON list, written a record at a time between a head and a tail."""

    def __init__(self, path: Path, head: str = "") -> None:
        self._text = TextStream(path, head + "[")
        self.count = 0

    def extend(self, records: list[Any]) -> None:
        lines = [
            ("," if self.count + i else "") + "\n" + json.dumps(each)
            for i, each in enumerate(records)
        ]
        self._text.write("".join(lines))
        self.count += len(records)

    def close(self, tail: str = "") -> None:
        self._text.close(f"\n]{tail}\n")


def placed(path: Path) -> Path:
    """Make a file's folder, and return the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def xml_text(element: Element) -> str:
    """Serialise an element, replacing the characters that XML cannot hold even when escaped."""
    text = tostring(element, "unicode")
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text) + "\n"
