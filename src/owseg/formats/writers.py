"""The formats that `predict` and `convert` write."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from owseg.core.errors import InputError, UsageError
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.progress import log
from owseg.core.storage.layout import INSTANCES, marked
from owseg.core.units import PixelScale
from owseg.formats.benchmarks.track_writers import DavisWriter, MotWriter
from owseg.formats.coco.dataset import CocoWriter
from owseg.formats.coco.results import ResultsWriter
from owseg.formats.geojson import GeoJsonWriter
from owseg.formats.georeferencing import Georeference, read_georeference
from owseg.formats.tables import CsvWriter
from owseg.formats.tools.cutouts import CutoutWriter
from owseg.formats.tools.cvat import CvatWriter
from owseg.formats.tools.id_maps import IdMapWriter
from owseg.formats.tools.label_studio_writer import TasksWriter
from owseg.formats.tools.labelme import LabelMeWriter
from owseg.formats.tools.yolo_writer import YoloWriter
from owseg.formats.writing import Export, Picture, Writer

COCO, GEOJSON = "coco", "geojson"
MEASURED = {"csv", GEOJSON}
CROWDS, SCORES, TRACKS = EVERYTHING = ("crowd regions", "scores", "track ids")


@dataclass(frozen=True)
class Format:
    """A writer, and which of `CROWDS`, `SCORES` and `TRACKS` its format `holds`.

    One that `is_per_video` holds only tracks, and two of its videos may use the same id.
    """

    writer: Callable[[Path, Export], Writer]
    holds: tuple[str, ...] = ()
    is_per_video: bool = False


WRITERS = {
    COCO: Format(CocoWriter, EVERYTHING),
    "coco-polygons": Format(partial(CocoWriter, polygons=True), EVERYTHING),
    "coco-results": Format(ResultsWriter, (SCORES, TRACKS)),
    "yolo": Format(YoloWriter),
    "cvat": Format(CvatWriter, EVERYTHING),
    "label-studio": Format(TasksWriter, (SCORES,)),
    "labelme": Format(LabelMeWriter, EVERYTHING),
    "id-maps": Format(IdMapWriter),
    "davis": Format(DavisWriter, (TRACKS,), is_per_video=True),
    "mot": Format(MotWriter, (SCORES, TRACKS), is_per_video=True),
    "cutouts": Format(CutoutWriter),
    "csv": Format(CsvWriter, (SCORES, TRACKS)),
    GEOJSON: Format(GeoJsonWriter, (SCORES, TRACKS)),
}


def output_of(name: str) -> str:
    """Return the file or folder that a format is written to, within the output folder."""
    if name not in WRITERS:
        raise UsageError(f"There is no format {name!r}. Choose from: {', '.join(WRITERS)}.")
    return INSTANCES if name == COCO else name


class _DistinctTrackIds:
    """Gives a track a new id if a track of another video has its own already."""

    def __init__(self) -> None:
        self._ids: dict[tuple[object, int], int] = {}
        self._taken: set[int] = set()
        self._highest = 0

    def of(self, objects: Instances, video: object) -> Instances:
        if objects.track_ids is None:
            return objects
        stated = objects.track_ids.tolist()
        for each in sorted(set(stated) - {UNTRACKED}):
            if (video, each) not in self._ids:
                new = self._ids[video, each] = self._highest + 1 if each in self._taken else each
                self._taken.add(new)
                self._highest = max(self._highest, new)
        ids = [self._ids.get((video, each), UNTRACKED) for each in stated]
        return replace(objects, track_ids=np.array(ids, np.int64))


class Exporter:
    """Writes each picture in several formats, without the empty masks that tools refuse."""

    def __init__(self, folder: Path, formats: Sequence[str], export: Export) -> None:
        self.images = self.objects = 0
        self._export = export
        self._writers = {name: _writer(name, folder, export) for name in dict.fromkeys(formats)}
        self._counts, self._track_ids = Counter[str](), _DistinctTrackIds()
        self._next_id, self._unplaced = 1, list[str]()

    def add(self, picture: Picture) -> Picture:
        """Write a picture, and return it as it was written, with its ids and scale."""
        objects = picture.objects[picture.objects.masks.areas() > 0]
        objects = replace(objects, boxes=objects.masks.boxes())
        stated = replace(picture, objects=objects[~objects.is_crowd])
        objects = self._track_ids.of(objects, picture.video)
        self._counts["empty"] += len(picture.objects) - len(objects)
        self._counts[CROWDS] += int(objects.is_crowd.sum())
        if objects.scores is not None:
            self._counts[SCORES] += int(np.isfinite(objects.scores).sum())
        if objects.track_ids is not None:
            self._counts[TRACKS] += int((objects.track_ids != UNTRACKED).sum())
        ids = self._next_id + np.arange(len(objects))
        place, size = self._place(picture), self._export.pixel_size
        scale = place.scale if place and size is None else PixelScale.of(size)
        whole = replace(picture, objects=objects, object_ids=ids.tolist(), place=place, scale=scale)
        is_single = ~objects.is_crowd
        singles = replace(whole, objects=objects[is_single], object_ids=ids[is_single].tolist())
        for name, writer in self._writers.items():
            own = whole if CROWDS in WRITERS[name].holds else singles
            writer.add(stated if WRITERS[name].is_per_video else own)
        self._next_id += len(objects)
        self.images += 1
        self.objects += len(singles.objects)
        return whole

    def finish(self) -> None:
        for writer in self._writers.values():
            writer.finish()

    def log_losses(self, with_scores: bool = True) -> None:
        """Say what the formats could not hold."""
        if self._unplaced:
            count, cause = len(self._unplaced), self._unplaced[0]
            log.warning(f"The georeferencing of {count} images is not used. {cause}")
        if empty := self._counts["empty"]:
            log.warning(f"{empty} annotations have no pixels, and are left out.")
        for what in EVERYTHING if with_scores else (CROWDS, TRACKS):
            names = [name for name in self._writers if what not in WRITERS[name].holds]
            if names and (count := self._counts[what]):
                verb = "mark" if what == CROWDS else "hold"
                log.warning(
                    f"{count} {what} are left out of {', '.join(names)}, which cannot {verb} them."
                )

    def _place(self, picture: Picture) -> Georeference | None:
        """Read a GeoTIFF's place. Only GeoJSON insists on the geo extra: a table can do without."""
        try:
            return read_georeference(picture.photo) if MEASURED & self._writers.keys() else None
        except (InputError, UsageError) as error:
            if isinstance(error, UsageError) and GEOJSON in self._writers:
                raise
            self._unplaced.append(str(error))
            return None


def _writer(name: str, folder: Path, export: Export) -> Writer:
    home = folder if name == COCO else marked(folder / name)
    export = replace(export, output=(export.output or folder) / home.relative_to(folder))
    kind = WRITERS[name]
    return kind.writer(home, export if CROWDS in kind.holds else export.without_crowds())
