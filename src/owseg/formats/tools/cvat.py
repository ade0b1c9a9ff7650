"""CVAT for images 1.1: one XML file. A mask is run lengths over its own box, row by row."""

import json
import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring

import numpy as np

from owseg.core.errors import InputError
from owseg.core.images import check_pixels
from owseg.core.layout import FreeNames
from owseg.core.types import Size
from owseg.formats.annotations import (
    Annotation,
    box_around,
    from_crop,
    from_ellipse,
    from_polygons,
    merge_groups,
)
from owseg.formats.listing import Entry, Listing, split_of, stated_names
from owseg.formats.records import Problems, image_size, number, read_bytes
from owseg.formats.writing import Export, Picture, TextStream, xml_text

FILE = "annotations.xml"
SCORE = {
    "name": "score",
    "mutable": False,
    "input_type": "text",
    "default_value": "",
    "values": [""],
}


def find_cvat(folder: Path, files: list[Path]) -> Listing | None:
    found = [file for file in files if file.suffix.lower() == ".xml" and file.parent == folder]
    return read_cvat(found[0]) if len(found) == 1 else None


def read_cvat(path: Path) -> Listing:
    try:
        root = fromstring(read_bytes(path))
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    if root.tag != "annotations":
        raise InputError(
            f"{path} is not from CVAT. "
            "For Pascal VOC, name the folder that holds SegmentationObject."
        )
    if root.find("track") is not None:
        raise InputError(f'{path} holds tracks. Export it again as "CVAT for images".')
    labels = tuple(
        dict.fromkeys(name.text or "" for name in root.iterfind("meta//labels/label/name"))
    )
    here = path.parent
    listing = Listing(
        "cvat", path, [here / "images", here, here / ".." / "images"], categories=labels
    )
    for position, image in enumerate(root.iterfind("image")):
        with listing.problems.reading(path, where := f"image {image.get('name', position)}"):
            names, subset = stated_names(image.attrib["name"]), image.get("subset")
            # A project's export has a folder for each subset.
            names = (f"{subset}/{names[0]}", *names) if subset else names
            size = image_size(image.attrib["height"], image.attrib["width"])
            load, split = partial(_load, path, where, image), split_of(Path(subset or "", "file"))
            listing.entries.append(Entry(str(position + 1), names, size, path, load, split))
    return listing


def _load(
    path: Path, image_record: str, image: Element, size: Size, problems: Problems
) -> list[Annotation]:
    found = []
    for position, shape in enumerate(image, start=1):
        with problems.reading(path, where := f"{image_record}, shape {position}"):
            if shape.tag in ("mask", "polygon", "ellipse", "box"):
                group = shape.get("group_id", "0")
                found.append((None if group == "0" else group, _annotation(shape, where, size)))
            elif shape.tag != "tag":
                problems.warn(path, where, f"a {shape.tag} has no area, and is left out")
    return merge_groups(found, size)


def _annotation(shape: Element, where: str, size: Size) -> Annotation:
    def values(*names: str) -> list[float]:
        return [number(shape.attrib[name], name) for name in names]

    counts = box = None
    if shape.tag == "box":
        box = box_around(values("xtl", "ytl", "xbr", "ybr"))
    elif shape.tag == "ellipse":
        turn = number(shape.get("rotation", 0), "rotation")
        counts = from_ellipse(values("cx", "cy"), values("rx", "ry"), turn, size)
    elif shape.tag == "polygon":
        counts = from_polygons([re.split("[,;]", shape.attrib["points"].strip("; "))], size)
    else:
        top, left, height, width = map(int, values("top", "left", "height", "width"))
        check_pixels((height, width), "its mask")
        runs = np.array(shape.attrib["rle"].split(","), np.int64)
        if runs.sum() != height * width or runs.min() < 0:
            raise ValueError(
                f"its RLE covers {runs.sum()} pixels, but its box has {height * width}"
            )
        crop = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        counts = from_crop(crop, top, left, size)
    attributes = {each.get("name"): each.text or "" for each in shape.iterfind("attribute")}
    score = (
        float(text) if re.fullmatch(r"\d+(\.\d+)?", text := attributes.get("score", "")) else None
    )
    return Annotation(
        counts, shape.attrib["label"], where, box, attributes.get("is_crowd") == "true", score=score
    )


class CvatWriter:
    """Also writes labels.json, to paste into a new task: CVAT refuses labels that it lacks."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._names, self._count = folder, FreeNames(), 0
        labels = [{"name": label, "type": "any", "attributes": [SCORE]} for label in export.labels]
        (folder / "labels.json").write_text(json.dumps(labels, indent=2))
        meta = Element("meta")
        task = SubElement(meta, "task")
        SubElement(task, "mode").text = "annotation"
        listed = SubElement(task, "labels")
        for label in export.labels:
            own = SubElement(listed, "label")
            SubElement(own, "name").text = label
            attribute = SubElement(SubElement(own, "attributes"), "attribute")
            for key in ("name", "input_type"):
                SubElement(attribute, key).text = str(SCORE[key])
        head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
        self._stream = TextStream(folder / FILE, head + xml_text(meta))

    def add(self, picture: Picture) -> None:
        masks, name = picture.objects.masks, self._names.take(picture.file_name)
        stated = {"id": self._count, "name": name, "width": masks.size[1], "height": masks.size[0]}
        image = Element("image", {key: str(value) for key, value in stated.items()})
        for label, score, (top, left, crop) in zip(
            picture.labels, picture.scores, masks.crops(), strict=True
        ):
            flips = np.flatnonzero(np.diff(crop.ravel(), prepend=False))
            runs = ", ".join(map(str, np.diff(flips, prepend=0, append=crop.size)))
            box = {"left": left, "top": top, "width": crop.shape[1], "height": crop.shape[0]}
            shape = {"label": label, "occluded": 0, "rle": runs, **box, "z_order": 0}
            mask = SubElement(image, "mask", {key: str(value) for key, value in shape.items()})
            if score is not None:
                SubElement(mask, "attribute", name="score").text = f"{score:.4f}"
        picture.copy_photo(self._folder / "images" / name)
        self._stream.write(xml_text(image))
        self._count += 1

    def finish(self) -> None:
        self._stream.close("</annotations>\n")
