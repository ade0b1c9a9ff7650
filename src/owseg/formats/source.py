"""What every reader is given: the file or folder that the user named."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError
from owseg.core.storage.walk import files_under
from owseg.formats.coco.dataset import pack
from owseg.formats.listing import Listing
from owseg.formats.records import read_json, read_start


@dataclass(frozen=True)
class Source:
    """A path, with what several readers need to know about it, each worked out once.

    Attributes:
        images: the photos' folder, if the user named one.
    """

    path: Path
    images: Path | None = None

    @cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @property
    def folder(self) -> Path:
        return self.path if self.is_folder else self.path.parent

    @property
    def suffix(self) -> str:
        """A file's suffix in lower case. A folder has none."""
        return "" if self.is_folder else self.path.suffix.lower()

    @cached_property
    def files(self) -> list[Path]:
        """A folder's files, at any depth. A file has none."""
        return files_under(self.path) if self.is_folder else []

    @cached_property
    def json(self) -> Any:
        """A JSON file's content, with COCO annotations packed, or `None` for anything else."""
        if self.suffix == ".json":
            return read_json(self.path, pack)
        if not self.is_folder and self.suffix not in (".xml", ".csv", ".yaml", ".yml"):
            with suppress(InputError):
                return read_json(self.path, pack)
        return None

    @cached_property
    def _json_files(self) -> list[Path]:
        """List the JSON files, also in a labelme/ folder of ours that a user has moved here."""
        files = files_under(self.path, with_moved=True)
        return [file for file in files if file.suffix.lower() == ".json"]

    def json_for_each_photo(self, fits: Callable[[Any], bool], *early_keys: str) -> list[Path]:
        """List the JSON files, if they are of a format that has one for each photo.

        Args:
            fits: tells that format from a file's content.
            early_keys: one of these stands near the start of such a file. Others are not parsed.
        """
        if not self.is_folder:
            return [self.path] if fits(self.json) else []
        files = self._json_files
        for file in files:
            start = read_start(file)
            with suppress(InputError):
                if any(f'"{key}"' in start for key in early_keys) and fits(read_json(file)):
                    return files
        return []


def contents_that_fit(
    files: list[Path], fits: Callable[[Any], bool], listing: Listing
) -> Iterator[tuple[Path, Any]]:
    """Parse JSON files in turn. Broken ones are the listing's errors, and others get a note."""
    others = []
    for file in files:
        with listing.problems.reading(file):
            if fits(content := read_json(file)):
                yield file, content
            else:
                others.append(file)
    if others:
        listing.notes.append(
            f"{len(others)} JSON files of another kind, such as {others[0]}, are passed over."
        )
