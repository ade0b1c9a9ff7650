"""Segmenting many photos: each goes to the journal, and the journal to the files."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.api.journal import Entry, Journal
from owseg.core.distributed import gathered, on_rank_zero, shard
from owseg.core.errors import OwsegError
from owseg.core.instances import Instances
from owseg.core.layout import OVERLAYS, VIDEOS, FreeNames
from owseg.core.progress import log, track
from owseg.datasets.media import Photos
from owseg.datasets.video import Frame, write_video
from owseg.formats.writers import COCO, Exporter
from owseg.formats.writing import Export, Picture
from owseg.viewer.page import save_pictures, write_page
from owseg.viewer.panels import Panels

COCO_NAME = re.compile(r"\d{12}", re.ASCII)


class Batch:
    """Each process of a team takes its share of the photos that the journal lacks."""

    def __init__(self, folder: Path, sources: Photos, journal: Journal) -> None:
        self._folder, self._sources, self._journal = folder, sources, journal
        names = FreeNames()
        self._pictures = {
            name: str(names.take(name).with_suffix(".jpg")) for name in sources.images
        }
        self._failed: dict[str, str] = {}
        self._first_number, self._left = on_rank_zero(self._plan)

    def run(self, segment: Callable[[Image.Image], tuple[Instances, Panels | None]]) -> None:
        numbered = list(enumerate(self._left, start=self._first_number))
        for number, name in track(shard(numbered), "Segmenting"):
            stamp = self._stamp(name)
            try:
                photo = self._sources.read(name)
            except OwsegError as error:
                log.warning(f"Skipped: {error}")
                self._failed[name] = str(error)
                continue
            objects, stages = segment(photo)
            page = save_pictures(self._folder, number, self._pictures[name], photo, objects, stages)
            self._journal.add(name, stamp, objects, page)

    def failures(self) -> list[str]:
        """Give the whole team's, in the order of the sources."""
        failed = {name: why for share in gathered(self._failed) for name, why in share.items()}
        return self._sources.problems + [failed[name] for name in self._left if name in failed]

    def write(self, formats: Sequence[str], export: Export, failures: list[str]) -> tuple[int, int]:
        """Write the finished images in every format, and the page. Count them and their masks."""
        finished = self._finished()
        if not finished:
            return 0, 0
        with self._journal.exporting():
            return self._export(finished, formats, export, failures)

    def _export(
        self,
        finished: dict[str, Entry],
        formats: Sequence[str],
        export: Export,
        failures: list[str],
    ) -> tuple[int, int]:
        for name in set(formats) - {COCO}:
            shutil.rmtree(self._folder / name, ignore_errors=True)
        exporter, ids = Exporter(self._folder, formats, export), _coco_ids(self._sources.images)
        pages = []
        for name, entry in finished.items():
            (objects, page), source = entry.read(), self._sources.images[name]
            labelled = replace(objects, categories=np.full(len(objects), export.labels[0]))
            number = ids.get(name, exporter.images + 1)
            photo = source if isinstance(source, Path) else self._sources.read(name)
            exporter.add(Picture(number, str(number), name, labelled, photo))
            pages.append({"name": name} | page)
        exporter.finish()
        self._write_videos(finished)
        write_page(self._folder, export.info["description"], ["predictions"], pages, failures)
        return exporter.images, exporter.objects

    def _write_videos(self, finished: Collection[str]) -> None:
        overlays: dict[str, list[tuple[float, Path]]] = defaultdict(list)
        for name in finished:
            if isinstance(frame := self._sources.images[name], Frame):
                overlay = self._folder / OVERLAYS / self._pictures[name]
                overlays[name.rpartition("/")[0]].append((frame.seconds, overlay))
        names = FreeNames()
        for video, pictures in overlays.items():
            write_video(self._folder / VIDEOS / names.take(video).with_suffix(".mp4"), pictures)

    def _plan(self) -> tuple[int, list[str]]:
        """Give the first number that is free, and the photos that are left."""
        entries = self._journal.entries()
        left = [name for name in self._pictures if not self._is_current(name, entries.get(name))]
        return 1 + max((entry.number for entry in entries.values()), default=-1), left

    def _finished(self) -> dict[str, Entry]:
        entries, redone = self._journal.entries(), set(self._left)
        return {
            name: entries[name]
            for name in self._pictures
            if name in entries
            and (name not in redone or entries[name].number >= self._first_number)
        }

    def _is_current(self, name: str, entry: Entry | None) -> bool:
        return bool(entry and entry.stamp and entry.stamp == self._stamp(name))

    def _stamp(self, name: str) -> str | None:
        version = self._sources.version(name)
        return version and f"{version} {self._pictures[name]}"


def _coco_ids(names: Collection[str]) -> dict[str, int]:
    """COCO's photos are named by their ids, which its evaluation server wants back."""
    ids = {name: int(stem) for name in names if COCO_NAME.fullmatch(stem := Path(name).stem)}
    return ids if len(set(ids.values())) == len(names) else {}
