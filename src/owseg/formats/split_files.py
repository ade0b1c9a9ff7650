"""One dataset from an annotation file for each split, as COCO and Roboflow publish them."""

import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from owseg.core.errors import InputError
from owseg.formats.listing import SPLITS, Listing, split_named, split_of


class NoDataset(InputError):
    """A folder holds no annotations, or none that are clearly its own."""


class SeveralDatasets(NoDataset):
    """A folder holds annotation files that may be versions of one another."""


def split_of_file(file: Path, folder: Path) -> str:
    """Tell a split from valid/_annotations.coco.json or instances_val2017.json."""
    words = {split_named(word) for word in re.split(r"[\W_]+", file.stem)} - {""}
    return split_of(file.relative_to(folder)) or (words.pop() if len(words) == 1 else "")


def join_splits(folder: Path, parts: list[Listing]) -> Listing:
    """Join the listings of a folder's files, unless they may be versions of one another."""
    if len(parts) == 1 and not split_of_file(parts[0].source, folder):
        return parts[0]
    by_split = {split_of_file(part.source, folder): part for part in parts}
    names = ", ".join(part.source.relative_to(folder).as_posix() for part in parts[:5])
    cause = f"{folder} holds {len(parts)} annotation files ({names})"
    if "" in by_split or len(by_split) < len(parts) or len({part.format for part in parts}) > 1:
        raise SeveralDatasets(f"{cause}. Name the one to read.")
    for one, other in combinations(parts, 2):
        if name := _shared_photo(one, other):
            raise SeveralDatasets(f"{cause}, and two of them list {name}. Name the one to read.")
    joined = Listing(parts[0].format, folder, [], missing_photo=parts[0].missing_photo)
    for split in SPLITS:
        if split in by_split:
            _add(joined, by_split[split], split)
    return joined


def _shared_photo(one: Listing, other: Listing) -> str | None:
    """Name a photo that is in both splits. Photos of one name in two folders are not the same."""

    def find(name: str, listing: Listing) -> Path | None:
        files = (folder / name for folder in listing.folders)
        return next((file.resolve() for file in files if file.is_file()), None)

    names = {name for entry in one.entries for name in entry.names[:1]}
    shared = (name for entry in other.entries for name in entry.names[:1] if name in names)
    return next((name for name in shared if find(name, one) == find(name, other)), None)


def _add(joined: Listing, part: Listing, split: str) -> None:
    """Add a split. Classes are joined by name, and keep the id that they were first given."""
    folders = tuple(part.folders)
    joined.entries += [
        replace(entry, split=entry.split or split, folders=folders) for entry in part.entries
    ]
    joined.problems += part.problems
    joined.notes += [note for note in part.notes if note not in joined.notes]
    for label in part.categories:
        class_id = part.class_ids.get(label)
        is_taken = class_id in joined.class_ids.values()
        # Which of two classes of one name gets the mark " #id" can differ from file to file.
        if label in joined.categories or (is_taken and label.endswith(f" #{class_id}")):
            continue
        joined.categories += (label,)
        if class_id is not None and not is_taken:
            joined.class_ids[label] = class_id
