"""Which images are frames of one video, and in which order they stand.

A sequence is a video, or the photos of one folder. Either way its frames' names share a folder.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from owseg.core.sample import FramePosition, Sample
from owseg.core.storage.walk import naturally_sorted
from owseg.datasets.video import SUFFIXES

FRAME_NAME = re.compile(r"(?P<video>.+)/(?P<index>\d{6,})\.jpg", re.DOTALL)
"""`predict` names frame 12 of clip.mp4 clip.mp4/000012.jpg."""

VIDEO_SUFFIXES = {*SUFFIXES, ".ts"}
"""A .ts file may be TypeScript, but a folder of frames with that name was a video."""


def sequence_of(name: str) -> str:
    return name.rpartition("/")[0]


def sequences(names: Iterable[str]) -> dict[str, list[str]]:
    """Group frames by their sequence, in the order given."""
    groups = defaultdict(list)
    for name in names:
        groups[sequence_of(name)].append(name)
    return groups


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Order each sequence's frames so that 2.png comes before 10.png, and 0.25 before 0.5."""
    return [name for frames in sequences(names).values() for name in naturally_sorted(frames)]


def with_frame_positions(samples: list[Sample]) -> list[Sample]:
    """Give frames their place in a video, in a dataset whose format does not state it.

    A folder is a video if its objects have track ids, or if `predict` named it after a video file.
    """
    names = {s.id: s.names[0] for s in samples if s.names and not s.frame}
    tracked = {
        sequence_of(names[sample.id])
        for sample in samples
        if sample.id in names and sample.objects.track_ids is not None
    }
    positions: dict[str, FramePosition] = {}
    for video, frames in sequences(names.values()).items():
        matches = [FRAME_NAME.fullmatch(name) for name in frames]
        if PurePosixPath(video).suffix.lower() in VIDEO_SUFFIXES and all(matches):
            numbers = {match[0]: int(match["index"]) for match in matches if match}
        elif video in tracked:
            numbers = {name: i for i, name in enumerate(naturally_sorted(frames))}
        else:
            continue
        positions |= {name: FramePosition(video, number) for name, number in numbers.items()}
    return [replace(s, frame=positions.get(names[s.id])) if s.id in names else s for s in samples]
