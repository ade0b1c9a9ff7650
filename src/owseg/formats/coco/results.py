"""Writing a COCO results list. `datasets/results.py` reads one."""

from pathlib import Path

from owseg.formats.coco.objects import coco_records
from owseg.formats.records import stated_id
from owseg.formats.writing import Export, JsonStream, Picture

NAME = "image_file"
"""Our lists also name each record's image, since ids that we make up mean nothing elsewhere."""


class ResultsWriter:
    def __init__(self, folder: Path, export: Export) -> None:
        self._export, self._stream = export, JsonStream(folder / "results.json")

    def add(self, picture: Picture) -> None:
        image = {"image_id": stated_id(picture.id), NAME: picture.name, "score": 1.0}
        self._stream.extend([image | record for record in coco_records(picture, self._export)])

    def finish(self) -> None:
        self._stream.close()
