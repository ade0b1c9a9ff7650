"""The results of `predict`, stored as they come, from which all its files are written."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from owseg.core.distributed import process_rank
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.storage.files import remove_partial_files, write_json
from owseg.core.storage.layout import PROGRESS
from owseg.core.storage.output import OutputFolder
from owseg.datasets.media import ImageSource, content_hash, stamp_of
from owseg.formats.records import read_json, reading
from owseg.inference.migrations import current_settings
from owseg.inference.model_folder import EXAMPLES

FORMAT_VERSION = 2
FIELDS: dict[str, type] = {"scores": float, "categories": str, "track_ids": np.int64}


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """Where an image's result lies, and which version of the image it is for.

    Attributes:
        number: the number in the names of its files for the page. It rises with each entry.
        picture: the name of its overlay.
        stamp: the size and times of its file.
        sha256: the hash of its file, or of its pixels if it has none. Version 1 stored no hash.
        last_track_id: the highest id among its objects, or 0.
        seconds: its time, if it is a video's frame.
    """

    number: int
    picture: str
    stamp: str | None
    sha256: str | None
    file: Path
    offset: int
    last_track_id: int
    seconds: float | None

    def is_for(self, source: ImageSource) -> bool:
        """Return whether this is certainly the image that was segmented."""
        # The stamps of earlier releases lack the last numbers.
        if self.stamp and f"{stamp_of(source)} ".startswith(f"{self.stamp} "):
            return True
        return self.sha256 is not None and self.sha256 == content_hash(source)

    def may_be_for(self, source: ImageSource) -> bool:
        """As `is_for`, but without a hash a copy of the file can only be told by its size."""
        if self.sha256 or not self.stamp:
            return self.is_for(source)
        return (stamp_of(source) or "").startswith(self.stamp.split()[0] + " ")

    def read(self) -> tuple[Instances, dict[str, Any]]:
        """Return the image's objects, and what the page says of it."""
        with self.file.open("rb") as file:
            file.seek(self.offset)
            line = json.loads(file.readline())
        masks = Masks(tuple(each.encode() for each in line["counts"]), tuple(line["size"]))
        fields: dict[str, Any] = {
            name: np.array(line[name], kind) for name, kind in FIELDS.items() if name in line
        }
        return Instances.from_masks(masks, **fields), line["page"]


class Journal:
    """A hidden folder among the results.

    It holds the request, any fitted examples, a file of JSON lines for each rank, and the id of
    each exported image.
    """

    def __init__(self, output: OutputFolder) -> None:
        self.output = output
        self._request = output.path_of(f"{PROGRESS}/request.json")
        self.folder = self._request.parent
        self._ids = self.folder / "ids.json"
        self.examples = self.folder / EXAMPLES

    def exists(self) -> bool:
        return self._request.exists()

    def request(self) -> dict[str, Any]:
        """Return the `format_version`, the `options`, and the photos' `root` from the output."""
        request: dict[str, Any] = read_json(self._request)
        with reading(self._request, "its version"):
            if request["format_version"] > FORMAT_VERSION:
                raise InputError(f"A newer owseg wrote {self.folder.parent}. Upgrade this one.")
        if settings := request.get("options", {}).get("settings"):
            request["options"]["settings"] = current_settings(settings)
        return request

    def save_request(self, options: Mapping[str, Any], root: str | None) -> None:
        request = {"format_version": FORMAT_VERSION, "options": options, "root": root}
        write_json(self._request, json.loads(json.dumps(request, default=str)))

    def ids(self) -> dict[str, int]:
        return read_json(self._ids) if self._ids.exists() else {}

    def save_ids(self, ids: Mapping[str, int]) -> None:
        write_json(self._ids, ids)

    def add(self, about: Mapping[str, Any], objects: Instances) -> None:
        """Append a result. `about` holds its `name`, `picture`, `stamp`, `sha256` and `page`."""
        counts = [each.decode() for each in objects.masks.counts]
        line = {**about, "size": objects.masks.size, "counts": counts}
        for name in FIELDS:
            if (values := getattr(objects, name)) is not None:
                line[name] = values.tolist()
        with (self.folder / f"{process_rank()}.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def entries(self) -> dict[str, JournalEntry]:
        """Return each image's latest entry by its name, oldest first."""
        entries = []
        for path in self.files():
            with reading(path, "one of its lines"):
                for offset, line in whole_lines(path):
                    about = (line["page"]["number"], line["picture"], line["stamp"], line["sha256"])
                    last_track_id = max(line.get("track_ids", ()), default=0)
                    entry = JournalEntry(*about, path, offset, last_track_id, line.get("seconds"))
                    entries.append((line["name"], entry))
        return dict(sorted(entries, key=lambda each: each[1].number))

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("*.jsonl"))

    def repair(self) -> None:
        """Remove the half lines and scratch files that a kill may have left."""
        remove_partial_files(self.folder)
        for path in self.files():
            with path.open("rb+") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def remove(self) -> None:
        remove_partial_files(self.folder)
        for path in (self._request, self._ids, self.examples, *self.files()):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()


def whole_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the offset and content of each JSON line that was written to its end."""
    with path.open("rb") as file:
        offset = 0
        for text in file:
            if text.endswith(b"\n"):
                yield offset, json.loads(text)
            offset += len(text)
