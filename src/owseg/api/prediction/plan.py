"""Fitting the photos of one call of `predict` to the results of the calls before it."""

import itertools
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from owseg.api.prediction.journal import JournalEntry
from owseg.core.errors import UsageError
from owseg.core.storage.files import relative_path
from owseg.core.storage.layout import FreeNames, shown_name
from owseg.datasets.media import ImageSource, Photos, content_hash, file_of, find_source
from owseg.datasets.sequences import sequences
from owseg.datasets.sources import IN_MEMORY


@dataclass(frozen=True, slots=True)
class Task:
    """An image to segment.

    Attributes:
        name: its name in the results.
        number: the number in the names of its files for the page.
        picture: the name of its overlay.
    """

    name: str
    number: int
    picture: str


@dataclass(frozen=True)
class WorkPlan:
    """What a call has to do.

    Attributes:
        root: the folder that the names start from. The first call sets it, so that no name ever
            changes, and a later photo outside it gets a name such as ../tuesday/a.jpg.
        names: the name of each of the call's images, in their order.
        tasks: those that are new or have changed, and in tracking the rest of their sequences.
        last_track_id: the highest id in the results that are kept.
    """

    root: Path | None
    names: list[str]
    tasks: list[Task]
    last_track_id: int

    def sources(self, photos: Photos) -> dict[str, ImageSource]:
        """Return the call's images by their names in the results."""
        return dict(zip(self.names, photos.images.values(), strict=True))


def make_plan(
    photos: Photos, entries: Mapping[str, JournalEntry], earlier_root: Path | None, track: bool
) -> WorkPlan:
    given_root = photos.root and photos.root.resolve()
    root = _root(photos, entries, earlier_root) or given_root
    names: dict[str, ImageSource] = {}
    for name, source in photos.images.items():
        if file_of(source):
            assert given_root
            assert root
            names[relative_path(given_root / name, root)] = source
        else:
            names[_name_in_memory(source, entries, names)] = source

    pictures = FreeNames()
    for entry in entries.values():
        pictures.take(entry.picture)
    numbers = itertools.count(1 + max((entry.number for entry in entries.values()), default=-1))
    wanted = {
        name for name in names if name not in entries or not entries[name].is_for(names[name])
    }
    if track:
        wanted = _frames_to_track(names, wanted, entries)
    tasks = []
    for name in names:
        if name not in entries:
            picture = pictures.take(shown_name(name, root)).with_suffix(".jpg")
            tasks.append(Task(name, next(numbers), str(picture)))
        elif name in wanted:
            tasks.append(Task(name, next(numbers), entries[name].picture))
    kept = [entry for name, entry in entries.items() if name not in wanted]
    ids = [entry.last_track_id for entry in kept]
    return WorkPlan(root, list(names), tasks, max(ids, default=0))


def _root(photos: Photos, entries: Mapping[str, JournalEntry], earlier: Path | None) -> Path | None:
    """Return the folder in which the earlier photos lie now, since it or the output may have moved.

    That is a folder in which a given photo has an earlier one's name and content. While the earlier
    folder still exists, most of its photos must have moved too.
    """
    on_disk = {name: entry for name, entry in entries.items() if entry.stamp}
    if not on_disk or not photos.root:
        return earlier if on_disk else None
    gone = {name for name in on_disk if not earlier or not find_source(earlier, name)}
    needed = len(on_disk) if earlier and earlier.exists() else 0
    given_root, roots = photos.root.resolve(), set()
    for name, source in photos.images.items() if gone else ():
        for root in (given_root / name).parents:
            own = (given_root / name).relative_to(root).as_posix()
            if own in gone and root not in roots and on_disk[own].may_be_for(source):
                roots.add(root)
                if 2 * sum(bool(find_source(root, each)) for each in gone) > needed:
                    return root
    if not earlier:  # A journal of version 1 does not say where its photos lie.
        raise UsageError(
            "The stopped call had other sources. Resume it with those, and then add these."
        )
    return earlier


def _name_in_memory(
    image: ImageSource, entries: Mapping[str, JournalEntry], taken: Mapping[str, ImageSource]
) -> str:
    """Return the name under which these pixels were segmented before, or else a new one."""
    names = (IN_MEMORY.format(number) for number in itertools.count(1))
    sha256 = content_hash(image) if entries else None
    return next(
        name
        for name in names
        if name not in taken and (name not in entries or entries[name].sha256 in (sha256, None))
    )


def _frames_to_track(
    names: Iterable[str], outdated: Set[str], entries: Mapping[str, JournalEntry]
) -> set[str]:
    """Return all frames of each unfinished sequence, since an id depends on every frame before.

    Args:
        outdated: the frames that are new or have changed.
    """
    earlier, wanted = sequences(entries), set()
    for sequence, frames in sequences(names).items():
        # Frames are numbered as they are done, so a fall means that a second pass was stopped.
        numbers = [entries[name].number for name in frames if name in entries]
        if outdated.isdisjoint(frames) and all(a < b for a, b in itertools.pairwise(numbers)):
            continue
        if absent := sorted(set(earlier.get(sequence, ())) - set(frames)):
            raise UsageError(
                f"{absent[0]} was tracked before but is not given now, so its ids would not agree "
                "with the new ones.\nGive all frames again, or give `output` another folder."
            )
        wanted.update(frames)
    return wanted
