"""CVAT 1.1, for images or for video. A mask is run lengths over its own box, row by row."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from numpy.typing import NDArray

from owseg.core.images import SUFFIXES, check_pixels
from owseg.core.sample import FramePosition
from owseg.core.storage.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import (
    Annotation,
    around_turned_box,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
    merge_groups,
    read_track_id,
    stated_track_ids,
)
from owseg.formats.listing import Entry, Listing, split_named, stated_names
from owseg.formats.records import Problems, image_size, number, optional_score, read_xml
from owseg.formats.source import Source
from owseg.formats.tools.cvat_tracks import tracks_to_images
from owseg.formats.writing import Export, Picture, TextStream, xml_text

FILE = "annotations.xml"
SHAPES = ("mask", "polygon", "ellipse", "box")
ATTRIBUTES = [
    {"name": name, "mutable": False, "input_type": kind, "default_value": value, "values": [value]}
    for name, kind, value in [("score", "text", ""), ("is_crowd", "checkbox", "false")]
]
TRACK_ATTRIBUTE = ATTRIBUTES[0] | {"name": "track_id"}


def read_cvat(source: Source) -> Listing | None:
    path = source.path
    if source.suffix != ".xml" or (root := read_xml(path)).tag != "annotations":
        return None
    here = path.parent
    folders = [here / "images" / path.stem, here / "images", here / "data", here]
    listing = Listing("cvat", path, [*folders, here / ".." / "images"])
    kinds = (each for each in root.iterfind("meta//labels/label") if not each.findtext("parent"))
    labels = dict.fromkeys(each.findtext("name", "") for each in kinds)
    listing.set_classes({str(i): label for i, label in enumerate(labels, start=1)})
    if has_tracks := root.find("track") is not None:
        tracks_to_images(root, listing, source.images)
    videos = {
        task.findtext("id", ""): task.findtext("source") or task.findtext("name") or path.stem
        for task in root.iterfind("meta//mode/..")
        if has_tracks or task.findtext("mode") == "interpolation"
    }
    is_project, is_finished = (
        root.find(f"meta/{tag}") is not None for tag in ("project", "dumped")
    )
    subset = root.findtext("meta/*/subset", "")
    for position, image in enumerate(root.iterfind("image")):
        with listing.problems.reading(path, where := f"image {image.get('name', position)}"):
            names = _names(image.attrib["name"], image.get("subset", ""), is_project)
            sides = image.get("height"), image.get("width")
            size, load = (
                image_size(*sides) if any(sides) else None,
                partial(_load, path, where, image),
            )
            split = split_named(image.get("subset", subset))
            entry = Entry(str(position + 1), names, size, path, load, split, is_finished or None)
            listing.entries.append(replace(entry, frame=_frame(image, videos)))
    return listing


def _frame(image: Element, videos: dict[str, str]) -> FramePosition | None:
    """Return an image's place in its video, given the videos' names by the ids of their tasks."""
    task = image.get("task_id", next(iter(videos), ""))
    if task not in videos or not image.get("id", "").isdecimal():
        return None
    name = videos[task] if len(videos) == 1 else f"{task}-{videos[task]}"
    return FramePosition(name, int(image.attrib["id"]))


def _names(name: str, subset: str, is_project: bool) -> tuple[str, ...]:
    """A video's frame is named without a suffix, and a project has a folder for each subset."""
    names = stated_names(name)
    if PurePosixPath(name).suffix.lower() not in SUFFIXES:
        names = tuple(each + suffix for each in names for suffix in (".PNG", ".png", ".jpg", ""))
    within = tuple(f"{subset}/{each}" for each in names) if subset else ()
    return (*within, *names) if is_project else (*names, *within)


def _load(
    path: Path, image_record: str, image: Element, size: Size, problems: Problems
) -> list[Annotation]:
    found = []
    for position, shape in enumerate(image, start=1):
        with problems.reading(path, where := f"{image_record}, shape {position}"):
            if shape.tag in SHAPES:
                group = shape.get("group_id", "0")
                found.append((None if group == "0" else group, _annotation(shape, where, size)))
            else:
                problems.leave_out(path, where, f"a <{shape.tag}> is no outline")
    return merge_groups(found, size)


