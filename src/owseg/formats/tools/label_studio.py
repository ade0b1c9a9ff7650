"""Label Studio's JSON: a list of tasks, each with an image and its annotations or predictions."""

import re
from functools import partial
from os import fsencode
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, indent

import numpy as np

from owseg.core.images import SUFFIXES, check_pixels
from owseg.core.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import (
    UNNAMED,
    Annotation,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
)
from owseg.formats.listing import Entry, Listing, tails
from owseg.formats.records import Problems, image_size
from owseg.formats.tools import label_studio_rle
from owseg.formats.writing import Export, JsonStream, Picture, xml_text

FILE = "tasks.json"
SHAPES = ("brush", "polygon", "ellipse", "rectangle")


def is_tasks(content: Any) -> bool:
    first = content[:1] if isinstance(content, list) else []
    return any(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in first)


def read_tasks(path: Path, tasks: list[Any]) -> Listing:
    """Read what people submitted. Only a file without any of that gives its predictions."""
    here = path.parent
    listing = Listing("label-studio", path, [here / "images", here, here / ".." / "images"])
    is_annotated = any(isinstance(task, dict) and task.get("annotations") for task in tasks)
    if not is_annotated:
        listing.notes.append("No task has an annotation, so its predictions are read.")
    unfinished = 0
    for position, task in enumerate(tasks):
        with listing.problems.reading(path, where := f"task {position + 1}"):
            versions = task.get("annotations" if is_annotated else "predictions") or []
            versions = [each for each in versions if not each.get("was_cancelled")]
            if not versions:
                unfinished += 1
                continue
            if len(versions) > 1:
                listing.problems.warn(
                    path,
                    where,
                    f"of its {len(versions)} versions, the ground truth or else the latest is read",
                )
            latest = max(
                reversed(versions),
                key=lambda each: (
                    bool(each.get("ground_truth")),
                    str(each.get("updated_at") or ""),
                ),
            )
            regions = [each for each in latest["result"] if "original_width" in each]
            size = (
                image_size(regions[0]["original_height"], regions[0]["original_width"])
                if regions
                else None
            )
            load = partial(_load, path, where, regions)
            listing.entries.append(Entry(str(position + 1), _names(task["data"]), size, path, load))
    if unfinished:
        listing.notes.append(f"{unfinished} tasks were skipped or not submitted, and are left out.")
    return listing


def _names(data: dict[str, Any]) -> tuple[str, ...]:
    """Give the paths that the task's address may stand for."""
    if isinstance(data.get("file_name"), str):
        return (data["file_name"],)
    for address in (urlsplit(each) for each in data.values() if isinstance(each, str)):
        path = unquote(address.query[2:] if address.query.startswith("d=") else address.path)
        if PurePosixPath(path).suffix.lower() in SUFFIXES:
            names = tails(path.replace("\\", "/").lstrip("/"))
            # An upload gets eight hex digits in front of its name.
            uploaded = re.fullmatch(r".*upload/\d+/[0-9a-f]{8}-(.+)", path)
            return (uploaded[1], *names) if uploaded else names
    raise ValueError("its data names no image")


def _load(
    path: Path, task: str, regions: list[Any], size: Size, problems: Problems
) -> list[Annotation]:
    # With a <Labels> tag of its own, a region's label comes as a second result with the same id.
    labels = {
        str(each.get("id")): each["value"].get("labels")
        for each in regions
        if each.get("type") == "labels"
    }
    annotations = []
    for position, region in enumerate(regions):
        with problems.reading(path, where := f"{task}, region {region.get('id', position)}"):
            kind, value = region["type"].removesuffix("labels"), region["value"]
            if kind in SHAPES:
                label = (
                    value.get(region["type"]) or labels.get(str(region.get("id"))) or [UNNAMED]
                )[0]
                counts, box = _outline(kind, value, size)
                score = region["score"] if isinstance(region.get("score"), float) else None
                annotations.append(Annotation(counts, str(label), where, box, score=score))
            elif kind in ("bitmask", "vector"):
                raise ValueError(f"a {kind} region cannot be read. Draw it with a brush or polygon")
    return annotations


def _outline(
    kind: str, value: dict[str, Any], size: Size
) -> tuple[bytes | None, list[float] | None]:
    if kind == "brush":
        check_pixels(size, "its image")
        return from_crop(label_studio_rle.decode(value["rle"], size), 0, 0, size), None
    percent = np.array(size[::-1]) / 100
    if kind == "polygon":
        return from_polygons([np.array(value["points"], float) * percent], size), None
    corner = np.array([value["x"], value["y"]], float) * percent
    if kind == "ellipse":
        radii = np.array([value["radiusX"], value["radiusY"]], float) * percent
        return from_ellipse(
            corner.tolist(), radii.tolist(), float(value.get("rotation") or 0), size
        ), None
    return None, box_around(
        [corner, corner + np.array([value["width"], value["height"]], float) * percent]
    )


class TasksWriter:
    """Also writes config.xml, without whose names and labels Label Studio shows no mask."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._export, self._names = folder, export, FreeNames()
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true", zoomControl="true")
        brush = SubElement(view, "BrushLabels", name="label", toName="image")
        for label in export.labels:
            SubElement(brush, "Label", value=label)
        indent(view)
        (folder / "config.xml").write_text(xml_text(view), encoding="utf-8")
        self._stream = JsonStream(folder / FILE)

    def add(self, picture: Picture) -> None:
        masks, name = picture.objects.masks, self._names.take(picture.file_name)
        check_pixels(masks.size, picture.name)
        frame = {
            "from_name": "label",
            "to_name": "image",
            "type": "brushlabels",
            "image_rotation": 0,
        }
        frame |= {"original_height": masks.size[0], "original_width": masks.size[1]}
        regions: list[dict[str, Any]] = []
        for label, score, crop in zip(picture.labels, picture.scores, masks.crops(), strict=True):
            value = {
                "format": "rle",
                "rle": label_studio_rle.encode(*crop, masks.size),
                "brushlabels": [label],
            }
            region = {"id": f"{self._stream.count + 1}-{len(regions) + 1}", **frame, "value": value}
            regions.append(region if score is None else region | {"score": score})
        scores = [score for score in picture.scores if score is not None]
        prediction = {"model_version": self._export.info.get("model", "owseg"), "result": regions}
        prediction |= {"score": float(np.mean(scores))} if scores else {}
        data = {"image": self._export.url_prefix + quote(fsencode(name)), "file_name": str(name)}
        picture.copy_photo(self._folder / "images" / name)
        self._stream.extend([{"data": data, "predictions": [prediction]}])

    def finish(self) -> None:
        self._stream.close()
