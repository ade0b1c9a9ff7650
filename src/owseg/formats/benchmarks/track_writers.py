"""Writing tracks for the usual evaluators: DAVIS's palette maps and MOTChallenge's text."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.images import check_pixels
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.progress import log
from owseg.core.storage.layout import FreeNames
from owseg.formats.benchmarks.davis import MAP_FOLDERS, PHOTOS, VOID
from owseg.formats.writing import Export, Picture, placed

PALETTE = [
    sum((value >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for value in range(256)
    for channel in range(3)
]
"""The colours of Pascal VOC, which DAVIS shares."""


class _Videos:
    """Names each video as the evaluators do, without folders or suffix."""

    def __init__(self, export: Export, format_name: str) -> None:
        if not export.is_tracked:
            raise UsageError(f"The format {format_name} holds tracks, and the data has none.")
        self._free, self._names = FreeNames(), dict[object, str]()
        self._format, self._untracked = format_name, 0

    def name(self, picture: Picture) -> str:
        if picture.video not in self._names:
            stated = PurePosixPath(picture.frame.video if picture.frame else "")
            name = stated.stem if stated.suffix[1:2].isalpha() else stated.name
            self._names[picture.video] = self._free.take(f"{name or 'video'}.txt").stem
        return self._names[picture.video]

    def tracked(self, picture: Picture) -> Instances:
        ids = picture.objects.track_ids
        ids = np.full(len(picture.objects), UNTRACKED) if ids is None else ids
        self._untracked += int((ids == UNTRACKED).sum())
        return replace(picture.objects, track_ids=ids)[ids != UNTRACKED]

    def finish(self) -> None:
        if self._untracked:
            log.warning(
                f"{self._untracked} objects are in no track, and left out of {self._format}."
            )


class MotWriter:
    """A file for each video, with a line for each box. Frames and pixels count from 1."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._videos = folder, _Videos(export, "mot")
        self._rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)

    def add(self, picture: Picture) -> None:
        objects = self._videos.tracked(picture)
        assert objects.track_ids is not None
        if not picture.frame:
            return
        rows = self._rows[self._videos.name(picture)]
        scores = np.ones(len(objects)) if objects.scores is None else objects.scores
        fields = objects.track_ids.tolist(), objects.boxes.tolist(), np.nan_to_num(scores, nan=1)
        for track_id, (left, top, right, bottom), score in zip(*fields, strict=True):
            box = left + 1, top + 1, right - left, bottom - top
            rows.append((picture.frame.number + 1, track_id, *box, score))

    def finish(self) -> None:
        self._videos.finish()
        for name, rows in self._rows.items():
            lines = ("%d,%d,%d,%d,%d,%d,%.4f,-1,-1,-1\n" % row for row in sorted(rows))  # noqa: UP031
            (self._folder / f"{name}.txt").write_text("".join(lines))


class DavisWriter:
    """A map for each frame, whose values are tracks. Of two masks, the smaller gets a pixel."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._videos, self._files = folder, _Videos(export, "davis"), FreeNames()
        self._values: dict[str, dict[int, int]] = {}
        self._offsets: dict[str, int] = {}
        self._highest = self._left_out = 0

    def add(self, picture: Picture) -> None:
        objects = self._videos.tracked(picture)
        assert objects.track_ids is not None
        if not picture.frame:
            return
        check_pixels(objects.masks.size, picture.name)
        video, pixels = self._videos.name(picture), np.zeros(objects.masks.size, np.uint8)
        values = self._values_of(video, objects.track_ids.tolist())
        for value, (top, left, crop) in zip(values, objects.masks.exclusive().crops(), strict=True):
            pixels[top : top + crop.shape[0], left : left + crop.shape[1]][crop] = value
        name = self._files.take(f"{video}/{PurePosixPath(picture.file_name).name}")
        image = Image.fromarray(pixels)
        image.putpalette(PALETTE)
        image.save(placed(self._folder / MAP_FOLDERS[0] / name.with_suffix(".png")))
        picture.copy_photo(self._folder / PHOTOS / name)

    def _values_of(self, video: str, ids: list[int]) -> list[int]:
        """Return each track's value in the maps, or 0 if none is left.

        That is its id, since evaluators match by it. If the ids go on counting from an earlier
        video, as those of `predict` do, the values start again at 1.
        """
        values = self._values.setdefault(video, {})
        if ids and not values:
            self._offsets[video] = self._highest if min(ids) > self._highest else 0
        for each in sorted(set(ids) - values.keys()):
            free = sorted(set(range(1, VOID)) - set(values.values())) or [0]
            wanted = each - self._offsets[video]
            values[each] = wanted if wanted in free else free[0]
            self._highest, self._left_out = (
                max(self._highest, each),
                self._left_out + (not values[each]),
            )
        return [values[each] for each in ids]

    def finish(self) -> None:
        self._videos.finish()
        if self._left_out:
            log.warning(f"A DAVIS map holds {VOID - 1} tracks, so {self._left_out} are left out.")