def _annotation(shape: Element, where: str, size: Size) -> Annotation:
    counts, box = (None, _box(shape)) if shape.tag == "box" else (_mask(shape, size), None)
    attributes = {
        each.get("name"): (each.text or "").strip() for each in shape.iterfind("attribute")
    }
    is_crowd = attributes.get("is_crowd", "").lower() in ("true", "1")
    score = optional_score(attributes.get("score", shape.get("score")))
    track_id = read_track_id(shape.get("track_id", attributes.get("track_id")))
    label = shape.attrib["label"]
    return Annotation(counts, label, where, box, is_crowd, score=score, track_id=track_id)


def _numbers(shape: Element, *names: str) -> list[float]:
    return [number(shape.attrib[name], name) for name in names]


def _box(shape: Element) -> list[float]:
    box = box_around(_numbers(shape, "xtl", "ytl", "xbr", "ybr"))
    return around_turned_box(box, number(shape.get("rotation", 0), "rotation"))


def _mask(shape: Element, size: Size) -> bytes | None:
    if shape.tag == "ellipse":
        degrees = number(shape.get("rotation", 0), "rotation")
        return from_ellipse(_numbers(shape, "cx", "cy"), _numbers(shape, "rx", "ry"), degrees, size)
    if shape.tag == "polygon":
        return from_polygons([re.split("[,;]", shape.attrib["points"].strip("; "))], size)
    top, left, height, width = map(int, _numbers(shape, "top", "left", "height", "width"))
    check_pixels((height, width), "its mask")
    runs = [int(run) for run in shape.attrib["rle"].split(",")]
    if sum(runs) != height * width or min(runs) < 0:
        raise ValueError(f"its RLE covers {sum(runs)} pixels, but its box has {height * width}")
    crop = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return from_crop(crop, top, left, size)


class CvatWriter:
    """Also writes labels.json, to paste into a new task: CVAT refuses labels that it lacks."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names, self._count = folder, FreeNames(), 0
        declared = [*ATTRIBUTES, TRACK_ATTRIBUTE] if export.is_tracked else ATTRIBUTES
        labels = [{"name": label, "type": "any", "attributes": declared} for label in export.ids]
        (folder / "labels.json").write_text(json.dumps(labels, indent=2))
        meta = Element("meta")
        task = SubElement(meta, "task")
        SubElement(task, "mode").text = "annotation"
        listed = SubElement(task, "labels")
        for label in export.ids:
            own = SubElement(listed, "label")
            SubElement(own, "name").text = label
            attributes = SubElement(own, "attributes")
            for stated in declared:
                attribute = SubElement(attributes, "attribute")
                for key in ("name", "input_type"):
                    SubElement(attribute, key).text = str(stated[key])
        head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        self._stream = TextStream(folder / FILE, head + xml_text(meta))

    def add(self, picture: Picture) -> None:
        masks, name = picture.objects.masks, self._names.take(picture.file_name)
        stated = {"id": self._count, "name": name, "width": masks.size[1], "height": masks.size[0]}
        image = Element("image", {key: str(value) for key, value in stated.items()})
        if picture.split:
            image.set("subset", picture.split)
        fields = picture.labels, picture.scores, picture.objects.is_crowd, masks.crops()
        track_ids = stated_track_ids(picture.objects)
        for label, score, is_crowd, crop, track_id in zip(*fields, track_ids, strict=True):
            image.append(mask := _mask_element(label, *crop))
            if score is not None:
                SubElement(mask, "attribute", name="score").text = repr(score)
            if is_crowd:
                SubElement(mask, "attribute", name="is_crowd").text = "true"
            if track_id is not None:
                SubElement(mask, "attribute", name="track_id").text = str(track_id)
        picture.copy_photo(self._folder / "images" / name)
        self._stream.write(xml_text(image))
        self._count += 1

    def finish(self) -> None:
        self._stream.close("</annotations>\n")


def _mask_element(label: str, top: int, left: int, crop: NDArray[np.bool_]) -> Element:
    flips = np.flatnonzero(np.diff(crop.ravel(), prepend=False))
    runs = ", ".join(map(str, np.diff(flips, prepend=0, append=crop.size)))
    box = {"left": left, "top": top, "width": crop.shape[1], "height": crop.shape[0]}
    shape = {"label": label, "occluded": 0, "rle": runs, **box, "z_order": 0}
    return Element("mask", {key: str(value) for key, value in shape.items()})
