"""The images that `predict` has finished, kept as they come, so that it can go on after a crash."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from owseg.core.distributed import process_rank
from owseg.core.errors import UsageError
from owseg.core.files import write_json
from owseg.core.instances import Instances
from owseg.core.layout import PROGRESS
from owseg.core.masks import Masks
from owseg.formats.records import read_json

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Entry:
    """Where an image's result lies.

    Attributes:
        number: names its files for the page. A later entry has a higher one.
        stamp: the version of its file, and its pictures' name.
    """

    number: int
    stamp: str | None
    file: Path
    offset: int

    def read(self) -> tuple[Instances, dict[str, Any]]:
        """Give the image's objects, and what the page says of it."""
        with self.file.open("rb") as file:
            file.seek(self.offset)
            line = json.loads(file.readline())
        masks = Masks(tuple(each.encode() for each in line["counts"]), tuple(line["size"]))
        return Instances.from_masks(masks, scores=np.array(line["scores"], float)), line["page"]


class Journal:
    """A file of JSON lines for each process, in a hidden folder among the results."""

    def __init__(self, output: Path) -> None:
        self.folder = output / PROGRESS
        self._request, self._exported = self.folder / "request.json", self.folder / "exported"

    def exists(self) -> bool:
        return self._request.exists()

    def start(self, request: Mapping[str, Any]) -> None:
        self.remove()
        write_json(self._request, {"format_version": FORMAT_VERSION, **request})
        self._exported.touch()

    def resume(self, request: Mapping[str, Any], outputs: list[Path]) -> None:
        """Check that the same is asked for, and that `outputs` may be written again."""
        before = read_json(self._request)
        now = json.loads(json.dumps({"format_version": FORMAT_VERSION, **request}))
        if changes := [key for key in now if before.get(key) != now[key]]:
            named = "; ".join(f"{k} was {before.get(k)!r} and is now {now[k]!r}" for k in changes)
            raise UsageError(
                f"{self.folder.parent} cannot be resumed: {named}.\n"
                "Undo that, or give -o another folder."
            )
        self._refuse_edited(outputs)
        for path in self.folder.glob("*.jsonl"):
            with path.open("rb+") as file:  # A crash may have left half a line.
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def add(self, name: str, stamp: str | None, objects: Instances, page: dict[str, Any]) -> None:
        assert objects.scores is not None
        line = {
            "name": name,
            "stamp": stamp,
            "size": objects.masks.size,
            "counts": [counts.decode() for counts in objects.masks.counts],
            "scores": objects.scores.tolist(),
            "page": page,
        }
        with (self.folder / f"{process_rank()}.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def entries(self) -> dict[str, Entry]:
        """Give each image's latest entry, by its name."""
        entries: dict[str, Entry] = {}
        for path in self.folder.glob("*.jsonl"):
            with path.open("rb") as file:
                offset = 0
                for text in (each for each in file if each.endswith(b"\n")):
                    line = json.loads(text)
                    entry = Entry(line["page"]["number"], line["stamp"], path, offset)
                    if entry.number >= entries.get(line["name"], entry).number:
                        entries[line["name"]] = entry
                    offset += len(text)
        return entries

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Mark all that the block writes as ours. Whatever is newer is someone's edit."""
        self._exported.unlink(missing_ok=True)
        yield
        self._exported.touch()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _refuse_edited(self, outputs: list[Path]) -> None:
        """People correct exported labels where they lie."""
        if not self._exported.exists():
            return
        written = self._exported.stat().st_mtime_ns
        for path in (each for output in outputs for each in (output, *output.rglob("*"))):
            if path.is_file() and path.stat().st_mtime_ns > written:
                raise UsageError(
                    f"{path} has changed since owseg wrote it, and resuming would overwrite it.\n"
                    "Move it elsewhere first."
                )
