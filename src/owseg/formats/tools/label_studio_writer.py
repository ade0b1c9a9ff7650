"""Writing Label Studio's tasks, with brush masks, and the labelling interface that shows them."""

from collections import defaultdict
from os import fsencode
from pathlib import Path, PurePosixPath
from statistics import fmean
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent

from owseg.core.images import check_pixels
from owseg.core.storage.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.tools import label_studio_rle
from owseg.formats.tools.label_studio import CONFIG
from owseg.formats.writing import Export, JsonStream, Picture, xml_text

FILE = "tasks.json"


class TasksWriter:
    """Also writes config.xml, without whose names and labels Label Studio shows no mask."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._export = folder, export
        # No file is named after a photo's stem here, so a.jpg and a.png may both keep their names.
        self._names_by_suffix: dict[str, FreeNames] = defaultdict(FreeNames)
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
        brush = SubElement(view, "BrushLabels", name="label", toName="image")
        for label in export.ids:
            # Label Studio's own COCO and YOLO exports take `category` for the class's id.
            SubElement(brush, "Label", value=label, category=str(export.ids[label]))
        indent(view)
        (folder / CONFIG).write_text(xml_text(view), encoding="utf-8")
        self._stream = JsonStream(folder / FILE)

    def add(self, picture: Picture) -> None:
        check_pixels(picture.objects.masks.size, picture.name)
        suffix = PurePosixPath(picture.file_name).suffix.lower()
        # Without a copy, the address must name the original, however many tasks share it.
        names = self._names_by_suffix[suffix] if picture.photo else FreeNames()
        name = names.take(picture.file_name)
        picture.copy_photo(self._folder / "images" / name)
        data = {"image": self._export.url_prefix + quote(fsencode(name)), "file_name": str(name)}
        if picture.split:
            data["split"] = picture.split
        version: dict[str, Any] = {"result": self._regions(picture)}
        if not picture.is_finished:
            version = {"model_version": self._export.info.get("model", "owseg")} | version
            if scores := [score for score in picture.scores if score is not None]:
                version["score"] = fmean(scores)
        kind = "annotations" if picture.is_finished else "predictions"
        self._stream.extend([{"data": data, kind: [version]}])

    def finish(self) -> None:
        self._stream.close()

    def _regions(self, picture: Picture) -> list[dict[str, Any]]:
        masks = picture.objects.masks
        frame = region_frame("label", "image", "brushlabels", masks.size)
        regions: list[dict[str, Any]] = []
        for label, score, crop in zip(picture.labels, picture.scores, masks.crops(), strict=True):
            rle = label_studio_rle.encode(*crop, masks.size)
            value = {"format": "rle", "rle": rle, "brushlabels": [label]}
            region = {"id": f"{self._stream.count + 1}-{len(regions) + 1}", **frame, "value": value}
            regions.append(region if score is None else region | {"score": score})
        return regions


def region_frame(tag: str, image: str, kind: str, size: Size) -> dict[str, Any]:
    """Return what each region says of the tag that drew it, and of the image that it is on."""
    frame = {"from_name": tag, "to_name": image, "type": kind, "image_rotation": 0}
    return frame | {"original_height": size[0], "original_width": size[1]}
