"""Writing the journal, with the results of every call so far, in each format and as a page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.api.prediction.journal import Journal
from owseg.api.prediction.plan import WorkPlan
from owseg.api.prediction.segmenting import frame_files
from owseg.core.images import read_image
from owseg.core.progress import log
from owseg.core.sample import FramePosition
from owseg.core.storage.layout import FRAMES, OVERLAYS, PAGE_FILES, VIDEOS, FreeNames, shown_name
from owseg.datasets.media import ImageSource, Photos, file_of, find_source
from owseg.datasets.sequences import in_natural_order, sequences
from owseg.datasets.video import Frame, write_video
from owseg.formats.writers import COCO, Exporter
from owseg.formats.writing import Export, Picture
from owseg.viewer.page import ids_and_unit, save_files, write_page

COCO_NAME = re.compile(r"\d{12}", re.ASCII)


class ResultWriter:
    """The images that the journal holds, in the order of their ids."""

    def __init__(self, journal: Journal, photos: Photos, plan: WorkPlan) -> None:
        self._output, self._journal = journal.output, journal
        self._photos, self._plan = photos, plan
        self._given, entries = plan.sources(photos), journal.entries()
        self._numbers = {entry.number for entry in entries.values()}
        order = [name for name in entries if name not in self._given] + plan.names
        self._earlier_ids = journal.ids()
        self._ids = _with_new_ids(self._earlier_ids, [n for n in order if n in entries], order)
        self._entries = {name: entries[name] for name in self._ids if name in entries}
        self._sources = {name: self._find(name) for name in self._entries}
        self._set_aside_changed_photos()

    def write(self, formats: Sequence[str], export: Export, failures: list[str]) -> tuple[int, int]:
        """Write all files. Return how many images and masks they hold."""
        if not self._entries:
            return 0, 0
        self._journal.save_ids(self._ids)
        frames, positions = self._frame_files(), self._positions(export.is_tracked)
        if frames:
            folder = self._output.path / FRAMES
            is_all_frames = len(frames) == len(self._entries)
            export = replace(
                export, frames=folder, photos=folder if is_all_frames else export.photos
            )
        with self._output.writing(replacing=self._outdated()) as staging:
            exporter, pages = Exporter(staging, formats, export), []
            for name, entry in self._entries.items():
                (objects, page), number = entry.read(), self._ids[name]
                if objects.categories is None:
                    objects = replace(
                        objects, categories=np.full(len(objects), next(iter(export.ids)))
                    )
                photo = None
                if list(formats) != [COCO]:
                    photo = frames.get(name) or self._photo(name)
                written = exporter.add(
                    Picture(number, str(number), name, objects, photo, frame=positions.get(name))
                )
                about = {"name": shown_name(name, self._plan.root)}
                pages.append(about | page | ids_and_unit(written.object_ids, written.scale))
            exporter.finish()
            self._write_videos(staging, positions)
            title = export.info["description"]
            write_page(staging, title, ["predictions"], pages, failures, self._photos.root)
        exporter.log_losses(with_scores=False)  # instances.json has them.
        lost = [
            name for name in self._entries if name not in frames and self._sources[name] is None
        ]
        if lost and list(formats) != [COCO]:
            log.warning(
                f"{len(lost)} earlier photos, such as {lost[0]}, are gone. "
                "Their masks are written, but no format gets a new copy of them."
            )
        return exporter.images, exporter.objects

    def _frame_files(self) -> dict[str, Path]:
        """Return the file of each frame of a video. One that is missing is written again."""
        files = {}
        for name, entry in self._entries.items():
            path, source = self._output.path / FRAMES / entry.picture, self._sources[name]
            if isinstance(source, Frame) and not path.is_file():
                frame = read_image(self._photos.decoded(source))
                with self._output.writing() as staging:
                    save_files(staging, frame_files(entry.picture, frame))
            if path.is_file():
                files[name] = path
        return files

    def _positions(self, is_tracked: bool) -> dict[str, FramePosition]:
        """Return the place of each frame of a video, and in tracking of each photo of a folder."""
        positions, root_name = {}, self._plan.root.name if self._plan.root else ""
        for video, names in sequences(in_natural_order(self._entries)).items():
            for number, name in enumerate(names):
                source, seconds = self._sources[name], self._entries[name].seconds
                if isinstance(source, Frame) and seconds is None:
                    seconds = source.seconds
                if isinstance(source, Frame) or seconds is not None:
                    positions[name] = FramePosition(video, int(Path(name).stem), seconds)
                elif is_tracked:
                    positions[name] = FramePosition(video or root_name, number)
        return positions

    def _find(self, name: str) -> ImageSource | None:
        if name in self._given or not self._plan.root:
            return self._given.get(name)
        return find_source(self._plan.root, name)

    def _set_aside_changed_photos(self) -> None:
        """Treat a photo whose file has changed as gone, so that it is not copied beside old masks.

        If this call was given that file, segmenting it has failed, and the old masks are dropped.
        """
        changed = [
            name
            for name, source in self._sources.items()
            if source is not None and file_of(source) and not self._entries[name].may_be_for(source)
        ]
        for name in changed:
            self._sources[name] = None
            if name in self._given:
                del self._entries[name]
        if changed:
            log.warning(
                f"{len(changed)} photos, such as {changed[0]}, have changed since they were "
                "segmented, and have no new masks. Give them again with `resume=True`."
            )

    def _photo(self, name: str) -> Path | Image.Image | None:
        source = self._sources[name]
        if source is None or isinstance(source, Path):
            return source
        return read_image(self._photos.decoded(source), tell=None)

    def _outdated(self) -> list[str]:
        """Return the files that belong to earlier versions of the photos."""
        folder = self._output.path
        sheets = (folder / PAGE_FILES).glob("*.j*")
        old = [p for p in sheets if p.stem.isdecimal() and int(p.stem) not in self._numbers]
        for task in self._plan.tasks:
            if task.name in self._earlier_ids and task.name in self._entries:
                old += (folder / "cutouts" / task.picture.removesuffix(".jpg")).glob("*.png")
        return [path.relative_to(folder).as_posix() for path in old]

    def _write_videos(self, staging: Path, positions: Mapping[str, FramePosition]) -> None:
        """Write an overlay video for each video that this call was given."""
        overlays: dict[str, list[tuple[float, Path]]] = defaultdict(list)
        for name, position in positions.items():
            if position.seconds is not None or isinstance(self._sources[name], Frame):
                # Every video is listed, so that each keeps its file name in later calls.
                pictures = overlays[position.video]
                overlay = self._output.path / OVERLAYS / self._entries[name].picture
                if name in self._given and overlay.is_file():
                    pictures.append((position.seconds or 0, overlay))
        names = FreeNames()
        for video, pictures in overlays.items():
            path = staging / VIDEOS / names.take(video).with_suffix(".mp4")
            if pictures:
                write_video(path, pictures)


def _with_new_ids(
    ids: Mapping[str, int], finished: Iterable[str], names: Sequence[str]
) -> dict[str, int]:
    """Keep the ids that were exported before, and number the other finished images after them.

    If all `names` are like COCO's 000000000139.jpg, their numbers are the ids, as in COCO.
    """
    new = [name for name in finished if name not in ids]
    stated = {name: int(stem) for name in names if COCO_NAME.fullmatch(stem := Path(name).stem)}
    stated |= ids
    if len(set(stated.values())) == len({*names, *ids}):
        return {**ids, **{name: stated[name] for name in new}}
    first = 1 + max(ids.values(), default=0)
    return {**ids, **{name: number for number, name in enumerate(new, start=first)}}
