"""The sequences of frames that `predict` tracks objects through, each on its own.

A sequence is a video, or the photos of one folder. Either way its frames' names share a folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from itertools import pairwise

from owseg.api.prediction.journal import Entry
from owseg.core.errors import UsageError


def sequence_of(name: str) -> str:
    return name.rpartition("/")[0]


def sequences(names: Iterable[str]) -> dict[str, list[str]]:
    """Group frames by their sequence, in the order given."""
    groups = defaultdict(list)
    for name in names:
        groups[sequence_of(name)].append(name)
    return groups


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Order each sequence's frames so that 2.png comes before 10.png."""

    def key(name: str) -> list[str | int]:
        parts = re.split(r"(\d+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    return [name for frames in sequences(names).values() for name in sorted(frames, key=key)]


def frames_to_track(
    names: Iterable[str], outdated: Set[str], entries: Mapping[str, Entry]
) -> set[str]:
    """Return all frames of each unfinished sequence, since an id depends on every frame before.

    Args:
        outdated: the frames that are new or have changed.
    """
    earlier, wanted = sequences(entries), set()
    for sequence, frames in sequences(names).items():
        # Numbers that fall show where a second pass over the sequence was stopped.
        numbers = [entries[name].number for name in frames if name in entries]
        if outdated.isdisjoint(frames) and all(a < b for a, b in pairwise(numbers)):
            continue
        if absent := sorted(set(earlier.get(sequence, ())) - set(frames)):
            raise UsageError(
                f"{absent[0]} was tracked before but is not given now, so its ids would not agree "
                "with the new ones.\nGive all frames again, or give `output` another folder."
            )
        wanted.update(frames)
    return wanted
